"""A case for each formula of each ONNX operator.

An input that is an array is an initializer, None is left out, and any other source is an input of the graph.
"""

from typing import NamedTuple

import numpy as np
from digest_inputs import floats, positive, sweep, whole
from onnx import TensorProto, helper


class Case(NamedTuple):
    name: str
    inputs: tuple
    attributes: dict
    outputs: int
    opset: int


def case(name, *inputs, outputs=1, opset=21, **attributes):
    return Case(name, inputs or (IMAGES,), attributes, outputs, opset)


def ints(*values):
    return np.array(values, np.int64)


def reals(*values):
    return np.array(values, np.float32)


def weights(*shape, label="weights"):
    return floats(label, shape)


def branch(operator):
    output = helper.make_tensor_value_info(operator, TensorProto.FLOAT, None)
    inputs = ["x1"] if operator == "Identity" else ["x1", "x2"]
    return helper.make_graph([helper.make_node(operator, inputs, [operator])], operator, [], [output])


def resize(name, mode, places="half_pixel", size=(13, 7), **attributes):
    attributes |= {"mode": mode, "coordinate_transformation_mode": places}
    return case(f"Resize/{name}", IMAGES, None, None, ints(2, 3, *size), **attributes)


IMAGES, ROWS, DEEP = (2, 3, 9, 10), (3, 131), (2, 70, 2, 3)  # each has a sum longer than one fold of a tree
TIES, FLAGS = whole(4, *IMAGES), whole(2, *IMAGES, dtype=bool)
INTEGERS, DIVISORS = whole(200, *IMAGES, start=-100, dtype=np.int64), whole(7, *IMAGES, start=1, dtype=np.int64)
SCALE, BIAS = weights(3, label="scale"), weights(3, label="bias")
WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 1, 1]}
UNARY = """
    Abs Ceil Erf Exp Floor Gelu HardSwish Identity IsInf IsNaN Log Mish Neg Reciprocal Relu Round Selu Sigmoid Sign
    Softplus Softsign Sqrt Tanh
"""
REDUCTIONS = ["ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "ReduceSumSquare"]

ELEMENTWISE = [
    *(case(name, sweep) for name in UNARY.split()),
    *(case(name, sweep, alpha=0.7) for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
    *(case(name, sweep, sweep) for name in ("Add", "Div", "Mul", "PRelu", "Pow", "Sub")),
    *(case(name, IMAGES, (3, 1, 10), IMAGES) for name in ("Max", "Mean", "Min", "Sum")),
    *(case(name, TIES, TIES) for name in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")),
    *(case(name, FLAGS, FLAGS) for name in ("And", "Or", "Xor")),
    case("Cast/bool", sweep, to=TensorProto.BOOL),
    case("Cast/float", INTEGERS, to=TensorProto.FLOAT),
    case("Cast/int64", positive(*IMAGES, high=12), to=TensorProto.INT64),
    case("Cast/uint8", INTEGERS, to=TensorProto.UINT8),
    case("CastLike", positive(*IMAGES, high=12), INTEGERS),
    case("Clip", sweep, np.array(-0.7, np.float32), np.array(1.3, np.float32)),
    case("Clip/attributes", sweep, min=-0.7, max=1.3, opset=10),
    case("Div/integers", INTEGERS, DIVISORS),
    case("Dropout"),
    case("Gelu/tanh", sweep, approximate="tanh"),
    case("HardSigmoid", sweep, alpha=0.3, beta=0.4),
    case("Mod/fmod", sweep, sweep, fmod=1),
    case("Mod/integers", INTEGERS, DIVISORS),
    case("Not", FLAGS),
    *(case(f"Pow/{power}", sweep, reals(power)) for power in (0.5, 1.7, 2, 3)),
    case("Pow/integers", DIVISORS, DIVISORS),
    case("Swish", sweep, alpha=1.3, opset=24),
    case("Where", FLAGS, IMAGES, IMAGES),
]
PRODUCTS = [
    case("Conv", IMAGES, weights(4, 3, 3, 3), weights(4), pads=[1, 1, 1, 1]),
    case("Conv/1d_dilated", (2, 100, 9), weights(4, 100, 3), dilations=[2]),
    case("Conv/depthwise", IMAGES, weights(3, 1, 3, 3), BIAS, group=3, pads=[1, 1, 1, 1]),
    case("Conv/grouped_same", (2, 6, 5, 6), weights(4, 3, 3, 3), group=2, strides=[2, 2], auto_pad="SAME_LOWER"),
    case("Conv/winograd", (2, 32, 6, 6), weights(32, 32, 3, 3), weights(32), pads=[1, 1, 1, 1]),
    case("ConvTranspose", IMAGES, weights(3, 4, 3, 3), weights(4), output_padding=[1, 0], **WINDOW),
    case("Gemm", (5, 540), weights(7, 540), weights(7), alpha=0.7, beta=1.3, transB=1),
    case("Gemm/no_bias", (540, 5), (540, 7), alpha=0.7, transA=1),
    case("MatMul", (2, 5, 540), weights(540, 7)),
    case("MatMul/batched", (2, 3, 5, 300), (3, 300, 7)),
    case("MatMul/subnormal", (5, 9), floats("weights", (9, 7), -127, -124)),
    case("MatMul/vector", (5, 540), (540,)),
]
NORMALIZATIONS = [
    case("BatchNormalization", DEEP, *(weights(70, label=name) for name in "abc"), np.abs(weights(70)), epsilon=0.001),
    case("GroupNormalization", DEEP, weights(70), weights(70, label="bias"), num_groups=5, epsilon=0.001),
    case("InstanceNormalization", IMAGES, SCALE, BIAS, epsilon=0.001),
    case("LRN", DEEP, size=5, alpha=0.3, bias=1.3),
    case("LayerNormalization", ROWS, weights(131), weights(131, label="bias"), epsilon=0.001, outputs=3),
    case("LayerNormalization/no_bias", IMAGES, weights(9, 10), axis=2),
    case("LogSoftmax", ROWS),
    case("Softmax", ROWS),
    case("Softmax/channels", DEEP, axis=1),
    case("Softmax/flattened", axis=2, opset=11),
]
POOLS = [
    *(case(name, IMAGES, ints(2, 3)) for name in REDUCTIONS),
    case("ArgMax", TIES, axis=2),
    case("ArgMax/last", TIES, axis=2, select_last_index=1, keepdims=0),
    case("ArgMin", axis=2),
    case("AveragePool", **WINDOW),
    case("AveragePool/padded", count_include_pad=1, ceil_mode=1, **WINDOW),
    case("GlobalAveragePool"),
    case("GlobalMaxPool"),
    case("MaxPool", **WINDOW),
    case("MaxPool/dilated", kernel_shape=[2, 2], strides=[2, 2], dilations=[2, 2], ceil_mode=1),
    case("ReduceMean/channels", DEEP, ints(1), keepdims=0),
    case("ReduceProd", positive(*ROWS, low=-1, high=1), ints(1)),
    case("ReduceSum/all", (2, 4500)),  # a tree of three levels
]
RESIZES = [
    *(
        resize(f"linear_{places}", "linear", places)
        for places in ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel")
    ),
    *(
        resize(f"nearest_{rounding}", "nearest", "asymmetric", (6, 4), nearest_mode=rounding)
        for rounding in ("ceil", "floor", "round_prefer_ceil", "round_prefer_floor")
    ),
    resize("cubic", "cubic"),
    resize("cubic_exclude_outside", "cubic", cubic_coeff_a=-0.5, exclude_outside=1),
    resize("linear_antialias", "linear", size=(4, 3), antialias=1),
    resize("nearest_repeated", "nearest", size=(18, 30)),
    case(
        "Resize/linear_symmetric",
        IMAGES,
        None,
        reals(1, 1, 1.3, 0.75),
        mode="linear",
        coordinate_transformation_mode="half_pixel_symmetric",
    ),
]
ARRANGEMENTS = [
    case("Concat", IMAGES, (2, 1, 9, 10), axis=1),
    case("ConstantOfShape", ints(2, 3), value=helper.make_tensor("value", TensorProto.FLOAT, [1], [0.7])),
    *(case(f"DepthToSpace/{mode}", (2, 8, 2, 3), blocksize=2, mode=mode) for mode in ("CRD", "DCR")),
    case("Expand", (3, 1, 10), ints(*IMAGES)),
    case("Flatten", axis=2),
    case("Gather", IMAGES, whole(18, 2, 4, start=-9, dtype=np.int64), axis=2),
    case("Gather/one", IMAGES, np.array(-2, np.int64), axis=2),
    case("GatherElements", IMAGES, whole(18, 2, 3, 4, 10, start=-9, dtype=np.int64), axis=2),
    case("If", np.array(True), IMAGES, ints(6, 90), then_branch=branch("Reshape"), else_branch=branch("Identity")),
    case("Pad/constant", IMAGES, ints(0, 0, 2, -1, 0, 0, 1, 3), np.array(0.7, np.float32)),
    *(case(f"Pad/{mode}", IMAGES, ints(0, 0, 2, 1, 0, 0, 1, 3), mode=mode) for mode in ("edge", "reflect", "wrap")),
    case("Range", *(np.array(number, np.float32) for number in (0.3, 9.1, 0.7))),
    case("Reshape", IMAGES, ints(0, -1, 6)),
    case("ScatterElements", (3, 5), ints([1, 3], [0, -1], [4, 2]), (3, 2), axis=1),
    case("ScatterND", IMAGES, ints([1, 2], [0, 1]), (2, 9, 10)),
    case("Shape", start=1),
    case("Size"),
    case("Slice", IMAGES, ints(1, -1), ints(8, 2), ints(2, 3), ints(2, -3)),
    case("SpaceToDepth", (2, 4, 6, 4), blocksize=2),
    case("Split", IMAGES, ints(2, 7), axis=2, outputs=2),
    case("Squeeze", (3, 1, 10), ints(1)),
    case("Tile", IMAGES, ints(1, 2, 1, 3)),
    case("Transpose", perm=[0, 2, 3, 1]),
    case("Unsqueeze", IMAGES, ints(1)),
]
WORDS = whole(2**32, *IMAGES, dtype=np.uint32)
BITS = [
    *(case(f"BitShift/{to}", WORDS, whole(40, *IMAGES, dtype=np.uint32), direction=to) for to in ("LEFT", "RIGHT")),
    *(case(name, INTEGERS, INTEGERS) for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")),
    case("BitwiseNot", WORDS),
]
CASES = [*ELEMENTWISE, *PRODUCTS, *NORMALIZATIONS, *POOLS, *RESIZES, *ARRANGEMENTS, *BITS]
