"""Which of an ONNX graph's products block16 rounds: those of data and weights, however the file spells them."""

import numpy as np
import pytest
from block16_support import assert_rounded, normal
from support import assert_same_bits

import isobrew

onnx = pytest.importorskip("onnx")
from graph_support import parsed  # noqa: E402

X, W = normal(3, 64), normal(64, 64) / 8
IMAGES, FILTERS = normal(1, 16, 4, 4), normal(16, 16, 3, 3)


def graph(nodes, inputs="float[n, 64] x", **weights):
    model = parsed(f"({inputs}) => (float[] y) {{ {nodes} }}", **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def run(model, *inputs, arithmetic="block16", device="reference", **named):
    return isobrew.load(model, arithmetic=arithmetic, device=device)(*inputs, **named)["y"]


@pytest.fixture(scope="module")
def product():
    found = run(graph("y = MatMul(x, w)", w=W), X)
    assert_rounded(found, X @ W)
    return found


BRANCH = "g () => (float[] {0}) {{ {0} = {1} }}"
IF = f"y = If<then_branch = {BRANCH.format('a', 'MatMul(x, w)')}, else_branch = {BRANCH.format('b', 'Neg(x)')}>(c)"
SPELLINGS = {
    "Gemm": "t = Transpose(w) y = Gemm<transB = 1>(x, t)",
    "FusedGemm": "y = com.microsoft.FusedGemm(x, w)",
    "FusedMatMul": "y = com.microsoft.FusedMatMul(x, w)",
    "If on data": f"top = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(top) {IF}",
    "If on shapes": f"size = Size(x) c = Cast<to = 9>(size) {IF}",
    "Loop": """once = Constant<value_int = 1>()
        y = Loop<body = g (int64 i, bool c, float[] a) => (bool d, float[] b) { d = Identity(c) b = MatMul(a, w) }>
        (once, "", x)""",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_of_a_product_has_the_same_bits(spelling, product):
    model = graph(SPELLINGS[spelling], w=W)
    assert_same_bits(run(model, X, device="cpu"), product)
    np.testing.assert_allclose(run(model, X, device="float64"), X.astype(float) @ W, 0, 1e-12)


def test_weights_that_the_caller_overrides_are_still_weights(product):
    model = graph(SPELLINGS["Gemm"], "float[n, 64] x, float[64, 64] w", w=0 * W)
    assert_same_bits(run(model, X, w=W), product)


@pytest.mark.parametrize(
    ("kind", "x", "w"), [("Conv", IMAGES, FILTERS), ("ConvTranspose", IMAGES, FILTERS), ("MatMul", X, W)]
)
def test_subnormal_weights_count_as_the_zeros_that_an_export_has(kind, x, w):
    channels, filters = (0, 1) if kind != "Conv" else (1, 0)
    w = w * np.exp(np.expand_dims(normal(len(w)), [k for k in range(w.ndim) if k != channels]) * 2)
    is_dead = np.indices(w.shape)[filters] % 2 == 0
    zeros, subnormals = np.where(is_dead, 0, w), np.where(is_dead, np.sign(w) * np.float32(1e-38), w)
    model = graph(f"y = {kind}(x, w)", "float[] x, float[] w", w=subnormals)
    expected = run(graph(f"y = {kind}(x, w)", "float[] x", w=zeros), x)
    assert_same_bits([run(model, x), run(model, x, w=subnormals)], [expected] * 2)


def test_a_quantized_product_that_has_no_integer_form_is_the_product_of_its_floats():
    bytes_, scales = (W * 100).astype(np.int8), np.abs(normal(64))
    x = (X * 30).astype(np.int8)
    nodes = "a = DequantizeLinear(x, scales) b = DequantizeLinear(w, scales) y = MatMul(a, b)"
    got = run(graph(nodes, "int8[n, 64] x", w=bytes_, scales=scales), x)
    assert_same_bits(got, run(graph("y = MatMul(x, w)", w=bytes_ * scales), x * scales))


def test_float16_is_the_float32_product_rounded_once():
    x, w = X.astype(np.float16), W.astype(np.float16)
    model = parsed("(float16[n, 64] x) => (float16[n, 64] y) { y = MatMul(x, w) }", w=w)
    got = run(model, x, device="cpu")
    np.testing.assert_array_equal(
        got, run(graph("y = MatMul(x, w)", w=np.float32(w)), x).astype(np.float16), strict=True
    )
    assert (got != run(model, x, arithmetic="float32")).any()


@pytest.mark.parametrize(
    ("nodes", "inputs"),
    [
        ("y = MatMul(x, z)", (X, W)),
        ("y = Conv(x, z)", (IMAGES, FILTERS)),
        ("y = ConvTranspose(x, z)", (IMAGES, FILTERS)),
        ("merged = MatMul(w, w) s = Add(x, z) y = Add(s, merged)", (W, W)),
    ],
)
def test_two_factors_of_one_kind_are_not_rounded(nodes, inputs):
    model = graph(nodes, "float[] x, float[] z", w=W)
    assert_same_bits(run(model, *inputs), run(model, *inputs, arithmetic="direct"))


ATTENTION = """
    q = MatMul(x, wq) new_k = MatMul(x, wk) new_v = MatMul(x, wv)
    k = Concat<axis = 0>(past_k, new_k) v = Concat<axis = 0>(past_v, new_v)
    keys = Transpose(k) scores = MatMul(q, keys) masked = Add(scores, mask) p = Softmax(masked)
    mixed = MatMul(p, v) y = MatMul(mixed, wo)
"""


def test_padding_and_a_cache_change_no_bit():
    weights = dict(zip(("wq", "wk", "wv", "wo"), normal(4, 64, 64) / 16, strict=True))
    proto = graph(ATTENTION, "float[n, 64] x, float[p, 64] past_k, float[p, 64] past_v, float[n, m] mask", **weights)
    model, exact = (isobrew.load(proto, outputs=["y", "k", "v"], arithmetic=name) for name in ("block16", "float32"))
    text, none, causal = normal(70, 64), np.zeros((0, 64)), np.triu(np.full((70, 70), -np.inf), 1)
    whole = model(text, none, none, causal)["y"]
    assert_rounded(whole, exact(text, none, none, causal)["y"])
    start, *cache = model(text[:63], none, none, causal[:63, :63]).values()
    assert_same_bits(start, whole[:63])
    assert_same_bits(model(text[63:64], *cache, causal[63:64, :64])["y"], whole[63:64])
