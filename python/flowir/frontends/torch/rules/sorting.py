"""Sorting, searching and counting."""

from typing import Any

from flowir.frontends import ops
from flowir.frontends.ops import Scalar, Size, Tensor
from flowir.frontends.torch.registry import active_call, aten, result_dtype, rule
from flowir.frontends.torch.rules.reductions import along


@rule(aten.sort.default, aten.sort.stable)
def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = None) -> Any:
    return along(lambda x, axis: ops.sort(x, axis, descending), x, dim)


@rule(aten.topk)
def topk(x: Tensor, count: Size, dim: int, largest: bool, is_sorted: bool) -> Any:
    return along(lambda x, axis: ops.topk(x, count, axis, largest), x, dim)


def _ranked(x: Tensor, dim: int, keepdim: bool, rank_of: ops.Operation) -> Any:
    """The element of each row, and its position, whose rank is `rank_of(sorted, axis)`."""

    def pick(x: Tensor, axis: int) -> list[Tensor]:
        ordered = ops.sort(x, axis)
        ranks = rank_of(ordered[0], axis)
        found = [ops.take_along_axis(part, ranks, axis, wrap=False) for part in ordered]
        return found if keepdim else [ops.squeeze(part, [axis]) for part in found]

    return along(pick, x, dim)


@rule(aten.kthvalue.default)
def kthvalue(x: Tensor, k: Size, dim: int, keepdim: bool) -> Any:
    return _ranked(
        x, dim, keepdim, lambda x, axis: ops.full(ops.replaced(x.shape, axis, 1), k - 1, ops.I64)
    )


def _median(x: Tensor, dim: int | None, keepdim: bool, skips_nan: bool) -> Any:
    def middle(ordered: Tensor, axis: int) -> Tensor:
        numbers = ops.reduce_sum(~ops.is_nan(ordered), [axis], True, ops.I64)
        lower = ops.relu(numbers - 1) // 2
        return lower if skips_nan else ops.where(numbers < ordered.shape[axis], numbers, lower)

    if dim is not None:
        return _ranked(x, dim, keepdim, middle)
    if x.count == 0:
        return ops.full([], float("nan"), x.dtype)
    return _ranked(ops.reshape(x, [x.count]), 0, False, middle)[0]


@rule(aten.median.default, aten.median.dim)
def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _median(x, dim, keepdim, skips_nan=False)


@rule(aten.nanmedian.default, aten.nanmedian.dim)
def nanmedian(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    return _median(x, dim, keepdim, skips_nan=True)


@rule(aten.mode.default)
def mode(x: Tensor, dim: int, keepdim: bool) -> Any:
    def end_of_longest_run(ordered: Tensor, axis: int) -> Tensor:
        places = ops.iota(ordered.shape, axis, ops.I64)
        previous = ops.take_along_axis(ordered, ops.relu(places - 1), axis, wrap=False)
        starts = ops.scan(ops.where(ops.equal(ordered, previous), 0, places), axis, ops.maximum)
        return ops.arg_extreme(places - starts, axis, largest=True, keepdims=True)[1]

    return _ranked(x, dim, keepdim, end_of_longest_run)


@rule(aten.searchsorted)
def searchsorted(
    sequence: Tensor,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    if not isinstance(values, Tensor):
        values = ops.full([], values, ops.common_dtype(sequence, values))
    if sorter is not None:
        sequence = ops.take_along_axis(sequence, sorter, -1, wrap=False)
    return ops.search_sorted(sequence, values, right or side == "right")


@rule(aten.bucketize)
def bucketize(values: Any, boundaries: Tensor, **options: bool) -> Tensor:
    return searchsorted(boundaries, values, right=options.get("right", False))


@rule(aten._unique2, aten._unique)
def unique(x: Tensor, is_sorted: bool, *wanted: bool) -> list[Tensor]:
    return _found(ops.unique(ops.reshape(x, [x.count]), 0), x.shape, *wanted)


@rule(aten.unique_dim)
def unique_dim(x: Tensor, dim: int, is_sorted: bool, *wanted: bool) -> list[Tensor]:
    return _found(ops.unique(x, dim), [x.shape[dim]], *wanted)


@rule(aten.unique_consecutive)
def unique_consecutive(x: Tensor, inverse: bool, counts: bool, dim: int | None) -> list[Tensor]:
    if dim is None:
        return _found(ops.runs(ops.reshape(x, [x.count]), 0), x.shape, inverse, counts)
    return _found(ops.runs(x, dim), [x.shape[dim]], inverse, counts)


def _found(runs: ops.Runs, shape: Any, inverse: bool, counts: bool = False) -> list[Any]:
    if active_call.get().result[0].dim() != runs.values.rank:
        raise ops.Unsupported("torch.export gets its shape wrong for dim=-1: count from the front")
    places = ops.reshape(runs.inverse, shape) if inverse else None
    return [runs.values, places, runs.counts if counts else None]


@rule(aten.bincount)
def bincount(x: Tensor, weights: Tensor | None, least: Size) -> Tensor:
    highest = ops.item(ops.reduce(x.to(ops.I64), None, ops.maximum, -1))
    zeros = ops.full([ops.size_max(ops.as_size(highest) + 1, least)], 0, result_dtype())
    amounts = ops.full([], 1, zeros.dtype) if weights is None else weights
    return ops.scatter(zeros, {0: x}, amounts, ops.add, wrap=False)


@rule(aten.histc)
def histc(x: Tensor, bins: int, low: float, high: float) -> Tensor:
    x = ops.reshape(x, [x.count]).to(ops.computed_in(ops.floating(x.dtype)))
    if low == high and x.count != 0:
        least, most = ops.reduce_min(x, None), ops.reduce_max(x, None)
    else:
        least, most = ops.full([], low, x.dtype), ops.full([], high, x.dtype)

    def bin_of(x: Scalar, least: Scalar, most: Scalar) -> Scalar:
        margin = ops.equal(least, most)
        least, most = least - margin, most + margin
        place = ops.minimum(((x - least) * bins / (most - least)).to(ops.I64), bins - 1)
        return ops.where((x >= least) & (x <= most), place, bins)

    places, one = ops.elementwise(bin_of, x, least, most), ops.full([], 1, ops.I64)
    counts = ops.scatter(ops.full([bins + 1], 0, ops.I64), {0: places}, one, ops.add, wrap=False)
    return ops.narrow(counts, 0, 0, bins)
