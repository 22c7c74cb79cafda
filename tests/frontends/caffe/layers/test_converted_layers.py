"""Upsample, Interp and activations, as converters and forks spell them."""

import numpy as np
import pytest
from layer_support import Case, apply, build, check_gradients, input_layer, net_from, run_pass

from isobrew import ModelError, ModelWarning

X = np.random.default_rng(0).standard_normal((2, 3, 4, 6), np.float32) * 3
LIKE = np.zeros((2, 1, 7, 9), np.float32)


def nearest(height, width):
    return X[:, :, np.arange(height) * 4 // height][..., np.arange(width) * 6 // width]


def bilinear(height, width, x=X):
    for axis, wanted in (2, height), (3, width):
        places = np.linspace(0, x.shape[axis] - 1, wanted), np.arange(x.shape[axis])
        x = np.apply_along_axis(lambda line, places=places: np.interp(*places, line), axis, x)
    return x


def upsample(settings, *others):
    return Case("Upsample", f"upsample_param {{ {settings} }}", (X, *others))


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (upsample("scale: 2 upsample_h: 8 upsample_w: 12"), nearest(8, 12)),
        (upsample("scale: 2 upsample_h: 7 upsample_w: 5"), nearest(7, 5)),
        (upsample("scale: 2.0"), nearest(8, 12)),
        (upsample("scale_h: 1 scale_w: 3"), nearest(4, 18)),
        (upsample("stride: 3"), nearest(12, 18)),
        (upsample("scale: 0.5 stride: 2 stride_h: 5"), nearest(8, 12) / 2),
        (upsample("scale: 3 stride_w: 1"), nearest(8, 6) * 3),
        (upsample("mode: NEAREST height_scale: 2 width_scale: 3"), nearest(8, 18)),
        (upsample("height_scale: 2 width_scale: 3"), bilinear(8, 18)),
        (upsample("height: 5 width: 11 height_scale: 2 width_scale: 2 mode: BILINEAR"), bilinear(5, 11)),
        (upsample("mode: NEAREST", LIKE), nearest(7, 9)),
        (Case("Interp", "", (X, LIKE)), bilinear(7, 9)),
        (Case("Interp", "interp_param { zoom_factor: 2 }", (X, LIKE)), bilinear(7, 11)),
        (
            Case("Interp", "interp_param { use_blob_size: true zoom_factor: 2 pad_beg: -1 }", (X, LIKE)),
            bilinear(7, 9, X[:, :, 1:, 1:]),
        ),
        (Case("Mish", "mish_param { engine: CAFFE }", (X,)), X * np.tanh(np.log1p(np.exp(X)))),
        (Case("HardSigmoid", "hardsigmoid_param { alpha: 0.25 }", (X,)), (X / 4 + 0.5).clip(0, 1)),
        (Case("HSigmoid", "", (X,)), (X + 3).clip(0, 6) / 6),
        (Case("HSwish", "", (X,)), X * (X + 3).clip(0, 6) / 6),
    ],
    ids=lambda value: str(value) if isinstance(value, Case) else "",
)
@pytest.mark.filterwarnings("error")
def test_values_and_gradients(case, expected):
    np.testing.assert_allclose(apply(case, "reference").tops[0], expected, atol=1e-5)
    check_gradients(case, directions=1)


@pytest.mark.parametrize(
    ("fork", "settings", "others", "expected"),
    [
        ("ascend", "scale: 3", [], nearest(8, 12) * 3),
        ("ascend", "", [], nearest(8, 12)),
        ("pytorchtocaffe", "", [], nearest(8, 12)),
        ("pytorchtocaffe", "scale: 1.5", [], nearest(6, 9)),
        ("yolo", "", [], X),
        ("caffe_plus", "", [LIKE], bilinear(7, 9)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_first_line_says_whose_upsample_it_is(fork, settings, others, expected):
    bottoms = {f"x{k}": x for k, x in enumerate([X, *others])}
    text = f"# fork: {fork}\n" + "".join(input_layer(name, x.shape) for name, x in bottoms.items())
    text += f'layer {{ type: "Upsample" bottom: {list(bottoms)} top: "y" upsample_param {{ {settings} }} }}'
    np.testing.assert_allclose(run_pass(net_from(text, "reference"), [X, *others]).tops[0], expected, atol=1e-5)


@pytest.mark.parametrize(("settings", "size"), [("", (4, 6)), ("scale: 1", (4, 6)), ("scale: 1.5", (6, 9))])
def test_a_scale_that_may_be_ascends_gives_a_warning(settings, size):
    with pytest.warns(ModelWarning, match="# fork: ascend"):
        np.testing.assert_array_equal(apply(upsample(settings), "reference").tops[0], nearest(*size))


def test_the_size_follows_the_second_bottom():
    net = build(Case("Interp", "", (X, LIKE)))
    for size in (7, 9), (7, 11), (3, 8), (10, 5):
        np.testing.assert_allclose(run_pass(net, [X, np.zeros((1, 1, *size))]).tops[0], bilinear(*size), atol=1e-5)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (upsample("stride: 2 mode: NEAREST"), "Ascend, which has no mode"),
        (upsample("scale: 2 mode: BILINEAR"), "which has no scale"),
        (upsample("stride: -2"), "a factor must be"),
        (upsample("scale: nan"), "a factor must be"),
        (upsample("mode: NEAREST"), "give height and width"),
        (upsample("height_scale: 2"), "both height_scale and width_scale"),
        (upsample("upsample_h: 8"), "both upsample_h and upsample_w"),
        (upsample("scale: 1.5", X), "whole number"),
        (upsample("", LIKE), "# fork: caffe_plus"),
        (Case("Interp", "interp_param { use_blob_size: true }"), "needs a second bottom"),
        (Case("Interp", "", (X, (3, 4))), "4-axis"),
        (Case("HardSigmoid", "hardsigmoid_param {} hard_sigmoid_param {}"), "not both"),
    ],
)
def test_refusals(case, message):
    with pytest.raises(ModelError, match=message):
        build(case, "reference")
