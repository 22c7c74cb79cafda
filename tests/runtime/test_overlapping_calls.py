"""Calls of one model overlap, share its weights, and each give the bits that they give alone."""

import contextlib
import copy
import multiprocessing
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from interrupting import lines_of
from support import assert_same_bits, digest

import isobrew
from isobrew.devices.cpu import contraction, loop, threads
from isobrew.frontends import replicas

PATIENCE = 60  # seconds, after which a thread counts as stuck
THREADS = 3
FILLER = 'weight_filler { type: "xavier" }'
CONVOLUTIONS = f"""
input: "data" input_shape {{ dim: [1, 3, 12, 12] }}
layer {{ name: "a" type: "Convolution" bottom: "data" top: "a"
        convolution_param {{ num_output: 8 kernel_size: 3 {FILLER} }} }}
layer {{ name: "y" type: "Convolution" bottom: "a" top: "y"
        convolution_param {{ num_output: 8 kernel_size: 1 {FILLER} }} }}
"""
NETS = {
    "one program": CONVOLUTIONS,
    "a host layer": CONVOLUTIONS
    + """layer { name: "all" type: "Reduction" bottom: "a" top: "all" reduction_param { axis: 1 } }
         layer { name: "kept" type: "Filter" bottom: "y" bottom: "all" top: "kept" }""",
}
ONNX = """<ir_version: 8, opset_import: ["": 18]> net (float[n, 3, h, w] data) => (float[n, 2, h, w] y, int64[4, k] z)
<float[2, 3, 1, 1] w = {1, 2, 3, -4, 5, -6}> { y = Conv(data, w)  r = Relu(y)  z = NonZero(r) }"""
PIXELS = np.random.default_rng(0).standard_normal((1, 3, 60, 60), np.float32)
X = PIXELS[:, :, :40, :40].copy()


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    monkeypatch.setattr(loop, "TASK_ACCESSES", 8)  # so that the helper threads take part
    monkeypatch.setattr(contraction, "TASK_PRODUCTS", 64)
    monkeypatch.setattr(replicas, "core_count", lambda: 2)
    previous = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(previous)


@pytest.fixture
def load(tmp_path):
    def loaded(kind, **options):
        if kind == "onnx":
            return isobrew.load(pytest.importorskip("onnx.parser").parse_model(ONNX), threads=THREADS, **options)
        (tmp_path / "net.prototxt").write_text(NETS.get(kind, kind))
        return isobrew.load(tmp_path / "net.prototxt", threads=THREADS, **options)

    return loaded


def bits(outputs):
    return [(name, y.shape, digest(y)) for name, y in outputs.items()]


@contextlib.contextmanager
def held_calls(model, inputs):
    """Starts a call for each input, and holds each just before its kernels. Yields their futures."""
    run, held, release, local = threads.run, threading.Semaphore(0), threading.Event(), threading.local()

    def holding(*arguments):
        if vars(local).pop("is_held", False):
            held.release()
            release.wait()
        run(*arguments)

    def call(x):
        local.is_held = True
        return model(*x) if isinstance(x, list) else model(x)

    model._replicas._another()  # or else the first call to find the model busy would wait, once
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(len(inputs)) as pool:
        patch.setattr(threads, "run", holding)
        try:
            futures = []
            for x in inputs:
                futures.append(pool.submit(call, x))
                assert held.acquire(timeout=PATIENCE), "it waits for another call"
            yield futures
        finally:
            release.set()


def executables(model):
    functions = (function for replica in model._replicas.all for function in replica.net.functions.values())
    return [variant.executable for function in functions for variant in function.latest_variants()[:1]]


@pytest.mark.parametrize("kind", [*NETS, "onnx"])
def test_a_call_ends_while_others_are_under_way(load, kind):
    model, reference = load(kind), load(kind, device="reference")
    model(X)
    with held_calls(model, [X, -X]) as futures:
        assert bits(model(2 * X)) == bits(reference(2 * X))
        assert not any(future.done() for future in futures)
    assert [bits(future.result()) for future in futures] == [bits(reference(x)) for x in (X, -X)]
    first, *others = ([p.storage for p in replica.net.parameters] for replica in model._replicas.all)
    assert first and others == [first, first]
    (setup,) = {executable._setup for executable in executables(model)}
    assert setup.arena.nbytes and len(executables(model)) == 3
    assert bits(copy.deepcopy(model)(X)) == bits(reference(X))


@pytest.mark.parametrize("kind", [*NETS, "onnx"])
def test_many_threads_with_changing_sizes_from_the_first_call_on(load, kind):
    model, alone, start = load(kind), load(kind), threading.Barrier(8)
    inputs = [PIXELS[:, :, : 8 + 7 * k, : 60 - k] * (k + 1) for k in range(8)]
    expected = [bits(alone(x)) for x in inputs]

    def serve(seed):
        rng, k = random.Random(seed), seed
        start.wait()
        for _ in range(40):
            k = k if rng.random() < 0.7 else rng.randrange(8)
            assert bits(model(inputs[k])) == expected[k]
            if rng.random() < 0.05:
                with pytest.raises(isobrew.InputError):
                    model(X[:, :2])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))
    assert len(model._replicas.all) <= THREADS


def test_edited_weights_reach_every_replica(load):
    model, reference = load("one program"), load("one program", device="reference")
    for turn in range(3):
        for each in model, reference:
            each._net.parameters[0].data[0] = turn
        model(X)
        with held_calls(model, [X] * THREADS) as futures:
            pass
        assert [bits(future.result()) for future in futures] == [bits(reference(X))] * THREADS


