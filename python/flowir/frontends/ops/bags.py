"""Reduce runs of a table's rows, without storing the rows."""

from typing import Literal

from flowir.frontends import ops
from flowir.frontends.ops import Scalar, Tensor
from flowir.frontends.ops.windows import fold_taps

Mode = Literal["sum", "mean", "max"]


def embedding_bag(
    table: Tensor,
    indices: Tensor,
    bounds: Tensor,
    mode: Mode,
    weights: Tensor | None = None,
    skipped: ops.Size | None = None,
) -> Tensor:
    """Bag `i` has `indices[bounds[i]:bounds[i + 1]]`, but not `skipped`. Empty bags are zeros."""
    bags, dtype = bounds.shape[0] - 1, ops.computed_in(table.dtype)
    shape = [bags, table.shape[1]]
    if 0 in (*shape, indices.count):
        return ops.full(shape, 0, table.dtype)
    starts, stops = (ops.narrow(bounds.to(ops.I64), 0, first, bags) for first in (0, 1))
    longest = ops.as_size(ops.item(ops.reduce(stops - starts, None, ops.maximum, 0)))
    taps, ends = (
        [ops.size_min(ops.size_max(longest, 0), indices.count)],
        [(starts, (0,)), (stops, (0,))],
    )

    def member(tap: Scalar, start: Scalar, stop: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        """Its place among the indices, its row of the table, and whether it counts."""
        counts = start + tap < stop
        place = ops.where(counts, start + tap, 0)
        row = indices.at(place)
        return place, row, counts if skipped is None else counts & ops.not_equal(row, skipped)

    def add_row(at: list[Scalar], tap: list[Scalar], *elements: Scalar) -> Scalar:
        start, stop, total = elements
        place, row, counts = member(tap[0], start, stop)
        element = table.at(row, at[1]).to(dtype)
        element = element if weights is None else element * weights.at(place)
        return total + ops.where(counts, element, 0)

    def larger(at: list[Scalar], tap: list[Scalar], *elements: Scalar) -> list[Scalar]:
        """As in PyTorch, a NaN only stays if it comes first."""
        start, stop, best, has_begun = elements
        _, row, counts = member(tap[0], start, stop)
        element = table.at(row, at[1]).to(dtype)
        wins = counts & (~has_begun | (element > best))
        return [ops.where(wins, element, best), has_begun | counts]

    def count(_: list[Scalar], tap: list[Scalar], *elements: Scalar) -> Scalar:
        start, stop, total = elements
        return total + member(tap[0], start, stop)[2]

    zeros = ops.full(shape, 0, dtype)
    if mode == "max":
        inits = [zeros, ops.full(shape, False, ops.BOOL)]
        return fold_taps(inits, taps, larger, ends)[0].to(table.dtype)
    (totals,) = fold_taps([zeros], taps, add_row, ends)
    if mode == "mean":
        (sizes,) = fold_taps([ops.full([bags], 0, ops.I64)], taps, count, ends)
        totals = totals / ops.maximum(ops.unsqueeze(sizes, 1), 1)
    return totals.to(table.dtype)
