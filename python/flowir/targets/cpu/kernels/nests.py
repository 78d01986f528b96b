"""Loop nests for elementwise ops, and for the reductions of the rows that they work on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from mlir import ir

from flowir.kernel.analysis import fold_terms
from flowir.kernel.arithmetic import Values
from flowir.kernel.expr import Apply, Checked, Element, Expr, Guarded, Load, Tensor, find
from flowir.kernel.index import ONE, ZERO, Index, Indices, delinearize, loop_index, product
from flowir.kernel.loops import loop
from flowir.kernel.pieces import whole_of
from flowir.kernel.rows import Row, RowPlan, needed_rows, plan_rows
from flowir.kernel.tensors import Computed, Reduction, StageResult
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.epilogue import for_each_row
from flowir.targets.cpu.kernels.polynomials import softmax_weight, times_reciprocal
from flowir.targets.cpu.kernels.reductions import (
    along_memory,
    contiguous_run,
    reduce_along,
    reduce_in_order,
    reduce_neighbours,
)
from flowir.targets.cpu.kernels.tasks import for_all_vectors, parallel_loop
from flowir.targets.cpu.kernels.vectors import (
    crosswise_loads,
    fold_transposing,
    for_vectors,
    interleave,
    mergeable,
)
from flowir.targets.host.machine import CACHE_LINE

_COSTLY_OP_WEIGHT = 16
_LARGEST_WINDOW, _LARGEST_TAP = 128, 8
_MOST_PLANES = 4


def cost_of(exprs: Sequence[Expr]) -> int:
    """Roughly the scalar operations for one element."""
    costly = [node for node in find(Element, *exprs) if node.operands]
    return len(find(Expr, *exprs)) + _COSTLY_OP_WEIGHT * len(costly) + 1


def store_rows(e: CpuEmitter, values: Sequence[Tensor], buffers: Sequence[Tensor]) -> None:
    """Store tensors of one shape, whose reductions all fit one nest."""
    plan = plan_rows(values, e.buffers)
    assert isinstance(plan, RowPlan)
    Nest(e, values, buffers, plan).emit()


def _below_maximum(expr: Expr, depth: Sequence[Index], at: Indices) -> Expr | None:
    """The argument of an f32 `exp(x - max(x))`."""
    match expr:
        case Apply(name="math.exp", operands=(Apply(name="arith.subf") as difference,)):
            x, top = difference.operands
        case _:
            return None
    if not (isinstance(top, Element) and isinstance(top.tensor, StageResult)):
        return None
    stage = top.tensor.stage
    if not (isinstance(stage, Reduction) and list(stage.depth) == depth):
        return None
    terms = fold_terms(stage, stage.row_of(top), at)
    is_maximum = terms in ([("arith.maximumf", x)], [("arith.maxnumf", x)])
    return difference if is_maximum and isinstance(x.type, ir.F32Type) else None


@dataclass
class Nest:
    """Stores `values`, which have one shape, in `buffers`."""

    e: CpuEmitter
    values: Sequence[Tensor]
    buffers: Sequence[Tensor]
    plan: RowPlan

    def __post_init__(self) -> None:
        self.shape = self.values[0].shape
        self.held: dict[tuple[Tensor, Indices], ir.Value] = {}
        self.row_axes = [axis for axis in self.plan.axes if self.shape[axis] != 1]
        self.inner_axes = [
            axis for axis, n in enumerate(self.shape) if n != 1 and axis not in self.plan.axes
        ]
        self.element_cost = cost_of(self._exprs(self.plan.probe))
        self.row_cost = product(self._extents(self.inner_axes)) * self.element_cost
        for stage, row in self.plan.rows:
            self.row_cost += product(stage.depth) * cost_of(stage.exprs(row))

    def emit(self) -> None:
        if not self.row_axes or self._is_row_contiguous():
            self._row_by_row()
        elif self.plan.rows or not (self._interleaving() or self._transposing()):
            self._rows_in_lanes()

    def _extents(self, axes: Sequence[int]) -> list[Index]:
        return [self.shape[axis] for axis in axes]

    def _split(self, axes: Sequence[int], flat: Index) -> dict[int, Index]:
        return dict(zip(axes, delinearize(flat, self._extents(axes))))

    def _point(self, known: dict[int, Index]) -> Indices:
        """Indices with a new variable for each axis that is not known."""
        return tuple(known[a] if a in known else loop_index(n) for a, n in enumerate(self.shape))

    def _exprs(self, point: Indices) -> list[Expr]:
        return [value.at(point) for value in self.values]

    def _accesses(self, point: Indices) -> list[Expr]:
        """All that is evaluated for a point, with its stores shown as loads."""
        exprs = self._exprs(point)
        rows = needed_rows(exprs, self.e.buffers)
        inner = [expr for stage, row in rows for expr in stage.exprs(row)]
        stored = [node for node in find(Element, *exprs, *inner) if node.tensor in self.e.buffers]
        places = [(b, point) for b in self.buffers] + [(n.tensor, n.indices) for n in stored]
        return [*exprs, *inner, *(Load(tensor, tensor.offset(at)) for tensor, at in places)]

    def _merged(self, axes: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
        """Split axes into outer ones and the trailing ones that can run as one loop."""
        count = mergeable(
            self._extents(axes), lambda at: self._accesses(self._point(dict(zip(axes, at))))
        )
        return axes[: len(axes) - count], axes[len(axes) - count :]

    def _store(self, point: Indices) -> None:
        # All before any: a result may share its buffer with an operand.
        values = [self.e.value(expr) for expr in self._exprs(point)]
        for buffer, value in zip(self.buffers, values):
            self.e.store(buffer, buffer.offset(point), value)

    def _width(self, count: Index, cost: int) -> int:
        """Two registers at a time keep long dependent chains from stalling."""
        lanes = self.e.machine.lanes
        is_long = (
            count.constant is None or count.constant % (2 * lanes) == 0 or count.constant > 256
        )
        return 2 * lanes if is_long and cost < 128 else lanes

    def _is_row_contiguous(self) -> bool:
        """Whether vectors should run along the rows rather than across them."""
        for stage, row in self.plan.rows:
            ordered = along_memory(stage)
            merged = contiguous_run(ordered, row)
            length = product(ordered.depth[-merged:]).constant
            if merged and (length is None or length >= self.e.machine.lanes):
                return self._lane_stride_misses(self.row_axes[-1]) > 0
        return False

    def _lane_stride_misses(self, axis: int) -> int:
        point = self._point({})
        lane = point[axis].variable
        loads = find(Load, *self._accesses(point))
        return sum(lane is not None and load.offset.stride(lane) not in (0, 1) for load in loads)

    def _hold(self, stage: Reduction, row: Indices, values: Values) -> None:
        """Make the results of a row available to the expressions that read them."""
        for result, value in zip(stage.results, values):
            self.held[result, row] = value
            self.e.readers[result] = lambda read: self.held[read.tensor, stage.row_of(read)]

    def _rows_in_lanes(self) -> None:
        e = self.e
        outer, lanes = self._merged(self.row_axes)
        if outer and len(lanes) == 1 and self._repeats(outer[-1], lanes[0]):
            outer, lanes = outer[:-1], [outer[-1], *lanes]
        count = product(self._extents(lanes))
        if count.constant is not None and count.constant < 4 and outer:
            longest = max(outer, key=lambda axis: self.shape[axis].constant or 1 << 30)
            if (self.shape[longest].constant or 1 << 30) > count.constant:
                outer, lanes = [a for a in self.row_axes if a != longest], [longest]
                count = self.shape[longest]
        if outer and (neighbours := self._neighbours(outer[-1], lanes[-1])):
            self._windows(outer, lanes, neighbours)
            return
        inner_axes, cost = self.inner_axes, self.row_cost
        if outer and not self.plan.rows and self._gathers_again(outer[-1], lanes[-1]):
            outer, inner_axes, cost = outer[:-1], [outer[-1]], cost * self.shape[outer[-1]]

        def body(flat: Index, column: Index) -> None:
            known = self._split(outer, flat) | self._split(lanes, column)
            for stage, row in needed_rows(self._exprs(self._point(known)), e.buffers):
                self._hold(stage, row, reduce_in_order(e, stage, row))
            if inner_axes:
                point = self._point(known)
                e.hoist(self._exprs(point), [point[axis] for axis in inner_axes])
            with loop(e, product(self._extents(inner_axes))) as inner:
                self._store(self._point(known | self._split(inner_axes, inner)))

        is_strided = self._lane_stride_misses(lanes[-1]) > 0
        width = e.machine.lanes if is_strided else self._width(count, self.element_cost)
        if self.plan.rows and not is_strided:
            width = self._accumulator_width(count, width)
        has_flow = bool(self.plan.rows or find(Guarded, *self._exprs(self.plan.probe)))
        masks = has_flow and not is_strided
        for_all_vectors(e, product(self._extents(outer)), count, width, cost, body, masks)

    def _repeats(self, axis: int, last: int) -> bool:
        """Whether elements along `axis` are only repeated along `last`, which a shuffle can do."""
        point, copies = self._point({}), self.shape[last].constant
        step, copy, exprs = point[axis].variable, point[last].variable, self._exprs(point)
        if self.plan.rows or not (copies and step and copy) or self.e.machine.lanes % copies:
            return False
        moves = {
            (x.offset.stride(step), x.offset.stride(copy))
            for x in find(Load, *self._accesses(point))
        }
        return moves == {(ONE, ZERO), (self.shape[last], ONE)} and not find(Guarded, *exprs)

    def _neighbours(self, axis: int, lane_axis: int) -> int | None:
        """How many steps of `axis` to fold together, for a pool or a depthwise convolution."""
        if len(self.plan.rows) != 1 or self.inner_axes or self._lane_stride_misses(lane_axis):
            return None
        ((stage, row),) = self.plan.rows
        terms = fold_terms(stage, row, stage.probe()[1]) or []
        is_short = 0 < (product(stage.depth).constant or 0) <= _LARGEST_WINDOW
        if len(terms) != 1 or not is_short or cost_of([terms[0][1]]) > _LARGEST_TAP:
            return None
        return next((n for n in (4, 7, 5, 6, 3, 2) if self.shape[axis] % n == 0), None)

    def _windows(self, outer: Sequence[int], lanes: Sequence[int], neighbours: int) -> None:
        e, count = self.e, product(self._extents(lanes))
        blocks = [*self._extents(outer[:-1]), self.shape[outer[-1]] // neighbours]

        def body(flat: Index, column: Index) -> None:
            *before, block = (
                e.bind(e.index(index), n) for index, n in zip(delinearize(flat, blocks), blocks)
            )

            def point(step: Index | int) -> Indices:
                known = dict(zip(outer, (*before, block * neighbours + step)))
                return self._point(known | self._split(lanes, column))

            def row_at(step: Index | int) -> Row:
                return needed_rows(self._exprs(point(step)), e.buffers)[0]

            def store(step: Index, value: ir.Value) -> None:
                self._hold(*row_at(step), [value])
                self._store(point(step))

            values = reduce_neighbours(e, row_at(0)[0], [row_at(n)[1] for n in range(neighbours)])
            for_each_row(e, values, Index.of(neighbours), store)

        width = e.machine.lanes * (2 if e.machine.vector_registers >= 32 else 1)
        for_all_vectors(e, product(blocks), count, width, self.row_cost * neighbours, body, True)

    def _gathers_again(self, axis: int, lane_axis: int) -> bool:
        """Whether the only loads without a stride along the lanes are the same all along `axis`."""
        point = self._point({})
        lane, step = point[lane_axis].variable, point[axis].variable
        loads = find(Load, *self._accesses(point))
        gathers = [load for load in loads if lane and load.offset.stride(lane) not in (0, 1)]
        return bool(gathers) and all(step not in load.variables for load in gathers)

    def _accumulator_width(self, count: Index, width: int) -> int:
        """More registers for light reductions, which else wait for each step or each cache line."""
        exprs = [expr for stage, row in self.plan.rows for expr in stage.exprs(row)]
        results = sum(len(stage.results) for stage, _ in self.plan.rows)
        if cost_of(exprs) > 32 or self.element_cost > 64 or results > 1 or count.constant is None:
            return width
        for registers in (8, 4) if cost_of(exprs) + self.element_cost <= 32 else (4,):
            wide = registers * self.e.machine.lanes
            steps, rest = divmod(count.constant, wide)
            if steps > 8 or (steps and rest.bit_count() <= 1):
                return wide
        return width

    def _interleaving(self) -> bool:
        """Emit an elementwise nest whose last axis is a few planes, as an image's colours are."""
        if len(self.row_axes) < 2 or len(self.values) > 1:
            return False
        e, (*outer, axis, last), probe = self.e, self.row_axes, self._point({})
        planes, length, step = self.shape[last], self.shape[axis], probe[axis].variable
        if not (0 < (planes.constant or 0) <= _MOST_PLANES < (length.constant or 0) and step):
            return False
        offset = self.buffers[0].offset(probe)
        if (
            offset.stride(step) != planes
            or (offset - probe[last]).variables & probe[last].variables
        ):
            return False
        if self._lane_stride_misses(axis) > 1 or not self._lane_stride_misses(last):
            return False

        def body(flat: Index, column: Index) -> None:
            known = self._split(outer, flat) | {axis: column}
            points = [self._point(known | {last: Index.of(n)}) for n in range(planes.constant_term)]
            if e.lane is None:
                for point in points:
                    self._store(point)
                return
            value = interleave([e.spread(e.value(self._exprs(point)[0])) for point in points])
            first = self.buffers[0].offset(points[0]).substitute({e.lane: ZERO})
            with e.lanes(value.type.shape[0]) as lane:
                e.store(self.buffers[0], first + lane, value)

        rows, cost = product(self._extents(outer)), planes * self.element_cost
        for_all_vectors(e, rows, length, e.machine.lanes, cost, body)
        return True

    def _transposing(self) -> bool:
        """Emit an elementwise nest in square blocks, if it reads across the way it writes."""
        e, (*others, last) = self.e, self.row_axes
        probe = self._point({})
        lane = probe[last].variable
        for axis in others:
            step = probe[axis].variable
            if lane and step and crosswise_loads(self._exprs(probe), lane, step):
                break
        else:
            return False
        outer = [other for other in others if other != axis]

        def body(flat: Index, column: Index) -> None:
            def point(index: Index) -> Indices:
                return self._point(self._split(outer, flat) | {last: column, axis: index})

            def store(index: Index, _: Values) -> Values:
                self._store(point(index))
                return []

            fold_transposing(e, self.shape[axis], [], lambda at: self._exprs(point(at)), store)

        rows, cost = product(self._extents(outer)), self.shape[axis] * self.element_cost
        for_all_vectors(e, rows, self.shape[last], e.machine.lanes, cost, body)
        return True

    def _row_by_row(self) -> None:
        e = self.e
        rows = product(self._extents(self.row_axes))
        with parallel_loop(e, rows, self.row_cost if rows != 1 else ONE) as flat:
            known = self._split(self.row_axes, flat)
            needed = needed_rows(self._exprs(self._point(known)), e.buffers)
            kept = self._worth_keeping(known, *needed[-1]) if needed else None
            for stage, row in needed:
                ordered = along_memory(stage)
                merged = contiguous_run(ordered, row)
                if not merged:
                    values = reduce_in_order(e, stage, row)
                elif ordered is stage and (stage, row) == needed[-1]:
                    visit = partial(self._in_last_reduction, known, kept)
                    values = reduce_along(e, stage, row, merged, visit)
                else:
                    values = reduce_along(e, ordered, row, merged)
                self._hold(stage, row, values)
            outer, lanes = self._merged(self.inner_axes)
            count = product(self._extents(lanes))

            def store(column: Index) -> None:
                point = self._point(known | self._split(outer, inner) | self._split(lanes, column))
                if kept is not None:
                    self._read_kept(kept, point)
                self._store(point)

            with loop(e, product(self._extents(outer))) as inner:
                for_vectors(e, count, self._width(count, self.element_cost), store)

    def _in_output(self, point: Indices) -> Load:
        return Load(self.buffers[0], self.buffers[0].offset(point))

    def _read_kept(self, kept: Tensor, point: Indices) -> None:
        """A kept value is only approximate, so dividing it by a row's sum may be as well."""
        e = self.e
        e.readers[kept] = lambda _: e.value(self._in_output(point))
        for node in find(Apply, *self._exprs(point), skip=(Guarded, Checked)):
            if node.name == "arith.divf" and isinstance(node.type, ir.F32Type):
                value, divisor = node.operands
                is_kept = isinstance(value, Element) and value.tensor is kept
                if is_kept and e.lane not in divisor.variables:
                    e.known[node] = times_reciprocal(e, e.value(value), e.value(divisor))

    def _worth_keeping(
        self, known: dict[int, Index], stage: Reduction, row: Indices
    ) -> Tensor | None:
        """A costly tensor that the last reduction and the result both need: softmax's `exp`."""
        if len(self.values) > 1 or list(stage.depth) != self._extents(self.inner_axes):
            return None
        point = self._point(known)
        (expr,) = self._exprs(point)
        shape = whole_of(self.buffers[0]).shape
        terms = stage.step(row, tuple(point[axis] for axis in self.inner_axes))
        for shared in find(Element, expr, skip=(Guarded,)):
            # The result's buffer holds it meanwhile, and may be the buffer of an operand.
            others = find(Load, expr, *terms, skip=(shared,))
            if (
                isinstance(shared.tensor, Computed)
                and shared.type == expr.type
                and shared in find(Element, *terms, skip=(Guarded,))
                and sum(node.tensor is shared.tensor for node in find(Element, expr, *terms)) == 1
                and all(load.tensor.shape != shape for load in others)
                and all(
                    load.tensor.shape != shape or load.offset == self._in_output(point).offset
                    for load in find(Load, shared)
                )
                and contiguous_run(stage, row)
            ):
                return shared.tensor
        return None

    def _in_last_reduction(
        self, known: dict[int, Index], kept: Tensor | None, terms: Sequence[Expr], at: Indices
    ) -> None:
        """Store what is kept. The row is in the cache by now, so start fetching the next one."""
        e, length = self.e, product(self._extents(self.inner_axes))
        if len(at) != len(self.inner_axes) or e.lane is None:
            return
        place = self._in_output(self._point(known | dict(zip(self.inner_axes, at))))
        if kept is not None:
            (shared,) = (node for node in find(Element, *terms) if node.tensor is kept)
            if (
                difference := _below_maximum(shared.operands[0], self._extents(self.inner_axes), at)
            ) is not None:
                e.known[shared] = softmax_weight(e, e.value(difference), subnormals=True)
            e.store_unseen(place.tensor, place.offset, e.value(shared))
        for access in [*find(Load, *terms, skip=(Guarded, Checked)), place]:
            is_large = (access.tensor.size.constant or 1 << 30) * 4 > e.machine.l2_bytes
            if is_large and access.offset == place.offset and place.offset.stride(e.lane) == 1:
                for lane in range(0, e.width, CACHE_LINE // byte_size(access.type)):
                    ahead = access.offset - Index.of(e.lane) + length + lane
                    e.prefetch(access.tensor, ahead, level=1, to_write=access is place)
