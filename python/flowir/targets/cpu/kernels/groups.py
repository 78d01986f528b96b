"""Products of integers in groups with scales: exact sums in each group, and f32 between groups."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from flowir.kernel.arithmetic import Values, same
from flowir.kernel.expr import Apply, Constant, Expr, constant
from flowir.kernel.index import ZERO, Index, Indices
from flowir.kernel.loops import fold_nest
from flowir.kernel.tensors import Buffer, Computed, Reduction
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
        zero = parts(way.right_factor(ZERO, (ZERO,) * len(way.shape), ZERO)).zero
        self._lack: float | None = None
        """What each right number lacks of its value, if that is the same for all."""
        if zero is None or isinstance(zero, Constant):
            self._lack = self._shift - (zero.number if zero else 0)
        self._left_sums = self._sum_left() if self._lack != 0 else None

    def _sum_left(self) -> Buffer:
        """The left factor's sum for each row and group, times `_lack` if that is known."""
        way, word, single = self.way, word_type(), ir.F32Type.get()
        rows = (way.batches, way.rows, *way.shape[:-1])

        def add(row: Indices, at: Indices, held: Sequence[Expr]) -> list[Expr]:
            left = parts(way.left_factor(row[0], row[1], (*row[2:], *at)))
            term = Apply("arith.extui" if left.is_unsigned else "arith.extsi", word, (left.number,))
            return [Apply("arith.addi", word, (held[0], term))]

        sums = Reduction.starting(rows, (way.shape[-1],), lambda _: [constant(0, word)], add)

        def scaled(row: Indices) -> Expr:
            value: Expr = Apply("arith.sitofp", single, (sums.results[0].at(row),))
            value = Apply("arith.mulf", single, (value, self._left_scale(row)))
            return Apply("arith.mulf", single, (value, constant(self._lack or 1, single)))

        buffer = self.e.new_buffer(rows, single)
        store_rows(self.e, [Computed(rows, single, scaled)], [buffer])
        return buffer

    def _left_scale(self, at: Indices) -> Expr:
        scale = parts(self.way.left_factor(at[0], at[1], (*at[2:], ZERO))).scale
        assert scale is not None
        return scale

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
        scale, total = e.value(self._left_scale(at)), e.apply("arith.sitofp", single, [total])
        if self._left_sums is None:
            return same("arith.mulf", total, e.spread(scale))
        offset = e.value(self._left_sums.at(at))
        if self._lack is None:
            offset = e.apply("arith.mulf", single, [offset, lack])
        return e.multiply_add(total, e.spread(scale), e.spread(offset))
