"""Attention and rotary positions."""

import math

from flowir.frontends import ops
from flowir.frontends.onnx.registry import Node, chosen, rule
from flowir.frontends.onnx.values import element_type
from flowir.frontends.ops import Size, Tensor, Unsupported
from flowir.frontends.ops.attention import (
    attention,
    attention_stages,
    band_mask,
    join_heads,
    rotated,
    split_heads,
)


def _with_heads(x: Tensor, heads: int | None, attribute: str) -> Tensor:
    if x.rank == 4:
        ops.require_equal(x.shape[1], heads or x.shape[1], f"{attribute} does not fit the input")
        return x
    if x.rank != 3 or not heads:
        raise Unsupported(f"it needs inputs of rank 4, or of rank 3 with {attribute}")
    return split_heads(x, heads)


def _over_all_keys(mask: Tensor, keys: Size) -> Tensor:
    """Keys beyond the end of a mask do not count."""
    if not mask.rank:
        return mask
    mask = mask if mask.dtype is ops.BOOL else mask.to(ops.floating(mask.dtype))
    ops.require_at_most(mask.shape[-1], keys, "the mask is longer than the keys")
    after = ops.replaced([0] * mask.rank, -1, keys - mask.shape[-1])
    return ops.pad(mask, [0] * mask.rank, after, False if mask.dtype is ops.BOOL else -math.inf)


@rule("Attention")
def attention_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    node: Node,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> list[Tensor]:
    q = _with_heads(query, q_num_heads, "q_num_heads")
    key, value = (_with_heads(x, kv_num_heads, "kv_num_heads") for x in (key, value))
    offset: Size | Tensor = 0
    if past_key is not None and past_value is not None and lengths is None:
        key, value = ops.concat([past_key, key], 2), ops.concat([past_value, value], 2)
        offset = past_key.shape[2]
    elif past_key is not None or past_value is not None:
        raise Unsupported("past_key and past_value must come together, without nonpad_kv_seqlen")
    queries, keys = q.shape[2], key.shape[2]
    masks = [] if mask is None else [_over_all_keys(mask, keys)]
    if lengths is not None:
        lengths = ops.reshape(lengths, [lengths.count, 1, 1, 1])
        offset = lengths - queries
        masks.append(ops.iota([keys], 0, ops.I64) < lengths)
    before, after = (None if n < 0 else n for n in (left_window_size, right_window_size))
    if is_causal or (before, after) != (None, None):
        masks.append(band_mask(queries, keys, before, 0 if is_causal else after, offset))
    if softmax_precision and element_type(softmax_precision) is ops.F64:
        q = q.to(ops.F64)
    y = attention(q, key, value, masks, scale, softcap).to(query.dtype)
    results = [join_heads(y) if query.rank == 3 else y, key, value]
    if node.wants(3):
        stages = dict(enumerate(attention_stages(q, key, masks, scale, softcap)))
        results += [chosen("qk_matmul_output_mode", qk_matmul_output_mode, stages).to(query.dtype)]
    return results


@rule("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cosines: Tensor,
    sines: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = _with_heads(x, num_heads if x.rank == 3 else None, "num_heads")
    turned = rotary_embedding_dim or heads.shape[-1]

    def by_token(table: Tensor) -> Tensor:
        ops.require_equal(2 * table.shape[-1], turned, "the tables need an angle for each pair")
        return ops.unsqueeze(table if positions is None else ops.take(table, positions, 0), -3)

    y = rotated(heads, by_token(cosines), by_token(sines), bool(interleaved))
    return join_heads(y) if x.rank == 3 else y
