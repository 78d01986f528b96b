"""Cut the tiles of a product into blocks, each of which is a task."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from flowir.kernel.index import Index
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.tasks import GRAIN

# A long product gets more tasks, so that a thread that is held up delays the end by less.
_TASKS_PER_THREAD, _MORE_TASKS_PER_THREAD, _LONG_TASK = 4, 12, 1 << 24
# Threads that wait for memory go at uneven speeds, so few rows get short tasks too.
_STREAM_TASKS_PER_THREAD = 24
_TILES_PER_FETCH, _TILES_PER_PACK = 10, 64
MULTIPLY_ADDS_PER_TASK = 4 * GRAIN


@dataclass(frozen=True)
class Blocking:
    batches: Index
    tiles: Index
    panels: Index
    tile_bytes: Index
    """What one tile reads of the left factor."""
    multiply_adds: Index
    is_packed: bool
    shares_rows: bool
    """Whether threads should differ in their rows rather than in their panels."""

    def most_tiles(self, e: CpuEmitter) -> Index:
        # A block's rows are read once for each panel, so they should stay in the L2 cache. But each
        # block fetches or packs its panels anew, so it needs enough tiles to pay for that.
        fitting = Index.of(e.machine.l2_bytes // 16) // (self.tile_bytes + 1)
        return fitting + (_TILES_PER_FETCH if self.is_packed else _TILES_PER_PACK)

    def choose(self, e: CpuEmitter) -> tuple[Index, Index]:
        """Into how many blocks to cut the row tiles, and into how many the panels."""
        fewest = self.tiles.ceildiv(self.most_tiles(e))
        threads = e.machine.threads
        more = e.minimum(self.multiply_adds // _LONG_TASK, _MORE_TASKS_PER_THREAD * threads)
        if self.is_packed:
            more += Index.of(_STREAM_TASKS_PER_THREAD * threads) // (self.tiles * self.tiles + 1)
        wanted = e.minimum(
            self.multiply_adds // MULTIPLY_ADDS_PER_TASK + 1, more + _TASKS_PER_THREAD * threads
        )
        sizes = [n.constant for n in (self.batches, self.tiles, self.panels, fewest, wanted)]
        if None not in sizes:
            best = self._search(threads, *(max(1, size or 0) for size in sizes))
            return Index.of(best[0]), Index.of(best[1])
        fewest = e.bind(e.index(fewest))
        columns = e.bind(e.index(e.minimum(wanted.ceildiv(self.batches * fewest), self.panels)))
        rows = e.minimum(wanted // (self.batches * columns), self.tiles)
        return e.bind(e.index(rows + fewest - e.minimum(rows, fewest))), columns

    def _search(
        self, threads: int, batches: int, tiles: int, panels: int, fewest: int, wanted: int
    ) -> tuple[int, int]:
        """The cut with which the last thread should finish first."""
        panel_cost = 0.2 if self.is_packed else 2  # In tiles.

        def finish_time(blocks: tuple[int, int]) -> float:
            rows, columns = blocks
            count = batches * rows * columns
            largest = (math.ceil(tiles / rows) + panel_cost) * math.ceil(panels / columns)
            mean = (tiles / rows + panel_cost) * panels / columns
            # Several tasks for each thread make up for a thread that is held up.
            preference = 1 + 0.02 * abs(math.log2(count / wanted))
            if self.shares_rows and batches * rows % threads:
                preference *= 1 + 0.2 * threads / (batches * rows)
            return (mean * (math.ceil(count / threads) - 1) + largest) * preference

        if wanted == 1:
            return fewest, 1
        row_counts = range(fewest, min(tiles, fewest + wanted) + 1)
        column_counts = range(1, min(panels, 2 * wanted) + 1)
        return min(itertools.product(row_counts, column_counts), key=finish_time)
