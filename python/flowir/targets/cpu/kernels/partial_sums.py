"""The sums of a product's tiles between one slab of the depth and the next."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mlir import ir

from flowir.kernel.arithmetic import Values, same
from flowir.kernel.index import ZERO, Index, Indices, delinearize, product
from flowir.kernel.loops import branch, fold
from flowir.kernel.tensors import Buffer
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.epilogue import TileResult
from flowir.targets.cpu.kernels.orientation import Orientation
from flowir.targets.cpu.kernels.slabs import Slabs
from flowir.targets.cpu.kernels.tasks import parallel_loop


@dataclass(frozen=True)
class PartialSums:
    e: CpuEmitter
    slabs: Slabs
    scratch: Buffer
    """A tile for each slot. Slots are a worker's own, or, if tasks share the depth, a task's."""

    @staticmethod
    def of(e: CpuEmitter, way: Orientation, slabs: Slabs, tiles: int | None) -> PartialSums | None:
        """For blocks of at most `tiles`, which is known wherever the depth is."""
        if slabs.count == 1:
            return None
        assert tiles is not None
        slots: list[Index | int] = [e.machine.threads, tiles]
        if slabs.splits > 1:
            slots = [slabs.splits, way.batches, way.panels, way.row_tiles.tiles]
        shape = (*slots, way.row_tiles.tallest, way.tile.columns)
        return PartialSums(e, slabs, e.new_buffer(shape, way.tile.accumulator))

    def carry(
        self, slot: Indices, slab: Index, sums: Callable[[], Values], result: TileResult
    ) -> None:
        """Add a slab's sums to those before. After the last slab they go to the epilogue."""
        e, is_last = self.e, self.e.compare("eq", slab, self.slabs.count - 1)
        branch(e, is_last, result.prefetch)
        totals = self._added_unless(e.compare("eq", slab, 0), slot, sums())
        branch(e, is_last, partial(result.store, totals), partial(self._store, slot, totals))

    def gather(self, slot: Indices, slab: Index, sums: Values) -> None:
        """Add a slab's sums to the others of its split, whose number comes first in `slot`."""
        is_first = self.e.compare("eq", slab, slot[0] * self.slabs.count // self.slabs.splits)
        self._store(slot, self._added_unless(is_first, slot, sums))

    def merge(self, result_of: Callable[[Index, Index, Index], TileResult]) -> None:
        """Add up the splits in order, so that no bit depends on which thread came first."""
        e, (splits, *grid, rows, columns) = self.e, self.scratch.shape
        with parallel_loop(e, product(grid), splits * rows * columns) as flat:
            place = [e.bind(e.index(i), n) for i, n in zip(delinearize(flat, grid), grid)]
            first = self._load((ZERO, *place))
            totals = fold(e, splits - 1, first, lambda n, held: self._added((n + 1, *place), held))
            result_of(*place).store(totals)

    def _load(self, slot: Indices) -> Values:
        rows, columns = (extent.constant_term for extent in self.scratch.shape[-2:])
        with self.e.lanes(columns) as lane:
            return [self.e.value(self.scratch.at((*slot, Index.of(n), lane))) for n in range(rows)]

    def _store(self, slot: Indices, sums: Values) -> None:
        with self.e.lanes(self.scratch.shape[-1].constant_term) as lane:
            for row, value in enumerate(sums):
                self.e.store(self.scratch, self.scratch.offset((*slot, Index.of(row), lane)), value)

    def _added(self, slot: Indices, sums: Values) -> Values:
        add = "arith.addf" if isinstance(self.scratch.element, ir.FloatType) else "arith.addi"
        return [same(add, *pair) for pair in zip(self._load(slot), sums, strict=True)]

    def _added_unless(self, is_first: ir.Value, slot: Indices, sums: Values) -> Values:
        types = [value.type for value in sums]
        return branch(self.e, is_first, lambda: sums, partial(self._added, slot, sums), types)
