"""ONNX Runtime's normalizations, with the sums or the embeddings that come before them."""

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
from isobrew.nn.rms_norm import rms_norm
from isobrew.nn.shapes import axis_of

from .operands import biased, bounded, named, operand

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


def _embedded(call: NodeCall, ids: int, position: int) -> Tensor:
    table, given = operand(call, position), operand(call, ids)
    require(table.ndim == given.ndim == 2, f"ids of shape {given.shape} do not fit a table of shape {table.shape}")
    return rows_at(table, bounded(call, ids, table.shape[0]))


@operator("com.microsoft.EmbedLayerNormalization", "epsilon", choices={"mask_index_type": (0, 1)}, outputs=3)
def embedding_normalization(call: NodeCall) -> list[Tensor]:
    """The mask's index counts each sample's ones."""
    require(bool(call.optional(1)) == bool(call.optional(4)), "it needs both segment_ids and their table, or neither")
    x, positions, mask = _embedded(call, 0, 2), operand(call, 3), call.optional(7)
    if call.optional(8):
        positions = _embedded(call, 8, 3)
    else:
        require(
            positions.ndim == 2 and x.shape[1] <= positions.shape[0],
            f"a table of shape {positions.shape} lacks {x.shape[1]} positions",
        )
        positions = positions.part(0, 0, x.shape[1])
    x = primitives.add(
        x, *(term.broadcast(x.shape) for term in (positions, call.optional(1) and _embedded(call, 1, 4)) if term)
    )
    counts = primitives.full(x.shape[:1], 0, INT32)
    if mask:
        require(mask.shape == x.shape[:2], f"its mask has shape {mask.shape}, but its ids have {x.shape[:2]}")
        counts = reshape(
            sum_of(lambda flag: select(flag.equals(1), constant(1, "int"), 0), mask, axes=[1]), counts.shape
        )
    return named(call, [_normalized(call, x, operand(call, 5), call.optional(6))[0], counts, x])
