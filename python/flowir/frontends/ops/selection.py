"""Searches, and ops whose results have sizes that depend on data."""

from typing import NamedTuple

from flowir.frontends.ops.arithmetic import (
    Scalar,
    add,
    equal,
    maximum,
    minimum,
    not_equal,
    scalar,
    where,
)
from flowir.frontends.ops.context import current
from flowir.frontends.ops.control import for_loop
from flowir.frontends.ops.dtypes import BOOL, I64, INDEX
from flowir.frontends.ops.indexing import scatter, take
from flowir.frontends.ops.movement import move_axis, narrow, reshape, select, stack
from flowir.frontends.ops.reductions import reduce_any, reduce_sum, scan, sort
from flowir.frontends.ops.sizes import require_at_most, size_max
from flowir.frontends.ops.tensors import (
    Tensor,
    compute,
    full,
    generate,
    iota,
    item,
    position,
    whole,
)
from flowir.ir.values import MOST_ELEMENTS
from flowir.symbolic.polynomial import Size, product


def true_positions(mask: Tensor) -> Tensor:
    """The positions, in the flattened `mask`, of the elements that are not zero."""
    flags = reshape(mask, [mask.count]).to(BOOL)
    if 0 in flags.shape:
        return full([0], 0, I64)
    builder, total = current(), item(reduce_sum(flags, None, dtype=I64))
    most = min(builder.facts.range(mask.count)[1], MOST_ELEMENTS)
    count = builder.new_size(lambda: total.to(INDEX).value, (0, most))
    # The others all go to a spare place at the end. The size of the scatter is then no data.
    places = where(flags, scan(flags.to(I64), 0, add, exclusive=True), mask.count)
    found = scatter(
        full([mask.count + 1], 0, I64), {0: places}, iota(flags.shape, 0, I64), wrap=False
    )
    return narrow(found, 0, 0, count)


def coordinates(flat: Tensor, shape: tuple[Size, ...]) -> list[Tensor]:
    """For each axis of `shape`, the index of the elements that have the positions `flat`."""

    def along(axis: int) -> Tensor:
        stride, size = size_max(product(shape[axis + 1 :]), 1), size_max(shape[axis], 1)
        return flat.map(lambda at: at // stride % size if axis else at // stride, flat)

    return [flat] if len(shape) == 1 else list(map(along, range(len(shape))))


def nonzero(x: Tensor) -> Tensor:
    """One row of indices for each element that is not zero."""
    flat = true_positions(x)
    columns = coordinates(flat, x.shape)
    return stack(columns, 1) if columns else full([flat.shape[0], 0], 0, I64)


def compress(x: Tensor, mask: Tensor, axis: int) -> Tensor:
    """The slices of `x` along `axis` for which the vector `mask` holds."""
    return take(x, true_positions(mask), axis, wrap=False)


class Runs(NamedTuple):
    values: Tensor
    first: Tensor
    """Where each value first is in the input."""
    inverse: Tensor
    """For each place of the input, the number of its value."""
    counts: Tensor


def runs(x: Tensor, axis: int) -> Runs:
    """Merge neighbouring slices along `axis` that are equal."""
    rows = _as_rows(x, axis)
    length = rows.shape[0]
    differs = generate(
        rows.shape, lambda i, j: not_equal(rows.at(i, j), rows.at(maximum(i - 1, 0), j))
    )
    starts = reduce_any(differs, [1]) | equal(iota([length], 0, I64), 0)
    first = true_positions(starts)
    count = first.shape[0]

    def run_length(i: Scalar) -> Scalar:
        return where(i + 1 < count, first.at(minimum(i + 1, count - 1)), length) - first.at(i)

    inverse = scan(starts.to(I64), 0, add, -1)
    return Runs(take(x, first, axis, wrap=False), first, inverse, generate([count], run_length))


def unique(x: Tensor, axis: int) -> Runs:
    """The different slices along `axis`, in ascending order. No NaN equals another."""
    rows = _as_rows(x, axis)
    length, width = rows.shape

    def sort_by_column(trip: Size, carried: list[Tensor]) -> list[Tensor]:
        keys = take(select(rows, 1, width - 1 - trip), carried[0], 0, wrap=False)
        return [take(carried[0], sort(keys, 0)[1], 0, wrap=False)]

    places = iota([length], 0, I64)
    (order,) = (
        sort_by_column(0, [places]) if width == 1 else for_loop(width, sort_by_column, [places])
    )
    found = runs(take(x, order, axis, wrap=False), axis)
    inverse = scatter(places, {0: order}, found.inverse, wrap=False)
    return Runs(found.values, take(order, found.first, 0, wrap=False), inverse, found.counts)


def _as_rows(x: Tensor, axis: int) -> Tensor:
    x = move_axis(x, axis, 0)
    return reshape(x, [x.shape[0], product(x.shape[1:])])


def search_sorted(sequence: Tensor, values: Tensor, right: bool) -> Tensor:
    """Where `values` go in the last axis of `sequence`, whose other axes are their first ones."""
    length = sequence.shape[-1]
    if length == 0:
        return full(values.shape, 0, I64)
    if values.count != 0 and not isinstance(length, int):
        require_at_most(1, length, "the sorted sequence is empty")

    def place(value: Scalar) -> Scalar:
        row = [position(axis) for axis in range(sequence.rank - 1)]
        low, high = scalar(0), scalar(length, I64)
        for _ in range(min(current().facts.range(length)[1], MOST_ELEMENTS).bit_length()):
            middle = low + (high - low) // 2
            found = sequence.at(*row, minimum(middle, length - 1))
            is_after = (low < high) & ~(found > value if right else found >= value)
            low, high = where(is_after, middle + 1, low), where(is_after, high, middle)
        return low

    return compute(values.shape, [whole(values)], place)
