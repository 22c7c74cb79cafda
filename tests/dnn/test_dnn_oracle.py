"""The door beside OpenCV 4: the same calls give the same types, shapes and numbers."""

import numpy as np
import pytest
from dnn_support import (
    BRANCHING,
    BRANCHING_WEIGHTS,
    DETECTOR_WEIGHTS,
    INPUT,
    X,
    assert_alike,
    both,
    cv2,
    detector,
    layer,
    needs_oracle,
    seeded,
)

import isobrew
from isobrew import dnn

pytestmark = needs_oracle

CALLS = {
    "names": lambda net: net.getLayerNames(),
    "types": lambda net: (net.getLayerTypes(), net.getLayersCount("ReLU"), net.empty()),
    "ids": lambda net: tuple(map(net.getLayerId, ["_input", "features", "act_1", "prob", ""])),
    "unconnected": lambda net: (net.getUnconnectedOutLayers(), net.getUnconnectedOutLayersNames()),
    "layers": lambda net: tuple((one.name, one.type, one.blobs) for one in map(net.getLayer, np.arange(9))),
    "inputs": lambda net: tuple(map(net.getLayer(0).outputNameToIndex, ["data", "im_info"])),
    "params": lambda net: (net.getParam("features"), net.getParam(1, 1), net.getParam(layerName="fc", numParam=1)),
    "shapes": lambda net: net.getLayersShapes((2, 3, 6, 8)),
    "last": lambda net: net.forward(),
    "none": lambda net: net.forward(None),
    "empty name": lambda net: net.forward(""),
    "one": lambda net: net.forward("features"),
    "keyword": lambda net: net.forward(outputName="halves"),
    "list": lambda net: net.forward(["softmax", "halves", "features"]),
    "tuple": lambda net: net.forward(outBlobNames=net.getUnconnectedOutLayersNames()),
    "array": lambda net: net.forward(np.array(["fc"])),
    "empty list": lambda net: net.forward([]),
    "all tops": lambda net: net.forward(None, "halves"),
    "retrieve": lambda net: net.forwardAndRetrieve(["halves"]),
    "profile": lambda net: (net.forward(), type(net.getPerfProfile()[0]), net.getPerfProfile()[1] * 0),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_call_gives_what_opencv_gives(call):
    nets = both(BRANCHING, BRANCHING_WEIGHTS)
    for net in nets:
        net.setInput(X)
    assert_alike(*map(CALLS[call], nets))


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (X, {"scalefactor": 0.1, "mean": (1, 2, 3)}),
        (X, {"mean": 3}),
        (abs(50 * X).astype(np.uint8), {"name": "data", "scalefactor": 1 / 255, "mean": [104.0, 117.0]}),
        (X.astype(np.float64)[..., ::-1], {}),
        (X[0], {}),
        (X[0, 0, 0], {}),
    ],
)
def test_an_input_is_taken_as_opencv_takes_it(x, options):
    nets = both('input: "data"' + layer("same", "Power", "data", "y"))
    for net in nets:
        net.setInput(x, **options)
    assert_alike(*(net.forward() for net in nets))


STATISTICS = [*seeded((3,)), np.array([0.5, 1, 2]), np.array([2.0])]
CONVOLUTION = "convolution_param { num_output: 3 kernel_size: 1 %s }"
HABITS = {
    "own statistics": ("BatchNorm", "batch_norm_param { use_global_stats: false eps: 0.01 }", STATISTICS),
    "two statistics": ("BatchNorm", "", STATISTICS[:2]),
    "phase rules": ("TanH", "include { phase: TRAIN }", []),
    "layer's phase": ("Dropout", "phase: TRAIN", []),
    "default alpha": ("LRN", "", []),
    "no bias blob": ("Convolution", CONVOLUTION % "", seeded((3, 3, 1, 1))),
    "a bias blob": ("Convolution", CONVOLUTION % "bias_term: false", seeded((3, 3, 1, 1), (3,))),
    "depthwise": ("ConvolutionDepthwise", CONVOLUTION % "group: 3", seeded((3, 1, 1, 1), (3,))),
    "only a bias": ("Scale", "scale_param { bias_term: true }", seeded((3,))),
    "one slope": ("PReLU", "", seeded((1,))),
    "no scale": ("Normalize", "", []),
    "scales": ("Normalize", "norm_param { across_spatial: false }", seeded((3,))),
    "folded matrix": ("InnerProduct", "inner_product_param { num_output: 2 }", seeded((2, 3, 6, 8), (2,))),
    "eps under the root": ("MVN", "mvn_param { eps: 0.1 }", []),
    "the batch stays": ("Reshape", "reshape_param { shape { dim: 1 dim: 144 } }", []),
}


