"""What a Model tells of its inputs and outputs, and how it and the commands carry their types."""

import contextlib
import json
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from support import open_or_skip

import isobrew
from isobrew.cli import main
from isobrew.devices.cpu.device import CpuDevice
from isobrew.digest import digest, typed_digest

onnx = pytest.importorskip("onnx")

BIG = 2**62 + 1
TYPED = """(int64[batch, 3] n, bool[?, 3] keep, float16[1, 3] h, double[1, 3] d)
    => (int64[batch, 3] m, float16[1, 3] g, double[1, 3] e) <int64 step = {2}>
    { more = Add(n, step)  m = Where(keep, more, n)  g = Mul(h, h)  e = Add(d, d) }"""
GIVEN = {
    "n": np.array([[BIG, -BIG, 7]]),
    "keep": np.array([[True, False, True]]),
    "h": np.array([[0.1, 3, -200]], np.float16),
    "d": np.array([[0.1, 1e300, 1 + 2**-50]]),
}
EXPECTED = {"m": np.array([[BIG + 2, -BIG, 9]]), "g": GIVEN["h"] ** 2, "e": GIVEN["d"] * 2}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(TYPED)
    np.savez("x.npz", **GIVEN)


def write(text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> g {text}'), "model.onnx")
    return "model.onnx"


def identity(kind):
    return isobrew.load(write(f"({kind}[n] x) => ({kind}[n] y) {{ y = Identity(x) }}"))


def call(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout + result.stderr


def assert_equal(found, expected):
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def test_a_model_tells_types_and_dynamic_axes():
    model = isobrew.load("model.onnx", outputs=["m", "e", "more"])
    assert model.inputs == dict.fromkeys(GIVEN, (1, 3)) and model.outputs == ("m", "e", "more")
    assert model.input_types == {
        "n": (np.int64, ("batch", 3)),
        "keep": (bool, (None, 3)),
        "h": (np.float16, (1, 3)),
        "d": (np.float64, (1, 3)),
    }
    assert model.output_types == {"m": (np.int64, ("batch", 3)), "e": (np.float64, (1, 3)), "more": (np.int64, None)}


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        ("int64", [-(2.0**63), 3.0, -0.0], [-(2**63), 3, 0]),
        ("int64", [BIG, 1.0], [BIG, 1]),
        ("uint64", [2**64 - 1, 1], [2**64 - 1, 1]),
        ("uint8", np.array([0, 255, 7])[::-1], [7, 255, 0]),
        ("int32", [True, False], [1, 0]),
        ("int8", np.zeros(0), []),
        ("bool", [0.0, 1.0, 255.0], [False, True, True]),
        ("double", np.array([2**53 - 1], ">i8"), [2**53 - 1]),
        ("float16", [1 + 2**-11 + 2**-40], [1 + 2**-10]),  # by way of float32 it would be 1
    ],
)
def test_an_input_takes_its_type(kind, given, expected):
    assert_equal(identity(kind)(given), {"y": np.array(expected, kind)})


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        *(("int64", [bad]) for bad in (0.5, np.nan, np.inf, 2.0**63, 2**63)),
        ("int64", [BIG, 0.5]),
        ("int32", np.float32([2**31])),
        ("uint8", [256]),
        ("uint64", [-1]),
        ("bool", [0.5]),
    ],
)
def test_an_integer_input_is_never_rounded_or_wrapped(kind, given):
    with pytest.raises(isobrew.InputError, match=f'input "x" is of type {kind}, so it must hold whole numbers'):
        identity(kind)(given)


def test_a_borrowed_array_is_checked_and_converted_too(monkeypatch):
    class OnCard(np.ndarray):
        device = contextlib.nullcontext()

    model = identity("uint8")
    monkeypatch.setattr(CpuDevice, "borrow", lambda _, array, convert: convert(array.view(OnCard)))
    assert_equal(model(np.float32([3, 255])), {"y": np.uint8([3, 255])})
    with pytest.raises(isobrew.InputError, match="from 0 to 255, not 256"):
        model(np.int64([3, 256]))


def test_an_input_that_is_traced_as_a_constant_keeps_the_sign_of_zero():
    model = isobrew.load(write("(float[1] x, float v) => (float[2] y) <int64[2] p = {0, 1}> { y = Pad(x, p, v) }"))
    assert [np.signbit(model([1], zero)["y"][1]) for zero in (0.0, -0.0, 0.0)] == [False, True, False]


