"""Shapes that only the data tell: their values, and that new ones are not traced."""

import numpy as np
import pytest
from support import assert_same_bits

import isobrew

pytest.importorskip("onnx")

from frontends.onnx.graph_support import check, numbers, parsed, tracing_nothing

CONSTANTS = {"zero": 0, "one": 1, "first": [0], "rest": [-1], "pair": [2], "width": [3], "end": [2**63 - 1]}
# Each reads `k`, a scalar, or `ks`, the same with one axis. x has the shape (60, 3).
USES = {
    "Range": "r = Range(zero, k, one)  y = Cast <to = 1> (r)",
    "Slice": "y = Slice(x, first, ks)",
    "Slice from the end": "back = Neg(ks)  y = Slice(x, back, end)",
    "Expand": "to = Concat <axis = 0> (ks, width)  row = Gather(x, first)  y = Expand(row, to)",
    "ConstantOfShape": "y = ConstantOfShape <value = float[1] {2}> (ks)",
    "TopK": "y, places = TopK <axis = 0> (x, ks)",
    "Pad": "pads = Concat <axis = 0> (ks, first, ks, first)  y = Pad(x, pads)",
    "Tile": "times = Concat <axis = 0> (ks, pair)  y = Tile(x, times)",
    "Reshape": "part = Slice(x, first, ks)  to = Concat <axis = 0> (width, ks)  y = Reshape <allowzero = 1> (part, to)",
}
FROM_DATA = (
    "(float[60, 3] x, int64[n] data) => (float[] y) { k = ReduceMax <keepdims = 0> (data)  ks = Unsqueeze(k, first)"
)
FROM_INPUT = "(float[60, 3] x, int64 k) => (float[] y) { ks = Unsqueeze(k, first)"


@pytest.mark.parametrize("start", [FROM_DATA, FROM_INPUT], ids=["data", "input"])
@pytest.mark.parametrize("use", USES)
def test_a_new_value_is_not_traced(start, use):
    def feed(k):
        return numbers(60, 3), np.int64([0, k] if start is FROM_DATA else k)

    proto = parsed(f"{start} {USES[use]} }}", **CONSTANTS)
    model, exact = check(proto, *map(feed, (0, 1, 17, 19))), isobrew.load(proto, device="reference")
    for k in 18, 23, 21:
        expected = exact(*feed(k))["y"]
        with tracing_nothing():
            assert_same_bits(model(*feed(k))["y"], expected)


def test_a_shape_may_be_the_product_of_values():
    proto = parsed("(float[n] x, int64[2] to) => (float[a, b] y) { r = Reshape(x, to)  y = Transpose(r) }")
    shapes = [(5, 7), (6, 11), (13, 4), (9, 8)]
    model = check(proto, *((numbers(a * b), np.int64([a, b])) for a, b in shapes))
    with tracing_nothing():
        for a, b in (10, 3), (17, 12), (7, 19):
            assert_same_bits(model(numbers(a * b), [a, b])["y"], numbers(a * b).reshape(a, b).T)
    with pytest.raises(isobrew.InputError, match="cannot become shape"):
        model(numbers(30), [7, 4])


def test_a_later_program_of_fixed_shapes_is_not_traced_as_an_earlier_one_changes():
    text = """(float[n, 3] x) => (float[n, 3] big, float[n, 3] other, float[3] y) {
        big = Exp(x)  other = Softmax <axis = 0> (x)  peak = ReduceMax <keepdims = 0> (other, first)
        count = ArgMax <keepdims = 0> (peak)  sure = Less(count, nine)
        chosen = If (sure) <then_branch = a () => (float[3] p) { p = Neg(peak) },
                            else_branch = b () => (float[3] q) { q = Abs(peak) }>
        y = Mul(chosen, peak)
    }"""
    model = check(parsed(text, first=[0], nine=9), *([numbers(n, 3)] for n in range(100, 220, 20)))
    with tracing_nothing():
        for n in 110, 130, 170:
            assert model(numbers(n, 3))["y"].shape == (3,)


