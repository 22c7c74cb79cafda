"""ONNX Runtime's operators for decoders with rotary positions, in the domain com.microsoft."""

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.frontends.onnx.schemas import signature
from isobrew.ir import primitives
from isobrew.ir.casts import converted
from isobrew.ir.primitives import coordinate, integers, reshape
from isobrew.ir.scalar import Scalar, select
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import INT32
from isobrew.nn.attention import (
    attend,
    band,
    first_keys,
    joined_heads,
    rotated,
    rows_at,
    split_heads,
    written_at,
)
from isobrew.nn.indexing import parts

from .attention import for_each_sample, rotated_heads
from .operands import bounded, named, operand

signature(
    "com.microsoft.GroupQueryAttention",
    "query:T key:T? value:T? past_key:T? past_value:T? seqlens_k:int32 total_sequence_length:int32 cos_cache:T?"
    " sin_cache:T? position_ids:int64? attention_bias:T? -> output:T present_key:T? present_value:T? output_qk:T?",
    num_heads=int,
    kv_num_heads=int,
    scale=0.0,
    softcap=0.0,
    local_window_size=-1,
    do_rotary=0,
    rotary_interleaved=0,
    smooth_softmax=-1,
    qk_output=0,
    causal=1,
)


@operator(
    "com.microsoft.GroupQueryAttention",
    "num_heads kv_num_heads scale softcap do_rotary rotary_interleaved local_window_size",
    choices={"smooth_softmax": (-1, 0)},
    static="total_sequence_length",
    outputs=3,
)
def group_query_attention(call: NodeCall) -> list[Tensor]:
    """Each sample's new entries go where its past ends. A first prompt has no past, and may be padded on the right."""
    query, (key, value, past_k, past_v) = call.tensors[0], map(call.optional, range(1, 5))
    heads, groups, window = call["num_heads"], call["kv_num_heads"], call["local_window_size"]
    require(bool(key) == bool(value) and bool(past_k) == bool(past_v), "its keys and values must come in pairs")
    require(heads > 0 and groups > 0, "num_heads and kv_num_heads must be positive")
    require(window > 0 or window == -1, "local_window_size must be positive, or -1")
    if key and value:
        q, k, v = split_heads(query, heads), split_heads(key, groups), split_heads(value, groups)
    else:
        q, k, v = parts(split_heads(query, heads + 2 * groups), 1, [heads, groups, groups])
    (batch, _, queries, _), total = q.shape, call.number("total_sequence_length")
    room = past_k.shape[2] if past_k and past_k.ndim == 4 else 0
    require(
        queries <= total <= room + queries,
        f"total_sequence_length {total} does not fit {queries} new tokens after a past of {room}",
    )
    length, is_prompt = total if total >= room else room, queries == total
    least, lasts = integers((), (), 0 if is_prompt else queries - 1), operand(call, 5)
    flagged = primitives.map(lambda n, least: select(n < least, -1, n), lasts, least, dtype=INT32)
    _require_below(call, 5, flagged, total)
    counts = primitives.map(lambda n: n + 1, for_each_sample(lasts, batch), dtype=INT32)
    starts = primitives.map(
        lambda n, new: n * 0 if is_prompt else n - new, counts, integers((), (), queries), dtype=INT32
    )
    if call["do_rotary"]:
        cosines, sines = _group_angles(call, reshape(starts, (batch, 1)), queries, total)
        q, k = (rotated(x, cosines, sines, bool(call["rotary_interleaved"])) for x in (q, k))
    k, v = written_at(past_k, k, starts, length), written_at(past_v, v, starts, length)
    biases = [band(queries, total, starts, max(window - 1, -1), 0), first_keys(total, counts)]
    biases += filter(None, [call.optional(10)])
    seen = k.part(2, 0, total), v.part(2, 0, total)
    y = attend(q, *seen, biases, call["scale"] or None, call.arithmetic.onnx_tree, call["softcap"]).y
    return named(call, [joined_heads(y), k, v])


def _require_below(call: NodeCall, position: int, derived: Tensor, limit: int) -> None:
    """Bounds numbers that are derived from an operand, in that operand's name."""
    given = dict(zip(filter(None, call.node.operands), call.tensors, strict=True))
    call.inside(call.node, given | {call.node.operands[position]: derived}).require_below(position, limit)


def _counted_from(first: Tensor, count: int) -> Tensor:
    return primitives.map(Scalar.__add__, first, converted(coordinate((1, count), 1), first.dtype), dtype=first.dtype)


def _group_angles(call: NodeCall, starts: Tensor, queries: int, total: int) -> list[Tensor]:
    cosines, sines, given = map(call.optional, (7, 8, 9))
    require(cosines and sines and cosines.ndim == 2, "do_rotary needs cos_cache and sin_cache, as matrices")
    assert cosines and sines
    if given and queries == total:  # a first prompt counts on from the very first position
        require(given.size and queries <= cosines.shape[0], f"its caches or its position_ids lack {queries} positions")
        first = reshape(given.crop((0,) * given.ndim, (1,) * given.ndim), (1, 1))
        _require_below(call, 9, first, cosines.shape[0] - queries + 1)
        places = _counted_from(first, queries)
    elif given:
        places = bounded(call, 9, cosines.shape[0])
    else:
        require(total <= cosines.shape[0], f"its caches have {cosines.shape[0]} positions, but it needs {total}")
        places = _counted_from(starts, queries)
    return [rows_at(cache, places) for cache in (cosines, sines)]


signature(
    "com.microsoft.RotaryEmbedding",
    "input:T position_ids:int64 cos_cache:T sin_cache:T -> output:T",
    interleaved=0,
    num_heads=0,
    rotary_embedding_dim=0,
    is_packed_batching=0,
    scale=1.0,
)


@operator("com.microsoft.RotaryEmbedding", "interleaved num_heads rotary_embedding_dim")
def cached_rotary_embedding(call: NodeCall) -> Tensor:
    """A single position is the first token's."""
    x, places, cosines, sines = call.tensors
    require(
        x.ndim in (3, 4) and cosines.ndim == 2 and cosines.size,
        f"a cache of shape {cosines.shape} does not fit shape {x.shape}",
    )
    heads = x if x.ndim == 4 else split_heads(x, call["num_heads"] or x.shape[2] // (2 * cosines.shape[1]))
    if places.ndim < 2 and places.size == 1:
        places = _counted_from(bounded(call, 1, cosines.shape[0] - heads.shape[2] + 1), heads.shape[2])
    else:
        call.require_below(1, cosines.shape[0])
    return rotated_heads(call, heads, rows_at(cosines, places), rows_at(sines, places))
