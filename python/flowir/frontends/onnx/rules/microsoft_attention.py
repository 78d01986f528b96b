"""The attention ops that ONNX Runtime's optimizers and model builders write."""

import math

from flowir.frontends import ops
from flowir.frontends.onnx.registry import MICROSOFT, Node, apply, chosen, rule
from flowir.frontends.onnx.rules.microsoft_quantized import matmul_integer_to_float
from flowir.frontends.ops import Scalar, Size, Tensor, Unsupported
from flowir.frontends.ops.attention import (
    attention,
    band_mask,
    join_heads,
    rotated,
    split_heads,
)
from flowir.frontends.ops.normalization import rms_norm

_FILTER = -10000.0


def _require_off(**attributes: object) -> None:
    for name, value in attributes.items():
        if value:
            raise Unsupported(f"{name}={value} is not supported")


def _padding_bias(mask: Tensor, batch: Size, keys: Size, filter: float) -> Tensor:
    """From 0 for padding, or from each row's end and then perhaps each row's start."""
    if mask.rank == 1:
        has_starts = ops.same_size(mask.count, 2 * batch)
        ops.require_equal(mask.count, batch * (1 + has_starts), "a mask of lengths is too long")

        def is_kept(row: Scalar, key: Scalar) -> Scalar:
            return (key < mask.at(row)) & (key >= mask.at(row + batch) if has_starts else True)

        kept = ops.generate([batch, keys], is_kept)
    elif mask.rank in (2, 3):
        kept = mask > 0
    else:
        raise Unsupported(f"a mask of rank {mask.rank} is not supported")
    bias = ops.where(kept, 0.0, filter)
    return ops.reshape(bias, [bias.shape[0], 1, math.prod(bias.shape[1:-1]), bias.shape[-1]])


def _attended(
    heads: list[Tensor],
    padding: Tensor | None,
    bias: Tensor | None,
    is_causal: int,
    scale: float,
    filter: float,
) -> Tensor:
    query, key, value = heads
    (batch, _, queries, _), keys = query.shape, key.shape[2]
    masks = [] if padding is None else [_padding_bias(padding, batch, keys, filter)]
    masks += [] if bias is None else [bias]
    if is_causal:
        masks.append(band_mask(queries, keys, None, 0, keys - queries))
    # Unlike a broadcast, this tells the sizes of the masks.
    for mask in masks:
        if mask.shape[-1] != 1:
            ops.require_equal(mask.shape[-1], keys, "a mask must have an entry for each key")
    return join_heads(attention(query, key, value, masks, scale or None))


def _parts(x: Tensor, widths: list[Size]) -> list[Tensor]:
    ops.require_equal(sum(widths), x.shape[-1], "the widths of query, key and value do not add up")
    return [ops.narrow(x, -1, sum(widths[:n]), width) for n, width in enumerate(widths)]


def _with_past(heads: list[Tensor], past: Tensor | None) -> list[Tensor]:
    """`past` holds the keys and then the values."""
    if past is None:
        return heads
    return heads[:1] + [ops.concat([ops.select(past, 0, n), heads[n + 1]], 2) for n in (0, 1)]


