"""The standard operators of transformers: Attention, RotaryEmbedding and RMSNormalization."""

import math

from onnx import TensorProto

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.casts import converted
from isobrew.ir.primitives import reshape
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import FLOAT64, INT32
from isobrew.nn.attention import (
    after_past,
    as_bias,
    attend,
    band,
    first_keys,
    joined_heads,
    rotated,
    rows_at,
    split_heads,
)
from isobrew.nn.rms_norm import rms_norm
from isobrew.nn.shapes import axis_of

from .operands import bounded, named

WINDOW = range(-1, 2**31)


def for_each_sample(counts: Tensor, batch: int) -> Tensor:
    """In a shape that broadcasts against the scores."""
    require(counts.size == batch, f"lengths of shape {counts.shape} do not fit a batch of {batch}")
    return reshape(converted(counts, INT32), (batch, 1, 1, 1))


def _heads(call: NodeCall, x: Tensor, attribute: str) -> Tensor:
    if x.ndim != 4:
        return split_heads(x, call[attribute])
    require(call[attribute] in (None, 0, x.shape[1]), f"{attribute} is {call[attribute]}, but the shape is {x.shape}")
    return x


def _padded_mask(mask: Tensor, q: Tensor, keys: int) -> Tensor:
    """The keys that a short mask leaves out are masked."""
    require(0 < mask.ndim <= 4 and mask.shape[-1] <= keys, f"a mask of shape {mask.shape} does not fit {keys} keys")
    if mask.shape[-1] == keys:
        return mask
    bias = as_bias(mask, q.dtype)
    return primitives.copy(primitives.pad(bias, (0,) * mask.ndim, (*mask.shape[:-1], keys), -math.inf))


@operator(
    "Attention",
    "is_causal kv_num_heads q_num_heads scale softcap",
    choices={
        "qk_matmul_output_mode": range(4),
        "left_window_size": WINDOW,
        "right_window_size": WINDOW,
        "softmax_precision": (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE),
    },
    outputs=4,
)
def attention(call: NodeCall) -> list[Tensor]:
    """A `softmax_precision` can raise the precision, but never lowers it."""
    given, (mask, past_k, past_v, counts) = call.tensors[:3], map(call.optional, range(3, 7))
    require(given[0].ndim == given[1].ndim == given[2].ndim, "its queries, keys and values differ in rank")
    require(bool(past_k) == bool(past_v), "it needs both past_key and past_value, or neither")
    require(not (counts and past_k), "it cannot take nonpad_kv_seqlen together with a past")
    q, k, v = (_heads(call, x, f"{name}_num_heads") for x, name in zip(given, ("q", "kv", "kv"), strict=True))
    k, v = after_past(past_k, k), after_past(past_v, v)
    queries, keys = q.shape[2], k.shape[2]
    start: Tensor | int = past_k.shape[2] if past_k else 0
    biases = [_padded_mask(mask, q, keys)] if mask else []
    if counts:
        counts = for_each_sample(bounded(call, 6, keys + 1), q.shape[0])
        start = primitives.map(lambda count, n: count - n, counts, primitives.integers((), (), queries), dtype=INT32)
        biases.append(first_keys(keys, counts))
    before, after = (-1 if (n := call[f"{side}_window_size"]) is None else n for side in ("left", "right"))
    if call["is_causal"] or max(before, after) >= 0:
        biases.append(band(queries, keys, start, before, 0 if call["is_causal"] else after))
    for bias in biases:
        bias.broadcast((*q.shape[:3], keys))  # which fails unless it fits
    is_double = call["softmax_precision"] == TensorProto.DOUBLE
    wide_q, wide_k = (converted(x, FLOAT64) if is_double else x for x in (q, k))
    y, *stages = attend(wide_q, wide_k, v, biases, call["scale"], call.arithmetic.onnx_tree, call["softcap"])
    return named(call, [y if given[0].ndim == 4 else joined_heads(y), k, v, stages[call["qk_matmul_output_mode"]]])


def rotated_heads(call: NodeCall, heads: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    size = call["rotary_embedding_dim"] or heads.shape[3]
    require(
        cosines.ndim == 3 and size == 2 * cosines.shape[2],
        f"to rotate {size} features, it needs half as many angles, but they have shape {cosines.shape}",
    )
    y = rotated(heads, cosines, sines, bool(call["interleaved"]))
    return y if call.tensors[0].ndim == 4 else joined_heads(y)


@operator("RotaryEmbedding", "interleaved num_heads rotary_embedding_dim")
def rotary_embedding(call: NodeCall) -> Tensor:
    x, cosines, sines, *positions = call.tensors
    if positions:
        require(
            cosines.ndim == 2 and sines.shape == cosines.shape, "with position_ids, its caches must be two matrices"
        )
        places = bounded(call, 3, cosines.shape[0])
        cosines, sines = rows_at(cosines, places), rows_at(sines, places)
    return rotated_heads(call, x if x.ndim == 4 else split_heads(x, call["num_heads"]), cosines, sines)


@operator("RMSNormalization", "axis epsilon")
def rms_normalization(call: NodeCall) -> Tensor:
    x, scale = call.tensors
    return rms_norm(x, scale, axis_of(x.shape, call["axis"]), call["epsilon"], call.arithmetic.onnx_tree)[0]
