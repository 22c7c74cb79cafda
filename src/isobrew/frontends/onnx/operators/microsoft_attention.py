"""ONNX Runtime's forms of attention, in the domain com.microsoft."""

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.frontends.onnx.schemas import signature
from isobrew.ir import primitives
from isobrew.ir.primitives import reshape
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import BOOL
from isobrew.nn.attention import (
    after_past,
    as_bias,
    attend,
    band,
    first_keys,
    joined_heads,
    split_heads,
)
from isobrew.nn.indexing import parts

from .attention import for_each_sample
from .matrices import times_second_operand
from .microsoft_quantized import scaled_product
from .operands import biased, named

SETTINGS = {"num_heads": int, "unidirectional": 0, "scale": 0.0, "mask_filter_value": -10000.0}
PACKED_SETTINGS = SETTINGS | {"do_rotary": 0, "past_present_share_buffer": 0}


def _kept_keys(mask: Tensor, batch: int, keys: int) -> Tensor:
    """A mask is each sample's length, its end and then its start, or a flag for each key or each pair."""
    if mask.shape == (batch,):
        return first_keys(keys, for_each_sample(mask, batch))
    if mask.shape == (2 * batch,):
        ends, starts = (first_keys(keys, for_each_sample(half, batch)) for half in parts(mask, 0, [batch, batch]))
        return primitives.map(lambda before_end, before_start: before_end & ~before_start, ends, starts, dtype=BOOL)
    require(
        mask.ndim in (2, 3) and mask.shape[-1] in (1, keys),
        f"a mask of shape {mask.shape} does not fit a batch of {batch} with {keys} keys",
    )
    flags = reshape(mask, (mask.shape[0], 1, *[1] * (3 - mask.ndim), *mask.shape[1:]))
    return primitives.map(lambda flag: flag > 0, flags, dtype=BOOL)


def _attended(
    call: NodeCall, q: Tensor, k: Tensor, v: Tensor, start: int, mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    require(k.ndim == 4, f"its keys cannot have shape {k.shape}")
    biases = [bias] if bias else []
    if mask:
        biases.append(as_bias(_kept_keys(mask, q.shape[0], k.shape[2]), q.dtype, call["mask_filter_value"]))
    if call["unidirectional"] and q.shape[2] > 1:
        require(k.shape[2] == start + q.shape[2], "unidirectional needs as many new keys as queries")
        biases.append(band(q.shape[2], k.shape[2], start, -1, 0))
    return joined_heads(attend(q, k, v, biases, call["scale"] or None, call.arithmetic.onnx_tree).y)


def _self_attention(
    call: NodeCall, projected: Tensor, mask: Tensor | None, past: Tensor | None, bias: Tensor | None
) -> list[Tensor]:
    """Of queries, keys and values that lie side by side. A past holds the keys, and then the values."""
    require(projected.ndim == 3, "its input must have the shape (batch, length, features)")
    sizes = call.ints("qkv_hidden_sizes") or (projected.shape[2] // 3,) * 3
    require(
        len(sizes) == 3 and min(sizes) > 0 and sum(sizes) == projected.shape[2],
        f"its weights' {projected.shape[2]} columns are not queries, keys and values of sizes {sizes}",
    )
    q, k, v = (split_heads(part, call["num_heads"]) for part in parts(projected, 2, sizes))
    require(not past or (past.ndim == 5 and past.shape[0] == 2), "its past must have 5 axes, the first of extent 2")
    start = past.shape[3] if past else 0
    if past or call.node.outputs[1:]:
        require(k.shape == v.shape, "with a past or a present, its keys and values must have one size")
        present = primitives.concatenate([reshape(x, (1, *x.shape)) for x in (k, v)], 0)
        present = primitives.concatenate([past, present], 3) if past else present
        return named(call, [_attended(call, q, present.at(0, 0), present.at(0, 1), start, mask, bias), present])
    return [_attended(call, q, k, v, start, mask, bias)]


signature(
    "com.microsoft.Attention",
    "input:T weights:T bias:T? mask_index:int32? past:T? attention_bias:T? past_sequence_length:unsupported?"
    " -> output:T present:T?",
    **PACKED_SETTINGS,
    qkv_hidden_sizes=[list[int]],
    rotary_embedding_dim=0,
)


@operator("com.microsoft.Attention", f"{' '.join(SETTINGS)} qkv_hidden_sizes", outputs=2)
def packed_attention(call: NodeCall) -> list[Tensor]:
    projected = times_second_operand(call, call.tensors[0])
    return _self_attention(call, biased(projected, call.optional(2)), *map(call.optional, (3, 4, 5)))


signature(
    "com.microsoft.QAttention",
    "input:Q1 weight:Q2 bias:T input_scale:T weight_scale:T mask_index:int32? input_zero_point:Q1?"
    " weight_zero_point:Q2? past:T? -> output:T present:T?",
    **PACKED_SETTINGS,
)


@operator("com.microsoft.QAttention", " ".join(SETTINGS), outputs=2)
def quantized_attention(call: NodeCall) -> list[Tensor]:
    projected = biased(scaled_product(call, 0, 3, 6, 1, 4, 7), call.optional(2))
    return _self_attention(call, projected, call.optional(5), call.optional(8), None)


signature(
    "com.microsoft.MultiHeadAttention",
    "query:T key:T? value:T? bias:T? key_padding_mask:int32? attention_bias:T? past_key:T? past_value:T?"
    " past_sequence_length:unsupported? cache_indirection:unsupported?"
    " -> output:T present_key:T? present_value:T? qk:T?",
    **SETTINGS,
)


@operator("com.microsoft.MultiHeadAttention", " ".join(SETTINGS), outputs=3)
def multi_head_attention(call: NodeCall) -> list[Tensor]:
    """Keys and values that come in heads already have their bias."""
    query, (key, value, bias, mask, scores_bias, past_k, past_v) = call.tensors[0], map(call.optional, range(1, 8))
    if query.ndim == 5 and not key and not value:  # (batch, length, heads, 3, head size)
        query, key, value = (primitives.merged(query.at(3, k), 2, 2) for k in range(3))
    elif key and key.ndim == 5 and not value:
        key, value = (primitives.merged(key.at(3, k), 2, 2) for k in range(2))
    require(
        key and value and query.ndim == 3 and key.ndim == value.ndim in (3, 4),
        "its keys and values do not fit its queries",
    )
    require(bool(past_k) == bool(past_v), "it needs both past_key and past_value, or neither")
    assert key and value
    sizes = [x.shape[2] if x.ndim == 3 else x.shape[1] * x.shape[3] for x in (query, key, value)]
    require(not bias or bias.shape == (sum(sizes),), f"its bias must have {sum(sizes)} numbers")
    q, k, v = (
        x if x.ndim == 4 else split_heads(biased(x, own), call["num_heads"])
        for x, own in zip((query, key, value), parts(bias, 0, sizes) if bias else [None] * 3, strict=True)
    )
    k, v = after_past(past_k, k), after_past(past_v, v)
    return named(call, [_attended(call, q, k, v, past_k.shape[2] if past_k else 0, mask, scores_bias), k, v])
