"""Products of integers in groups with scales: exact sums in each group, and f32 between groups."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from flowir.kernel.arithmetic import Values, same
from flowir.kernel.expr import Apply, Expr, constant
from flowir.kernel.index import ZERO, Index, Indices
from flowir.kernel.loops import fold_nest
from flowir.kernel.tensors import Buffer, Reduction
from flowir.targets.cpu.kernels.dot_products import DotTile
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.nests import store_rows
from flowir.targets.cpu.kernels.operands import parts, word_type
from flowir.targets.cpu.kernels.orientation import Orientation
from flowir.targets.cpu.kernels.tiles import Panel, multiply_tile


class Groups:
    """The innermost loop of the depth is a group. Making this may emit the left factor's sums."""

    def __init__(self, e: CpuEmitter, way: Orientation) -> None:
        self.e, self.way = e, way
        self._shift = 128 if isinstance(way.tile, DotTile) and way.tile.recentres else 0
        has_zero = parts(way.right_factor(ZERO, (ZERO,) * len(way.shape), ZERO)).zero is not None
        self._left_sums = self._sum_left() if has_zero or self._shift else None

    def _sum_left(self) -> Buffer:
        """What the right factor's zero point is multiplied by, for each row and group."""
        way, word = self.way, word_type()
        rows = (way.batches, way.rows, *way.shape[:-1])

        def add(row: Indices, at: Indices, held: Sequence[Expr]) -> list[Expr]:
            left = parts(way.left_factor(row[0], row[1], (*row[2:], *at)))
            term = Apply("arith.extui" if left.is_unsigned else "arith.extsi", word, (left.number,))
            return [Apply("arith.addi", word, (held[0], term))]

        sums = Reduction.starting(rows, (way.shape[-1],), lambda _: [constant(0, word)], add)
        buffer = self.e.new_buffer(rows, word)
        store_rows(self.e, sums.results, [buffer])
        return buffer

    def multiply(
        self,
        b: Index,
        panel: Index,
        left: Callable[[Index, Indices], Expr],
        right: Panel,
        each_trip: Callable[[Indices], None],
        rows: Sequence[Index],
    ) -> Values:
        """For each row, the vector of its scaled sums with one panel."""
        e, way, single = self.e, self.way, ir.F32Type.get()

        def add_group(group: Indices, held: Values) -> Values:
            exact = multiply_tile(
                e,
                way.tile,
                way.shape[-1:],
                lambda row, k: left(row, (*group, *k)),
                lambda k, lane: right((*group, *k), lane),
                lambda trip: each_trip((*group, *trip)),
                rows,
            )
            with e.lanes(way.tile.columns) as lane:
                n, k = panel * way.tile.columns + lane, (*group, ZERO)
                column = parts(way.right_factor(b, k, n))
                assert column.scale is not None
                zero = e.value(column.zero or constant(0, single))
                lack = e.apply("arith.subf", single, [e.constant(self._shift, single), zero])
                scale = e.spread(e.value(column.scale))
                return [
                    e.multiply_add(self._scaled((b, row, *group), total, lack), scale, before)
                    for row, total, before in zip(rows, exact, held)
                ]

        zeros = e.constant(0, ir.VectorType.get([way.tile.columns], single))
        return fold_nest(e, way.shape[:-1], [zeros] * len(rows), add_group)

    def _scaled(self, at: Indices, total: ir.Value, lack: ir.Value) -> ir.Value:
        """A group's sums, had each right number been greater by `lack`, times the left scale."""
        e, single = self.e, ir.F32Type.get()
        left = parts(self.way.left_factor(at[0], at[1], (*at[2:], ZERO)))
        assert left.scale is not None
        scale, total = e.value(left.scale), e.apply("arith.sitofp", single, [total])
        if self._left_sums is None:
            return same("arith.mulf", total, e.spread(scale))
        left_sum = e.apply("arith.sitofp", single, [e.value(self._left_sums.at(at))])
        offset = e.apply("arith.mulf", single, [same("arith.mulf", left_sum, scale), lack])
        return e.multiply_add(total, e.spread(scale), e.spread(offset))