def test_a_plugin_that_comes_later_changes_no_replica(load, monkeypatch):
    from isobrew.frontends.caffe.layers.registry import LAYER_TYPES

    model = load(CONVOLUTIONS + 'layer { name: "z" type: "TanH" bottom: "y" top: "z" }')
    expected = bits(model(X))
    monkeypatch.setitem(LAYER_TYPES, "TanH", LAYER_TYPES["Sigmoid"])
    with held_calls(model, [X]):
        assert bits(model(X)) == expected


RECURRENT = f"""input: "x" input_shape {{ dim: [2, 8, 5] }} input: "cont" input_shape {{ dim: [2, 8] }}
layer {{ name: "y" type: "RNN" bottom: "x" bottom: "cont" top: "y" recurrent_param {{ num_output: 32 {FILLER} }} }}"""
STATEFUL = {
    "recurrent": RECURRENT,
    "random": CONVOLUTIONS + 'layer { name: "d" type: "Dropout" bottom: "y" top: "d" phase: TRAIN }',
    "statistics": CONVOLUTIONS + 'layer { name: "n" type: "BatchNorm" bottom: "y" top: "n" phase: TRAIN }',
    "python": CONVOLUTIONS
    + f'layer {{ type: "Python" bottom: "y" top: "c" python_param {{ module: "{__name__}" layer: "Count" }} }}',
}


def __getattr__(name):
    if name != "Count":
        raise AttributeError(name)
    import caffe

    class Count(caffe.Layer):
        def setup(self, bottom, top):
            self.calls = 0

        def reshape(self, bottom, top):
            top[0].reshape(1)

        def forward(self, bottom, top):
            top[0].data[0] = self.calls = self.calls + 1

    return Count


@pytest.mark.parametrize("kind", STATEFUL)
def test_calls_of_a_model_with_state_take_turns(load, kind):
    model, alone = (load(STATEFUL[kind], allow_python=True) for _ in range(2))
    given = [np.ones(shape) for shape in model.inputs.values()]
    results = [model(*given)]
    with ThreadPoolExecutor(1) as pool:
        with held_calls(model, [given]) as futures:
            assert model._replicas.choose().is_busy
            futures.append(pool.submit(model, *given))
        results += [future.result() for future in futures]
    assert list(map(bits, results)) == [bits(alone(*given)) for _ in range(3)]
    assert len(model._replicas.all) == 1
    assert digest(*(p.data for p in model._net.parameters)) == digest(*(p.data for p in alone._net.parameters))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_call_that_is_interrupted_beside_another(load):
    def warm():
        model = load("one program")
        model(X)
        return model

    def beside_another(*interruption):
        with held_calls(model := warm(), [-X]) as futures:
            found = lines_of(lambda: model(X), *interruption)
            assert bits(model(2 * X)) == expected[2], found
        assert bits(futures[0].result()) == expected[-1], found
        return found

    alone = load("one program")
    expected = {k: bits(alone(k * X)) for k in (-1, 2)}
    lines = beside_another()
    for stop in *range(1, 40, 3), *range(40, lines, lines // 8), lines - 3:
        beside_another(stop, KeyboardInterrupt)


def test_a_call_within_a_call_is_refused_on_any_replica(load):
    model = load("one program")
    expected = bits(model(X))
    with held_calls(model, [X]):
        model(X), model(X)
        with pytest.raises(isobrew.Error, match="called again within this call"):
            lines_of(lambda: model(X), lines_of(lambda: model(X)) // 2, lambda: model(-X))
        assert bits(model(X)) == expected


def status_of_child(work):
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(PATIENCE)
    child.kill()
    return child.exitcode


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_fork_while_every_replica_is_in_use(load):
    def in_child():
        with ThreadPoolExecutor(4) as pool:
            assert all(bits(outputs) == expected for outputs in pool.map(model, [X] * 20))

    model = load("one program")
    expected = bits(model(X))
    with held_calls(model, [-X] * THREADS):
        assert status_of_child(in_child) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("lengths", [[3000], [2000, 3000]], ids=["exact", "symbolic"])
def test_fork_while_another_thread_is_inside_a_scan(lengths):
    """A scan keeps counters among its arguments."""
    text = """<ir_version: 8, opset_import: ["": 18]> net (float[t, 8, 5] x, float[1, 32, 5] w, float[1, 32, 32] r)
        => (float[t, 1, 8, 32] y) { y = RNN<hidden_size = 32>(x, w, r) }"""
    model, stop = isobrew.load(pytest.importorskip("onnx.parser").parse_model(text), threads=2), threading.Event()
    weights = np.resize(PIXELS, (1, 32, 5)), np.resize(PIXELS, (1, 32, 32)) / 8
    for length in lengths:
        expected = model(x := np.resize(PIXELS, (length, 8, 5)), *weights)["y"]
    model._replicas._limit = 1  # so that the child must use the replica that was running

    def serve():
        while not stop.is_set():
            model(-x, *weights)

    (thread := threading.Thread(target=serve)).start()
    try:
        for _ in range(3):
            time.sleep(0.002)
            assert status_of_child(lambda: assert_same_bits(model(x, *weights)["y"], expected)) == 0
    finally:
        stop.set(), thread.join()
