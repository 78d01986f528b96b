"""Matrix products and convolutions.

A register tile sums over the whole depth, so its epilogue runs once, from registers. The right
factor is read in panels of one tile's width, packed at compile time if it is constant. The left
factor is read where it lies, one broadcast element at a time, so a convolution needs no im2col.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlir import ir

from flowir.dtypes import byte_size
from flowir.kernel.analysis import Contraction
from flowir.kernel.emit import Values
from flowir.kernel.expr import Apply, Expr, Load
from flowir.kernel.index import (
    ZERO,
    Index,
    Indices,
    Var,
    delinearize,
    linearize,
    loop_index,
    product,
)
from flowir.kernel.rows import RowPlan
from flowir.kernel.structured import CASTS
from flowir.kernel.tensors import Computed
from flowir.targets.cpu.emitter import CpuEmitter, widened
from flowir.targets.cpu.machine import CACHE_LINE
from flowir.targets.cpu.nests import Nest
from flowir.targets.cpu.tasks import GRAIN, share, tasks
from flowir.targets.cpu.tiles import (
    Epilogue,
    RowTiles,
    as_type,
    for_columns,
    for_each_row,
    multiply_tile,
    pack_panel,
    unroll_factor,
)
from flowir.targets.cpu.vectors import mergeable

_TASKS_PER_THREAD = 4


def _plain_load(expr: Expr) -> Load | None:
    while isinstance(expr, Apply) and expr.name in CASTS:
        expr = expr.operands[0]
    return expr if isinstance(expr, Load) else None


class Product:
    """One way round of a contraction: `n` lies in the lanes."""

    def __init__(self, e: CpuEmitter, contraction: Contraction, epilogue: Epilogue) -> None:
        self.e, self.contraction, self.epilogue = e, contraction, epilogue
        self.stage = contraction.stage
        self.element = widened(epilogue.result.element)
        self.width = e.machine.tile_columns(self.element)
        self.batches, self.rows, self.columns = (
            contraction.extent(loops) for loops in (contraction.batch, contraction.m, contraction.n)
        )
        self.panels = self.columns.ceildiv(self.width)
        self.row_tiles = RowTiles(self.rows, e.machine.tile_rows)
        self.depth = product(self.stage.depth)
        self.order = list(range(len(self.stage.depth)))
        self.is_packed = self._find_panels()

    @staticmethod
    def choose(e: CpuEmitter, contraction: Contraction, epilogue: Epilogue) -> Product | None:
        """The better way round, or None where plain reductions do as well."""
        if epilogue.result.element == ir.IntegerType.get_signless(1):
            return None
        ways = [Product(e, way, epilogue) for way in (contraction, contraction.transposed())]
        best = max((way for way in ways if way.contraction.n), key=Product._merit)
        return best if best.is_packed or best.contraction.m else None

    def _merit(self) -> tuple[bool, bool, bool]:
        n = Var(self.columns)
        row = self.contraction.row(loop_index(self.batches), loop_index(self.rows), Index.of(n))
        is_wide = self.columns.constant is None or 2 * self.columns.constant > self.width
        stride = self.epilogue.offset(self.stage.indices(0, row)).stride(n)
        return self.is_packed, is_wide, stride == 1

    def _find_panels(self) -> bool:
        """Whether the right factor is stored as panels already. If so, follow its order of `k`."""
        k, lane = tuple(map(loop_index, self.stage.depth)), Var(Index.of(self.width))
        n = loop_index(self.panels) * self.width + Index.of(lane)
        load = _plain_load(self.contraction.right(loop_index(self.batches), k, n))
        if (
            load is None
            or load.offset.stride(lane) != 1
            or not load.offset.is_within(load.tensor.size)
        ):
            return False
        strides = [load.offset.stride(index.variable) if index.variable else ZERO for index in k]
        steps = [stride.constant or 0 if stride is not None else 0 for stride in strides]
        order = sorted(self.order, key=lambda loop: -steps[loop])
        if steps[order[-1]] != self.width and (self.row_tiles.tiles != 1 or 0 in steps):
            return False
        self.order = order
        return True

    def _k(self, ordered: Sequence[Index]) -> Indices:
        """The stage's inner loops from indices in the order in which they run here."""
        return tuple(ordered[self.order.index(loop)] for loop in range(len(self.order)))

    def emit(self) -> None:
        e, contraction = self.e, self.contraction
        shape = [self.stage.depth[loop] for loop in self.order]
        left = self._left_in_memory(shape)

        def factors(k: Indices) -> list[Expr]:
            b, m, n = map(loop_index, (self.batches, self.rows, self.columns))
            return [
                left(b, m, k),
                *([contraction.right(b, self._k(k), n)] if self.is_packed else []),
            ]

        merged = mergeable(shape, factors)
        loops = [*shape[:-merged], product(shape[-merged:])]

        def unmerged(at: Indices) -> Indices:
            return (*at[:-1], *delinearize(at[-1], shape[-merged:]))

        size = self.depth * self.width
        scratch = None if self.is_packed else e.new_buffer([e.machine.threads, size], self.element)
        row_blocks, column_blocks = self._blocks()
        grid = (self.batches, column_blocks, row_blocks)
        with tasks(e, product(grid), scratch is not None) as (task, worker):
            b, column_block, row_block = delinearize(task, grid)
            b = e.bind(e.index(b), self.batches) if b != 0 else b
            with share(e, self.panels, column_block, column_blocks) as panel:
                first_column = panel * self.width

                def source(k: Index, n: Index) -> Expr:
                    return contraction.right(b, self._k(delinearize(k, shape)), n)

                def right(at: Indices, lane: Index) -> Expr:
                    if scratch is None:
                        return contraction.right(b, self._k(unmerged(at)), first_column + lane)
                    return Load(scratch, worker * size + linearize(at, loops) * self.width + lane)

                if scratch is not None:
                    pack_panel(
                        e,
                        scratch,
                        worker * size,
                        self.depth,
                        first_column,
                        self.columns,
                        self.width,
                        source,
                    )
                tiles = self.row_tiles.tiles
                with share(e, tiles, row_block, row_blocks) as tile:
                    first, height = self.row_tiles.span(e, tile)
                    turn = tile - row_block * tiles // row_blocks

                    def prefetch(trip: Indices) -> None:
                        if scratch is None:
                            panel_start = _plain_load(right((ZERO,) * len(loops), ZERO))
                            self._prefetch_next_panel(
                                panel_start, loops, trip, turn, tiles // row_blocks
                            )

                    def multiply(rows: list[Index]) -> Values:
                        return multiply_tile(
                            e,
                            rows,
                            self.width,
                            loops,
                            self.element,
                            lambda m, at: left(b, m, unmerged(at)),
                            right,
                            prefetch,
                        )

                    type = ir.VectorType.get([self.width], self.element)
                    sums = self.row_tiles.multiply(e, first, height, multiply, type)
                    self._finish(b, first, height, panel, sums)

    def _left_in_memory(self, shape: Sequence[Index]):  # type: ignore[no-untyped-def]
        """The left factor at `(b, m, k)`, copied to scratch first if reading it is not cheap."""

        def left(b: Index, m: Index, k: Indices) -> Expr:
            return self.contraction.left(b, m, self._k(k))

        k = tuple(map(loop_index, shape))
        sample = left(loop_index(self.batches), loop_index(self.rows), k)
        load = _plain_load(sample)
        if load is not None and all(
            load.offset.stride(i.variable) is not None for i in k if i.variable
        ):
            return left
        copy = self.e.new_buffer([self.batches, self.rows, *shape], sample.type)
        value = Computed(copy.shape, sample.type, lambda at: left(at[0], at[1], at[2:]))
        Nest(
            self.e, [value], [copy], RowPlan(value.probe(), tuple(range(len(copy.shape))), [])
        ).emit()
        return lambda b, m, k: copy.at((b, m, *k))

    def _blocks(self) -> tuple[Index, Index]:
        """Into how many blocks to cut the row tiles and the panels. A pair of blocks is a task."""
        e, machine, tiles = self.e, self.e.machine, self.row_tiles.tiles
        wanted = _TASKS_PER_THREAD * machine.threads
        # The rows of a block are read once for each panel, so they should stay in the L2 cache.
        tile_bytes = self.depth * machine.tile_rows * byte_size(self.element)
        fitting = Index.of(machine.l2_bytes * _L2_SHARE // 16) // (tile_bytes + 1)
        least = tiles.ceildiv(fitting + (_LEAST_TILES if self.is_packed else 64))
        sizes = [n.constant for n in (self.batches, tiles, self.panels, least, self.depth)]
        work = self.batches * self.rows * self.columns * self.depth
        if None in sizes:
            limit = e.minimum(work // (4 * GRAIN) + 1, wanted)
            row_blocks = e.bind(e.index(least))
            column_blocks = e.minimum(limit.ceildiv(self.batches * row_blocks), self.panels)
            spare = limit // (self.batches * column_blocks)
            more = e.minimum(spare, tiles)
            return row_blocks + more - e.minimum(row_blocks, more), e.bind(e.index(column_blocks))
        batches, tile_count, panels, fewest, _ = (max(1, size or 0) for size in sizes)
        wanted = min(wanted, (work.constant or 0) // (4 * GRAIN) + 1)

        def finish_time(blocks: tuple[int, int]) -> float:
            rows, columns = blocks
            count = batches * rows * columns
            largest = (math.ceil(tile_count / rows) + (0.2 if self.is_packed else 2)) * math.ceil(
                panels / columns
            )
            mean = (tile_count / rows + (0.2 if self.is_packed else 2)) * panels / columns
            rounds = math.ceil(count / machine.threads)
            imbalance = 1 + 0.02 * abs(math.log2(count / wanted))
            return (mean * (rounds - 1) + largest) * imbalance if wanted > 1 else count

        choices = [
            (rows, columns)
            for rows in range(fewest, min(tile_count, fewest + wanted) + 1)
            for columns in range(1, min(panels, 2 * wanted) + 1)
        ]
        rows, columns = min(choices, key=finish_time)
        return Index.of(rows), Index.of(columns)

    def _prefetch_next_panel(
        self, start: Load | None, loops: Sequence[Index], trip: Indices, turn: Index, turns: Index
    ) -> None:
        """Spread the fetch of the next panel from memory over the tiles that use this one."""
        if start is None or self.panels == 1 or turns == 1:
            return
        unroll = unroll_factor(loops[-1])
        trips = [*loops[:-1], loops[-1] // unroll]
        line = CACHE_LINE // byte_size(start.type)
        step = self.e.minimum(Index.of(unroll * self.width).ceildiv(turns), line)
        ahead = self.depth * self.width + (turn * product(trips) + linearize(trip, trips)) * step
        self.e.prefetch(start.tensor, start.offset + ahead, level=2)

    def _finish(self, b: Index, first: Index, height: Index, panel: Index, sums: Values) -> None:
        e, result = self.e, self.epilogue.result
        is_float = isinstance(self.element, ir.FloatType)

        def store(n: Index, m: Index, total: ir.Value) -> None:
            row = self.contraction.row(b, m, n)
            (start,) = self.stage.starts(row)
            operands = [total, as_type(e, start, self.element)]
            total = e.apply("arith.addf" if is_float else "arith.addi", self.element, operands)
            total = e.convert(total, result.element) if is_float else total
            self.epilogue.store(e, self.stage.indices(0, row), total)

        def rows(n: Index) -> None:
            for_each_row(
                e,
                sums,
                height,
                lambda row, total: store(n, e.bind(e.index(first + row), self.rows), total),
            )

        for_columns(e, panel, self.width, self.columns, rows)


import os

_L2_SHARE = int(os.environ.get("L2", 8))
_LEAST_TILES = int(os.environ.get("LT", 16))
