"""Scaled dot-product attention on `... x heads x length x depth` tensors, and rotary positions."""

import math
from collections.abc import Sequence

from flowir.dialects import linalg_ext
from flowir.frontends import ops
from flowir.frontends.ops import DType, Scalar, Size, Tensor
from flowir.frontends.ops.normalization import softmax

Scale = float | Scalar | None
"""None is one over the root of the depth."""


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    masks: Sequence[Tensor] = (),
    scale: Scale = None,
    softcap: float = 0,
) -> Tensor:
    """A mask is added to the scores, or is true where a key counts. A row with no key gives zeros.

    Leading axes broadcast, and consecutive query heads may share a head of keys and values.
    """
    key, value = shared_heads(key, query), shared_heads(value, query)
    ops.require_equal(query.shape[-1], key.shape[-1], "the queries and the keys differ in depth")
    ops.require_equal(key.shape[-2], value.shape[-2], "the keys and the values differ in length")
    factors = ops.promoted(query.dtype, key.dtype, value.dtype)
    wide = ops.computed_in(factors)
    batch = ops.broadcast_shape(*(x.shape[:-2] for x in (query, key, value, *masks)))
    shape = (*batch, query.shape[-2], value.shape[-1])
    if 0 in shape or key.shape[-2] == 0:
        return ops.full(shape, 0, query.dtype)
    bias = mask_bias(masks, wide)
    mask = None if bias is None else ops.expand(bias, [*shape[:-1], key.shape[-2]]).value
    q, k, v = (ops.expand(x.to(factors), [*batch, *x.shape[-2:]]) for x in (query, key, value))
    factor, output = _scale(scale, query, wide).value, ops.empty(shape, wide).value
    cap = softcap if softcap > 0 else None
    result = linalg_ext.attention(q.value, k.value, v.value, factor, output, mask, True, cap)
    return Tensor(result, shape, wide).to(query.dtype)


def _scale(scale: Scale, query: Tensor, dtype: DType) -> Scalar:
    depth = ops.size_max(query.shape[-1], 1)
    if scale is None and isinstance(depth, int):
        scale = 1 / math.sqrt(depth)
    return 1 / ops.sqrt(ops.scalar(depth, dtype)) if scale is None else ops.scalar(scale, dtype)


def shared_heads(x: Tensor, query: Tensor) -> Tensor:
    """Keys or values, with each head repeated for the query heads that share it."""
    if min(x.rank, query.rank) < 3 or 1 in (x.shape[-3], query.shape[-3]):
        return x
    (*batch, heads, length, depth), wanted = x.shape, query.shape[-3]
    if ops.same_size(heads, wanted):
        return x
    repeats = ops.size_div(wanted, heads)
    ops.require_equal(repeats * heads, wanted, "the keys' heads must divide the queries' heads")
    x = ops.expand(ops.unsqueeze(x, -3), [*batch, heads, repeats, length, depth])
    return ops.reshape(x, [*batch, wanted, length, depth])


def mask_bias(masks: Sequence[Tensor], dtype: DType) -> Tensor | None:
    """What the masks add to the scores."""

    def total(*elements: Scalar) -> Scalar:
        first, *others = (
            ops.where(each, ops.scalar(0, dtype), -math.inf)
            if each.dtype is ops.BOOL
            else each.to(dtype)
            for each in elements
        )
        return sum(others, first)

    return ops.elementwise(total, *masks) if masks else None


def band_mask(
    queries: Size, keys: Size, before: int | None, after: int | None, offset: Size | Tensor = 0
) -> Tensor:
    """True for the keys from `before` to `after` around a query's position plus `offset`.

    None sets no limit, so a causal mask has None and 0. A tensor of offsets broadcasts.
    """

    def is_near(distance: Scalar, offset: Scalar | Size) -> Scalar:
        near = ops.scalar(True) if before is None else distance - offset >= -before
        return near if after is None else near & (distance - offset <= after)

    distances = ops.generate([queries, keys], lambda query, key: (key - query).to(ops.I64))
    return ops.elementwise(is_near, distances, offset)


def attention_stages(
    query: Tensor, key: Tensor, masks: Sequence[Tensor], scale: Scale = None, softcap: float = 0
) -> list[Tensor]:
    """The scaled scores; those under the cap; those with the masks; and the weights. Not rounded.

    It is for the models that read or change them. `attention` never stores any.
    """
    wide = ops.computed_in(query.dtype)
    products = ops.matmul(query, shared_heads(key, query), wide, transpose_b=True)
    capped = scores = products * _scale(scale, query, wide)
    if softcap > 0:
        capped = ops.elementwise(lambda score: ops.tanh(score / softcap) * softcap, scores)
    bias = mask_bias(masks, wide)
    masked = capped if bias is None else capped + bias
    return [scores, capped, masked, softmax(masked, [-1], zero_masked_rows=True)]


def attention_gradients(
    gradient: Tensor,
    output: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    masks: Sequence[Tensor],
    scale: Scale = None,
) -> list[Tensor]:
    """For the queries, the keys and the values, which have the same batch. Not rounded."""
    weights = attention_stages(query, key, masks, scale)[-1]
    wide = weights.dtype
    of_weights = ops.matmul(gradient, shared_heads(value, query), wide, transpose_b=True)
    expected = ops.reduce_sum(gradient.to(wide) * output, [-1], keepdims=True)
    of_scores = weights * (of_weights - expected) * _scale(scale, query, wide)

    def over_sharers(factor: Tensor, rows: Tensor, like: Tensor) -> Tensor:
        by_head = ops.matmul(factor, rows, wide, transpose_a=True)
        sharers = ops.size_div(query.shape[-3], like.shape[-3])
        grouped = ops.reshape(by_head, [*like.shape[:-2], sharers, *like.shape[-2:]])
        return ops.reduce_sum(grouped, [-3])

    of_query = ops.matmul(of_scores, shared_heads(key, query), wide)
    return [of_query, over_sharers(of_scores, query, key), over_sharers(weights, gradient, value)]


def split_heads(x: Tensor, heads: Size) -> Tensor:
    """From `batch x length x (heads * depth)`."""
    batch, length, width = x.shape
    x = ops.reshape(x, [batch, length, heads, ops.size_div(width, heads)])
    return ops.permute(x, [0, 2, 1, 3])


def join_heads(x: Tensor) -> Tensor:
    """The inverse of `split_heads`."""
    batch, heads, length, depth = x.shape
    return ops.reshape(ops.permute(x, [0, 2, 1, 3]), [batch, length, heads * depth])


def rotated(x: Tensor, cosines: Tensor, sines: Tensor, interleaved: bool) -> Tensor:
    """Turn pairs from the start of the last axis, one by each angle. The angles broadcast.

    A pair is two neighbours if `interleaved`, and otherwise one element from each half.
    """
    pairs = cosines.shape[-1]
    ops.require_at_most(2 * pairs, x.shape[-1], "there are more angles than pairs to turn")
    step, second = (2, 1) if interleaved else (1, pairs)
    operands = [ops.narrow(x, -1, start, pairs, step) for start in (0, second)] + [cosines, sines]
    real = ops.elementwise(lambda a, b, cos, sin: (a * cos - b * sin).to(x.dtype), *operands)
    imaginary = ops.elementwise(lambda a, b, cos, sin: (a * sin + b * cos).to(x.dtype), *operands)
    parts = [real, imaginary]
    if interleaved:
        parts = [ops.reshape(ops.stack(parts, -1), [*real.shape[:-1], 2 * pairs])]
    return ops.concat([*parts, ops.narrow(x, -1, 2 * pairs, x.shape[-1] - 2 * pairs)], -1)
