"""Layers that pick (ArgMax, BatchReindex, Filter, Embed) or sum up (Reduction, MVN, SPP), against NumPy."""

import numpy as np
import pytest
from layer_support import Case, apply, build, input_layer, net_from, run_pass
from numpy.testing import assert_allclose, assert_array_equal

from isobrew.errors import InputError, ModelError

X = np.random.default_rng(0).standard_normal((3, 2, 8, 4), np.float32)
EMBED = "embed_param { input_dim: 3 num_output: 2 }"


def top_of(*fields, params=()):
    return apply(Case(*fields), "reference", params).tops[0]


def test_argmax_sorts_with_ties_to_the_higher_index_and_nan_last():
    x = np.array([[1, np.nan, 3, -np.inf, 3], [-np.inf] * 5])
    assert_array_equal(top_of("ArgMax", "argmax_param { axis: 1 top_k: 5 }", (x,)), [[4, 2, 0, 3, 1], [4, 3, 2, 1, 0]])


def test_argmax_of_whole_samples_with_their_values():
    y, rows = top_of("ArgMax", "argmax_param { top_k: 3 out_max_val: true }", (X,)), X.reshape(3, -1)
    assert_array_equal(y, np.stack([np.argsort(-rows)[:, :3], -np.sort(-rows)[:, :3]], 1)[..., None])


def test_rows_by_index():
    indices, weights = np.array([2, 0, 2, 1]), X[:, :, 0, 0]
    assert_array_equal(top_of("BatchReindex", "", (X, indices)), X[indices])
    embedded = top_of("Embed", EMBED, (indices.reshape(2, 2),), params=(weights, weights[0]))
    assert_array_equal(embedded, weights[indices.reshape(2, 2)] + weights[0])


@pytest.mark.parametrize("case", [Case("BatchReindex", "", (X, [0, 3])), Case("Embed", EMBED, ([0, 3],))], ids=str)
def test_an_index_out_of_range_is_named(case):
    with pytest.raises(InputError, match=r'"subject".*index 3 \(element 1 .*0 to 2'):
        apply(case)


def test_the_layers_after_a_filter_follow_its_shape():
    net = net_from(
        f"""force_backward: true {input_layer("x", X.shape)} {input_layer("keep", (3,))}
        layer {{ name: "f" type: "Filter" bottom: "x" bottom: "keep" top: "y" }}
        layer {{ name: "r" type: "Reduction" bottom: "y" top: "sum" loss_weight: 2 }}"""
    )
    net.blobs["x"].data[...] = X
    for keep in np.array([[1, 0, -0.5], [0, 0, 0], [0, 1, 0]]):
        net.blobs["keep"].data[...] = keep
        net.forward()
        net.backward()
        assert_array_equal(net.blobs["y"].data, X[keep != 0])
        assert_allclose(net.blobs["sum"].data, X[keep != 0].sum(), atol=1e-5)
        assert_array_equal(net.blobs["x"].diff[:, 0, 0, 0], 2 * (keep != 0))


@pytest.mark.parametrize(
    ("operation", "terms"), [("SUM", X), ("ASUM", abs(X)), ("SUMSQ", X * X), ("MEAN", X / 32)], ids=lambda a: str(a)[:5]
)
def test_reduction(operation, terms):
    y = top_of("Reduction", f"reduction_param {{ operation: {operation} axis: -2 coeff: -3 }}", (X,))
    assert (y.shape, y.dtype) == (terms.shape[:2], terms.dtype)
    assert_allclose(y, -3 * terms.sum((2, 3)), rtol=1e-5)


@pytest.mark.parametrize(("across", "axes"), [("false", (2, 3)), ("true", (1, 2, 3))])
def test_mvn(across, axes):
    y = top_of("MVN", f"mvn_param {{ across_channels: {across} eps: 0.5 }}", (X,))
    assert_allclose(y, (X - X.mean(axes, keepdims=True)) / (X.std(axes, keepdims=True) + 0.5), atol=1e-6)


def test_mvn_adds_axes_unless_it_works_in_place():
    assert build(Case("MVN", "", ((3, 6),))).blobs["y0"].shape == (3, 6, 1, 1)
    net = net_from(input_layer("x", (3, 6)) + 'layer { name: "n" type: "MVN" bottom: "x" top: "x" }')
    assert net.blobs["x"].shape == (3, 6)


@pytest.mark.parametrize(("pool", "summary"), [("MAX", np.max), ("AVE", np.mean)])
def test_spp_has_one_length_for_any_image(pool, summary):
    net = build(Case("SPP", f"spp_param {{ pyramid_height: 3 pool: {pool} }}", (X,)), "reference")
    for x in X, np.tile(X, (2, 3)):
        height, width = x.shape[2:]
        levels = [summary(x.reshape(3, 2, n, height // n, n, width // n), (3, 5)).reshape(3, -1) for n in (1, 2, 4)]
        assert_allclose(run_pass(net, [x]).tops[0], np.hstack(levels), atol=1e-6)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (Case("ArgMax", "argmax_param { axis: 1 top_k: 4 }"), "top_k is 4"),
        (Case("BatchReindex", "", (X, (2, 1))), "one axis"),
        (Case("Filter", "", (X, (3, 2))), "one number a sample"),
        (Case("Filter", "", (X, (2,))), "does not fit"),
        (Case("Filter", "", (X, (3,)), tops=2), "one top for each"),
        (Case("Embed", "embed_param { num_output: 2 }"), "input_dim"),
        (Case("Reduction", "reduction_param { axis: 4 }"), "axis 4"),
        (Case("SPP"), "pyramid_height"),
        (Case("SPP", "spp_param { pyramid_height: 4 }"), "4x4 bins empty"),
    ],
    ids=str,
)
def test_definitions_that_do_not_fit(case, cause):
    with pytest.raises(ModelError, match=f'"subject".*{cause}'):
        build(case)