def test_a_fraction_from_data_is_followed():
    text = "(float[1, 1, 4, 4] x, float[4] s) => (float[] y) { scales = Abs(s)  y = Resize(x, , scales) }"
    check(parsed(text), *((numbers(1, 1, 4, 4), np.float32([1, 1, s, 2])) for s in (1.5, 2, 3, 4, 0.5, 1.5)))


@pytest.mark.parametrize(
    ("kind", "nodes"),
    [
        ("float", "y = Pad(x, pads, k)"),
        ("float", "y = Range(half, k, half)"),
        ("float", "y = Range(k, many, k)"),
        ("int64", 'axes = Unsqueeze(k, first)  y = Pad(x, pair, "", axes)'),
        ("int64", "axes = Unsqueeze(k, first)  y = ReduceSum(x, axes)"),
        ("int64", "y = CumSum(x, k)"),
    ],
)
def test_a_setting_that_is_no_extent_may_vary_too(kind, nodes):
    constants = {"pads": [0] * 9 + [2], "half": np.float32(0.5), "many": np.float32(20), "first": [0], "pair": [1, 2]}
    proto = parsed(f"(float[n, 2, 2, 2, 2] x, {kind} k) => (float[] y) {{ {nodes} }}", **constants)
    values = np.array([2, 3, 4, 2], np.float32 if kind == "float" else np.int64)
    check(proto, *((numbers(n, 2, 2, 2, 2), k) for n, k in enumerate(values, 5)))


def test_selections_and_what_follows_may_be_empty(device):
    text = """(float[n, 3] x) => (float[k, 3] y, float[3] total, int64[2, m] places) {
        positive = Greater(x, zero)  places = NonZero(positive)  column = Gather <axis = 1> (positive, first)
        rows = Compress <axis = 0> (x, column)  y = Neg(rows)  total = ReduceSum <keepdims = 0> (y, axes)
    }"""
    check(parsed(text, zero=np.float32(0), first=0, axes=[0]), [-abs(numbers(9, 3))], [numbers(9, 3)], [numbers(0, 3)])


def test_a_selection_of_constants_or_shapes():
    text = """(float[n] x) => (int64[1, n] y, int64[1, 2] z) {
        shape = Shape(x)  ones = ConstantOfShape <value = int64[1] {1}> (shape)  y = NonZero(ones)  z = NonZero(w)
    }"""
    check(parsed(text, w=[0, 3, 4]), *([numbers(n)] for n in (3, 5, 8)))


@pytest.mark.parametrize("settings", ["sorted = 0", "sorted = 1", "sorted = 0, axis = 1", "sorted = 1, axis = -1"])
def test_unique(settings):
    text = (
        f"(float[a, b, c] x) => (float[] y, int64[] i, int64[] j, int64[] n) {{ y, i, j, n = Unique <{settings}> (x) }}"
    )
    check(parsed(text), [np.round(abs(numbers(1, 9, 2)))], [np.round(abs(numbers(2, 1, 12)))])


@pytest.mark.parametrize("is_centred", [0, 1])
def test_non_max_suppression(is_centred):
    text = f"""(float[b, n, 4] boxes, float[b, c, n] scores, int64 most, float overlap, float least)
        => (int64[k, 3] y) {{
        y = NonMaxSuppression <center_point_box = {is_centred}> (boxes, scores, most, overlap, least)
    }}"""
    given = numbers(2, 90, 4), np.round(numbers(2, 3, 90), 1)  # with ties, and corners in any order
    given[0][0, :9] = 0, 0, np.inf, np.inf
    limits = (99, 0.3, -9), (4, 0, 0.5), (0, 0.5, 0), (-1, 0.5, 0), (9, 1, 9)
    model = check(parsed(text), *((*given, most, np.float32(a), np.float32(b)) for most, a, b in limits))
    with pytest.raises(isobrew.InputError, match="iou_threshold is 2"):
        model(*given, 1, 2, 0)
    with pytest.raises(isobrew.InputError, match="do not fit scores"):
        model(given[0], numbers(2, 3, 5), 1, 0, 0)


def test_a_fixed_batch_holds_where_shapes_depend_on_data():
    model = isobrew.load(parsed("(float[1, 2] x) => (int64[2, k] y) { y = NonZero(x) }"))
    with pytest.raises(isobrew.InputError, match="fixes the batch size as 1"):
        model(numbers(3, 2))
