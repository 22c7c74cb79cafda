"""A call like the last skips most guards. It must give what the long way gives."""

import gc
import random
import weakref

import numpy as np
import pytest
from interrupting import lines_of
from support import assert_same_bits

import isobrew
from isobrew.runtime.function import Function

NET = """
input: "x" input_shape { dim: [1, 8] } input: "z" input_shape { dim: [1, 8] }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
        inner_product_param { num_output: 8 weight_filler { type: "xavier" } } }
layer { name: "y" type: "Eltwise" bottom: "fc" bottom: "z" top: "y" eltwise_param { coeff: [1, -1] } }
layer { name: "flat" type: "Reshape" bottom: "y" top: "flat" reshape_param { shape { dim: -1 } } }
"""
OUTPUTS = ["fc", "y", "flat", "x"]
SIZES = pytest.mark.parametrize("rows", [3, 1100], ids=["copied", "in place"])


def load(tmp_path, text=NET, **options):
    (tmp_path / "net.prototxt").write_text(text)
    return isobrew.load(tmp_path / "net.prototxt", **options)


def from_onnx(text):
    parser = pytest.importorskip("onnx.parser")
    return isobrew.load(parser.parse_model('<ir_version: 8, opset_import: ["": 18]>' + text))


def pair(rows, seed=0):
    return tuple(np.random.default_rng(seed).standard_normal((2, rows, 8), np.float32))


def assert_same(got, expected):
    assert list(got) == list(expected)
    for name in got:
        assert_same_bits(got[name], expected[name])


@pytest.fixture
def model(tmp_path):
    return load(tmp_path, outputs=OUTPUTS)


@pytest.fixture
def reference(tmp_path):
    return load(tmp_path, outputs=OUTPUTS, device="reference")


@SIZES
def test_repeated_calls_skip_the_function_and_the_caller_owns_all(model, reference, rows, monkeypatch):
    expected = [reference(*pair(rows, seed)) for seed in range(6)]
    model(*pair(rows)), model(*pair(rows))
    monkeypatch.setattr(Function, "__call__", None)
    kept = []
    for seed in range(6):
        x, z = pair(rows, seed)
        kept.append(model(x, z) if seed < 2 else model(z=z, x=x) if seed < 4 else model(x, z=z))
        alive = weakref.ref(x.base)
        x[...] = 0
        del x, z
        gc.collect(0)
        assert alive() is None
    for outputs, wanted in zip(kept, expected, strict=True):
        assert_same(outputs, wanted)
        assert not np.shares_memory(outputs["y"], outputs["flat"])
        assert all(y.flags.writeable and y.flags.c_contiguous for y in outputs.values())


@SIZES
def test_inputs_of_another_kind_or_size(model, reference, rows):
    x, z = pair(rows)
    others = np.asfortranarray(-x), x[::-1], x.astype(">f4"), x.astype(np.float64) / 3, x.view(np.int32), x.tolist()
    for given in *((other, z) for other in others), pair(rows + 1), pair(2000), pair(1):
        model(z, x), model(z, x)
        assert_same(model(*given), reference(*given))
        assert_same(model(z, x), reference(z, x))
    for wrong in {"x": x, "w": z}, {"x": x}, {"x": x, "z": z[:2]}, {"x": x, "z": None}:
        model(z, x), model(z, x)
        with pytest.raises(isobrew.InputError):
            model(**wrong)
    model(z, x), model(z, x)
    with pytest.raises(isobrew.InputError):
        model(x, x=z)


DOUBLE = 'layer { name: "double" type: "Power" bottom: "x" top: "x" power_param { scale: 2 } }'
NEGATE = 'layer { name: "y" type: "Power" bottom: "x" top: "y" power_param { scale: -1 } }'
SHARING = {
    "in place": (DOUBLE + NEGATE, ["y"]),
    "in place and returned": (DOUBLE + NEGATE, ["x", "y"]),
    "twice in place and returned": (DOUBLE + DOUBLE, ["x"]),
    "two readers": (NEGATE + 'layer { type: "Eltwise" bottom: "x" bottom: "y" top: "s" }', ["s", "x"]),
    "a view": ('layer { type: "Reshape" bottom: "x" top: "v" reshape_param { shape { dim: -1 } } }', ["v"]),
    "in place on a view": (
        """layer { type: "Reshape" bottom: "x" top: "v" reshape_param { shape { dim: -1 } } }
           layer { type: "ReLU" bottom: "v" top: "v" }""",
        ["v", "x"],
    ),
    "in place around a host layer": (
        DOUBLE
        + """layer { type: "Reduction" bottom: "z" top: "all" reduction_param { axis: 1 } }
             layer { type: "Filter" bottom: "x" bottom: "all" top: "kept" }""",
        ["kept", "x"],
    ),
    "in place and checked": (
        """layer { type: "Threshold" bottom: "x" top: "x" } layer { name: "y" type: "Embed" bottom: "x" top: "y"
           embed_param { input_dim: 2 num_output: 1 weight_filler { type: "xavier" } } }""",
        ["y"],
    ),
}


