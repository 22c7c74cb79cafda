"""The bits of the standard operators that came after the first release, in the default arithmetic."""

import pytest
from digest_pins import check_names, check_pin

pytest.importorskip("onnx")

from digest_onnx_ops_cases import CASES
from test_onnx_digests import operator_digests


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_operator(case, device, tmp_path, pytestconfig):
    if device.name.startswith("opencl") and "/" in case.name and not pytestconfig.getoption("thorough"):
        pytest.skip("slow: pass --thorough")
    check_pin("onnx_ops", case.name, operator_digests(case, "float32.2", device, tmp_path))


def test_no_pin_is_left_over():
    check_names("onnx_ops", [case.name for case in CASES])
