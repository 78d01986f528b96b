"""Reductions, running reductions and sorting. 16-bit floats are accumulated in f32."""

from collections.abc import Callable, Sequence

from mlir import ir

from flowir.dialects import linalg_ext
from flowir.frontends.ops.arithmetic import (
    Operation,
    Scalar,
    add,
    maximum,
    minimum,
    multiply,
    scalar,
    where,
)
from flowir.frontends.ops.context import current
from flowir.frontends.ops.dtypes import BOOL, I64, DType, computed_in, floating, limits
from flowir.frontends.ops.functions import is_nan
from flowir.frontends.ops.movement import replaced, unsqueeze
from flowir.frontends.ops.scalars import Number
from flowir.frontends.ops.sizes import axis_of, require_at_most
from flowir.frontends.ops.tensors import Tensor, accumulate, elementwise, empty, full, whole
from flowir.symbolic.polynomial import Size, product

Axes = Sequence[int] | None
"""None is every axis, and an empty list is none."""


def axes_of(axes: Axes, rank: int) -> list[int]:
    return list(range(rank)) if axes is None else sorted({axis_of(axis, rank) for axis in axes})


def reduce(
    x: Tensor,
    axes: Axes,
    combine: Operation,
    initial: Number,
    keepdims: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """Fold with `combine(element, total)`. The result has `dtype`, or else the type of `x`."""
    dtype, axes = dtype or x.dtype, axes_of(axes, x.rank)
    wide = computed_in(dtype)
    access = tuple(None if a in axes else a for a in range(x.rank) if keepdims or a not in axes)
    init = full([1 if axis is None else x.shape[axis] for axis in access], initial, wide)
    (total,) = accumulate([whole(x)], [(init, access)], lambda a, b: combine(a.to(wide), b))
    return total.to(dtype)


def reduce_sum(x: Tensor, axes: Axes, keepdims: bool = False, dtype: DType | None = None) -> Tensor:
    return reduce(x, axes, add, 0, keepdims, dtype)


def reduce_prod(
    x: Tensor, axes: Axes, keepdims: bool = False, dtype: DType | None = None
) -> Tensor:
    return reduce(x, axes, multiply, 1, keepdims, dtype)


def reduce_max(x: Tensor, axes: Axes, keepdims: bool = False) -> Tensor:
    """NaN wins. With no elements it is the least value of the type."""
    return reduce(x, axes, maximum, limits(x.dtype)[0], keepdims)


def reduce_min(x: Tensor, axes: Axes, keepdims: bool = False) -> Tensor:
    """NaN wins. With no elements it is the greatest value of the type."""
    return reduce(x, axes, minimum, limits(x.dtype)[1], keepdims)


def reduce_any(x: Tensor, axes: Axes, keepdims: bool = False) -> Tensor:
    return reduce(x, axes, maximum, False, keepdims, BOOL)


def reduce_all(x: Tensor, axes: Axes, keepdims: bool = False) -> Tensor:
    return reduce(x, axes, minimum, True, keepdims, BOOL)


def reduced_count(x: Tensor, axes: Axes) -> Size:
    """How many elements go into each result of a reduction."""
    return product(x.shape[axis] for axis in axes_of(axes, x.rank))


def mean(x: Tensor, axes: Axes, keepdims: bool = False, dtype: DType | None = None) -> Tensor:
    result = dtype or floating(x.dtype)
    total = reduce_sum(x, axes, keepdims, computed_in(floating(result)))
    return elementwise(lambda total: (total / reduced_count(x, axes)).to(result), total)


def scalar_region(body: Operation, *dtypes: DType) -> Callable[..., list[ir.Value]]:
    """A function of scalars, as the builders of `linalg_ext` take it."""

    def region(*values: ir.Value) -> list[ir.Value]:
        with current().scalar_body():
            results = body(*map(Scalar, values, dtypes))
            return [
                scalar(r).stored for r in (results if isinstance(results, tuple) else [results])
            ]

    return region


def _comes_first(a: Scalar, b: Scalar, largest: bool) -> Scalar:
    """NaN counts as larger than everything else."""
    a, b = (a, b) if largest else (b, a)
    return (a > b) | (is_nan(a) & ~is_nan(b)) if a.dtype.kind == "float" else a > b


def arg_extreme(
    x: Tensor, axis: int, largest: bool, keepdims: bool = False, last: bool = False
) -> tuple[Tensor, Tensor]:
    """The largest or smallest element, and its position. NaN wins. Of ties, the first or last."""
    axis = axis_of(axis, x.rank)
    require_at_most(1, x.shape[axis], "there is no largest or smallest of no elements")
    rows = x.shape[:axis] + x.shape[axis + 1 :]

    def beats(a: Scalar, b: Scalar) -> Scalar:
        wins = a > b if largest else a < b
        return wins | (is_nan(a) & ~is_nan(b)) if x.dtype.kind == "float" else wins

    def step(candidate: Scalar, best: Scalar) -> tuple[Scalar, Scalar]:
        wins = ~beats(best, candidate) if last else beats(candidate, best)
        return where(wins, candidate, best), wins

    value, index = full(rows, limits(x.dtype)[not largest], x.dtype), full(rows, 0, I64)
    if 0 not in rows:
        body = scalar_region(step, x.dtype, x.dtype)
        found = linalg_ext.arg_compare(x.value, value.value, index.value, axis, body, True)
        value, index = Tensor(found[1], rows, x.dtype), Tensor(found[0], rows, I64)
    return (unsqueeze(value, axis), unsqueeze(index, axis)) if keepdims else (value, index)


def scan(
    x: Tensor, axis: int, combine: Operation, initial: Number = 0, exclusive: bool = False
) -> Tensor:
    """The running values of `combine(running, element)`."""
    if 0 in x.shape:
        return x
    axis, wide = axis_of(axis, x.rank), x.to(computed_in(x.dtype))
    first = full(x.shape[:axis] + x.shape[axis + 1 :], initial, wide.dtype)
    body, output = scalar_region(combine, wide.dtype, wide.dtype), empty(x.shape, wide.dtype)
    value, _ = linalg_ext.scan(wide.value, output.value, first.value, axis, body, exclusive)
    return Tensor(value, x.shape, wide.dtype).to(x.dtype)


def topk(x: Tensor, count: Size, axis: int, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The first `count` in order, and their positions. It is stable, and NaN is the largest."""
    axis = axis_of(axis, x.rank)
    require_at_most(0, count, "top-k asks for a negative number of elements")
    require_at_most(count, x.shape[axis], "top-k asks for more elements than there are")
    shape = tuple(replaced(x.shape, axis, count))
    values, indices = empty(shape, x.dtype), empty(shape, I64)
    if 0 in shape:
        return values, indices
    body = scalar_region(lambda a, b: _comes_first(a, b, largest), x.dtype, x.dtype)
    found = linalg_ext.topk(x.value, values.value, indices.value, axis, body)
    return Tensor(found[0], shape, x.dtype), Tensor(found[1], shape, I64)


def sort(x: Tensor, axis: int, descending: bool = False) -> tuple[Tensor, Tensor]:
    return topk(x, x.shape[axis_of(axis, x.rank)], axis, descending)
