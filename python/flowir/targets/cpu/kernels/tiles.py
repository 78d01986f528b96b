"""The register tile at the heart of every product."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mlir import ir

from flowir.kernel.arithmetic import Values, same, widened
from flowir.kernel.expr import Expr
from flowir.kernel.index import ZERO, Index, Indices
from flowir.kernel.loops import branch, fold, fold_nest
from flowir.kernel.register_tile import RegisterTile, fma_tile
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.kernels.dot_products import DotTile
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.operands import left_fragment, overread_fragment, right_fragment
from flowir.targets.host.machine import Machine

Panel = Callable[[Indices, Index], Expr]

_FEWEST_COLUMNS, _NARROW_ROWS = 4, 8
LONGEST_GROUP = 1 << 15
"""The most products of two bytes whose sum is sure to fit 32 bits."""


def register_tile(machine: Machine, result: ir.Type) -> RegisterTile:
    """Six rows of accumulators, which fill three quarters of the registers."""
    row_bytes = machine.vector_registers // 8 * machine.vector_bytes
    return fma_tile(widened(result), 6, row_bytes // max(4, byte_size(result)), machine.has_fma)


def fitting_tile(tile: RegisterTile, columns: int | None, machine: Machine) -> RegisterTile:
    """`tile`, or a narrower and taller one if so many of its columns would be wasted."""
    if not columns:
        return tile
    register = machine.vector_bytes // max(4, byte_size(tile.accumulator))

    def time(width: int) -> float:
        # A narrower tile loads more for each multiply-add.
        load = 1 if width == tile.columns else 1.05 if width > register else 1.4
        return math.ceil(columns / width) * max(width, register) * load

    widths = [tile.columns >> n for n in range(5) if tile.columns >> n >= _FEWEST_COLUMNS]
    width = min(widths or [tile.columns], key=lambda width: (time(width), width))
    return tile if width == tile.columns else replace(tile, rows=_NARROW_ROWS, columns=width)


def unroll_factor(count: Index) -> int:
    if count.constant is None:
        return 1
    return (
        count.constant
        if 0 < count.constant < 4
        else next(n for n in (4, 3, 2, 1) if count % n == 0)
    )


def zeros(e: CpuEmitter, tile: RegisterTile) -> ir.Value:
    return e.constant(0, ir.VectorType.get([tile.columns], tile.accumulator))


def multiply_tile(
    e: CpuEmitter,
    tile: RegisterTile,
    depth: Sequence[Index],
    left: Callable[[Index, Indices], Expr],
    right: Panel,
    each_trip: Callable[[Indices], None] | None,
    rows: Sequence[Index],
    overreads: bool = False,
) -> Values:
    """For each row, the vector of sums over `depth` of `left(row, k) * right(k, lane)`.

    With `overreads`, `left` gives loads of integers, and a last step may read past them.
    """
    steps, rest = depth[-1] // tile.depth, depth[-1] % tile.depth
    unroll = unroll_factor(steps)

    def step(outer: Indices, number: Index, count: Index, sums: Values) -> Values:
        def k(neighbour: Index) -> Indices:
            return (*outer, number * tile.depth + neighbour)

        kept = count.constant if overreads and count != tile.depth else None

        def fragment(row: Index) -> Values:
            if kept:
                return [overread_fragment(e, tile, left(row, k(ZERO)))]
            return [left_fragment(e, tile, lambda neighbour: left(row, k(neighbour)), count)]

        column = right_fragment(e, tile, lambda neighbour, lane: right(k(neighbour), lane))
        if kept:
            bits = e.constant((1 << kept * tile.right.width) - 1, column.type)
            column = same("arith.andi", column, bits)
        return tile.step(map(fragment, rows), [[column]], sums)

    def innermost(outer: Indices, sums: Values) -> Values:
        def trip(at: Index, sums: Values) -> Values:
            if each_trip:
                each_trip((*outer, at))
            with e.lanes(tile.columns):
                for number in range(unroll):
                    sums = step(outer, at * unroll + number, Index.of(tile.depth), sums)
            return sums

        def last(_: Index, sums: Values) -> Values:
            with e.lanes(tile.columns):
                return step(outer, steps, rest, sums)

        sums = fold(e, steps // unroll, sums, trip)
        return fold(e, rest.ceildiv(tile.depth), sums, last) if rest != ZERO else sums

    sums = fold_nest(e, depth[:-1], [zeros(e, tile)] * len(rows), innermost)
    return list(map(tile.finish, sums)) if isinstance(tile, DotTile) else sums


@dataclass(frozen=True)
class RowTiles:
    """Splits `count` rows into tiles whose heights differ by at most one, so no edge is wasted."""

    count: Index
    tile: RegisterTile

    @property
    def tiles(self) -> Index:
        return self.count.ceildiv(self.tile.rows)

    @property
    def tallest(self) -> int:
        return self.count.ceildiv(self.tiles).constant or self.tile.rows

    def span(self, e: CpuEmitter, tile: Index) -> tuple[Index, Index]:
        """The first row of a tile, and its height."""
        first = tile * self.count // self.tiles
        height = (tile + 1) * self.count // self.tiles - first
        if height.constant is None:
            return e.bind(e.index(first), self.count), e.bind(e.index(height))
        return first, height

    def multiply(
        self, e: CpuEmitter, first: Index, height: Index, sums: Callable[[list[Index]], Values]
    ) -> Values:
        """Call `sums` with the rows, once for each height that can occur."""
        if height.constant is not None:
            return sums([first + row for row in range(height.constant)])
        tall = self.tallest

        def or_first(row: Index) -> Index:
            """With few rows, a tile repeats its first. LLVM would redo a minimum in the loop."""
            exists = e.compare("slt", row - first, height)
            return e.bind(same("arith.select", exists, e.index(row), e.index(first)), self.count)

        def padded(rows: list[Index]) -> Values:
            return [*sums(rows), *[zeros(e, self.tile)] * (tall - len(rows))]

        def short() -> Values:
            rows = [first + row for row in range(tall - 1)]
            if self.count.constant is not None:
                return padded(rows)

            def several() -> Values:
                return padded([first, *map(or_first, rows[1:])])

            # One row is a language model's next token, which should only wait for memory.
            return branch(e, e.compare("eq", height, 1), lambda: padded([first]), several, types)

        is_tall = e.compare("eq", height, tall)
        types = [ir.VectorType.get([self.tile.columns], self.tile.accumulator)] * tall
        return branch(e, is_tall, lambda: sums([first + row for row in range(tall)]), short, types)
