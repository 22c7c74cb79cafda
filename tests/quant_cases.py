"""Cases of the quantized and the fused operators, as models of one node.

An input that is an array is an initializer, None is left out, and any other source is an input of the graph.
"""

from typing import NamedTuple

import numpy as np
import onnx
from digest_inputs import floats, positive, signed, whole
from onnx import TensorProto, helper, numpy_helper

MS = "com.microsoft."
U8, I8, I32 = np.uint8, np.int8, np.int32


class Case(NamedTuple):
    name: str
    inputs: tuple
    outputs: str  # a letter for each, or a dash for one that is left out
    attributes: dict
    opset: int


def case(name, *inputs, outputs="y", opset=21, **attributes):
    return Case(name, inputs, outputs, attributes, opset)


def feeds(case, turn=0):
    return {f"x{k}": source(f"x{k} {turn}") for k, source in enumerate(case.inputs) if callable(source)}


def model_of(case):
    """The inputs' extents are open. A QDQ case has each factor's three operands, and their axes as `axes`."""
    kind, attributes = case.name.partition("/")[0], dict(case.attributes)
    names = ["" if source is None else f"x{k}" for k, source in enumerate(case.inputs)]
    operands, nodes = names, []
    if "+" in kind:
        axes, kind, operands = attributes.pop("axes"), kind.partition("+")[2], ["a", "b", *names[6:]]
        nodes = [
            helper.make_node("DequantizeLinear", names[3 * k : 3 * k + 3], ["ab"[k]], axis=axes[k]) for k in (0, 1)
        ]
    domain, _, kind = kind.rpartition(".")
    outputs = [letter.strip("-") for letter in case.outputs]
    nodes.append(helper.make_node(kind, operands, outputs, domain=domain, **attributes))
    graph = helper.make_graph(nodes, "subject", [], [helper.make_empty_tensor_value_info(y) for y in outputs if y])
    for name, array in feeds(case).items():
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(helper.make_tensor_value_info(name, code, [None] * array.ndim))
    for name, source in zip(names, case.inputs, strict=True):
        if isinstance(source, np.ndarray | np.generic):
            graph.initializer.append(numpy_helper.from_array(np.asarray(source), name))
        elif isinstance(source, TensorProto):
            graph.initializer.add().CopyFrom(source)
            graph.initializer[-1].name = name
    opsets = [helper.make_opsetid("", case.opset), helper.make_opsetid(MS[:-1], 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def saved(case, folder):
    onnx.save(model_of(case), folder / "model.onnx")
    return folder / "model.onnx"


def real(*shape):
    return signed(*shape, low=-3, high=1)


def weights(*shape, label="weights"):
    return floats(label, shape, -4, 0)


def u8(*shape):
    return whole(256, *shape, dtype=U8)


def i8(*shape):
    return whole(256, *shape, start=-128, dtype=I8)


def i7(*shape):
    """Weights for which ONNX Runtime's pairs of products cannot saturate, as they may on a processor without VNNI."""
    return whole(128, *shape, start=-64, dtype=I8)("weights")


def scales(*shape):
    return positive(*shape, low=-8, high=-6)("scales")


def fed(*values, dtype=I32):
    return lambda label: np.array(values, dtype)


def nibbles(code, *shape):
    return helper.make_tensor("", code, shape, u8(-(-int(np.prod(shape)) // 2))(f"{shape}").tobytes(), raw=True)


F = np.float32
X, Y, WIDE = (F(0.021), U8(119)), (F(0.043), U8(97)), (F(0.11), U8(131))
IMAGES, FILTERS, WINDOW = u8(2, 6, 7, 8), i7(10, 6, 3, 3), {"pads": [1, 0, 1, 2], "strides": [2, 1]}
ROWS, MATRIX, COLUMN_ZEROS = u8(2, 5, 70), i7(70, 19), i7(19)
SUM_BIAS = whole(2000, 10, start=-1000, dtype=I32)("bias")
TOKENS, HEADS, PAST = real(2, 5, 32), real(2, 4, 5, 8), real(2, 2, 3, 8)
GAMMA, BETA, BIAS = (weights(32, label=label) for label in ("gamma", "beta", "bias"))
MASK, ANGLES = fed([1, 1, 1, 1, 1], [1, 1, 1, 0, 0]), (weights(12, 8, label="cos"), weights(12, 8, label="sin"))
POSITIONS, IDS = whole(12, 2, 5, dtype=np.int64), whole(9, 2, 5, dtype=I32)
TABLES = [u8(n, 32)("table") for n in (9, 10, 11)]
GROUPED = {"num_heads": 4, "kv_num_heads": 2, "outputs": "ykv"}
BLOCKED = {"K": 70, "N": 19, "block_size": 16}

QUANTIZED = [
    case("QuantizeLinear", real(2, 6, 9), F(2**-7), U8(100)),
    case("QuantizeLinear/axis", real(2, 6, 9), scales(6), i7(6)),
    case("QuantizeLinear/blocks", real(2, 6, 9), scales(2, 6, 3), i7(2, 6, 3).astype(np.int16), axis=2, block_size=4),
    case("DequantizeLinear", IMAGES, scales(7), u8(7)("zeros"), axis=-2),
    case("DequantizeLinear/int4", nibbles(TensorProto.INT4, 5, 7), positive(2, 7), axis=0, block_size=3),
    case("DequantizeLinear/uint4", nibbles(TensorProto.UINT4, 5, 7), positive(7), nibbles(TensorProto.UINT4, 7)),
    case("DynamicQuantizeLinear", real(3, 700), outputs="ysz"),
    case("MatMulInteger", ROWS, MATRIX, whole(256, dtype=U8), COLUMN_ZEROS),
    case("MatMulInteger/batched", i8(2, 3, 5, 9), i8(3, 9, 4), I8(-3), I8(5)),
    case("QLinearMatMul", ROWS, *X, MATRIX, scales(19), COLUMN_ZEROS, *WIDE),
    case("ConvInteger", IMAGES, u8(10, 3, 2, 3)("weights"), U8(7), U8(130), group=2, dilations=[2, 1], **WINDOW),
    case("QLinearConv", IMAGES, *X, FILTERS, scales(10), np.zeros(10, I8), *Y, SUM_BIAS, **WINDOW),
    case("QLinearConv/depthwise", IMAGES, *X, i7(6, 1, 3, 3), F(0.01), I8(3), *Y, group=6, auto_pad="SAME_UPPER"),
    case("DequantizeLinear+Conv", IMAGES, *X, FILTERS, scales(10), None, weights(10), axes=(1, 0), **WINDOW),
    case("DequantizeLinear+Conv/channels", IMAGES, *X, FILTERS, scales(6), None, axes=(1, 1)),
    case("DequantizeLinear+MatMul", ROWS, *X, MATRIX, scales(19), COLUMN_ZEROS, axes=(1, 1)),
    case("DequantizeLinear+MatMul/depth", ROWS, *X, MATRIX, scales(70), None, axes=(1, 0)),
    case(
        "DequantizeLinear+Gemm", u8(5, 19), *X, MATRIX, scales(70), None, weights(70), axes=(1, 0), transB=1, beta=0.5
    ),
    case(MS + "QuantizeLinear", real(2, 9), F(0.001), np.uint16(900)),
    case(MS + "DequantizeLinear", IMAGES, scales(6), u8(6)("zeros"), axis=1),
    case(MS + "QLinearAdd", IMAGES, *X, u8(7, 1), *Y, *Y),
    case(MS + "QLinearMul", IMAGES, *X, IMAGES, *Y, *WIDE),
    case(MS + "QLinearSigmoid", IMAGES, *X, F(1 / 256), None),
    case(MS + "QLinearLeakyRelu", IMAGES, *X, *Y, alpha=0.2),
    case(MS + "QLinearSoftmax", IMAGES, *X, F(1 / 256), U8(0), axis=1),
    case(MS + "QLinearWhere", whole(2, 7, 8, dtype=bool), IMAGES, *X, IMAGES, *Y, *Y),
    case(MS + "QLinearConcat", *Y, IMAGES, *X, u8(2, 3, 7, 8), *Y, axis=1),
    case(MS + "QLinearAveragePool", IMAGES, *X, *Y, kernel_shape=[3, 3], **WINDOW),
    case(MS + "QLinearGlobalAveragePool", IMAGES, *X, F(0.0053), U8(100), channels_last=1),
    case(MS + "QGemm", u8(5, 70), *X, i7(10, 70), scales(10), i7(10), SUM_BIAS, *WIDE, transB=1, alpha=0.5),
    case(MS + "QGemm/float", u8(70, 5), *X, MATRIX, F(0.01), I8(0), transA=1),
    case(MS + "MatMulIntegerToFloat", ROWS, MATRIX, X[0], scales(19), X[1], COLUMN_ZEROS, weights(19)),
    case(MS + "DynamicQuantizeMatMul", real(2, 5, 70), MATRIX, scales(19), None, weights(19)),
    case(MS + "QAttention", u8(2, 5, 9), i7(9, 48), weights(48), X[0], F(0.01), MASK, X[1], I8(2), num_heads=2),
    case(
        MS + "MatMulNBits", real(3, 70), u8(19, 5, 8)("b"), scales(19, 5), u8(19, 3)("z"), None, weights(19), **BLOCKED
    ),
    case(
        MS + "QEmbedLayerNormalization",
        IDS,
        IDS,
        *TABLES,
        u8(32)("g"),
        u8(32)("b"),
        MASK,
        *scales(5),
        *u8(5)("z"),
        outputs="ym",
    ),
    case(MS + "MatMulNBits/8", real(3, 70), u8(19, 5, 16)("b"), scales(19, 5), bits=8, **BLOCKED),
    case(MS + "GatherBlockQuantized", u8(9, 16)("table"), IDS, scales(9, 2), block_size=16),
    case(MS + "GatherBlockQuantized/uint4", nibbles(TensorProto.UINT4, 9, 32), IDS, scales(9, 2), block_size=16),
]
QLINEAR_SOFTMAX = next(each for each in QUANTIZED if each.name == MS + "QLinearSoftmax")
QLINEAR_SOFTMAX.attributes["opset"] = 13  # the operator's own attribute of that name

FUSED = [
    case("Attention", HEADS, PAST, PAST, whole(2, 5, 6, dtype=bool), PAST, PAST, outputs="ykv", is_causal=1, opset=23),
    case("Attention/capped", TOKENS, TOKENS, TOKENS, real(5, 5), q_num_heads=4, kv_num_heads=4, softcap=1.5, opset=23),
    case("RMSNormalization", TOKENS, GAMMA, opset=23),
    case("RotaryEmbedding", TOKENS, *ANGLES, POSITIONS, num_heads=2, interleaved=1, opset=23),
    case("SimplifiedLayerNormalization", TOKENS, GAMMA, epsilon=1e-3),
    case(MS + "Gelu", TOKENS),
    case(MS + "BiasGelu", TOKENS, BIAS),
    case(MS + "FastGelu", TOKENS, BIAS),
    case(MS + "QuickGelu", TOKENS),
    case(MS + "FusedMatMul", real(5, 2, 7), real(2, 3, 7), alpha=0.3, transB=1, transBatchA=1),
    case(
        MS + "FusedConv",
        real(2, 3, 5, 5),
        weights(4, 3, 3, 3),
        weights(4),
        real(2, 4, 3, 3),
        activation="Clip",
        activation_params=[-0.5, 1.0],
    ),
    case(MS + "FusedGemm", real(5, 32), weights(32, 32), BIAS, activation="LeakyRelu", activation_alpha=0.3),
    case(MS + "SkipLayerNormalization", TOKENS, real(1, 5, 32), GAMMA, BETA, BIAS, outputs="y--s"),
    case(MS + "SkipSimplifiedLayerNormalization", TOKENS, TOKENS, GAMMA, outputs="y--s"),
    case(
        MS + "EmbedLayerNormalization",
        IDS,
        IDS,
        *(weights(n, 32) for n in (9, 10, 11)),
        GAMMA,
        BETA,
        MASK,
        outputs="yms",
    ),
    case(
        MS + "Attention",
        TOKENS,
        weights(32, 80),
        weights(80),
        fed(5, 3),
        None,
        real(1, 2, 5, 5),
        num_heads=2,
        qkv_hidden_sizes=[32, 32, 16],
    ),
    case(
        MS + "Attention/past",
        TOKENS,
        weights(32, 48),
        weights(48),
        fed(8, 7, 0, 1),
        real(2, 2, 2, 3, 8),
        num_heads=2,
        unidirectional=1,
        outputs="yp",
    ),
    case(MS + "MultiHeadAttention", TOKENS, TOKENS, TOKENS, weights(96), MASK, num_heads=4, scale=0.2),
    case(
        MS + "MultiHeadAttention/past",
        *[real(2, 3, 16)] * 3,
        None,
        None,
        None,
        PAST,
        PAST,
        num_heads=2,
        unidirectional=1,
        outputs="ykv",
    ),
    case(MS + "MultiHeadAttention/cross", real(2, 5, 16), PAST, PAST, weights(48), num_heads=2),
    case(
        MS + "GroupQueryAttention",
        real(2, 1, 64),
        *[real(2, 1, 32)] * 2,
        *[real(2, 2, 6, 16)] * 2,
        fed(6, 4),
        I32(7),
        *ANGLES,
        do_rotary=1,
        **GROUPED,
    ),
    case(
        MS + "GroupQueryAttention/prompt",
        real(2, 5, 64),
        None,
        None,
        None,
        None,
        fed(4, 4),
        I32(5),
        local_window_size=2,
        softcap=2.0,
        **GROUPED,
    ),
    case(MS + "RotaryEmbedding", TOKENS, POSITIONS, *ANGLES),
    case(
        MS + "RotaryEmbedding/offset",
        real(2, 2, 5, 24),
        fed(3, dtype=np.int64),
        *ANGLES,
        rotary_embedding_dim=16,
        num_heads=2,
        interleaved=1,
    ),
]
CASES = QUANTIZED + FUSED
