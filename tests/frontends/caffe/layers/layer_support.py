"""One layer in a net of its own, and the two checks that every layer gets."""

from typing import NamedTuple

import numpy as np
from support import assert_same_bits, awkward

from isobrew.devices import open_device
from isobrew.frontends.caffe.definitions import parse_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.net.net import Net

IMAGES = (2, 3, 5, 6)


class Case(NamedTuple):
    """A bottom is a shape, to fill with normal numbers, or an array. Integer arrays (labels) get no gradient."""

    type: str
    settings: str = ""
    bottoms: tuple = (IMAGES,)
    tops: int = 1
    phase: str = "TRAIN"

    def __str__(self):
        shapes = ",".join("x".join(map(str, shape_of(bottom))) for bottom in self.bottoms)
        return "-".join(filter(None, [self.type, "".join(self.settings.partition("{")[2].split())[:-1], shapes]))


class Pass(NamedTuple):
    tops: list
    bottom_diffs: list
    param_diffs: list
    params: list


def shape_of(bottom):
    return bottom if isinstance(bottom, tuple) else np.shape(bottom)


def positive(*shape):
    return np.random.default_rng(1).uniform(0.5, 2, shape).astype(np.float32)


def net_from(text, device="cpu", phase="TRAIN", seed=0):
    device = open_device(device) if isinstance(device, str) else device
    return Net(parse_net(text, "test.prototxt"), pb.NetState(phase=phase), lambda: device, seed, device.real)


def input_layer(name, shape):
    dims = " ".join(f"dim: {n}" for n in shape)
    return f'layer {{ name: "{name}" type: "Input" top: "{name}" input_param {{ shape {{ {dims} }} }} }}\n'


def build(case, device="cpu", seed=0):
    """The net, whose last step is the layer."""
    inputs = "".join(input_layer(f"x{k}", shape_of(bottom)) for k, bottom in enumerate(case.bottoms))
    links = [*(f'bottom: "x{k}"' for k in range(len(case.bottoms))), *(f'top: "y{k}"' for k in range(case.tops))]
    layer = f'layer {{ name: "subject" type: "{case.type}" {" ".join(links)} {case.settings} }}'
    return net_from(f"force_backward: true\n{inputs}{layer}", device, case.phase, seed)


def run_pass(net, bottoms, params=(), top_diffs=None):
    """The net's first pass, from these values. It goes backward too if `top_diffs(tops)` supplies the diffs."""
    step = net.steps[-1]
    for blob, array in (*zip(step.bottoms, bottoms, strict=True), *zip(step.layer.blobs, params, strict=False)):
        blob.reshape(*np.shape(array))
        blob.storage.write(array)
    net.seek(0)
    net.carried.clear()
    net.forward()
    tops = [blob.storage.copy(blob.shape) for blob in step.tops]
    if top_diffs:
        for blob, diff in zip(step.tops, top_diffs(tops), strict=True):
            blob.diff_storage.write(diff)
        net.backward()
    diffs = ([blob.diff_storage.copy(blob.shape) for blob in blobs] for blobs in (step.bottoms, step.layer.blobs))
    return Pass(tops, *diffs, [blob.storage.copy(blob.shape) for blob in step.layer.blobs])


def apply(case, device="cpu", params=(), seed=0):
    """Forward and backward on the case's own arrays, with top diffs of 1."""
    return run_pass(build(case, device, seed), case.bottoms, params, lambda tops: map(np.ones_like, tops))


def _values(case, net, draw):
    """Bottoms and parameters. Statistics, which do not learn, are positive."""
    rng, step = np.random.default_rng(0), net.steps[-1]
    bottoms = [draw(rng, bottom) if isinstance(bottom, tuple) else np.asarray(bottom) for bottom in case.bottoms]
    params = [
        rng.standard_normal(p.blob.shape, np.float32) if p.lr_mult else rng.random(p.blob.shape, np.float32) + 0.5
        for p in step.learnables
    ]
    return bottoms, params


def _normal(rng, shape):
    return rng.standard_normal(shape, np.float32)


def _random_diffs(tops):
    return [_normal(np.random.default_rng(2 + k), top.shape) for k, top in enumerate(tops)]


def check_gradients(case, step=1e-6, directions=3):
    """In float64, the gradient of each bottom and parameter agrees with central differences in random directions."""
    net, rng = build(case, "float64"), np.random.default_rng(3)
    bottoms, params = _values(case, net, _normal)
    found = run_pass(net, bottoms, params, _random_diffs)
    weights, arrays = _random_diffs(found.tops), [*bottoms, *params]
    varies = [b.dtype.kind == "f" for b in bottoms] + [p.lr_mult != 0 for p in net.steps[-1].learnables]

    def objective(index, change):
        moved = [array + change if k == index else array for k, array in enumerate(arrays)]
        tops = run_pass(net, moved[: len(bottoms)], moved[len(bottoms) :]).tops
        return sum(np.sum(top * weight) for top, weight in zip(tops, weights, strict=True))

    for index, gradient in enumerate([*found.bottom_diffs, *found.param_diffs]):
        for direction in rng.standard_normal((directions * varies[index], *gradient.shape)):
            change = np.array(step * direction, ndmin=1).reshape(gradient.shape)
            slope = (objective(index, change) - objective(index, -change)) / (2 * step)
            np.testing.assert_allclose(
                np.sum(gradient * direction), slope, rtol=1e-5, atol=1e-6, equal_nan=False, err_msg=f"input {index}"
            )


def check_bits(case, device):
    """Tops, gradients and statistics have the reference's bits, on ordinary numbers and on awkward ones."""
    for draw in _normal, awkward:
        nets = build(case, device), build(case, "reference")
        values = _values(case, nets[0], draw)
        got, expected = (run_pass(net, *values, _random_diffs) for net in nets)
        for got_arrays, expected_arrays in zip(got, expected, strict=True):
            for pair in zip(got_arrays, expected_arrays, strict=True):
                assert_same_bits(*pair)
