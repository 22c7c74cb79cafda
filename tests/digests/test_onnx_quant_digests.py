"""The bits of the quantized and the fused operators."""

import pytest
from digest_pins import Digests, check_names, check_pin

import isobrew

onnx = pytest.importorskip("onnx")

from quant_cases import CASES, MS, feeds, saved  # noqa: E402

# OpenCL compiles slowly, and the other cases are made of the same kinds of kernel. --thorough runs them too.
ON_OPENCL = {"DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", MS + "RotaryEmbedding"}


def digests_of(case, path, **options):
    if case.opset > onnx.defs.onnx_opset_version():
        pytest.skip(f"needs an onnx package that knows opset {case.opset}")
    model, digests = isobrew.load(path, arithmetic="float32.2", **options), Digests()
    for turn in range(4):
        for name, array in model(**feeds(case, turn)).items():
            digests.add(name, array)
    return digests


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_operator(case, device, tmp_path, request):
    if device.name.startswith("opencl") and case.name not in ON_OPENCL and not request.config.getoption("thorough"):
        pytest.skip("needs --thorough")
    check_pin("onnx_quant", case.name, digests_of(case, saved(case, tmp_path)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_reference_gives_the_pins(case, tmp_path):
    check_pin("onnx_quant", case.name, digests_of(case, saved(case, tmp_path), device="reference"))


def test_every_pin_has_a_case():
    check_names("onnx_quant", [case.name for case in CASES])
