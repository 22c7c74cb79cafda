"""The operators of digest_onnx_ops_cases.py: their values, their stated rules, changing sizes, and bad input."""

import numpy as np
import pytest
from digest_inputs import drawn
from runtime.size_subjects import counting_traces, only_exact_plans
from support import assert_same_bits

import isobrew

onnx = pytest.importorskip("onnx")

from digest_onnx_cases import case, ints, reals, weights  # noqa: E402
from digest_onnx_ops_cases import CASES, RANDOM, one  # noqa: E402

# ONNX Runtime lacks these. The onnx package's cases and the tests below hold them.
NOT_IN_THE_PEER = ("Expm1", "Log1p", "LRN/even", "float64", *(each.name for each in RANDOM))
NAN, INF = np.nan, np.inf


def write(each, folder, constant=None):
    """With dynamic axes. The inputs at the positions in `constant`, by default the arrays, are initializers."""
    helper, fed = onnx.helper, {}
    if each.opset > onnx.defs.onnx_opset_version():
        pytest.skip(f"needs an onnx package that knows opset {each.opset}")
    names = ["" if source is None else f"x{k}" for k, source in enumerate(each.inputs)]
    node = helper.make_node(
        each.name.partition("/")[0], names, [f"y{k}" for k in range(each.outputs)], **each.attributes
    )
    graph = helper.make_graph([node], "subject", [], list(map(helper.make_empty_tensor_value_info, node.output)))
    for k, (name, source) in enumerate(zip(names, each.inputs, strict=True)):
        if name and (isinstance(source, np.ndarray) if constant is None else k in constant):
            graph.initializer.append(onnx.numpy_helper.from_array(source, name))
        elif name:
            fed[name] = array = np.asarray(drawn(source, name))
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(helper.make_tensor_value_info(name, kind, [None] * array.ndim))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", each.opset)], ir_version=9)
    onnx.save(model, path := folder / "model.onnx")
    return path, fed


@pytest.fixture
def run(tmp_path):
    def results(name, *arrays, constant=(), device="reference", **settings):
        path, fed = write(case(name, *arrays, **settings), tmp_path, constant)
        found = list(isobrew.load(path, device=device)(**fed).values())
        return found if found[1:] else found[0]

    return results


@pytest.mark.parametrize("each", [c for c in CASES if not c.name.endswith(NOT_IN_THE_PEER)], ids=lambda c: c.name)
def test_agrees_with_onnx_runtime(each, tmp_path):
    peer = pytest.importorskip("onnxruntime")
    path, fed = write(each, tmp_path)
    try:
        session = peer.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    except Exception:  # its errors share no base class
        if each.opset <= 21:
            raise
        pytest.skip("this ONNX Runtime is older than the operator")
    found = isobrew.load(path, device="reference")(**fed).values()
    for got, expected in zip(found, session.run(None, fed), strict=True):
        assert got.dtype == expected.dtype
        error = 1e-4 if each.name.startswith("DFT/") else 2e-6  # its long transforms are that far from NumPy's
        scale = np.median(abs(expected[np.isfinite(expected)].astype(float)))
        np.testing.assert_allclose(got, expected, 5 * error, 10 * error * scale if got.dtype.kind == "f" else 0)


@pytest.mark.parametrize("n", [400, 521, 1042, 4096])
def test_fourier_transforms_are_as_exact_as_float32(n, run):
    x = weights(2, n, 2)
    exact = np.fft.fft(x.astype(float) @ [1, 1j])
    assert abs(run("DFT", x, device="cpu") @ [1, 1j] - exact).max() < 1e-6 * abs(exact).max()


def test_a_running_sum_does_not_depend_on_what_follows_and_never_falls(run):
    x = abs(weights(5000)) * (np.arange(5000) % 7 < 3)
    whole = run("CumSum", x, one(0))
    np.testing.assert_allclose(whole, np.cumsum(x.astype(float)), 1e-6)
    assert (np.diff(whole) >= 0).all() and not np.diff(whole)[x[1:] == 0].any()
    for n in 1, 16, 17, 257, 4096:
        assert_same_bits(run("CumSum", x[:n], one(0)), whole[:n])


