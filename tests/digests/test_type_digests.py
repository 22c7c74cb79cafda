"""The bits of results in types other than float32, where the order of operations or our own functions decide them."""

import numpy as np
import pytest
from digest_inputs import floats, sweep, words
from digest_pins import Digests, check_names, check_pin

import isobrew

onnx = pytest.importorskip("onnx")

# From x and y, of the case's type and of shape (2, 5, 29), to the output z.
GRAPHS = {
    "functions": "a = Exp(x) b = Log(x) c = Tanh(x) d = Erf(x) e = Pow(x, y) z = Concat <axis = 0> (a, b, c, d, e)",
    "chain": "a = Mul(x, y) b = Add(a, x) c = Sigmoid(b) z = Div(c, y)",
    "attention": "t = Transpose <perm = [0, 2, 1]> (y) s = MatMul(x, t) z = Softmax(s)",
    "windows": "c = Conv <pads = [2, 1]> (x, y) z = AveragePool <kernel_shape = [2]> (c)",
    "hash": "a = Mul(x, y) b = BitwiseXor(a, x) c = Div(b, y) d = Mod(a, x) e = Max(c, d) z = BitwiseNot(e)",
}
CASES = [
    *(f"float64/{name}" for name in ("functions", "attention", "windows")),
    *(f"float16/{name}" for name in ("chain", "attention")),
    *(f"{dtype}/hash" for dtype in ("int8", "uint64")),
]


def draw(label, dtype, is_sweep):
    long = words(label, (2, 5, 29)).astype(np.uint64) << np.uint64(32) | words(f"{label} low", (2, 5, 29))
    if dtype.kind != "f":
        return long.astype(dtype)
    numbers = (sweep(label) if is_sweep else floats(label, long.shape, high=0)).astype(np.float64)
    filled = numbers.view(np.uint64) | (long >> np.uint64(35))  # so that all 53 bits are in use
    return np.where(np.isfinite(numbers) & (numbers != 0), filled.view(np.float64), numbers).astype(dtype)


@pytest.mark.parametrize("case", CASES)
def test_types(case, device, tmp_path):
    (name, graph), digests = case.split("/"), Digests()
    kind = name.replace("float64", "double")
    signature = f"({kind}[2, 5, 29] x, {kind}[2, 5, 29] y) => ({kind}[] z)"
    text = f'<ir_version: 8, opset_import: ["": 18]> net {signature} {{ {GRAPHS[graph]} }}'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    model = isobrew.load(tmp_path / "model.onnx")
    assert model.device.startswith(device.name)
    for turn in range(8):
        digests.add("z", model(*(draw(f"{x} {turn}", np.dtype(name), graph == "functions") for x in "xy"))["z"])
    check_pin("types", case, digests)


def test_every_case_has_a_pin():
    check_names("types", CASES)
