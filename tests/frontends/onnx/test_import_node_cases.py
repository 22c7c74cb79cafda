"""The onnx package's own cases, for every operator that isobrew covers."""

import warnings

import numpy as np
import pytest

import isobrew

onnx = pytest.importorskip("onnx")

from onnx.backend.test.case.node import collect_testcases  # noqa: E402

from isobrew.frontends.onnx.host_operator import HOST_RULES  # noqa: E402
from isobrew.frontends.onnx.operator import OPERATORS  # noqa: E402

_INTEGERS = [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
SUPPORTED_TYPES = set(map(onnx.TensorProto.DataType.Value, ["FLOAT", "FLOAT16", "DOUBLE", "BOOL", *_INTEGERS]))
# Here ONNX Runtime diverges from the expected values too, and isobrew is held to it instead.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
# These expect NumPy's rounding errors where the answer is 0.
NOISY = {"test_dft_inverse", "test_dft_inverse_opset19"}
# These have no cases, or expect NumPy's random numbers. test_standard_operators.py has them.
WITHOUT_CASES = {"Bernoulli", "MaxRoiPool", "Multinomial", *(name for name in OPERATORS if name.startswith("Random"))}
# These are only inside other operators' cases. test_control_flow.py has them.
WITHOUT_CASES |= {
    "Optional",
    "ConcatFromSequence",
    *(f"Sequence{x}" for x in ["At", "Construct", "Empty", "Erase", "Length"]),
}


def as_array(value):
    if value is None or isinstance(value, list):
        return value and [as_array(each) for each in value]
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases()
    by_operator = {}
    for case in found:
        kinds = {node.op_type for node in case.model.graph.node}
        if "expanded" not in case.name and (len(case.model.graph.node) == 1 or kinds <= HOST_RULES.keys()):
            for kind in kinds:
                by_operator.setdefault(kind, []).append(case)
    return by_operator


def unsupported(model):
    """What the model has of the things that the docs list as not supported, in the words of the refusal."""
    types = {value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)}
    node = model.graph.node[0]
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    if types - SUPPORTED_TYPES - {onnx.TensorProto.UNDEFINED}:  # a sequence or an optional states its type elsewhere
        return "tensors of type"
    if attributes.get("training_mode") or (node.op_type == "Dropout" and len(node.input) == 3):
        return "training_mode"
    return (
        "with reduction = mean"
        if node.op_type.startswith("Scatter") and attributes.get("reduction") == b"mean"
        else None
    )


def passes(case, path):
    """False if it is refused for something unsupported that it has."""
    model, ((inputs, expected),) = case.model, case.data_sets
    onnx.save(model, path)
    try:
        got = isobrew.load(path, device="reference")(*map(as_array, inputs))
    except isobrew.Error as error:
        if not (cause := unsupported(model)):
            raise
        assert cause in str(error), case.name
        return False
    if case.name in DISPUTED:
        pytest.importorskip("onnxruntime")
        from isobrew.export.check import run_onnxruntime

        expected = run_onnxruntime(path, dict(zip((given.name for given in model.graph.input), inputs, strict=True)))
    atol = 1e-6 if case.name in NOISY else case.atol
    for found, wanted in zip(got.values(), map(as_array, expected), strict=True):
        assert type(found) is type(wanted), case.name
        for pair in zip(found, wanted, strict=True) if isinstance(wanted, list) else [(found, wanted)]:
            if pair[1] is not None:
                np.testing.assert_allclose(*pair, case.rtol, atol, err_msg=case.name, strict=True)
    return True


@pytest.mark.parametrize("operator", sorted(OPERATORS.keys() - WITHOUT_CASES))
def test_node_cases(cases, operator, tmp_path):
    if not onnx.defs.has(operator):
        pytest.skip("this onnx is older than the operator, or the operator is ONNX Runtime's")
    assert sum(passes(case, tmp_path / "case.onnx") for case in cases[operator])
