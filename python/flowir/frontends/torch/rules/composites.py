"""Operators that PyTorch has only kernels for, said with its simpler functions."""

from typing import Any

import torch
from torch import Tensor

from flowir.frontends.torch.registry import aten, decomposition


def _lengths(x: Tensor, p: float) -> Tensor:
    return torch.linalg.vector_norm(x, p, -1) if p else x.abs().ceil().clamp(max=1).sum(-1)


@decomposition(aten.cdist, aten._cdist_forward)
def cdist(a: Tensor, b: Tensor, p: float = 2, compute_mode: int | None = None) -> Tensor:
    if not a.shape[-1]:
        return a @ b.mT
    return _lengths(a.unsqueeze(-2) - b.unsqueeze(-3), p)


@decomposition(aten._pdist_forward)
def pdist(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1)
    return _lengths(x[first] - x[second], p)


@decomposition(aten.bilinear)
def bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = torch.einsum("...i,oij,...j->...o", a, weight, b)
    return y if bias is None else y + bias


@decomposition(aten.embedding_renorm)
def embedding_renorm(table: Tensor, indices: Tensor, most: float, p: float) -> Tensor:
    lengths = torch.linalg.vector_norm(table, p, 1, keepdim=True)
    is_read = torch.zeros_like(lengths, dtype=torch.bool).index_fill(0, indices.flatten().long(), 1)
    return torch.where(is_read & (lengths > most), table * (most / (lengths + 1e-7)), table)


@decomposition(aten.segment_reduce)
def segment_reduce(
    x: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    initial: Any = None,
    **_: Any,
) -> Tensor:
    axis %= x.ndim
    if offsets is None and lengths is not None:
        offsets = torch.nn.functional.pad(lengths.cumsum(axis), (1, 0))
    if offsets is None:
        return NotImplemented
    count, trailing = offsets.shape[axis] - 1, (..., *[None] * (x.ndim - axis - 1))
    # Elements before the first segment and after the last go to two spare ones.
    places = torch.arange(x.shape[axis]).expand(x.shape[: axis + 1])
    segments = torch.searchsorted(offsets, places, right=True)[trailing].expand(x.shape)
    how = {"max": "amax", "min": "amin", "mean": "sum"}.get(reduce, reduce)
    neutral = {"amax": -torch.inf, "amin": torch.inf, "sum": 0, "prod": 1}[how]
    shape = [*x.shape[:axis], count + 2, *x.shape[axis + 1 :]]
    start = x.new_full(shape, neutral if initial is None else initial)
    found = start.scatter_reduce(axis, segments, x, how).narrow(axis, 1, count)
    if reduce != "mean":
        return found
    return found / offsets.diff(dim=axis)[trailing].clamp(min=int(initial is not None))


@decomposition(aten.histogram.bins_tensor)
def histogram(
    x: Tensor, edges: Tensor, *, weight: Tensor | None = None, density: bool = False
) -> tuple[Tensor, Tensor]:
    x, count = x.flatten(), edges.shape[0] - 1
    bins = (torch.searchsorted(edges, x, right=True) - 1).clamp(0, count - 1)
    amounts = torch.ones_like(x) if weight is None else weight.flatten()
    amounts = torch.where((x >= edges[0]) & (x <= edges[-1]), amounts, 0)
    totals = x.new_zeros(count).index_add(0, bins, amounts)
    return totals / totals.sum() / edges.diff() if density else totals, edges.clone()


@decomposition(aten.histogram.bin_ct)
def even_histogram(x: Tensor, bins: int = 100, *, range: Any = None, **options: Any) -> Any:
    if range is None and x.numel():
        low, high = x.min(), x.max()
    else:
        low, high = (x.new_full([], end) for end in range or (0, 1))
    margin = (low == high) * 0.5
    steps = torch.linspace(0, 1, bins + 1, dtype=x.dtype)
    return histogram(x, torch.lerp(low - margin, high + margin, steps), **options)


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    """PyTorch numbers them: none, mean and sum."""
    return losses if not reduction else losses.mean() if reduction == 1 else losses.sum()


# In the kernels of these two, a margin that is NaN does not count. In PyTorch's decompositions it
# does, and so do the labels after the first -1.
@decomposition(aten.multi_margin_loss)
def multi_margin_loss(
    x: Tensor, target: Tensor, p: Any = 1, margin: Any = 1, weight: Any = None, reduction: int = 1
) -> Tensor:
    rows, right = torch.atleast_2d(x), target.reshape(-1, 1)
    gaps = margin - rows.gather(1, right) + rows
    counts = (gaps > 0) & (torch.arange(rows.shape[1]) != right)
    terms = gaps**p if weight is None else gaps**p * weight.reshape(-1)[right]
    return _reduced(torch.where(counts, terms, 0).mean(1).reshape(target.shape), reduction)


@decomposition(aten.multilabel_margin_loss)
def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    return loss_and_targets(x, target, reduction)[0]


@decomposition(aten.multilabel_margin_loss_forward)
def loss_and_targets(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    rows, labels = torch.atleast_2d(x, target)
    is_label = (labels < 0).cumsum(1) == 0
    matches = labels.unsqueeze(2) == torch.arange(rows.shape[1])
    is_target = (matches & is_label.unsqueeze(2)).any(1)
    gaps = 1 - rows.gather(1, labels * is_label).unsqueeze(2) + rows.unsqueeze(1)
    counts = (gaps > 0) & is_label.unsqueeze(2) & ~is_target.unsqueeze(1)
    losses = torch.where(counts, gaps, 0).sum(1).mean(1).reshape(x.shape[:-1])
    return _reduced(losses, reduction), is_target.to(x.dtype).reshape(target.shape)
