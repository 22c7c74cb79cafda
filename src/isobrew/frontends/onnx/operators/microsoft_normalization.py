"""ONNX Runtime's normalizations, with the sums or the embeddings that come before them."""

from collections.abc import Callable

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.frontends.onnx.schemas import signature
from isobrew.ir import primitives
from isobrew.ir.primitives import reshape
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import Scalar, constant, fma, select
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import INT32
from isobrew.nn.attention import rows_at
from isobrew.nn.normalization import layer_norm
from isobrew.nn.quantization import dequantize
from isobrew.nn.rms_norm import rms_norm
from isobrew.nn.shapes import axis_of

from .operands import biased, bounded, named, operand
from .quantized import single, single_zero

# It writes these two in the standard domain, and the first under opsets that do not have it yet.
signature(
    "LayerNormalization",
    "X:T1 Scale:T2 B:T2? -> Y:T2 Mean:float? InvStdDev:float?",
    axis=-1,
    epsilon=1e-5,
    stash_type=1,
)
signature(
    "SimplifiedLayerNormalization", "X:T1 scale:T2 -> Y:T2 inv_std_var:float?", axis=-1, epsilon=1e-5, stash_type=1
)
SKIP_OUTPUTS = "output:T mean:float? inv_std_var:float? input_skip_bias_sum:T?"
signature(
    "com.microsoft.SkipLayerNormalization", f"input:T skip:T gamma:T beta:T? bias:T? -> {SKIP_OUTPUTS}", epsilon=1e-12
)
signature(
    "com.microsoft.SkipSimplifiedLayerNormalization", f"input:T skip:T gamma:T bias:T? -> {SKIP_OUTPUTS}", epsilon=1e-12
)
signature(
    "com.microsoft.EmbedLayerNormalization",
    "input_ids:int32 segment_ids:int32? word_embedding:T position_embedding:T segment_embedding:T? gamma:T beta:T"
    " mask:int32? position_ids:int32? -> output:T mask_index:int32? embedding_sum:T?",
    epsilon=1e-12,
    mask_index_type=1,
)


@operator("SimplifiedLayerNormalization", "axis epsilon", outputs=2)
def simplified_normalization(call: NodeCall) -> list[Tensor]:
    x, scale = call.tensors
    return named(call, rms_norm(x, scale, axis_of(x.shape, call["axis"]), call["epsilon"], call.arithmetic.onnx_tree))


def _skip_sum(call: NodeCall, bias: Tensor | None) -> Tensor:
    x, skip = call.tensors[:2]
    require(x.ndim, "its input has no axes")
    return primitives.add(biased(x, bias), skip.broadcast(x.shape))  # the order of the graph that was fused


def _normalized(call: NodeCall, x: Tensor, gamma: Tensor, beta: Tensor | None) -> list[Tensor]:
    y, *statistics = layer_norm(x, x.ndim - 1, call["epsilon"], call.arithmetic.onnx_tree)
    factors = [factor.broadcast(x.shape) for factor in (gamma, beta) if factor]
    return [primitives.map(fma if beta else Scalar.__mul__, y, *factors), *statistics]


@operator("com.microsoft.SkipLayerNormalization", "epsilon", outputs=4)
def skip_normalization(call: NodeCall) -> list[Tensor]:
    x = _skip_sum(call, call.optional(4))
    return named(call, [*_normalized(call, x, call.tensors[2], call.optional(3)), x])


@operator("com.microsoft.SkipSimplifiedLayerNormalization", "epsilon", outputs=4)
def skip_simplified_normalization(call: NodeCall) -> list[Tensor]:
    x = _skip_sum(call, call.optional(3))
    y, factor = rms_norm(x, call.tensors[2], x.ndim - 1, call["epsilon"], call.arithmetic.onnx_tree)
    return named(call, [y, primitives.full(factor.shape, 0), factor, x])


def _embedded(call: NodeCall, real: Callable[[int, Tensor], Tensor], position_ids: int | None) -> list[Tensor]:
    """`real` turns entries of the operand at a position into floats. The mask's index counts each sample's ones."""
    require(bool(call.optional(1)) == bool(call.optional(4)), "it needs both segment_ids and their table, or neither")

    def looked_up(ids: int, position: int) -> Tensor:
        table = operand(call, position)
        require(table.ndim == 2, f"a table of embeddings cannot have shape {table.shape}")
        return real(position, rows_at(table, bounded(call, ids, table.shape[0])))

    x, table, mask = looked_up(0, 2), operand(call, 3), call.optional(7)
    if position_ids is None:
        fits = table.ndim == 2 and x.shape[1] <= table.shape[0]
        require(fits, f"a table of shape {table.shape} lacks {x.shape[1]} positions")
        terms = [real(3, table.part(0, 0, x.shape[1]))]
    else:
        terms = [looked_up(position_ids, 3)]
    terms += [looked_up(1, 4)] if call.optional(1) else []
    x = primitives.add(x, *(term.broadcast(x.shape) for term in terms))
    counts = primitives.full(x.shape[:1], 0, INT32)
    if mask:
        require(mask.shape == x.shape[:2], f"its mask has shape {mask.shape}, but its ids have {x.shape[:2]}")
        ones = sum_of(lambda flag: select(flag.equals(1), constant(1, "int"), 0), mask, axes=[1])
        counts = reshape(ones, counts.shape)
    return named(call, [_normalized(call, x, *(real(k, operand(call, k)) for k in (5, 6)))[0], counts, x])


@operator("com.microsoft.EmbedLayerNormalization", "epsilon", choices={"mask_index_type": (0, 1)}, outputs=3)
def embedding_normalization(call: NodeCall) -> list[Tensor]:
    return _embedded(call, lambda _, entries: entries, 8 if call.optional(8) else None)


signature(
    "com.microsoft.QEmbedLayerNormalization",
    "input_ids:int32 segment_ids:int32? word:Q position:Q segment:Q? gamma:Q beta:Q mask:int32?"
    " word_scale:float position_scale:float segment_scale:float? gamma_scale:float beta_scale:float"
    " word_zero_point:Q position_zero_point:Q segment_zero_point:Q? gamma_zero_point:Q beta_zero_point:Q"
    " -> output:float mask_index:int32",
    epsilon=1e-12,
)


@operator("com.microsoft.QEmbedLayerNormalization", "epsilon", outputs=2)
def quantized_embedding_normalization(call: NodeCall) -> list[Tensor]:
    require(bool(call.optional(4)) == bool(call.optional(10)), "it needs both the segments' table and its scale")
    return _embedded(call, lambda k, x: dequantize(x, single(operand(call, k + 6)), single_zero(call, k + 11)), None)