@pytest.mark.parametrize("kind", SHARING)
def test_layers_that_share_an_inputs_blob_leave_the_callers_array_alone(tmp_path, kind):
    layers, outputs = SHARING[kind]
    text = NET[: NET.index("layer")] + layers
    model, reference = (load(tmp_path, text, outputs=outputs, device=device) for device in ("cpu", "reference"))
    for seed, rows in enumerate([1100] * 4 + [3] * 2 + [1200, 1300, 1300, 1100]):
        given = pair(rows, seed)
        assert_same(found := model(*given), reference(*pair(rows, seed)))
        assert_same_bits(given, pair(rows, seed))
        assert not any(np.shares_memory(y, given[0]) for y in found.values())


def test_edited_weights_are_seen(model, reference):
    given, views = pair(3), []
    for turn in range(12):
        for each in model, reference:
            if turn == 3:
                each._net.parameters[0].data[0] = 1
            elif turn == 6:
                views.append(each._net.parameters[0].data)
        for view in views:
            view[1] = turn
        assert_same(model(*given), reference(*given))


def test_contents_that_decide_a_shape_or_fail_a_check():
    counted = from_onnx("n (int64 n) => (int64[k] y) <int64 a = {0}, int64 b = {1}> { y = Range(a, n, b) }")
    shaped = from_onnx("n (float[6] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }")
    picked = from_onnx("n (float[6] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }")
    x = np.arange(6, dtype=np.float32)
    for n in 2, 2, 2, 3, 3, 3, 1:
        assert counted(np.array(n))["y"].tolist() == list(range(n))
        assert shaped(x, np.array([n, -1]))["y"].shape == (n, 6 // n)
        assert picked(x, np.array([n, 5]))["y"].tolist() == [n, 5]
    for bad in 7, 9:
        with pytest.raises(isobrew.InputError, match=f"index {bad} "):
            picked(x, np.array([0, bad]))
        assert [picked(x, np.array([n, 4]))["y"].tolist() for n in range(3)] == [[0, 4], [1, 4], [2, 4]]


STATEFUL = {
    "random": 'layer { name: "y" type: "Dropout" bottom: "x" top: "y" phase: TRAIN }',
    "recurrent": """input: "cont" input_shape { dim: [4, 2] }
        layer { name: "y" type: "RNN" bottom: "x" bottom: "cont" top: "y"
                recurrent_param { num_output: 3 weight_filler { type: "xavier" } } }""",
}


@pytest.mark.parametrize("kind", STATEFUL)
def test_state_still_advances(tmp_path, kind):
    text = 'input: "x" input_shape { dim: [4, 2, 5] }' + STATEFUL[kind]
    model, reference = load(tmp_path, text), load(tmp_path, text, device="reference")
    given, seen = [np.ones(shape, np.float32) for shape in model.inputs.values()], set()
    for _ in range(4):
        assert_same(outputs := model(*given), reference(*given))
        seen.add(outputs["y"].tobytes())
    assert len(seen) == 4


@SIZES
def test_an_interruption_at_any_line(model, reference, rows):
    inputs = [pair(rows), (np.asfortranarray(pair(rows, 1)[0]), pair(rows, 1)[1]), pair(rows + 1)]
    expected, rng = [reference(*given) for given in inputs], random.Random(0)
    model(*inputs[0]), model(*inputs[0])
    for stop in range(1, lines_of(lambda: model(*inputs[0])) + 1):
        model(*inputs[0]), model(*inputs[0])
        lines_of(lambda: model(*pair(rows, 2)), stop, KeyboardInterrupt)
        following = rng.randrange(3)
        assert_same(model(*inputs[following]), expected[following])