def test_an_opencl_device_without_float64_refuses_only_the_models_that_use_it(monkeypatch):
    monkeypatch.setattr(
        open_or_skip("opencl"), "_device", SimpleNamespace(type=0, double_fp_config=0, max_mem_alloc_size=2**30)
    )
    model = isobrew.load(write("(float[n] x) => (double[n] y) { y = Cast<to = 11>(x) }"), device="opencl")
    for length in 2, 3:  # the second is traced with a symbolic extent
        with pytest.raises(isobrew.DeviceError, match="has no float64"):
            model(np.ones(length))
    model = isobrew.load(write("(int64[n] x) => (float16[n] y) { y = Cast<to = 10>(x) }"), device="opencl")
    assert_equal(model([2049, BIG]), {"y": np.float16([2048, np.inf])})


def test_opencl_prints_no_compiler_warning(capfd):
    """Max looks for NaN by comparing an element with itself, which for an integer draws one."""
    open_or_skip("opencl")
    model = isobrew.load(write("(int32[n] a, int32[n] b) => (int32[n] y) { y = Max(a, b) }"), device="opencl")
    assert model([1, 4], [3, 2])["y"].tolist() == [3, 4]
    assert not capfd.readouterr().err


def test_run_and_inspect_keep_the_types():
    assert f"m: shape (1, 3), values {BIG + 2} {-BIG} 9" in call("run model.onnx x.npz --save out")
    assert_equal(np.load("out/x.npz"), EXPECTED)
    assert "would round integers" in call("run model.onnx x.npz --mean 1", status=1)
    assert "1x3 float16" in call("inspect model.onnx")
    layers = json.loads(call("inspect model.onnx --json"))["layers"]
    assert [layer["dtypes"] for layer in layers[:4]] == [["int64"], ["bool"], ["float16"], ["float64"]]


def test_inspect_states_no_shape_that_it_could_not_find():
    write("(float[1, n] x, float[1, 7] z) => (float[1, 7] y) { y = Add(x, z) }")
    assert "Warning: shapes and FLOPs are left out" in (text := call("inspect model.onnx"))
    assert [line.split()[2] for line in text.splitlines()[1:4]] == ["1x640", "1x7", "?"]


@pytest.mark.parametrize("name", GIVEN)
def test_a_fingerprint_sees_the_last_bit(name):
    call("fingerprint model.onnx --input x.npz -o made.json")
    call("verify made.json --device reference")
    changed = GIVEN[name].copy()
    changed.view(f"u{changed.itemsize}")[0, 0] ^= 1
    np.savez("x.npz", **GIVEN | {name: changed})
    assert f'layer "{name}"\nCause: the input' in call("verify made.json", status=1)


def test_a_fingerprint_sees_the_last_bit_of_a_constant():
    write(TYPED.replace("{2}", f"{{{2**40}}}"))
    call("fingerprint model.onnx -o made.json")
    call("verify made.json")
    write(TYPED.replace("{2}", f"{{{2**40 + 1}}}"))
    assert "Cause: the weights" in call("verify made.json", status=1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_digest_takes_all_nans_as_one(dtype):
    x = np.array([np.nan, 0, 1], dtype)
    assert typed_digest([x]) == typed_digest([x * np.array([-1, 1, 1], dtype)]) != typed_digest([-x])
    assert typed_digest([np.copysign(x, [-1, 1, 1]).astype(dtype)]) == typed_digest([x])
    assert (typed_digest([x]) == digest([x])) == (dtype == np.float32)


@pytest.mark.parametrize("against", ["reference", "float64", "onnxruntime"])
def test_compare_finds_no_fault_in_a_sound_runtime(against):
    if against == "onnxruntime":
        pytest.importorskip(against)
    call(f"compare model.onnx --input x.npz --against {against}")


@pytest.mark.parametrize(("name", "wrong"), [("m", [[BIG + 1, -BIG, 9]]), ("e", [[0.2, 3e300, 2]])])
def test_compare_finds_what_float32_would_hide(name, wrong):
    more = {"more": GIVEN["n"] + 2}
    np.savez("theirs.npz", **GIVEN | more | EXPECTED)
    call("compare model.onnx --against theirs.npz")
    np.savez("theirs.npz", **GIVEN | more | EXPECTED | {name: np.array(wrong)})
    assert f'Wrong: layer "{name}"' in call("compare model.onnx --against theirs.npz --reduce case", status=1)
    assert_equal(np.load("case/expected.npz"), {name: EXPECTED[name]})
    call("compare case/model.onnx --input case/input.npz --against case/observed.npz", status=1)
