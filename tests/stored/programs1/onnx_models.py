import numpy as np
import onnx
import onnx.parser
from printing import numbers, show

import isobrew

TEXT = """
<ir_version: 8, opset_import: ["": 17]>
attend (int64[batch, length] ids, float[batch, length, 6] x) => (float[batch, length, 6] y, int64[batch, length] best,
                                                                 bool[batch, length] is_even)
<float[4, 6] table = {1, 2, 3, 4, 5, 6, -1, -2, -3, -4, -5, -6, 0.5, 0, 0, 1, 0, 2, 3, 0.25, 1, -1, 0, 0},
 float[6] gain = {1, 2, 1, 2, 1, 2}, int64 two = {2}, int64 zero = {0}> {
    words = Gather(table, ids)
    sums = Add(words, x)
    normal = LayerNormalization(sums, gain)
    keys = Transpose<perm = [0, 2, 1]>(normal)
    scores = MatMul(x, keys)
    shares = Softmax(scores)
    y = MatMul(shares, normal)
    best = ArgMax<axis = 2, keepdims = 0>(y)
    rest = Mod(ids, two)
    is_even = Equal(rest, zero)
}
"""
onnx.save(onnx.parser.parse_model(TEXT), "attend.onnx")
model = isobrew.load("attend.onnx")
print(model.inputs, model.outputs)
ids = np.arange(140).reshape(2, 70) % 4
for name, array in model(ids, numbers(2, 70, 6)).items():
    show(name, array)
show("ids as floats", model(x=numbers(2, 70, 6).astype(np.float64), ids=ids.astype(np.float32))["y"])
show("an inner tensor", isobrew.load("attend.onnx", outputs=["normal"])(ids, numbers(2, 70, 6))["normal"])
