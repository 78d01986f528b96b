"""Find the extremes of a whole tensor while it is stored, as quantizing it at run time needs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce

from mlir import ir
from mlir.dialects import vector

from flowir.dialects import flow
from flowir.kernel.analysis import INTEGER_EXTREMES, fold_terms, identity, stage_reads
from flowir.kernel.arithmetic import is_vector, same
from flowir.kernel.expr import Apply, Constant, Expr, Load, Tensor, constant, find
from flowir.kernel.index import Index, Indices, linearize, product
from flowir.kernel.splitting import merging_step
from flowir.kernel.tensors import Buffer, Computed, Reduction, Stage
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.nests import store_rows

# What each worker keeps: lines of its own, and vectors enough for unrolled stores not to wait.
_WIDTH = 64


@dataclass
class Extremes:
    """Each worker keeps its own. Neither order nor repeats can change the result."""

    e: CpuEmitter
    stage: Reduction
    load: Load
    folds: list[tuple[str, Expr]]

    @staticmethod
    def match(e: CpuEmitter, stage: Stage, stored: Sequence[Tensor]) -> Extremes | None:
        """If `stage` folds a function of every element of one of `stored`, and nothing else."""
        if not isinstance(stage, Reduction) or product(stage.rows) != 1:
            return None
        row, at = stage.probe()
        folds = fold_terms(stage, row, at)
        if not folds or any(name not in INTEGER_EXTREMES for name, _ in folds):
            return None
        # A start in memory may be the work of a step that has not run yet.
        if find(Load, *stage.starts(row)) or stage_reads(*stage.starts(row)):
            return None
        nodes = find(Expr, *(term for _, term in folds))
        match [node for node in nodes if not isinstance(node, Apply | Constant)]:
            case [Load() as load] if load.tensor in stored and _reads_all(load, at, stage.depth):
                return Extremes(e, stage, load, folds)
        return None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """The tensor is to be stored inside this."""
        e, memory = self.e, self.e.buffers[self.load.tensor]
        self._parts = [self._neutral(name, term.type) for name, term in self.folds]
        self._stores = itertools.count()
        e.watchers[memory] = self._see
        yield
        del e.watchers[memory]

    def _neutral(self, name: str, type: ir.Type) -> Buffer:
        part = self.e.new_buffer((*self.stage.rows, self.e.machine.threads * _WIDTH), type)
        start = constant(identity(name, type), type)
        store_rows(self.e, [Computed(part.shape, type, lambda _: start)], [part])
        return part

    def _see(self, stored: ir.Value) -> None:
        e, lanes = self.e, self.e.machine.lanes
        worker = e.bind(flow.WorkerIdOp().result, Index.of(e.machine.threads))
        first = worker * _WIDTH + next(self._stores) * lanes % _WIDTH
        for (name, term), part in zip(self.folds, self._parts):
            with e.scope({self.load: e.spread(stored)}):
                value = e.spread(e.value(term))
            if e.mask is not None:
                neutral = e.constant(identity(name, term.type), value.type)
                value = same("arith.select", e.mask, value, neutral)
            with e.lanes(lanes) as lane:
                pieces = _registers(value, lanes) if is_vector(value) else [e.spread(value)]
                place = first + lane
                e.store(part, place, reduce(partial(same, name), [*pieces, e.load(part, place)]))

    def emit(self, buffers: Sequence[Tensor]) -> None:
        """Leave the reduction's results in `buffers`."""
        stage, depth = self.stage, self._parts[0].shape[-1:]
        merge = merging_step(stage, self._parts)
        last = Reduction(stage.inits, stage.rows, depth, stage.placements, merge)
        store_rows(self.e, last.results, buffers)


def _registers(value: ir.Value, lanes: int) -> list[ir.Value]:
    """Vectors of `lanes` that hold all of `value`, the last with repeats."""
    (width,) = value.type.shape
    places = ([(first + lane) % width for lane in range(lanes)] for first in range(0, width, lanes))
    return [vector.shuffle(value, value, each) for each in places]


def _reads_all(load: Load, at: Indices, extents: Indices) -> bool:
    """Whether the loops are the tensor's axes, in any order and any grouping."""
    loops = {
        load.offset.stride(index.variable): (index, extent)
        for index, extent in zip(at, extents)
        if index.variable
    }
    indices: list[Index] = []
    shape: list[Index] = []
    while loop := loops.pop(product(shape), None):
        indices.insert(0, loop[0])
        shape.insert(0, loop[1])
    is_whole = product(shape) == product(extents) == load.tensor.size
    return is_whole and load.offset == linearize(indices, shape)
