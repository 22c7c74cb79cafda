import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

TEXT = """
<ir_version: 8, opset_import: ["": 17], producer_name: "maker", model_version: 3, doc_string: "about", domain: "here",
 metadata_props: ["character": "abc"]>
scaling (float[batch, ?, 2] x, int64[1] k, float[1] w) => (float[batch, ?, 2] y, int64[1] z) <float[1] w = {2.0}> {
    y = Mul(x, w)
    z = Neg(k)
}
"""
X, K = np.arange(6, dtype=np.float32).reshape(1, 3, 2), np.array([5], np.int64)
FEED = {"x": X, "k": K}


def content(text=TEXT):
    return onnx.parser.parse_model(text).SerializeToString()


def graph(text):
    return content(f'<ir_version: 8, opset_import: ["": 17, "other": 1]> it {text}')