@pytest.mark.parametrize("habit", HABITS)
def test_opencvs_habits_are_kept(habit):
    kind, settings, weights = HABITS[habit]
    nets = both(INPUT + layer("y", kind, "data", "y", settings), {"y": weights})
    for net in nets:
        net.setInput(X if habit == "own statistics" else np.concatenate([X, X * X]))  # which OpenCV has for one sample
    assert_alike(*((net.getLayerNames(), net.getLayerTypes(), net.forward()) for net in nets))


def test_a_setting_counts_in_a_block_of_any_name():
    text = INPUT + layer("y", "NormalizeBBox", "data", "y", "normalize_bbox_param { across_spatial: 0 eps: 0.5 }")
    with pytest.warns(isobrew.ModelWarning, match="do count"):
        nets = both(text, {"y": seeded((3,))})
    for net in nets:
        net.setInput(X)
    assert_alike(*(net.forward() for net in nets))


def test_a_convolution_with_two_bottoms_is_two_layers():
    text = INPUT + layer("other", "TanH", "data", "other")
    nets = both(text + layer("c", "Convolution", "data other", "a b", CONVOLUTION % ""), {"c": seeded((3, 3, 1, 1))})
    for net in nets:
        net.setInput(X)
    assert_alike(*((net.getLayerNames(), net.forward(["a", "b"])) for net in nets))


def test_axpy_has_opencvs_ids_and_the_forks_result():
    text = INPUT + layer("gate", "Pooling", "data", "gate", "pooling_param { global_pooling: true }")
    ours, theirs = both(text + layer("other", "TanH", "data", "other") + layer("y", "Axpy", "gate data other", "y"))
    assert_alike(*((net.getLayerNames(), net.getLayerTypes(), net.getUnconnectedOutLayers()) for net in (ours, theirs)))
    ours.setInput(X)
    scaled = X.max(axis=(2, 3), keepdims=True) * X
    assert_alike(ours.forward(["y/scale", "y"]), (scaled, scaled + np.tanh(X)))


@pytest.mark.parametrize("threshold", [0, 0.6, 2])
def test_detections_are_opencvs_rows(threshold):
    nets = both(detector(threshold), DETECTOR_WEIGHTS)
    for net in nets:
        net.setInput(np.concatenate([X, -X]))
    assert_alike(*(net.forward() for net in nets))


@pytest.mark.parametrize("seed", range(40))
def test_a_blob_from_pictures_of_bytes_has_opencvs_bits(seed):
    rng = np.random.default_rng(seed)
    channels = [(), (3,), (4,)][seed % 3]
    pictures = [rng.integers(0, 256, (*rng.integers(2, 90, 2), *channels), np.uint8) for _ in range(2)]
    options = 0.017, rng.integers(1, 70, 2).tolist(), (104.1, 117.2, 123.3), bool(channels and seed & 1), bool(seed & 2)
    np.testing.assert_array_equal(*(module.blobFromImages(pictures, *options) for module in (dnn, cv2.dnn)))
    floats = pictures[0].astype(np.float32) / 255
    assert_alike(*(module.blobFromImage(floats, *options) for module in (dnn, cv2.dnn)))


def test_a_blobs_defaults_are_opencvs():
    picture = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    for options in {}, {"mean": 127.5}, {"size": (3, 2), "ddepth": cv2.CV_8U}:
        assert_alike(*(module.blobFromImage(picture, **options) for module in (dnn, cv2.dnn)))
    assert dnn.NMSBoxes is cv2.dnn.NMSBoxes
    assert all(getattr(cv2.dnn, name) == number for name, number in dnn.targets.CONSTANTS.items())