@rule("Attention", domain=MICROSOFT)
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    node: Node,
) -> tuple[Tensor, Tensor | None]:
    _require_off(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    third = ops.size_div(weights.shape[-1], 3)
    widths: list[Size] = [*qkv_hidden_sizes] if qkv_hidden_sizes else [third] * 3
    biases = [None] * 3 if bias is None else _parts(bias, widths)
    projected = [apply("Gemm", x, *pair) for pair in zip(_parts(weights, widths), biases)]
    heads = _with_past([split_heads(each, num_heads) for each in projected], past)
    y = _attended(heads, mask, attention_bias, unidirectional, scale, mask_filter_value)
    return y, ops.stack(heads[1:], 0) if node.wants(1) else None


@rule("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
    node: Node,
) -> tuple[Tensor, Tensor | None]:
    all = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    projected = _parts(all, [ops.size_div(all.shape[-1], 3)] * 3)
    heads = _with_past([split_heads(each, num_heads) for each in projected], past)
    y = _attended(heads, mask, None, unidirectional, scale, mask_filter_value)
    return y, ops.stack(heads[1:], 0) if node.wants(1) else None


@rule("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    padding: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _FILTER,
) -> tuple[Tensor, Tensor, Tensor]:
    given = [each for x in (query, key, value) if x is not None for each in _unpacked(x)]
    if len(given) != 3 or (past_key is None) != (past_value is None):
        raise Unsupported("it needs a query, a key and a value, and both or neither of their pasts")
    if bias is not None:
        width = given[0].shape[-1]
        biases = _parts(bias, [width, width, bias.count - 2 * width])
        # Keys and values that are already split into heads have had their bias.
        given = [x + each if x.rank == 3 else x for x, each in zip(given, biases)]
    heads = [split_heads(x, num_heads) if x.rank == 3 else x for x in given]
    for number, past in ((1, past_key), (2, past_value)):
        if past is not None:
            heads[number] = ops.concat([past, heads[number]], 2)
    y = _attended(heads, padding, attention_bias, unidirectional, scale, mask_filter_value)
    return y, heads[1], heads[2]


def _unpacked(x: Tensor) -> list[Tensor]:
    """`batch x length x heads x count x depth` holds two or three of query, key and value."""
    if x.rank != 5 or x.shape[3] not in (2, 3):
        return [x]
    batch, length, heads, count, depth = x.shape
    parts = [ops.select(x, 3, n) for n in range(3) if ops.at_most(n + 1, count)]
    return [ops.reshape(part, [batch, length, heads * depth]) for part in parts]


def _turned(x: Tensor, positions: Tensor, tables: list[Tensor], interleaved: int) -> Tensor:
    """`x` is split into heads, and `positions` is `batch x length`."""
    angles = [ops.unsqueeze(ops.take(table, positions, 0, wrap=False), 1) for table in tables]
    return rotated(x, angles[0], angles[1], bool(interleaved))


@rule("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Tensor:
    _require_off(is_packed_batching=is_packed_batching, scale=scale != 1 and scale)
    pairs = rotary_embedding_dim // 2 or cosines.shape[-1]
    heads = x if x.rank == 4 else split_heads(x, num_heads or ops.size_div(x.shape[-1], 2 * pairs))
    if positions.rank < 2:
        positions = ops.iota([1, heads.shape[2]], 1, ops.I64) + ops.reshape(positions, [])
    tables = [ops.narrow(table, -1, 0, pairs) for table in (cosines, sines)]
    y = _turned(heads, positions, tables, interleaved)
    return y if x.rank == 4 else join_heads(y)


def _cached(past: Tensor | None, new: Tensor, starts: Tensor, capacity: Size) -> Tensor:
    """Each row of the batch has its past up to its start, then what is new, and then zeros."""
    shape, length = ops.replaced(new.shape, 2, capacity), new.shape[2]
    kept = ops.full(shape, 0, new.dtype)
    if past is not None:
        kept = ops.pad(past, [0] * 4, [0, 0, capacity - past.shape[2], 0])
    ops.require_at_most(1, length, "there must be a new token")

    def element(start: Scalar, old: Scalar) -> Scalar:
        row, head, place, depth = map(ops.position, range(4))
        ops.check(start <= (0 if past is None else past.shape[2]), "the past is too short")
        ops.check(start + length <= capacity, "the total length is too short")
        added = new.at(row, head, ops.clamp(place - start, 0, length - 1), depth)
        return ops.where(place < start, old, ops.where(place < start + length, added, 0))

    return ops.compute(shape, [(starts, (0,)), ops.whole(kept)], element)


@rule("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Size,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    positions: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_norm: Tensor | None = None,
    key_norm: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 1e-6,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
) -> tuple[Tensor, Tensor, Tensor]:
    _require_off(smooth_softmax=max(smooth_softmax, 0), qk_output=qk_output)
    _require_off(sliding_window_cache=sliding_window_cache)
    chosen("causal", causal, {1: True})
    if {k_quant_type, v_quant_type} != {"NONE"} or (key_scale, value_scale) != (None, None):
        raise Unsupported("a quantized cache is not supported")
    if head_sink is not None:
        raise Unsupported("the input 'head_sink' is not supported")
    counts = [num_heads, kv_num_heads, kv_num_heads]
    if key is None or value is None:
        depth = ops.size_div(query.shape[-1], sum(counts))
        query, key, value = _parts(query, [count * depth for count in counts])
    query, key, value = map(split_heads, (query, key, value), counts)
    query, key = (
        x if weight is None else rms_norm(x, [-1], weight, qk_norm_epsilon)[0]
        for x, weight in ((query, query_norm), (key, key_norm))
    )
    batch, _, length, _ = query.shape
    # A first prompt that is padded on the right has fewer tokens than `length`.
    starts = ops.maximum(ops.reshape(last_positions, [batch]).to(ops.I64) + (1 - length), 0)
    if do_rotary:
        if cosines is None or sines is None:
            raise Unsupported("do_rotary needs the tables of cosines and sines")
        if positions is None:
            positions = ops.generate([batch, length], lambda row, i: starts.at(row) + i)
        query, key = (
            _turned(x, positions, [cosines, sines], rotary_interleaved) for x in (query, key)
        )
    capacity = ops.size_max(total_length, 0 if past_key is None else past_key.shape[2])
    key, value = (
        _cached(past_key, key, starts, capacity),
        _cached(past_value, value, starts, capacity),
    )
    reach = local_window_size - 1 if local_window_size > 0 else None
    masks = [band_mask(length, capacity, reach, 0, ops.reshape(starts, [batch, 1, 1, 1]))]
    if attention_bias is not None:
        masks.append(
            ops.pad(attention_bias, [0] * 4, [0, 0, 0, capacity - attention_bias.shape[3]])
        )
    return join_heads(attention(query, key, value, masks, scale or None, softcap)), key, value
