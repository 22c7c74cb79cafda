"""The quantized and the fused operators serve new lengths without tracing, with the bits of an exact plan."""

import numpy as np
import pytest
from size_subjects import OnnxSubject, check_convergence

onnx = pytest.importorskip("onnx")

from quant_cases import CASES, MS, feeds, saved  # noqa: E402

# Each case's extents that stand for lengths.
LENGTHS = {
    "QLinearConv": (7, 8),
    "Attention": (5,),
    MS + "DynamicQuantizeMatMul": (5,),
    MS + "Attention": (5,),
    MS + "RotaryEmbedding": (5,),
}


def converges(path, inputs):
    warm_up, new = map(inputs, (19, 29, 20, 30)), map(inputs, (21, 26, 23))
    check_convergence(OnnxSubject(path), OnnxSubject(path), list(warm_up), list(new), 1)


@pytest.mark.parametrize("case", [case for case in CASES if case.name in LENGTHS], ids=lambda case: case.name)
def test_new_lengths(case, tmp_path):
    if case.opset > onnx.defs.onnx_opset_version():
        pytest.skip(f"needs an onnx package that knows opset {case.opset}")

    def grown(array, more):
        return np.resize(array, [n + more * (n in LENGTHS[case.name]) for n in array.shape])

    converges(saved(case, tmp_path), lambda more: {name: grown(array, more) for name, array in feeds(case).items()})


def test_a_growing_cache(tmp_path):
    """As in published decoders, the total length is that of the attention mask."""
    (case,) = (case for case in CASES if case.name == MS + "GroupQueryAttention")
    angles = [np.resize(table, (64, 8)) for table in case.inputs[7:]]
    model = onnx.load(path := saved(case._replace(inputs=(*case.inputs[:6], None, *angles)), tmp_path))
    model.graph.input.append(onnx.helper.make_tensor_value_info("mask", onnx.TensorProto.INT32, [None]))
    model.graph.node[0].input[6] = "total"
    model.graph.node.insert(0, onnx.helper.make_node("Cast", ["size"], ["total"], to=onnx.TensorProto.INT32))
    model.graph.node.insert(0, onnx.helper.make_node("Shape", ["mask"], ["size"]))
    onnx.save(model, path)

    def inputs(past):
        caches = {name: np.resize(feeds(case)[name], (2, 2, past, 16)) for name in ("x3", "x4")}
        return feeds(case) | caches | {"x5": np.array([past, 3], np.int32), "mask": np.ones(past + 1, np.int32)}

    converges(path, inputs)
