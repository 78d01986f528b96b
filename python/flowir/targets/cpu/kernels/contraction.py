"""Matrix products and convolutions.

A register tile sums over the whole depth, so its epilogue runs once, from registers. The right
factor is read in panels of one tile's width, packed at compile time if it is constant. The left
factor is read where it lies, one broadcast element at a time, so a convolution needs no im2col.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from mlir import ir

from flowir.kernel.analysis import Contraction
from flowir.kernel.arithmetic import Values
from flowir.kernel.index import (
    Index,
    delinearize,
    product,
)
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.kernels.blocking import Blocking
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.epilogue import Epilogue, TileResult
from flowir.targets.cpu.kernels.groups import Groups
from flowir.targets.cpu.kernels.orientation import Orientation
from flowir.targets.cpu.kernels.packing import Factors, is_left_plain
from flowir.targets.cpu.kernels.tasks import share, tasks
from flowir.targets.cpu.kernels.tiles import Panel, multiply_tile

# Fetching a weight from memory takes as long as this many multiply-adds.
_FETCH_COST = 16


@dataclass(frozen=True)
class Product:
    e: CpuEmitter
    way: Orientation
    epilogue: Epilogue

    @staticmethod
    def choose(e: CpuEmitter, contraction: Contraction, epilogue: Epilogue) -> Product | None:
        """The generator, or None where plain reductions do as well."""
        if epilogue.result.element == ir.IntegerType.get_signless(1):
            return None
        way = Orientation.choose(e, contraction, epilogue.offset)
        return Product(e, way, epilogue) if way else None

    @property
    def needs_scratch(self) -> bool:
        return self.way.is_grouped or not (self.way.is_in_place and is_left_plain(self.way))

    def emit(self) -> None:
        e, way, tiles = self.e, self.way, self.way.row_tiles.tiles
        factors = Factors(e, way)
        groups = Groups(e, way) if way.is_grouped else None
        tile_bytes = way.depth * way.tile.rows * byte_size(way.tile.left)
        work = way.batches * (way.rows + _FETCH_COST * way.is_packed) * way.columns * way.depth
        blocking = Blocking(way.batches, tiles, way.panels, tile_bytes, work, way.is_in_place)
        row_blocks, column_blocks = blocking.choose(e)
        grid = (way.batches, column_blocks, row_blocks)

        def sums(b: Index, panel: Index, right: Panel, turn: Index, rows: list[Index]) -> Values:
            turns, left = tiles // row_blocks, partial(factors.left, b)
            is_alone = turns == 1 or len(rows) == 1
            prefetch = partial(factors.prefetch, b, panel, turn, turns, is_alone)
            if groups:
                return groups.multiply(b, panel, left, right, prefetch, rows)
            return multiply_tile(e, way.tile, factors.loops, left, right, prefetch, rows)

        with tasks(e, product(grid), factors.scratch is not None) as (task, worker):
            b, column_block, row_block = delinearize(task, grid)
            b = e.bind(e.index(b), way.batches) if b != 0 else b
            with share(e, way.panels, column_block, column_blocks) as panel:
                right = factors.panel(b, panel, worker)
                with share(e, tiles, row_block, row_blocks) as tile:
                    first, height = way.row_tiles.span(e, tile)
                    result = TileResult(e, way, self.epilogue, b, first, height, panel)
                    result.prefetch()
                    turn = tile - row_block * tiles // row_blocks
                    of_rows = partial(sums, b, panel, right, turn)
                    result.store(way.row_tiles.multiply(e, first, height, of_rows))
