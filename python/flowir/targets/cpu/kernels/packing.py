"""Feed the tiles of a product: from where its factors lie, or from copies in scratch."""

from __future__ import annotations

from collections.abc import Callable

from flowir.kernel.arithmetic import Values
from flowir.kernel.expr import Expr, Load, Tensor, find
from flowir.kernel.index import (
    ZERO,
    Index,
    Indices,
    Var,
    delinearize,
    linearize,
    loop_index,
    product,
)
from flowir.kernel.loops import branch, loop
from flowir.kernel.tensors import Buffer, Computed
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.nests import store_rows
from flowir.targets.cpu.kernels.orientation import Orientation, plain_load
from flowir.targets.cpu.kernels.tiles import Panel, unroll_factor
from flowir.targets.cpu.kernels.vectors import fold_transposing, for_vectors, is_regular, mergeable
from flowir.targets.host.machine import CACHE_LINE

_FAR, _MANY_PANELS = 128, 8


def is_left_plain(way: Orientation) -> bool:
    """Whether an element of the left factor costs no more than a load."""
    k = tuple(map(loop_index, way.shape))
    load = plain_load(way.left(loop_index(way.batches), loop_index(way.rows), k))
    if load is None or not all(is_regular([load], index.variable) for index in k):
        return False
    # A transposed factor takes a cache line for each step, which many panels would repeat.
    stride = load.offset.stride(k[-1].variable) if k[-1].variable else ZERO
    is_crosswise = stride is not None and (stride.constant or 0) >= _FAR and len(k) == 1
    return not (is_crosswise and (way.panels.constant or 0) >= _MANY_PANELS)


class Factors:
    """Both factors at indices of `loops`. Making this may emit a copy of the left one."""

    def __init__(self, e: CpuEmitter, way: Orientation) -> None:
        self.e, self.way = e, way
        self._left_copy = None if is_left_plain(way) else self._copy_left()
        self.loops = self._merged_loops()
        shape = (e.machine.threads, way.depth, way.tile.columns)
        self.scratch = None if way.is_in_place else e.new_buffer(shape, way.tile.right)

    def _copy_left(self) -> Buffer:
        way = self.way
        shape = (way.batches, way.rows, *way.shape)
        element = way.left(ZERO, ZERO, (ZERO,) * len(way.shape)).type
        copy = self.e.new_buffer(shape, element)
        value = Computed(shape, element, lambda at: way.left(at[0], at[1], at[2:]))
        store_rows(self.e, [value], [copy])
        return copy

    def _left(self, b: Index, m: Index, k: Indices) -> Expr:
        return self._left_copy.at((b, m, *k)) if self._left_copy else self.way.left(b, m, k)

    def _merged_loops(self) -> list[Index]:
        """Run as one loop the innermost loops along which both factors are contiguous."""
        way = self.way

        def factors(k: Indices) -> list[Expr]:
            b, m, n = map(loop_index, (way.batches, way.rows, way.columns))
            right = [way.right(b, k, n)] if way.is_in_place else []
            return [self._left(b, m, k), *right]

        outer = len(way.shape) - mergeable(way.shape, factors)
        return [*way.shape[:outer], product(way.shape[outer:])]

    def _unmerged(self, at: Indices) -> Indices:
        return (*at[:-1], *delinearize(at[-1], self.way.shape[len(at) - 1 :]))

    def left(self, b: Index, m: Index, at: Indices) -> Expr:
        return self._left(b, m, self._unmerged(at))

    def panel(self, b: Index, panel: Index, worker: Index) -> Panel:
        """Pack a panel if it is not read in place. The result gives its element at `(k, lane)`."""
        way, scratch, first = self.way, self.scratch, panel * self.way.tile.columns
        if scratch is None:
            return lambda at, lane: way.right(b, self._unmerged(at), first + lane)

        def source(k: Index, n: Index) -> Expr:
            return way.right(b, delinearize(k, way.shape), n)

        pack_panel(self.e, scratch, (worker,), first, way.columns, source)
        return lambda at, lane: scratch.at((worker, linearize(at, self.loops), lane))

    def prefetch_next_panel(self, right: Panel, turn: Index, turns: Index, trip: Indices) -> None:
        """Spread the fetch of the next panel from memory over the tiles that use this one."""
        way, width = self.way, self.way.tile.columns
        start = plain_load(right((ZERO,) * len(self.loops), ZERO))
        if start is None or not way.is_in_place or way.panels == 1 or turns == 1:
            return
        unroll = unroll_factor(self.loops[-1])
        trips = [*self.loops[:-1], self.loops[-1] // unroll]
        line = CACHE_LINE // byte_size(start.type)
        step = self.e.minimum(Index.of(unroll * width).ceildiv(turns), line)
        ahead = way.depth * width + (turn * product(trips) + linearize(trip, trips)) * step
        self.e.prefetch(start.tensor, start.offset + ahead, level=2)


def pack_panel(
    e: CpuEmitter,
    scratch: Tensor,
    slot: Indices,
    first: Index,
    columns: Index,
    source: Callable[[Index, Index], Expr],
) -> None:
    """Write `source(k, first + j)` at `scratch[*slot, k, j]`. Columns past the end get zeros."""
    element, depth, width = scratch.element, scratch.shape[-2], scratch.shape[-1].constant or 0

    def copy(column: Index) -> None:
        def step(k: Index, _: Values) -> Values:
            e.store(
                scratch,
                scratch.offset((*slot, k, column)),
                e.value_as(source(k, first + column), element),
            )
            return []

        fold_transposing(e, depth, [], lambda k: [source(k, first + column)], step)

    def whole() -> None:
        if _is_contiguous(depth, columns, source):
            with e.lanes(width) as lane:
                copy(lane)
        else:
            for_vectors(e, Index.of(width), min(width, e.machine.lanes), copy)

    def partial() -> None:
        with loop(e, depth) as k, e.lanes(width) as lane:
            e.store(scratch, scratch.offset((*slot, k, lane)), e.constant(0, element))
        for_vectors(e, columns % width, e.machine.lanes, copy)

    if columns % width == 0:
        whole()
    elif columns // width == 0:
        partial()
    else:
        branch(e, e.compare("sle", first + width, columns), whole, partial)


def _is_contiguous(depth: Index, columns: Index, source: Callable[[Index, Index], Expr]) -> bool:
    column = Var(columns)
    loads = find(Load, source(loop_index(depth), Index.of(column)))
    return all(load.offset.stride(column) in (0, 1) for load in loads)
