"""Scatter slices as vectors. Each element of the result has one task, so updates keep order."""

from __future__ import annotations

from mlir import ir
from mlir.dialects import cf

from flowir.kernel.expr import Load
from flowir.kernel.ext_loops import OUT_OF_RANGE
from flowir.kernel.index import ONE, ZERO, Index, Indices, delinearize, linearize, product
from flowir.kernel.loops import branch, loop
from flowir.kernel.regions import Region
from flowir.kernel.scatter import Slices
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.tasks import GRAIN, parallel_loop, tasks
from flowir.targets.cpu.kernels.vectors import for_vectors, mergeable

_ELEMENT_COST = 4
_LONG_SHARE = 512
# Each task reads all the indices, and mispredicts a branch for each update of its own.
_FEWEST_ELEMENTS_TIMES_THREADS = 32


def emit_scatter(e: CpuEmitter, op: ir.OpView, region: Region, *buffers: ir.Value) -> None:
    _Scatter(e, op, region, *buffers).emit()


class _Scatter(Slices):
    def __init__(self, e: CpuEmitter, op: ir.OpView, region: Region, *buffers: ir.Value) -> None:
        super().__init__(e, op, *buffers)
        self.e, self.region = e, region

    def emit(self) -> None:
        e, threads, size = self.e, self.e.machine.threads, product(self.box).constant
        self._check_indices()
        parts = e.minimum(self.updates.size * _ELEMENT_COST // GRAIN + 1, threads)
        may_overlap = any(self.box[axis] != 1 for axis in self.axes)
        if may_overlap or (size is not None and size * threads < _FEWEST_ELEMENTS_TIMES_THREADS):
            parts = ONE
        with tasks(e, parts) as (task, _):
            if parts == 1:
                with loop(e, self.count) as number:
                    self._update(number, self.start(number), self.box)
            elif size is not None and size >= _LONG_SHARE * threads:
                self._share_slices(task, parts)
            else:
                self._share_places(task, parts)

    def _check_indices(self) -> None:
        """All first, since the result may be state that outlives a failure."""
        e = self.e
        with parallel_loop(e, self.count, Index.of(_ELEMENT_COST * len(self.axes))) as number:
            cf.AssertOp(self.fits(self.start(number)), OUT_OF_RANGE)

    def _share_slices(self, task: Index, parts: Index) -> None:
        """A task takes the same part of every slice."""
        e, box = self.e, list(self.box)
        long = [axis for axis, n in enumerate(box) if (n.constant or 0) >= e.machine.threads]
        axis = long[0] if long else max(range(len(box)), key=lambda axis: box[axis].constant or 0)
        first = task * box[axis] // parts
        box[axis] = e.bind(e.index((task + 1) * box[axis] // parts - first))
        corner = tuple(first if other == axis else ZERO for other in range(len(box)))
        with loop(e, self.count) as number:
            self._update(number, self.start(number), tuple(box), corner)

    def _share_places(self, task: Index, parts: Index) -> None:
        """A task takes the slices that start in its part of the result."""
        e, axes = self.e, sorted(self.axes)
        sizes = [self.result.shape[axis] for axis in axes]
        first, end = (e.bind(e.index(n * product(sizes) // parts)) for n in (task, task + 1))
        with loop(e, self.count) as number:
            start = self.start(number)
            place = linearize([start[axis] for axis in axes], sizes)
            is_own = e.compare("ult", place - first, end - first)
            branch(e, is_own, lambda: self._update(number, start, self.box))

    def _update(self, number: Index, start: Indices, box: Indices, corner: Indices = ()) -> None:
        e = self.e

        def accesses(at: Indices) -> list[Load]:
            at = tuple(index + first for index, first in zip(at, corner)) if corner else at
            place = [index + first for index, first in zip(at, start)]
            offsets = self.updates.offset((number, *at[self.leading :])), self.result.offset(place)
            return list(map(Load, (self.updates, self.result), offsets))

        def update(column: Index) -> None:
            new, old = accesses((*delinearize(row, outer), *delinearize(column, inner)))
            e.store(self.result, old.offset, self.region(e.value(new), e.value(old)))

        cut = len(box) - mergeable(box, accesses)
        outer, inner = box[:cut], box[cut:]
        with loop(e, product(outer)) as row:
            for_vectors(e, product(inner), e.machine.lanes, update)
