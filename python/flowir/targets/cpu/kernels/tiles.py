"""The register tile at the heart of every product, and the panels that feed it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from flowir.kernel.analysis import carried_indices
from flowir.kernel.emit import Values, same
from flowir.kernel.expr import Expr, Load, find
from flowir.kernel.index import Index, Indices, Var, loop_index
from flowir.kernel.loops import branch, fold, fold_nest
from flowir.kernel.tensors import StageResult, Tensor
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.vectors import fold_transposing, for_vectors

Panel = Callable[[Indices, Index], Expr]


@dataclass(frozen=True)
class Epilogue:
    """Takes the elements of a stage's `result` through to `value`, which goes in `buffer`."""

    result: StageResult
    value: Tensor
    buffer: Tensor

    def place(self, indices: Indices) -> Indices:
        carried = carried_indices(self.value, self.result, indices)
        assert carried is not None
        return carried

    def offset(self, indices: Indices) -> Index:
        return self.buffer.offset(self.place(indices))

    def expr(self, indices: Indices) -> Expr:
        return self.value.at(self.place(indices))

    def store(self, e: CpuEmitter, indices: Indices, element: ir.Value) -> None:
        with e.scope():
            e.readers[self.result] = lambda _: element
            e.store(self.buffer, self.offset(indices), e.value(self.expr(indices)))


def as_type(e: CpuEmitter, expr: Expr, element: ir.Type) -> ir.Value:
    value = e.value(expr)
    return e.convert(value, element) if isinstance(element, ir.FloatType) else value


def unroll_factor(count: Index) -> int:
    if count.constant is None:
        return 1
    return (
        count.constant
        if 0 < count.constant < 4
        else next(n for n in (4, 3, 2, 1) if count % n == 0)
    )


def multiply_tile(
    e: CpuEmitter,
    rows: Sequence[Index],
    vector: ir.VectorType,
    depth: Sequence[Index],
    left: Callable[[Index, Indices], Expr],
    right: Panel,
    each_trip: Callable[[Indices], None] = lambda trip: None,
) -> Values:
    """For each row, the vector of sums over `depth` of `left(row, k) * right(k, lane)`."""
    (width,), element, unroll = vector.shape, vector.element_type, unroll_factor(depth[-1])

    def trip(at: Indices, sums: Values) -> Values:
        each_trip(at)
        with e.lanes(width) as lane:
            for step in range(unroll):
                k = (*at[:-1], at[-1] * unroll + step)
                column = e.spread(as_type(e, right(k, lane), element))
                sums = [
                    e.multiply_add(e.spread(as_type(e, left(row, k), element)), column, held)
                    for row, held in zip(rows, sums)
                ]
        return sums

    zeros = [e.constant(0, vector)] * len(rows)
    return fold_nest(e, [*depth[:-1], depth[-1] // unroll], zeros, trip)


@dataclass(frozen=True)
class RowTiles:
    """Splits `count` rows into tiles whose heights differ by at most one, so no edge is wasted."""

    count: Index
    tallest: int

    @property
    def tiles(self) -> Index:
        return self.count.ceildiv(self.tallest)

    def span(self, e: CpuEmitter, tile: Index) -> tuple[Index, Index]:
        """The first row of a tile, and its height."""
        first = tile * self.count // self.tiles
        height = (tile + 1) * self.count // self.tiles - first
        if height.constant is None:
            return e.bind(e.index(first), self.count), e.bind(e.index(height))
        return first, height

    def multiply(
        self,
        e: CpuEmitter,
        first: Index,
        height: Index,
        tile: Callable[[list[Index]], Values],
        type: ir.Type,
    ) -> Values:
        """Call `tile` with the rows, once for each height that can occur."""
        if height.constant is not None:
            return tile([first + row for row in range(height.constant)])
        tall = self.count.ceildiv(self.tiles).constant or self.tallest

        def or_first(row: Index) -> Index:
            """With few rows, a tile repeats its first. LLVM would redo a minimum in the loop."""
            exists = e.compare("slt", row - first, height)
            return e.bind(same("arith.select", exists, e.index(row), e.index(first)), self.count)

        def short() -> Values:
            rows = [first + row for row in range(tall - 1)]
            if self.count.constant is None:
                rows[1:] = map(or_first, rows[1:])
            return [*tile(rows), e.constant(0, type)]

        is_tall = e.compare("eq", height, tall)
        return branch(
            e, is_tall, lambda: tile([first + row for row in range(tall)]), short, [type] * tall
        )


def for_each_row(
    e: CpuEmitter, sums: Values, height: Index, body: Callable[[Index, ir.Value], None]
) -> None:
    """Loop over a tile's rows. Rotating them through the registers keeps one copy of `body`."""

    def step(row: Index, waiting: Values) -> Values:
        body(row, waiting[0])
        return [*waiting[1:], waiting[-1]]

    fold(e, height, sums, step)


def for_columns(
    e: CpuEmitter, panel: Index, width: int, columns: Index, body: Callable[[Index], None]
) -> None:
    """Call `body` with the vector of a panel's columns, masked in a last panel that is partial."""

    def with_lanes(active: Index | None) -> None:
        with e.lanes(width, active) as lane:
            body(panel * width + lane)

    if columns % width == 0:
        with_lanes(None)
    elif columns // width == 0:
        with_lanes(columns)
    else:
        is_whole = e.compare("slt", panel, columns // width)
        branch(e, is_whole, lambda: with_lanes(None), lambda: with_lanes(columns % width))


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
                as_type(e, source(k, first + column), element),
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
        def clear(k: Index, _: Values) -> Values:
            with e.lanes(width) as lane:
                e.store(scratch, scratch.offset((*slot, k, lane)), e.constant(0, element))
            return []

        fold(e, depth, [], clear)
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
