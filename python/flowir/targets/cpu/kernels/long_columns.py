"""Folds down long columns: each task takes some lines, with the columns in its lanes.

A group norm with channels last is such a fold too. Its channels are first folded one by one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from flowir.kernel.analysis import fold_terms, stage_reads
from flowir.kernel.expr import Apply, Expr, Load, Tensor, find
from flowir.kernel.index import ONE, Index, Indices, loop_index, product
from flowir.kernel.refine import Refinement
from flowir.kernel.splitting import Segments, tensor_in_type, with_wide_sums
from flowir.kernel.tensors import Computed, Reduction, Stage
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.nests import store_rows
from flowir.targets.cpu.kernels.tasks import GRAIN

_FEWEST_LINES = 32
_WIDEST_GROUP = 128
_COLUMNS_PER_TASK, _TASKS_PER_THREAD = 128, 4


@dataclass
class ColumnFold:
    e: CpuEmitter
    stage: Reduction
    columns: Reduction
    """The same terms, with the rows in the order of memory. The last has the lanes."""
    loop: int
    """The row loop of `stage` that the last of `columns` stands for."""
    group: Index
    """How many columns each step of that loop has."""

    @staticmethod
    def match(e: CpuEmitter, stage: Stage) -> ColumnFold | None:
        if not isinstance(stage, Reduction) or not _is_long(product(stage.depth)):
            return None
        if fold_terms(stage, *stage.probe()) is None:
            return None
        if any(read.tensor not in e.buffers for read in stage_reads(*stage.exprs())):
            return None
        stage = with_wide_sums(_refined(stage))
        row, at = stage.probe()
        loads = find(Load, *stage.step(row, at))
        if not loads:
            return None
        offset = max(loads, key=lambda load: len(load.variables)).offset
        along, across = ([i.variable and offset.stride(i.variable) for i in x] for x in (at, row))
        inner = along.index(ONE) if ONE in along else None
        group = ONE if inner is None else stage.depth[inner]
        if group not in across or (group.constant or math.inf) > _WIDEST_GROUP:
            return None
        loop = across.index(group)
        fold = ColumnFold(e, stage, _by_column(stage, loop, inner), loop, group)
        is_long = _is_long(product(fold.columns.depth))
        return fold if is_long and (inner is not None or fold._segment_count() > 1) else None

    def _segment_count(self) -> int:
        """Enough for all threads. Dynamic rows may be few, and dynamic lines a great many."""
        *outer, width = (extent.constant or 1 for extent in self.columns.rows)
        tasks = math.prod(outer) * math.ceil(width / _COLUMNS_PER_TASK)
        wanted = _TASKS_PER_THREAD * self.e.machine.threads // tasks
        lines = product(self.columns.depth).constant
        if lines is None:
            return max(1, wanted) if self.columns.rows[-1].constant else 1
        wanted = min(wanted, lines // _FEWEST_LINES, 4 * lines * width // GRAIN)
        even = (count for count in range(wanted, wanted // 2, -1) if lines % count == 0)
        return max(1, next(even, wanted))

    def emit(self, buffers: Sequence[Tensor]) -> None:
        """Leave the reduction's results in `buffers`."""
        e, stage, count = self.e, self.stage, Index.of(self._segment_count())
        folded = Segments(self.columns, count, product(self.columns.depth).ceildiv(count)).fold()
        shape = (count, *self.columns.rows)
        parts = [e.new_buffer(shape, result.element) for result in folded.results]
        store_rows(e, [_last_axis_first(result) for result in folded.results], parts)
        combiners = [name for name, _ in fold_terms(stage, *stage.probe()) or []]

        def merge(row: Indices, at: Indices, held: Sequence[Expr]) -> list[Expr]:
            others = (*row[: self.loop], *row[self.loop + 1 :])
            place = (at[0], *others, row[self.loop] * self.group + at[1])
            operands = zip(combiners, held, parts)
            return [Apply(name, old.type, (old, part.at(place))) for name, old, part in operands]

        last = Reduction(stage.inits, stage.rows, (count, self.group), stage.placements, merge)
        for result, buffer in zip(last.results, buffers):
            store_rows(e, [tensor_in_type(result, buffer.element)], [buffer])


def _is_long(lines: Index) -> bool:
    return lines.constant is None or lines.constant >= 2 * _FEWEST_LINES


def _refined(stage: Reduction) -> Reduction:
    row = stage.probe()[0]
    cut = Refinement.of(stage.depth, lambda at: stage.step(row, at))

    def step(row: Indices, at: Indices, held: Sequence[Expr]) -> Sequence[Expr]:
        return stage.body(row, cut.joined(at), held)

    return replace(stage, depth=cut.extents, body=step, packed=())


def _by_column(stage: Reduction, loop: int, inner: int | None) -> Reduction:
    """`stage` with its row loop `loop` last, and joined there by its depth loop `inner`."""
    group = ONE if inner is None else stage.depth[inner]
    rows = (*stage.rows[:loop], *stage.rows[loop + 1 :], stage.rows[loop] * group)
    depth = tuple(extent for number, extent in enumerate(stage.depth) if number != inner)

    def step(row: Indices, at: Indices, held: Sequence[Expr]) -> Sequence[Expr]:
        *others, column = row
        at = at if inner is None else (*at[:inner], column % group, *at[inner:])
        return stage.body((*others[:loop], column // group, *others[loop:]), at, held)

    starts = stage.starts(tuple(map(loop_index, stage.rows)))  # Only their types matter.
    return Reduction.starting(rows, depth, lambda _: starts, step)


def _last_axis_first(tensor: Tensor) -> Tensor:
    shape = (tensor.shape[-1], *tensor.shape[:-1])
    return Computed(shape, tensor.element, lambda at: tensor.at((*at[1:], at[0])))
