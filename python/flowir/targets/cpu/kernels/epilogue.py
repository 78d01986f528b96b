"""Take a tile's sums from their registers through the ops that follow, and store them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mlir import ir

from flowir.kernel.analysis import placed_in
from flowir.kernel.arithmetic import Values, converted
from flowir.kernel.expr import Checked, Expr, Guarded, Load, Tensor, find
from flowir.kernel.index import (
    Index,
    Indices,
    Var,
)
from flowir.kernel.loops import branch, fold, loop
from flowir.kernel.tensors import StageResult
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.orientation import Orientation
from flowir.targets.host.machine import CACHE_LINE

_FEW_STEPS = 32

_Visit = Callable[[Index, Index, ir.Value], None]


@dataclass(frozen=True)
class Epilogue:
    """Takes the elements of a stage's `result` through to `value`, which goes in `buffer`."""

    result: StageResult
    value: Tensor
    buffer: Tensor

    def offset(self, indices: Indices) -> Index:
        return self.buffer.offset(placed_in(self.value, self.result, indices))

    def expr(self, indices: Indices) -> Expr:
        return self.value.at(placed_in(self.value, self.result, indices))

    def store(self, e: CpuEmitter, indices: Indices, element: ir.Value) -> None:
        with e.scope():
            e.readers[self.result] = lambda _: element
            e.store(self.buffer, self.offset(indices), e.value(self.expr(indices)))


@dataclass(frozen=True)
class TileResult:
    """The part of a product that one tile sums: `height` rows from `first`, of one panel."""

    e: CpuEmitter
    way: Orientation
    epilogue: Epilogue
    b: Index
    first: Index
    height: Index
    panel: Index

    def _m(self, row: Index) -> Index:
        return self.e.bind(self.e.index(self.first + row), self.way.rows)

    def prefetch(self) -> None:
        """Fetch the result's lines, and those of a residual, while the tile is being summed."""
        e, stage, width = self.e, self.way.stage, self.way.tile.columns
        with loop(e, self.height) as row:
            m, lane = self._m(row), Var(Index.of(width))
            loops = self.way.contraction.row(self.b, m, self.panel * width + Index.of(lane))
            indices = stage.indices(0, loops)
            exprs = [self.epilogue.expr(indices), *stage.starts(loops)]
            store = Load(self.epilogue.buffer, self.epilogue.offset(indices))
            for access in [*find(Load, *exprs, skip=(Guarded, Checked)), store]:
                if access.offset.stride(lane) == 1 and m.variable in access.variables:
                    for at in range(0, width, CACHE_LINE // byte_size(access.type)):
                        offset = access.offset - Index.of(lane) + at
                        e.prefetch(access.tensor, offset, level=1, to_write=access is store)

    def store(self, sums: Values) -> None:
        def store(n: Index, row: Index, total: ir.Value) -> None:
            self.store_sum(self._m(row), n, total)

        # Where the sums take few steps, moving them through the registers would show.
        way, steps = self.way, (self.way.depth // self.way.tile.depth).constant or _FEW_STEPS + 1
        is_short = way.tile.depth > 1 and steps <= _FEW_STEPS and way.rows.constant is not None
        for_each_sum(self.e, sums, self.height, self.panel, way.columns, store, is_short)

    def store_sum(self, m: Index, n: Index, total: ir.Value) -> None:
        e, way, element = self.e, self.way, total.type.element_type
        add = "arith.addf" if isinstance(element, ir.FloatType) else "arith.addi"
        loops = way.contraction.row(self.b, m, n)
        (start,) = way.stage.starts(loops)
        total = e.apply(add, element, [total, e.value_as(start, element)])
        total = converted(total, self.epilogue.result.element)
        self.epilogue.store(e, way.stage.indices(0, loops), total)


def for_each_row(
    e: CpuEmitter, sums: Values, height: Index, body: Callable[[Index, ir.Value], None]
) -> None:
    """Loop over a tile's rows. Rotating them through the registers keeps one copy of `body`."""

    def step(row: Index, waiting: Values) -> Values:
        body(row, waiting[0])
        return [*waiting[1:], waiting[-1]]

    fold(e, height, sums, step)


def _unrolled_rows(
    e: CpuEmitter, sums: Values, height: Index, body: Callable[[Index, ir.Value], None]
) -> None:
    """For a `height` that lacks at most the last of `sums`."""
    *rows, last = (partial(body, Index.of(row), total) for row, total in enumerate(sums))
    for row in rows:
        row()
    branch(e, e.compare("eq", height, len(sums)), last)


def for_each_sum(
    e: CpuEmitter,
    sums: Values,
    height: Index,
    panel: Index,
    columns: Index,
    body: _Visit,
    unrolls: bool = False,
) -> None:
    """Call `body(column, row, sum)` on a tile's vectors, masked in a last panel that is partial."""
    (width,) = sums[0].type.shape

    def with_lanes(active: Index | None) -> None:
        with e.lanes(width, active) as lane:
            rows = _unrolled_rows if unrolls and active is None else for_each_row
            rows(e, sums, height, partial(body, panel * width + lane))

    if columns % width == 0:
        with_lanes(None)
    elif columns // width == 0:
        with_lanes(columns)
    else:
        is_whole = e.compare("slt", panel, columns // width)
        branch(e, is_whole, lambda: with_lanes(None), lambda: with_lanes(columns % width))
