"""A whole Winograd convolution, a few tiles at a time, so that they never leave the cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from flowir.kernel.analysis import Contraction, stage_reads
from flowir.kernel.expr import Constant, Element, Expr, Tensor
from flowir.kernel.index import Index, Indices, linearize, loop_index, product
from flowir.kernel.loops import loop
from flowir.kernel.pieces import Window
from flowir.kernel.register_tile import RegisterTile
from flowir.kernel.tensors import Reduction, Stage, StageResult, WinogradTransform
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.epilogue import Epilogue
from flowir.targets.cpu.kernels.orientation import Orientation
from flowir.targets.cpu.kernels.tasks import tasks
from flowir.targets.cpu.kernels.tiles import multiply_tile
from flowir.targets.cpu.kernels.winograd import WINDOW, WinogradKernel
from flowir.targets.host.machine import Machine

_POINTS = WINDOW * WINDOW


def block_bytes(machine: Machine) -> int:
    """The scratch that each thread aims for."""
    return machine.l2_bytes // 4


@dataclass
class WinogradBlocks:
    e: CpuEmitter
    forward: WinogradTransform
    products: Orientation
    inverse: WinogradTransform
    epilogue: Epilogue

    @staticmethod
    def match(e: CpuEmitter, inverse: Stage, epilogue: Epilogue) -> WinogradBlocks | None:
        if not isinstance(inverse, WinogradTransform):
            return None
        sums = inverse.source
        if not inverse.inverse or not isinstance(sums, StageResult) or sums in e.buffers:
            return None
        stage = sums.stage
        contraction = Contraction.match(stage) if isinstance(stage, Reduction) else None
        if contraction is None or not contraction.n or len(contraction.stage.depth) != 1:
            return None
        products = Orientation(e, contraction)
        forward = _transformed_tiles(products, sums)
        if forward is None or stage_reads(*forward.exprs()):
            return None
        value = epilogue.value
        others = {read.tensor for read in stage_reads(value.at(value.probe()), *inverse.exprs())}
        if others != {sums, epilogue.result}:
            return None
        return WinogradBlocks(e, forward, products, inverse, epilogue)

    @property
    def tile(self) -> RegisterTile:
        return self.products.tile

    def emit(self) -> None:
        e, (tiles,), sums = self.e, self.forward.results, self.inverse.source
        assert isinstance(sums, StageResult)
        grid, height = tiles.shape[:3], self.tile.rows
        count, panels = product(grid), sums.shape[-1].ceildiv(self.tile.columns)
        size = height * self._register_tiles_per_block(count, tiles.shape[-1] + sums.shape[-1])
        left, right = (
            e.new_buffer((e.machine.threads, size, _POINTS, width), like.element)
            for width, like in ((tiles.shape[-1], tiles), (panels * self.tile.columns, sums))
        )
        with tasks(e, count.ceildiv(size), with_scratch=True) as (block, worker):
            used = e.minimum(count - block * size, size, Index.of(size + 1))

            def in_block(scratch: Tensor, slot: Index, like: Tensor) -> Window:
                """`like`, of which only the tile in `slot` may be touched."""
                window = Window(
                    scratch, like.shape, lambda at: (worker, slot, at[3] * WINDOW + at[4], at[5])
                )
                e.buffers[window] = e.buffers[scratch]
                return window

            with loop(e, used, Index.of(size)) as slot:
                into = Epilogue(tiles, tiles, in_block(left, slot, tiles))
                WinogradKernel(e, self.forward, into).transform(grid, block * size + slot)
            with loop(e, _POINTS) as point, loop(e, panels) as panel:
                with loop(e, used.ceildiv(height), Index.of(size // height)) as number:
                    places = [(worker, number * height + row, point) for row in range(height)]
                    self._multiply(left, right, places, point, panel * self.tile.columns)
            with loop(e, used, Index.of(size)) as slot:
                sums.stand_in = in_block(right, slot, sums).at
                WinogradKernel(e, self.inverse, self.epilogue).transform(grid, block * size + slot)
                sums.stand_in = None

    def _register_tiles_per_block(self, count: Index, channels: Index) -> int:
        """As many as fill the scratch of a block, while each thread gets several blocks."""
        machine, rows = self.e.machine, self.tile.rows
        fitting = block_bytes(machine) // (rows * _POINTS * (channels.constant or 1) * 4)
        return max(1, min(fitting, (count.constant or 1 << 30) // (8 * machine.threads * rows)))

    def _multiply(
        self, left: Tensor, sums: Tensor, places: Sequence[Indices], point: Index, first: Index
    ) -> None:
        """One register tile. Rows past a block's end are stale, and nobody reads their sums."""
        e, rows = self.e, [Index.of(row) for row in range(len(places))]

        def factor(row: Index, k: Indices) -> Expr:
            return left.at((*places[row.constant_term], *k))

        def weights(k: Indices, lane: Index) -> Expr:
            return self.products.right(point, k, first + lane)

        depth = self.products.stage.depth
        totals = multiply_tile(e, self.tile, depth, factor, weights, None, rows)
        for place, total in zip(places, totals):
            with e.lanes(self.tile.columns) as lane:
                e.store(sums, sums.offset((*place, first + lane)), total)


def _transformed_tiles(way: Orientation, sums: StageResult) -> WinogradTransform | None:
    """The forward transform, if `sums` are its tiles times whole panels of weights, from zero."""
    products, stage, at = way.contraction, way.stage, sums.probe()
    row, k = stage.row_of(Element(sums, at)), loop_index(stage.depth[0])

    def flat(loops: Sequence[int]) -> Index:
        return linearize([row[loop] for loop in loops], [stage.rows[loop] for loop in loops])

    tiles = way.left(flat(products.batch), flat(products.m), (k,))
    if not isinstance(tiles, Element) or not isinstance(tiles.tensor, StageResult):
        return None
    forward, (start,) = tiles.tensor.stage, stage.starts(row)
    is_plain = (
        tiles.indices == (*at[:5], k)
        and (flat(products.batch), flat(products.n)) == (at[3] * WINDOW + at[4], at[5])
        and isinstance(start, Constant)
        and start.number == 0
        and way.is_packed
    )
    return forward if is_plain and isinstance(forward, WinogradTransform) else None
