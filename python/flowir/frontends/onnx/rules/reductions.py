"""Reductions, running reductions and sorting."""

import math
from collections.abc import Callable

from flowir.frontends import ops
from flowir.frontends.onnx.axes import by_axis, checked_axis, if_equal, marked, static, without
from flowir.frontends.onnx.registry import Node, chosen, rule
from flowir.frontends.onnx.values import Sizes
from flowir.frontends.ops import Size, Tensor
from flowir.frontends.ops.normalization import log_sum_exp

Reduction = Callable[[Tensor, list[int], bool], Tensor]


def _real(x: Tensor) -> Tensor:
    """In a type that holds squares and logarithms."""
    return x.to(ops.computed_in(x.dtype) if x.dtype.kind == "float" else ops.F64)


def _sum_of_squares(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    return ops.reduce(x, axes, lambda element, total: total + element * element, 0, keep)


def _mean(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    if x.dtype.kind == "float":
        return ops.mean(x, axes, keep)
    total = ops.reduce_sum(x, axes, keep, ops.I64 if x.dtype.kind == "signed" else ops.U64)
    return ops.quotient(total, ops.size_max(ops.reduced_count(x, axes), 1))


def _log_sum_exp(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    result = log_sum_exp(_real(x), axes)
    return result if keep else ops.squeeze(result, axes)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": ops.reduce_sum,
    "ReduceProd": ops.reduce_prod,
    "ReduceMax": ops.reduce_max,
    "ReduceMin": ops.reduce_min,
    "ReduceMean": _mean,
    "ReduceSumSquare": _sum_of_squares,
    "ReduceL1": lambda x, *how: ops.reduce_sum(ops.absolute(x), *how),
    "ReduceL2": lambda x, *how: ops.sqrt(_sum_of_squares(_real(x), *how)),
    "ReduceLogSum": lambda x, *how: ops.log(ops.reduce_sum(_real(x), *how)),
    "ReduceLogSumExp": _log_sum_exp,
}


@rule(*_REDUCTIONS)
def reduction(
    x: Tensor,
    axes: Sizes | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    node: Node,
) -> Tensor:
    reduce = _REDUCTIONS[node.op]
    axes = axes or ([] if noop_with_empty_axes else list(range(x.rank)))
    if (known := static(axes)) is not None:
        return reduce(x, ops.axes_of(known, x.rank), bool(keepdims)).to(x.dtype)
    # Each axis becomes one that is kept and one that is reduced, and one of the two has size 1.
    marks = by_axis(axes, [1] * len(axes), [0] * x.rank) if keepdims else marked(axes, x.rank)
    kept = [if_equal(mark, 1, 1, size) for mark, size in zip(marks, x.shape)]
    reduced = [if_equal(mark, 1, size, 1) for mark, size in zip(marks, x.shape)]
    pairs = ops.reshape(x, [size for pair in zip(kept, reduced) for size in pair])
    result = reduce(pairs, list(range(1, pairs.rank, 2)), False).to(x.dtype)
    return result if keepdims else ops.reshape(result, without(x.shape, marks, len(axes)))


@rule("ArgMax", "ArgMin")
def arg_extreme(
    x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, node: Node
) -> Tensor:
    return ops.arg_extreme(x, axis, node.op == "ArgMax", bool(keepdims), bool(select_last_index))[1]


@rule("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, node: Node) -> Tensor:
    rows = x
    axis = ops.axis_of((1 if node.opset < 13 else -1) if axis is None else axis, x.rank)
    if node.opset < 13:
        rows, axis = ops.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])]), 1
    # Unlike `arg_extreme`, this allows rows without elements.
    places = ops.iota(rows.shape, axis, ops.I64)
    is_top = ops.equal(rows, ops.reduce_max(rows, [axis], True)) | ops.is_nan(rows)
    first = ops.reduce_min(ops.where(is_top, places, rows.shape[axis]), [axis], True)
    return ops.reshape(ops.equal(places, first).to(x.dtype), x.shape)


@rule("CumSum", "CumProd")
def running(x: Tensor, axis: Size, *, exclusive: int = 0, reverse: int = 0, node: Node) -> Tensor:
    rows, along = x, checked_axis(axis, x.rank)
    if not isinstance(along, int):
        sizes = list(enumerate(x.shape))
        before = math.prod(ops.size_if_less(n, along, size, 1) for n, size in sizes)
        length = math.prod(if_equal(n, along, size, 1) for n, size in sizes)
        after = math.prod(ops.size_if_less(along, n, size, 1) for n, size in sizes)
        rows, along = ops.reshape(x, [before, length, after]), 1
    combine, initial = (ops.add, 0) if node.op == "CumSum" else (ops.multiply, 1)
    flipped = [along] if reverse else []
    result = ops.scan(ops.flip(rows, flipped), along, combine, initial, bool(exclusive))
    return ops.reshape(ops.flip(result, flipped), x.shape)


@rule("TopK")
def top_k(
    x: Tensor, k: Size, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """Without `sorted` any order will do, and so the sorted one does."""
    return ops.topk(x, k, axis, chosen("largest", largest, {0: False, 1: True}))
