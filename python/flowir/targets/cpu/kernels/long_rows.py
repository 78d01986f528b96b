"""Run the segments of a few long rows in the lanes and threads, and the remainder in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from flowir.kernel.analysis import stage_reads
from flowir.kernel.arithmetic import same
from flowir.kernel.expr import Apply, Element, Expr, Tensor
from flowir.kernel.index import ZERO, Index, Indices, loop_index, product
from flowir.kernel.splitting import LongRows, Segments, any_nan, tensor_in_type, with_wide_sums
from flowir.kernel.tensors import Buffer, Computed, Reduction, Stage
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.nests import store_rows
from flowir.targets.cpu.kernels.reductions import along_memory
from flowir.targets.cpu.kernels.vectors import mergeable

_LONG_FOLD, _LONG_SEARCH = 1 << 17, 1 << 12


@dataclass
class SplitReduction:
    e: CpuEmitter
    stage: Reduction
    is_search: bool

    @staticmethod
    def match(e: CpuEmitter, stage: Stage) -> SplitReduction | None:
        if not isinstance(stage, Reduction):
            return None
        # A fold uses all the lanes along its row as it is, so it only lacks threads.
        lanes, threads = e.machine.lanes, e.machine.threads
        is_search = LongRows(lanes - 1, _LONG_SEARCH, lanes - 1).has_search(stage)
        if not is_search and not LongRows(min(lanes, threads) - 1, _LONG_FOLD, 0).has_fold(stage):
            return None
        row = tuple(map(loop_index, stage.rows))
        if any(read.tensor not in e.buffers for read in stage_reads(*stage.exprs())):
            return None
        stage = along_memory(stage)
        is_flat = mergeable(stage.depth, lambda at: stage.step(row, at)) == len(stage.depth)
        return SplitReduction(e, with_wide_sums(stage), is_search) if is_flat else None

    def emit(self, buffers: Sequence[Tensor]) -> None:
        """Leave the reduction's results in `buffers`."""
        e, stage, total = self.e, self.stage, product(self.stage.depth)
        count = Index.of(e.machine.lanes * max(2, e.machine.threads))
        segments = Segments(stage, count, total // count)
        parts = self._stored(segments.search() if self.is_search else segments.fold())
        merge = (segments.merge_searches if self.is_search else segments.merge_folds)(parts)
        totals = self._stored(Reduction.starting(stage.rows, (count,), stage.starts, merge))
        done, again = segments.length * count, None
        if self.is_search:  # What a NaN does depends on the order, so then all is done again.
            again = self._stored(any_nan(parts))[0].at(())
            done = e.bind(same("arith.select", e.value(again), e.index(ZERO), e.index(done)))

        def init(number: int) -> Tensor:
            result = stage.results[number]

            def element(at: Indices) -> Expr:
                row = stage.row_of(Element(result, at))
                held, start = totals[number].at(row), stage.starts(row)[number]
                return Apply("arith.select", held.type, (again, start, held)) if again else held

            return Computed(result.shape, result.element, element)

        def rest(row: Indices, at: Indices, held: Sequence[Expr]) -> Sequence[Expr]:
            return segments.step(row, done + at[0], held)

        inits = [init(number) for number in range(len(totals))]
        last = Reduction(inits, stage.rows, (total - done,), stage.placements, rest)
        for result, buffer in zip(last.results, buffers):
            store_rows(e, [tensor_in_type(result, buffer.element)], [buffer])

    def _stored(self, stage: Reduction) -> list[Buffer]:
        buffers = [self.e.new_buffer(result.shape, result.element) for result in stage.results]
        store_rows(self.e, stage.results, buffers)
        return buffers
