"""Row kernels: sums, softmax, layer norm, argmax and pooling.

A group of threads takes each row through all its reductions and on to the outputs, so the result
of a reduction is never in memory unless it is an output itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from flowir.kernel.analysis import carried_indices, placed_in, stage_reads
from flowir.kernel.arithmetic import Values, lane_of
from flowir.kernel.expr import Expr, Tensor
from flowir.kernel.index import ONE, ZERO, Index, Indices, delinearize, loop_index, product
from flowir.kernel.tensors import Reduction, Stage
from flowir.targets.cuda.kernels.access import (
    MANY_ROWS,
    Output,
    Placed,
    destinations,
    distance,
    estimate,
    store_outputs,
    vector_width,
)
from flowir.targets.cuda.kernels.emitter import DeviceEmitter
from flowir.targets.cuda.kernels.folds import Fold, Merge, fold_class, fold_in_order
from flowir.targets.cuda.launches import WARP, block_size

_TRIPS = 4
"""How many pieces of a row a thread should take."""


@dataclass(frozen=True)
class _Layout:
    """An output as rows of `columns` elements."""

    output: Output
    columns: Index
    indices: Callable[[Index, Index], Indices]


def _layouts(output: Output, stages: Sequence[Reduction]) -> Iterator[_Layout]:
    """The ways in which an output may be made of the stages' rows."""
    value, rows = output.value, product(stages[0].rows)
    for stage in stages:
        for number, result in enumerate(stage.results):
            if carried_indices(value, result, result.probe()) is not None:
                yield _Layout(output, ONE, partial(_carried, value, stage, number))
    columns = value.size // rows
    if columns * rows == value.size:
        yield _Layout(output, columns, lambda r, c: delinearize(r * columns + c, value.shape))

    probe = value.probe()
    for read in stage_reads(value.at(probe)):
        along = [probe.index(index) for index in read.indices if index.variable and index in probe]
        axes = along + [axis for axis in range(len(probe)) if axis not in along]
        if len(axes) == len(probe) and product(value.shape[axis] for axis in along) == rows:
            rest = product(value.shape[axis] for axis in axes[len(along) :])
            yield _Layout(output, rest, partial(_permuted, value, axes, len(along)))


def _carried(value: Tensor, stage: Reduction, number: int, row: Index, _: Index) -> Indices:
    at = stage.indices(number, delinearize(row, stage.rows))
    return placed_in(value, stage.results[number], at)


def _permuted(value: Tensor, axes: list[int], split: int, row: Index, column: Index) -> Indices:
    shape = [value.shape[axis] for axis in axes]
    indices = delinearize(row, shape[:split]) + delinearize(column, shape[split:])
    return tuple(indices[axes.index(axis)] for axis in range(len(axes)))


def _step(stage: Reduction, row: Index, position: Index) -> Sequence[Expr]:
    return stage.step(delinearize(row, stage.rows), delinearize(position, stage.depth))


