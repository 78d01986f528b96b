"""Two operators that a decoder needs and PyTorch lacks, each with its rule."""

import torch

from flowir.frontends import ops
from flowir.frontends.ops import Tensor
from flowir.frontends.ops.attention import attention
from flowir.frontends.torch.registry import rule


@torch.library.custom_op("flowir::appended", mutates_args=())
def appended(cache: torch.Tensor, rows: torch.Tensor, length: torch.Tensor) -> torch.Tensor:
    """`cache` with `rows` after its first `length`. `index_copy` would hide that they are a run."""
    return cache.slice_scatter(rows, -2, int(length), int(length) + rows.shape[-2])


@appended.register_fake
def _like_cache(cache: torch.Tensor, rows: torch.Tensor, length: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(cache)


@rule(torch.ops.flowir.appended.default)
def _appended(cache: Tensor, rows: Tensor, length: Tensor) -> Tensor:
    start, count, most = ops.as_size(ops.item(length)), rows.shape[-2], cache.shape[-2]
    ops.require_at_most(1, count, "there must be at least one new token")
    ops.require_at_most(start + count, most, f"the cache would overflow: max_length is {most}")
    return ops.insert_slice(cache, rows, ops.replaced([0] * cache.rank, -2, start))


@torch.library.custom_op("flowir::capped_attention", mutates_args=())
def capped_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor,
    scale: float,
    cap: float,
) -> torch.Tensor:
    """Attention whose scores are `cap * tanh(score / cap)`. `mask` is true where a key counts."""
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = cap * torch.tanh(query @ key.mT * (scale / cap))
    return scores.masked_fill(~mask, -torch.inf).softmax(-1) @ value


@capped_attention.register_fake
def _like_result(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *others: object
) -> torch.Tensor:
    return query.new_empty(*query.shape[:-1], value.shape[-1])


@rule(torch.ops.flowir.capped_attention.default)
def _capped_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, cap: float
) -> Tensor:
    return attention(query, key, value, [mask], scale, softcap=cap)
