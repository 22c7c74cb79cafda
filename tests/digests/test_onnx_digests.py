"""The bits of every ONNX operator, each in a model of one node, in the first arithmetic."""

import digest_registries
import numpy as np
import pytest
from digest_inputs import ROUNDS, drawn
from digest_pins import Digests, check_complete, check_names, check_pin, pinned_families

import isobrew

onnx = pytest.importorskip("onnx")

from digest_onnx_cases import CASES  # noqa: E402


def write_model(case, fed, path):
    helper, outputs = onnx.helper, [f"y{k}" for k in range(case.outputs)]
    names = ["" if source is None else f"x{k}" for k, source in enumerate(case.inputs)]
    operands = names[:1] if "then_branch" in case.attributes else names  # the branches read the others
    node = helper.make_node(case.name.partition("/")[0], operands, outputs, **case.attributes)
    graph = helper.make_graph([node], "subject", [], [helper.make_empty_tensor_value_info(name) for name in outputs])
    for name, source in zip(names, case.inputs, strict=True):
        if name in fed:
            array = drawn(source, name)
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
        elif name:
            graph.initializer.append(onnx.numpy_helper.from_array(source, name))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", case.opset)])
    onnx.save(onnx.shape_inference.infer_shapes(model), path)


def operator_digests(case, arithmetic, device, folder):
    if case.opset > onnx.defs.onnx_opset_version():
        pytest.skip(f"needs an onnx package that knows opset {case.opset}")
    fed = {f"x{k}": source for k, source in enumerate(case.inputs) if not isinstance(source, np.ndarray | None)}
    write_model(case, fed, folder / "model.onnx")
    model, digests = isobrew.load(folder / "model.onnx", arithmetic=arithmetic), Digests()
    assert model.device.startswith(device.name)
    for turn in range(ROUNDS):
        for name, array in model(**{name: drawn(source, name, turn) for name, source in fed.items()}).items():
            digests.add(name, array)
    return digests


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_operator(case, device, tmp_path):
    check_pin("onnx", case.name, operator_digests(case, "float32.1", device, tmp_path))


def test_every_operator_has_a_pin():
    names = [case.name for case in CASES]
    check_complete(digest_registries.onnx_operators(), [*names, *pinned_families("onnx")])
    check_names("onnx", names)
