"""Layer types that a script registers."""

import warnings

import numpy as np
import pytest
from dnn_support import INPUT, X, layer, read
from support import assert_same_bits

import isobrew
from isobrew import dnn


@pytest.fixture
def register():
    names = []

    def add(name, layer_class):
        names.append(name)
        dnn.registerLayer(name, layer_class)

    yield add
    for name in names:
        dnn.unregisterLayer(name)


class CentreCrop:
    def __init__(self, params, blobs):
        self.window = None

    def getMemoryShapes(self, inputs):
        given, wanted = inputs
        self.window = [slice((m - n) // 2, (m + n) // 2) for m, n in zip(given[2:], wanted[2:], strict=True)]
        return [[*given[:2], *wanted[2:]]]

    def forward(self, inputs):
        return [inputs[0][:, :, *self.window]]


CROPPING = "".join(
    [
        INPUT + layer("small", "Pooling", "data", "small", "pooling_param { kernel_size: 3 }"),
        layer("crop", "Crop", "data small", "crop")
        + layer("twice", "Power", "crop", "crop", "power_param { scale: 2 }"),
    ]
)


def test_a_built_in_type_can_be_replaced_after_the_net_is_read(register, device):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        net = read(CROPPING)
        register("Crop", CentreCrop)
        for x in X, X[..., :6]:
            net.setInput(x)
            assert_same_bits(net.forward(), 2 * x[..., 1:-1, 1:-1])


def test_unregistering_brings_the_built_in_type_back():
    dnn.registerLayer("Crop", CentreCrop)
    dnn.unregisterLayer("Crop")
    net = read(CROPPING)
    net.setInput(X)
    with pytest.warns(isobrew.ModelWarning, match="it crops at offset 0"):
        assert_same_bits(net.forward(), 2 * X[..., :4, :6])


def test_a_layer_gets_its_settings_and_its_weights(register):
    seen = []

    class Twin:
        def __init__(self, params, blobs):
            seen.append((params, [blob.tolist() for blob in blobs]))

        def getMemoryShapes(self, inputs):
            return inputs * 2

        def forward(self, inputs):
            return [inputs[0], -inputs[0].astype(np.float64)]

    settings = "twin_param { gain: 2.5 mode: 'x y' } convolution_param { kernel_size: 3 pad: 1 pad: 2 engine: CAFFE }"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        net = read(INPUT + layer("twin", "Twin", "data", "a b", settings), {"twin": [[1, 2]]})
    register("Twin", Twin)
    net.setInput(X)
    assert_same_bits(net.forward(None, "twin"), [X, -X])
    assert seen == [({"gain": "2.5", "mode": "x y", "kernel_size": 3, "pad": (1, 2), "engine": "CAFFE"}, [[[1], [2]]])]


@pytest.mark.parametrize(
    ("shapes", "outputs", "message"),
    [
        ([1, 2], None, "getMemoryShapes must return a list with a shape for each"),
        ([[1, 2]], None, "forward must return a list"),
        ([[1, 2]], [np.zeros((2, 1))], r"forward returned shape \(2, 1\), but getMemoryShapes \(1, 2\)"),
    ],
)
def test_a_layer_that_breaks_the_protocol_is_named(register, shapes, outputs, message):
    methods = {"__init__": lambda *_: None, "getMemoryShapes": lambda *_: shapes, "forward": lambda *_: outputs}
    register("Odd", type("Odd", (), methods))
    net = read(INPUT + layer("odd", "Odd", "data", "y"))
    net.setInput(X)
    with pytest.raises(isobrew.Error, match=f'layer "odd": {message}'):
        net.forward()