@dataclass(frozen=True)
class RowKernel:
    stages: Sequence[Reduction]
    layouts: Sequence[_Layout]

    @staticmethod
    def match(candidates: Sequence[Stage], outputs: Sequence[Output]) -> RowKernel | None:
        """The kernel, if nothing reads a stage's result for any row but its own."""
        stages = [stage for stage in candidates if isinstance(stage, Reduction)]
        if len(stages) != len(candidates) or len({product(s.rows) for s in stages}) != 1:
            return None
        row = loop_index(product(stages[0].rows))
        own: dict[Tensor, Indices] = {
            result: stage.indices(number, delinearize(row, stage.rows))
            for stage in stages
            for number, result in enumerate(stage.results)
        }

        def stays_in_row(*exprs: Expr) -> bool:
            return all(
                own.get(read.tensor, read.indices) == read.indices for read in stage_reads(*exprs)
            )

        def fits(layout: _Layout) -> bool:
            indices = layout.indices(row, loop_index(layout.columns))
            return stays_in_row(layout.output.value.at(indices))

        for stage in stages:
            starts = stage.starts(delinearize(row, stage.rows))
            if not stays_in_row(*starts, *_step(stage, row, loop_index(product(stage.depth)))):
                return None
        layouts = [next(filter(fits, _layouts(output, stages)), None) for output in outputs]
        found = [layout for layout in layouts if layout]
        return RowKernel(stages, found) if len(found) == len(outputs) else None

    @property
    def rows(self) -> Index:
        return product(self.stages[0].rows)

    def _shape(self) -> tuple[int, int]:
        """How many threads share a row, and how many neighbours each takes at a time."""
        if not all(map(fold_class, self.stages)):
            return 1, 1
        stage = max(self.stages, key=lambda stage: estimate(product(stage.depth)))
        depth = product(stage.depth)
        row, position = loop_index(self.rows), loop_index(depth)
        step = _step(stage, row, position)
        many = estimate(self.rows) >= MANY_ROWS
        if many and distance(step, row) <= distance(step, position):
            return 1, 1
        width = vector_width(depth, partial(_step, stage, row))
        wanted = min(-(-estimate(depth) // (width * _TRIPS)), 256 if many else 512)
        if depth.constant is None and self.rows.constant is not None and self.rows.constant < WARP:
            wanted = 512
        return 1 << max(wanted - 1, 0).bit_length(), width

    def emit(self, e: DeviceEmitter) -> None:
        if self.rows == 0:
            return
        members, width = self._shape()
        threads = members if members > WARP else block_size((self.rows * members).constant)
        with e.launch(self.rows.ceildiv(threads // members), threads):
            row = e.block * (threads // members) + e.thread // members
            with e.where(e.below((row, self.rows))), e.vectors(width) as lane:
                group = _Group(e, e.named(row, self.rows), members, lane)
                for stage in self.stages:
                    for result, value in zip(stage.results, group.reduce(stage)):
                        e.readers[result] = partial(lambda held, _: held, value)
                # An output of whole rows may take an operand's place, so it goes last.
                sizes = dict.fromkeys(layout.columns for layout in self.layouts)
                for columns in sorted(sizes, key=lambda size: size != 1):
                    group.store([each for each in self.layouts if each.columns == columns])


@dataclass(frozen=True)
class _Group:
    """The threads that share one row."""

    e: DeviceEmitter
    row: Index
    members: int
    lane: Index

    def _walk(
        self, count: Index, width: int, body: Callable[[Index, Values], Values], carried: Values
    ) -> Values:
        """Run `body` on this thread's share of `count`, at the first of each `width` positions."""
        member = self.e.thread % self.members
        return self.e.share_out(
            count // width, member, self.members, lambda at, held: body(at * width, held), carried
        )

    def _lanes(self, width: int) -> tuple[int, Index]:
        """The kernel's own width if `width` allows it, else scalars."""
        return (self.e.width, self.lane) if width >= self.e.width else (1, ZERO)

    def reduce(self, stage: Reduction) -> Values:
        e, row = self.e, delinearize(self.row, stage.rows)
        kind = fold_class(stage)
        if kind is None or (self.members == 1 and kind is not Fold):
            return fold_in_order(e, stage, row)
        fold = kind(e, stage, row)
        width, lane = self._lanes(vector_width(fold.depth, fold.terms))

        def take(first: Index, state: Values) -> Values:
            terms = [e.value(term) for term in fold.terms(first + lane)]
            for at in range(width):
                state = fold.add(state, [lane_of(term, at) for term in terms], first + at)
            return state

        # Read before the barrier, after which another warp may overwrite them with its outputs.
        starts = [e.value(start) for start in stage.starts(row)]
        state = self._walk(fold.depth, width, take, fold.start())
        return fold.finish(fold.gather(state, self._across), starts)

    def _across(self, values: Values, merge: Merge) -> Values:
        return self.e.across(values, self.members, merge)

    def store(self, layouts: Sequence[_Layout]) -> None:
        def placed(column: Index) -> Placed:
            return [(layout.output, layout.indices(self.row, column)) for layout in layouts]

        def values(column: Index) -> list[Expr]:
            return [output.value.at(indices) for output, indices in placed(column)]

        def put(first: Index, _: Values) -> Values:
            store_outputs(self.e, placed(first + lane))
            return []

        columns = layouts[0].columns
        width, lane = self._lanes(vector_width(columns, lambda c: destinations(placed(c)), values))
        self._walk(columns, width, put, [])