def test_top_k_puts_nan_above_all_and_the_earlier_of_equals_first(run):
    x = reals(0.0, NAN, -INF, -0.0, INF, 2, -NAN, 2)
    values, order = run("TopK", x, ints(8), outputs=2)
    assert order.tolist() == [1, 6, 4, 5, 7, 0, 3, 2]
    assert_same_bits(values, x[order])
    assert run("TopK", x, ints(7), outputs=2, largest=0)[1].tolist() == [2, 0, 3, 5, 7, 4, 1]


@pytest.mark.parametrize(("n", "k"), [(8400, 300), (50257, 50), (3001, 3001)])
def test_top_k_of_long_rows(n, k, run):
    x = (weights(2, n) * 200).round()
    np.testing.assert_array_equal(
        run("TopK", x, ints(k), outputs=2, device="cpu")[1], np.argsort(-x, kind="stable")[:, :k]
    )


@pytest.mark.parametrize("dtype", ["f2", "f8", "i1", "u1", "i4", "u4", "i8", "u8"])
def test_top_k_of_any_bits(dtype, run):
    x = np.frombuffer(np.random.default_rng(0).bytes(50 * int(dtype[1])), dtype)
    np.testing.assert_array_equal(run("TopK", x, ints(5), outputs=2, largest=0)[1], np.argsort(x, kind="stable")[:5])


@pytest.mark.parametrize(("last", "expected"), [(0, [0, 2, 1]), (1, [0, 3, 1])])
def test_arg_max_passes_over_nan_unless_it_comes_first(last, expected, run):
    x = reals([NAN, 1, 2, 0], [1, NAN, 3, 3], [-INF, 5, NAN, NAN])
    for name, sign in ("ArgMax", 1), ("ArgMin", -1):
        assert run(name, sign * x, axis=1, keepdims=0, select_last_index=last).tolist() == expected


def test_the_last_update_wins_and_sums_go_in_order(run):
    places, updates = ints([1], [-2], [1]), reals(2**24, 1, -(2**24))
    assert run("ScatterND", reals(5, 0, 7), places, updates).tolist() == [5, -(2**24), 7]
    assert run("ScatterND", reals(5, 0, 7), places, updates, reduction="add").tolist() == [5, 0, 7]


def test_an_even_response_window_reaches_further_ahead(run):
    x = reals(1, 2, 3).reshape(1, 3, 1)
    np.testing.assert_allclose(
        run("LRN", x, size=2, alpha=2.0, beta=1.0, bias=0.0).ravel(), [1 / 5, 2 / 13, 3 / 9], 1e-6
    )


def test_a_huge_region_takes_no_longer_than_the_image(run):
    y = run("RoiAlign", np.ones((1, 1, 4, 4), "f4"), reals([-5e5, -5e5, 5e5, 5e5], [0, 0, INF, NAN]), ints(0, 0))
    np.testing.assert_allclose(y.ravel(), [25e-12, 0], 0.5)


def test_random_numbers_follow_the_seed_and_their_distributions(run, tmp_path):
    x = np.full((100, 200), 0.3, "f4")
    path, fed = write(case("RandomNormalLike", x, mean=2.0, scale=3.0), tmp_path, ())
    model = isobrew.load(path)
    normal = model(**fed)["y0"].copy()
    assert_same_bits(model(**fed)["y0"], normal)
    assert abs(normal.mean() - 2) < 0.07 and abs(normal.std() - 3) < 0.07
    first, again, other = (run("RandomUniformLike", x, low=1.0, high=2.0, dtype=10, seed=s) for s in (1.0, 1.0, 1.5))
    assert (first == again).all() and (first == other).mean() < 0.01
    assert (first.min(), first.max()) == (1, 2 - 2**-10) and abs(first.mean(dtype=float) - 1.5) < 0.01
    assert abs(run("Bernoulli", x).mean() - 0.3) < 0.01
    classes = run("Multinomial", reals([-INF, 0, 1.0986123, -INF]), sample_size=9000)
    np.testing.assert_allclose(np.bincount(classes[0], minlength=4) / 9000, [0, 0.25, 0.75, 0], 0.05)


def rows(n):
    return weights(2, n, 3)


def places(n, *shape):
    return (np.arange(np.prod(shape)).reshape(shape) * 7 % n).astype(np.int64)


