"""Store a product whose result is contiguous along its rows, as an image with channels first is.

Each lane of a tile would go to a cache line of its own. So a block's sums are kept and transposed.
"""

from __future__ import annotations

from dataclasses import dataclass

from flowir.kernel.arithmetic import Values
from flowir.kernel.expr import Expr
from flowir.kernel.index import Index, Var, loop_index
from flowir.kernel.loops import loop
from flowir.kernel.tensors import Buffer
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.epilogue import Epilogue, TileResult
from flowir.targets.cpu.kernels.orientation import Orientation
from flowir.targets.cpu.kernels.vectors import fold_transposing, for_vectors

_FEWEST_VECTORS = 4


@dataclass(frozen=True)
class Crosswise:
    e: CpuEmitter
    way: Orientation
    block: Buffer
    """By worker, row and column."""
    turned: Buffer
    """One vector of rows: by worker, column and row."""

    @staticmethod
    def of(
        e: CpuEmitter, way: Orientation, epilogue: Epilogue, tiles: int | None
    ) -> Crosswise | None:
        """For blocks of at most `tiles`. None if it would not pay."""
        m, n, lanes, threads = Var(way.rows), Var(way.columns), e.machine.lanes, e.machine.threads
        row = way.contraction.row(loop_index(way.batches), Index.of(m), Index.of(n))
        offset, rows = epilogue.offset(way.stage.indices(0, row)), (tiles or 0) * way.tile.rows
        is_large = rows >= _FEWEST_VECTORS * lanes and (way.columns.constant or lanes) >= lanes
        if not is_large or offset.stride(m) != 1 or offset.stride(n) == 1:
            return None
        shapes = (threads, rows + lanes, way.tile.columns), (threads, way.tile.columns, lanes)
        element = way.tile.accumulator
        return Crosswise(e, way, *(e.new_buffer(shape, element) for shape in shapes))

    def keep(self, worker: Index, first: Index, sums: Values) -> None:
        """A short tile's last row is padding, which the next tile writes over."""
        with self.e.lanes(self.way.tile.columns) as lane:
            for row, value in enumerate(sums):
                self.e.store(self.block, self.block.offset((worker, first + row, lane)), value)

    def flush(self, worker: Index, result: TileResult) -> None:
        """Take the kept sums, which are all of `result`, through the epilogue."""
        e, way, lanes, width = self.e, self.way, self.e.machine.lanes, self.way.tile.columns
        first_column = result.panel * width

        def transpose(first: Index) -> None:
            def read(column: Index) -> list[Expr]:
                return [self.block.at((worker, first + lane, column))]

            def step(column: Index, _: Values) -> Values:
                value = e.value(*read(column))
                e.store(self.turned, self.turned.offset((worker, column, lane)), value)
                return []

            with e.lanes(lanes) as lane:
                fold_transposing(e, Index.of(width), [], read, step)

        def store(row: Index) -> None:
            assert e.lane is not None
            lane = Index.of(e.lane)
            transpose(row - lane)
            with loop(e, e.minimum(way.columns - first_column, width)) as column:
                n = e.bind(e.index(first_column + column), way.columns)
                total = e.value(self.turned.at((worker, column, lane)))
                result.store_sum(result.first + row, n, total)

        for_vectors(e, result.height, lanes, store)
