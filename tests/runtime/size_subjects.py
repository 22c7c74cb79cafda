"""Nets whose inputs can be given other sizes, each beside a twin that only ever makes exact plans."""

import contextlib

import numpy as np
import pytest
from digest_inputs import drawn, signed
from support import open_or_skip

import caffe
import isobrew
from isobrew.errors import ModelError
from isobrew.ir.size_trace import SizeTrace
from isobrew.runtime import variants
from isobrew.runtime.dynamic_axes import InputShapes


@pytest.fixture(params=["cpu", "opencl"])
def device(request, monkeypatch):
    if request.param != "cpu" and not request.config.getoption("thorough"):
        pytest.skip("slow: pass --thorough")
    monkeypatch.setenv("ISOBREW_DEVICE", request.param)
    return open_or_skip(request.param)


@contextlib.contextmanager
def only_exact_plans():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(variants, "MAX_SPECIALIZED", 0)
        yield


@contextlib.contextmanager
def counting_traces():
    """A list that gains an entry for each trace, whether of a program or only of its shapes."""
    traces, start = [], InputShapes.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(InputShapes, "__init__", lambda *given: traces.append(start(*given)))
        yield traces


@contextlib.contextmanager
def extents_apart():
    """Equal extents are not taken for one, as in a net whose branches reach the same size by different routes."""
    merging = SizeTrace.extent

    def extent(trace, hint):
        if hint in trace._extents:
            trace._extents[-len(trace._extents)] = trace._extents.pop(hint)
        return merging(trace, hint)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SizeTrace, "extent", extent)
        yield


class CaffeSubject:
    def __init__(self, text, folder, phase="TEST", backward=False, params=signed):
        (path := folder / "net.prototxt").write_text(f"force_backward: {str(backward).lower()}\n{text}", "utf-8")
        caffe.set_random_seed(7)
        self._net, self._backward = caffe.Net(str(path), getattr(caffe, phase)), backward
        self._params = {f"{name}{k}": blob for name, blobs in self._net.params.items() for k, blob in enumerate(blobs)}
        self._weights = {name: drawn(params(*blob.data.shape), name) for name, blob in self._params.items()}

    def takes(self, shapes):
        for name, shape in shapes.items():
            self._net.blobs[name].reshape(*shape)
        try:
            self._net.reshape()
        except ModelError:
            return False
        return True

    def __call__(self, inputs):
        net = self._net
        net._isobrew_net.restart()  # so that random numbers and recurrent states do not depend on the passes before
        assert self.takes({name: array.shape for name, array in inputs.items()})
        for name, array in inputs.items():
            net.blobs[name].data[...] = array
        for name, blob in self._params.items():
            blob.data[...] = self._weights[name]
        net.forward()
        blobs = {name: net.blobs[name] for name in net.outputs} | self._params
        found = {name: blob.data.copy() for name, blob in blobs.items()}
        if self._backward:
            for name in net.outputs:
                net.blobs[name].diff[...] = drawn(found[name].shape, name)
            net.clear_param_diffs()
            net.backward()
            blobs = {name: net.blobs[name] for name in inputs} | self._params
            found |= {f"d{name}": blob.diff.copy() for name, blob in blobs.items()}
        return found


class OnnxSubject:
    def __init__(self, path):
        self._model = isobrew.load(path)

    def takes(self, shapes):
        graph = self._model._net
        for name, shape in shapes.items():
            graph.variables[name].reshape(*shape)
        try:
            graph.reshape()
        except ModelError:
            return False
        return True

    def __call__(self, inputs):
        return self._model(**inputs)


def assert_same_results(got, expected):
    assert got.keys() == expected.keys()
    for name in got:
        a, b = got[name], expected[name]
        assert (a.shape, a.dtype) == (b.shape, b.dtype), name
        if a.dtype.kind == "f":
            a, b = (np.where(np.isnan(x), x.dtype.type("nan"), x).view(f"u{x.itemsize}") for x in (a, b))
        np.testing.assert_array_equal(a, b, err_msg=f"{name} of shape {a.shape}")


def check_convergence(subject, twin, warm_up, new, compared):
    """Both are lists of inputs. The new ones must trace nothing, and so many of the last must have the twin's bits.

    Returns how many inputs traced anything.
    """
    traced, turns = [], [*warm_up, *new]
    for turn, inputs in enumerate(turns):
        with counting_traces() as traces:
            got = subject(inputs)
        traced.append(bool(traces))
        if turn >= len(turns) - compared:
            with only_exact_plans():
                assert_same_results(got, twin(inputs))
    assert not any(traced[len(warm_up) :]), "".join("x" if each else "." for each in traced)
    return sum(traced)
