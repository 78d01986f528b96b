"""Cut the depth of a product into slabs: for the cache, or for threads that would lack tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from flowir.kernel.index import Index, Indices, delinearize, product
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.kernels.blocking import MULTIPLY_ADDS_PER_TASK
from flowir.targets.cpu.kernels.orientation import Orientation
from flowir.targets.host.machine import Machine

# Shares of the L2 cache. The next slab is fetched into it meanwhile, and the left factor passes by.
_LARGEST_PANEL, _SLAB = 0.35, 0.2
_SHORTEST_SPLIT = 256
# Whole steps of any tile, whole bytes of any weight, and whole trips of the unrolled loop.
_GRANULE = 16


@dataclass(frozen=True)
class Slabs:
    counts: Sequence[int]
    """Into how many equal parts each loop of the depth is cut."""
    splits: int = 1
    """How many tasks share the slabs of one tile."""

    @staticmethod
    def choose(machine: Machine, way: Orientation, loops: Indices, work: Index) -> Slabs:
        depth, tiles = way.depth.constant, way.row_tiles.tiles
        if not depth or way.is_grouped:
            return Slabs([1] * len(loops))
        share = depth * way.tile.columns * byte_size(way.tile.right) / machine.l2_bytes
        for_cache = math.ceil(share / _SLAB) if share > _LARGEST_PANEL and tiles != 1 else 1
        splits = 1
        if (units := (way.batches * tiles * way.panels).constant) and machine.threads > 1:
            tasks = min(2 * machine.threads, (work.constant or 0) // MULTIPLY_ADDS_PER_TASK)
            splits = max(1, min(tasks // units, depth // _SHORTEST_SPLIT))
        counts = _cut([loop.constant_term for loop in loops], max(for_cache, splits))
        return Slabs(counts, min(splits, math.prod(counts)))

    @property
    def count(self) -> Index:
        return product(map(Index.of, self.counts))

    def corner(self, slab: Index, extents: Sequence[Index]) -> Indices:
        """Where a slab of `extents` starts along each loop."""
        numbers = delinearize(slab, [Index.of(count) for count in self.counts])
        return tuple(number * extent for number, extent in zip(numbers, extents))


def _cut(loops: Sequence[int], wanted: float) -> list[int]:
    """About `wanted` parts, each of which is one run of the loops. Fewer if they do not divide."""
    counts = [1] * len(loops)
    for number, extent in enumerate(loops):
        granule = _GRANULE if number == len(loops) - 1 else 1
        candidates = range(2, min(extent, math.ceil(3 * wanted)) + 1)
        even = [1, *(count for count in candidates if extent % (count * granule) == 0)]
        counts[number] = min(even, key=lambda count: abs(math.log(count / wanted)))
        if counts[number] != extent:
            break
        wanted /= extent
    return counts
