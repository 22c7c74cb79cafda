"""The bits of the operators that run on the host, each in a small graph."""

import numpy as np
import pytest
from digest_inputs import ROUNDS, drawn
from digest_pins import Digests, check_names, check_pin

import isobrew

onnx = pytest.importorskip("onnx")

ROWS, STEP = "rows = SplitToSequence <keepdims = 0> (x)", "t = Mul(h, row)  new = Tanh(t)  out = Add(t, h)"
MAYBE, FIRST = "maybe = Optional(x)", "first = Gather(x, one)"
# x has the shape (6, 4).
CASES = {
    "Compress": "low = Less(x, half)  flat = Reshape(low, all)  y = Compress(x, flat)",
    "ConcatFromSequence": f"{ROWS}  y = ConcatFromSequence <axis = 1, new_axis = 1> (rows)",
    "Loop": f"""{FIRST}  last, y = Loop (three, yes, first) <body = body (int64 i, bool go, float[] h)
        => (bool go, float[] new, float[] out) {{ row = Gather(x, i)  {STEP} }}>""",
    "NonMaxSuppression": """boxes = Unsqueeze(x, front)  scores = Transpose <perm = [0, 2, 1]> (boxes)
        y = NonMaxSuppression <center_point_box = 1> (boxes, scores, three, tenth)""",
    "NonZero": "low = Less(x, half)  y = NonZero(low)",
    "Optional": "y = Optional(x)",
    "OptionalGetElement": f"{MAYBE}  y = OptionalGetElement(maybe)",
    "OptionalHasElement": f"{MAYBE}  y = OptionalHasElement(maybe)",
    "Scan": f"""{FIRST}  last, y = Scan (first, x) <num_scan_inputs = 1, scan_input_directions = [1],
        body = body (float[] h, float[] row) => (float[] new, float[] out) {{ {STEP} }}>""",
    "SequenceAt": f"{ROWS}  y = SequenceAt(rows, three)",
    "SequenceConstruct": f"{FIRST}  y = SequenceConstruct(first, x)",
    "SequenceEmpty": "none = SequenceEmpty()  y = SequenceInsert(none, x)",
    "SequenceErase": f"{ROWS}  y = SequenceErase(rows, one)",
    "SequenceInsert": f"{ROWS}  y = SequenceInsert(rows, x, one)",
    "SequenceLength": f"{ROWS}  y = SequenceLength(rows)",
    "SplitToSequence": "y = SplitToSequence <axis = 1> (x, three)",
    "Unique": "coarse = Round(x)  y = Unique(coarse)",
}
CONSTANTS = {"one": 1, "three": 3, "all": [-1], "front": [0], "yes": True}
FRACTIONS = {"half": 0.5, "tenth": 0.1}


@pytest.mark.parametrize("name", CASES)
def test_operator(name, device):
    proto = onnx.parser.parse_model(f'<opset_import: ["": 18]> net (float[6, 4] x) => (y) {{ {CASES[name]} }}')
    arrays = {key: np.array(x) for key, x in CONSTANTS.items()} | {key: np.float32(x) for key, x in FRACTIONS.items()}
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), key) for key, x in arrays.items())
    model, digests = isobrew.load(proto, arithmetic="float32.2"), Digests()
    assert model.device.startswith(device.name)
    for turn in range(ROUNDS):
        y = model(drawn((6, 4), "x", turn))["y"]
        for array in y if isinstance(y, list) else [y]:
            digests.add("y", array)
    check_pin("onnx_graph", name, digests)


def test_no_pin_is_left_over():
    check_names("onnx_graph", list(CASES))
