"""The onnx package's own cases, for every operator that isobrew covers."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import isobrew

onnx = pytest.importorskip("onnx")

from onnx.backend.test.case.node import collect_testcases  # noqa: E402

from isobrew.frontends.onnx.operator import OPERATORS  # noqa: E402

# What the docs list as not supported.
REFUSALS = "|".join(
    [
        r"tensors of type|not tensors",
        r"training_mode|with reduction = mean",
    ]
)
# Here ONNX Runtime parts from the expected values too, and isobrew is held to it instead.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
# These expect NumPy's rounding errors where the answer is 0.
NOISY = {"test_dft_inverse", "test_dft_inverse_opset19"}
# These have no cases, or expect NumPy's random numbers. test_standard_operators.py has them.
WITHOUT_CASES = {"Bernoulli", "MaxRoiPool", "Multinomial", *(name for name in OPERATORS if name.startswith("Random"))}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases()
    by_operator = {}
    for case in found:
        if len(case.model.graph.node) == 1 and "expanded" not in case.name:
            by_operator.setdefault(case.model.graph.node[0].op_type, []).append(case)
    return by_operator


def passes(case, path):
    """False if it is refused for a documented reason."""
    model, ((inputs, expected),) = case.model, case.data_sets
    onnx.save(model, path)
    try:
        got = isobrew.load(path, device="reference")(*map(as_array, inputs))
    except isobrew.Error as error:
        assert re.search(REFUSALS, str(error)), case.name
        return False
    if case.name in DISPUTED:
        pytest.importorskip("onnxruntime")
        from isobrew.export.check import run_onnxruntime

        expected = run_onnxruntime(path, dict(zip((given.name for given in model.graph.input), inputs, strict=True)))
    atol = 1e-6 if case.name in NOISY else case.atol
    for found, wanted in zip(got.values(), map(as_array, expected), strict=True):
        np.testing.assert_allclose(found, wanted, case.rtol, atol, err_msg=case.name, strict=True)
    return True


# If's cases all use other branches, so it is tested among the whole models.
@pytest.mark.parametrize("operator", sorted(OPERATORS.keys() - {"If"} - WITHOUT_CASES))
def test_node_cases(cases, operator, tmp_path):
    if not onnx.defs.has(operator):
        pytest.skip("this onnx is older than the operator")
    assert sum(passes(case, tmp_path / "case.onnx") for case in cases[operator])


def test_the_docs_list_every_operator():
    page = (Path(__file__).parents[3] / "docs" / "operators.md").read_text()
    assert not OPERATORS.keys() - set(re.findall(r"\w+", page))