SIZED = {
    "CumSum": (lambda n: [rows(n), one(1)], [1], {"reverse": 1}),
    "TopK": (lambda n: [rows(n), ints(3)], [1], {"axis": 1, "outputs": 2}),
    "Einsum": (lambda n: [rows(n), rows(n + 9)], [], {"equation": "bik,bjk->bij"}),
    "Trilu": (lambda n: [rows(n)], [], {}),
    "GatherND": (lambda n: [rows(n), places(n, 2, n + 9, 1)], [], {"batch_dims": 1}),
    "ScatterElements": (lambda n: [rows(n), places(n, 2, n + 9, 3), rows(n + 9)], [], {"axis": 1, "reduction": "max"}),
    "STFT": (lambda n: [weights(2, n, 1), one(2), weights(8)], [1, 2], {}),
    "GridSample": (lambda n: [weights(2, 3, n, 5), weights(2, n + 9, 4, 2)], [], {}),
    "RoiAlign": (lambda n: [weights(2, 3, n, 5), abs(weights(n + 9, 4)), places(2, n + 9)], [], {}),
    "RandomNormalLike": (lambda n: [rows(n)], [], {}),
}


@pytest.mark.parametrize("name", SIZED)
def test_new_sizes_are_not_traced_and_keep_their_bits(name, tmp_path):
    arrays, constant, settings = SIZED[name]
    path, _ = write(case(name, *arrays(40), **settings), tmp_path, constant)
    feeds = [{f"x{k}": x for k, x in enumerate(arrays(n)) if k not in constant} for n in (40, 41, 62, 53)]
    model = isobrew.load(path)
    for fed in feeds[:-1]:
        model(**fed)
    with counting_traces() as traces:
        found = model(**feeds[-1])
    assert not traces
    with only_exact_plans():
        for key, expected in isobrew.load(path, device="reference")(**feeds[-1]).items():
            np.testing.assert_array_equal(found[key], expected, strict=True)


IMAGE, BOX = weights(2, 1, 4, 4), reals([0, 0, 2, 2])
BAD = [
    ("GatherND", [weights(3, 9), ints([3, 0])], {}, "index 3"),
    ("ScatterND", [weights(9, 3), ints([0, -4]), reals(1)], {}, "index -4"),
    ("ScatterElements", [weights(2, 3), ints([0], [0], [0]), weights(3, 1)], {"axis": 1}, "do not fit"),
    ("ReverseSequence", [weights(4, 2), ints(5, 0)], {}, "index 5"),
    ("ReverseSequence", [weights(4, 2), ints(-1, 0)], {}, "index -1|negative"),
    ("TensorScatter", [weights(1, 4, 2), weights(1, 2, 2), ints(3)], {"opset": 24}, "index 3"),
    ("RoiAlign", [IMAGE, BOX, ints(2)], {}, "index 2"),
    ("RoiAlign", [IMAGE.astype("f8"), BOX.astype("f8"), ints(0)], {}, "RoiAlign of float64"),
    ("MaxRoiPool", [IMAGE, reals([-1, 0, 0, 2, 2])], {"pooled_shape": [1, 1]}, "index -1|negative"),
    ("MaxUnpool", [IMAGE, np.full(IMAGE.shape, 50)], {"kernel_shape": [2, 2]}, "index 50"),
    ("TopK", [weights(3), ints(4)], {"outputs": 2}, "cannot take 4 elements"),
    ("Einsum", [weights(2, 3), weights(4, 2)], {"equation": "ij,jk"}, "extents 3 and 4"),
    ("Einsum", [weights(2, 3)], {"equation": "ii"}, "diagonal"),
    ("Einsum", [weights(2, 3)], {"equation": "ij->k"}, "each letter of the output"),
    ("STFT", [weights(1, 5, 1), one(1), weights(8)], {}, "frames of length 8"),
    ("GridSample", [IMAGE, weights(2, 3, 3, 3)], {}, "does not fit"),
    ("Det", [weights(2, 3)], {}, "square"),
]


@pytest.mark.parametrize("constant", [(), (1,)], ids=["fed", "constant"])
@pytest.mark.parametrize(("name", "arrays", "settings", "message"), BAD, ids=[each[0] for each in BAD])
def test_bad_input_is_an_error(name, arrays, settings, message, constant, run):
    with pytest.raises(isobrew.Error, match=message):
        run(name, *arrays, constant=constant, **settings)
