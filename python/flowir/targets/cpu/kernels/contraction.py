"""Matrix products and convolutions.

A register tile sums over the depth, or a slab of it, and its epilogue runs once, from registers.
The right factor is read in panels of one tile's width, packed at compile time if it is constant.
The left one is read where it lies, a broadcast element at a time, so a convolution needs no im2col.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from mlir import ir

from flowir.kernel.analysis import Contraction
from flowir.kernel.arithmetic import Values
from flowir.kernel.index import (
    Index,
    Indices,
    Var,
    delinearize,
    loop_index,
    product,
)
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.kernels.blocking import Blocking
from flowir.targets.cpu.kernels.crosswise import Crosswise
from flowir.targets.cpu.kernels.dot_products import ShortTile
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.epilogue import Epilogue, TileResult
from flowir.targets.cpu.kernels.groups import Groups
from flowir.targets.cpu.kernels.orientation import Orientation
from flowir.targets.cpu.kernels.packing import Factors, is_left_plain, is_worth_overreading
from flowir.targets.cpu.kernels.partial_sums import PartialSums
from flowir.targets.cpu.kernels.short_sums import ShortSums
from flowir.targets.cpu.kernels.slabs import Slabs
from flowir.targets.cpu.kernels.tasks import share, tasks
from flowir.targets.cpu.kernels.tiles import Panel, multiply_tile

# Fetching a weight from memory takes as long as this many multiply-adds.
_FETCH_COST = 16


@dataclass(frozen=True)
class Product:
    e: CpuEmitter
    way: Orientation
    epilogue: Epilogue
    takes_scratch: bool = True
    """Whether it may take scratch that only makes it faster."""

    @staticmethod
    def choose(e: CpuEmitter, contraction: Contraction, epilogue: Epilogue) -> Product | None:
        """The generator, or None where plain reductions do as well."""
        if epilogue.result.element == ir.IntegerType.get_signless(1):
            return None
        way = Orientation.choose(e, contraction, epilogue.offset)
        return Product(e, way, epilogue) if way else None

    @property
    def needs_scratch(self) -> bool:
        way = self.way
        copies_left = is_worth_overreading(way) or not is_left_plain(way)
        looks_over_left = way.is_grouped or isinstance(way.tile, ShortTile)
        return looks_over_left or copies_left or not way.is_in_place

    @property
    def _nearly_fits_cache(self) -> bool:
        """Whether much of the weights would still be there for the next step of a recurrence."""
        way, machine = self.way, self.e.machine
        size = (way.batches * way.columns * way.depth * byte_size(way.tile.right)).constant or 0
        share = size / (machine.threads * machine.l2_bytes)
        return way.is_in_place and way.row_tiles.tiles == 1 and 0.5 < share < 8

    @property
    def _shares_rows(self) -> bool:
        """Whether each thread should keep to its rows, as it does in the kernels around this one.

        Then all threads fetch all weights, and otherwise they pass rows from cache to cache.
        """
        way, stored = self.way, byte_size(self.epilogue.buffer.element)
        weights = (way.columns * way.depth * byte_size(way.tile.right)).constant
        row = way.shape[-1] * byte_size(way.tile.left) + way.columns * stored
        moved = (way.rows * row).constant
        return way.is_packed and bool(weights and moved and weights < 2 * moved)

    def emit(self) -> None:
        e, way, tiles = self.e, self.way, self.way.row_tiles.tiles
        work = way.batches * (way.rows + _FETCH_COST * way.is_packed) * way.columns * way.depth
        factors = Factors(e, way, partial(self._slabs, work))
        slabs, splits = factors.slabs.count, Index.of(factors.slabs.splits)
        groups = Groups(e, way) if way.is_grouped else None
        short = None
        if isinstance(way.tile, ShortTile):
            short = ShortSums(e, way.tile, factors.left_tensor)
        tile_bytes = way.depth * way.tile.rows * byte_size(way.tile.left)
        batches = way.batches * splits
        blocking = Blocking(
            batches, tiles, way.panels, tile_bytes, work, way.is_in_place, self._shares_rows
        )
        row_blocks, column_blocks = blocking.choose(e)
        grid = (way.batches, splits, column_blocks, row_blocks)
        tallest = tiles.ceildiv(row_blocks).constant or blocking.most_tiles(e).constant
        kept, crosswise = PartialSums.of(e, way, factors.slabs, tallest), None
        if kept is None and self.takes_scratch and not groups:
            crosswise = Crosswise.of(e, way, self.epilogue, tallest)

        def sums(b: Index, panel: Index, right: Panel, turn: Index, rows: list[Index]) -> Values:
            turns, left = tiles // row_blocks, partial(factors.left, b)
            is_alone = turns == 1 or len(rows) == 1
            prefetch = partial(factors.prefetch, b, panel, turn, turns, is_alone)
            if groups:
                return groups.multiply(b, panel, left, right, prefetch, rows)
            if short:
                return short.multiply(worker, factors.loops, left, right, prefetch, rows)
            return multiply_tile(
                e, way.tile, factors.loops, left, right, prefetch, rows, factors.overreads
            )

        has_scratch = bool(factors.scratch or short or crosswise or (kept and splits == 1))
        with tasks(e, product(grid), has_scratch, self._nearly_fits_cache) as (task, worker):
            b, split, column_block, row_block = self._place_of(task, grid)
            b = e.bind(e.index(b), way.batches) if b != 0 else b
            with (
                share(e, way.panels, column_block, column_blocks) as panel,
                share(e, slabs, split, splits) as factors.slab,
            ):
                right = factors.panel(b, panel, worker)
                top, end = (
                    n * tiles // row_blocks * way.rows // tiles for n in (row_block, row_block + 1)
                )
                with share(e, tiles, row_block, row_blocks) as tile:
                    result = self._result(b, panel, tile)
                    turn = tile - row_block * tiles // row_blocks
                    of_rows = partial(sums, b, panel, right, turn)
                    totals = partial(
                        way.row_tiles.multiply, e, result.first, result.height, of_rows
                    )
                    if crosswise:
                        crosswise.keep(worker, result.first - top, totals())
                    elif kept is None:
                        result.prefetch()
                        result.store(totals())
                    elif splits == 1:
                        kept.carry((worker, turn), factors.slab, totals, result)
                    else:
                        kept.gather((split, b, panel, tile), factors.slab, totals())
                if crosswise:
                    rows = e.bind(e.index(top), way.rows), e.bind(e.index(end - top))
                    crosswise.flush(worker, TileResult(e, way, self.epilogue, b, *rows, panel))
        if kept is not None and splits != 1:
            kept.merge(self._result)

    def _place_of(self, task: Index, grid: Indices) -> Indices:
        """Neighbouring tasks run on one core. Groups that share cache lines should be such."""
        way, b = self.way, Var(self.way.batches)
        row = way.contraction.row(Index.of(b), loop_index(way.rows), loop_index(way.columns))
        stride = self.epilogue.offset(way.stage.indices(0, row)).stride(b)
        if stride == way.columns and way.row_tiles.tiles != 1:
            return delinearize(task, grid[::-1])[::-1]
        if not self._shares_rows:
            return delinearize(task, grid)
        *outer, rows, columns = delinearize(task, (*grid[:2], grid[3], grid[2]))
        return (*outer, columns, rows)

    def _slabs(self, work: Index, loops: Indices) -> Slabs:
        if self.takes_scratch:
            return Slabs.choose(self.e.machine, self.way, loops, work)
        return Slabs([1] * len(loops))

    def _result(self, b: Index, panel: Index, tile: Index) -> TileResult:
        first, height = self.way.row_tiles.span(self.e, tile)
        return TileResult(self.e, self.way, self.epilogue, b, first, height, panel)
