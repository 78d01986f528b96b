"""Matrix products and convolutions.

A register tile sums over the whole depth, so its epilogue runs once, from registers. The right
factor is read in panels of one tile's width, packed at compile time if it is constant. The left
factor is read where it lies, one broadcast element at a time, so a convolution needs no im2col.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir

from flowir.ir.generics import CASTS
from flowir.kernel.analysis import Contraction
from flowir.kernel.emit import Values
from flowir.kernel.expr import Apply, Checked, Expr, Guarded, Load, find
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
from flowir.kernel.loops import loop
from flowir.kernel.tensors import Buffer, Computed
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.kernels.blocking import Blocking
from flowir.targets.cpu.kernels.emitter import CpuEmitter, widened
from flowir.targets.cpu.kernels.nests import store_rows
from flowir.targets.cpu.kernels.tasks import share, tasks
from flowir.targets.cpu.kernels.tiles import (
    Epilogue,
    Panel,
    RowTiles,
    as_type,
    for_columns,
    for_each_row,
    multiply_tile,
    pack_panel,
    unroll_factor,
)
from flowir.targets.cpu.kernels.vectors import is_regular, mergeable
from flowir.targets.cpu.machine import CACHE_LINE

_FAR, _MANY_PANELS = 128, 8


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
        self.shape = [self.stage.depth[loop] for loop in self.order]
        self.vector = ir.VectorType.get([self.width], self.element)
        self.left_copy: Buffer | None = None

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

    @property
    def needs_scratch(self) -> bool:
        return not (self.is_packed and self._is_left_plain())

    def _left(self, b: Index, m: Index, k: Indices) -> Expr:
        if self.left_copy is not None:
            return self.left_copy.at((b, m, *k))
        return self.contraction.left(b, m, self._k(k))

    def _is_left_plain(self) -> bool:
        """Whether an element of the left factor costs no more than a load."""
        k = tuple(map(loop_index, self.shape))
        load = _plain_load(self._left(loop_index(self.batches), loop_index(self.rows), k))
        if load is None or not all(is_regular([load], index.variable) for index in k):
            return False
        # A transposed factor takes a cache line for each step, which many panels would repeat.
        stride = load.offset.stride(k[-1].variable) if k[-1].variable else ZERO
        is_crosswise = stride is not None and (stride.constant or 0) >= _FAR and len(k) == 1
        return not (is_crosswise and (self.panels.constant or 0) >= _MANY_PANELS)

    def _copy_left(self) -> None:
        shape = (self.batches, self.rows, *self.shape)
        element = self._left(ZERO, ZERO, (ZERO,) * len(self.shape)).type
        copy = self.e.new_buffer(shape, element)
        value = Computed(shape, element, lambda at: self._left(at[0], at[1], at[2:]))
        store_rows(self.e, [value], [copy])
        self.left_copy = copy

    def _merge_loops(self) -> None:
        """Run as one loop the innermost loops along which both factors are contiguous."""

        def factors(k: Indices) -> list[Expr]:
            b, m, n = map(loop_index, (self.batches, self.rows, self.columns))
            right = [self.contraction.right(b, self._k(k), n)] if self.is_packed else []
            return [self._left(b, m, k), *right]

        outer = len(self.shape) - mergeable(self.shape, factors)
        self.loops = [*self.shape[:outer], product(self.shape[outer:])]

    def _unmerged(self, at: Indices) -> Indices:
        return (*at[:-1], *delinearize(at[-1], self.shape[len(at) - 1 :]))

    def emit(self) -> None:
        e, tiles = self.e, self.row_tiles.tiles
        if not self._is_left_plain():
            self._copy_left()
        self._merge_loops()
        shape = (e.machine.threads, self.depth, self.width)
        scratch = None if self.is_packed else e.new_buffer(shape, self.element)
        tile_bytes = self.depth * e.machine.tile_rows * byte_size(self.element)
        work = self.batches * self.rows * self.columns * self.depth
        blocking = Blocking(self.batches, tiles, self.panels, tile_bytes, work, self.is_packed)
        row_blocks, column_blocks = blocking.choose(e)
        grid = (self.batches, column_blocks, row_blocks)
        with tasks(e, product(grid), scratch is not None) as (task, worker):
            b, column_block, row_block = delinearize(task, grid)
            b = e.bind(e.index(b), self.batches) if b != 0 else b
            with share(e, self.panels, column_block, column_blocks) as panel:
                right = self._panel(b, panel, scratch, worker)
                with share(e, tiles, row_block, row_blocks) as tile:
                    turn, turns = tile - row_block * tiles // row_blocks, tiles // row_blocks
                    prefetch = partial(self._prefetch_next_panel, right, turn, turns)
                    self._tile(b, tile, panel, right, prefetch)

    def _panel(self, b: Index, panel: Index, scratch: Buffer | None, worker: Index) -> Panel:
        """Pack a panel if it is not stored as one. The result gives its element at `(k, lane)`."""
        first = panel * self.width

        def source(k: Indices, n: Index) -> Expr:
            return self.contraction.right(b, self._k(k), n)

        if scratch is None:
            return lambda at, lane: source(self._unmerged(at), first + lane)
        pack_panel(
            self.e,
            scratch,
            (worker,),
            first,
            self.columns,
            lambda k, n: source(delinearize(k, self.shape), n),
        )
        return lambda at, lane: scratch.at((worker, linearize(at, self.loops), lane))

    def _tile(
        self, b: Index, tile: Index, panel: Index, right: Panel, prefetch: Callable[[Indices], None]
    ) -> None:
        e = self.e
        first, height = self.row_tiles.span(e, tile)

        def left(m: Index, at: Indices) -> Expr:
            return self._left(b, m, self._unmerged(at))

        def multiply(rows: list[Index]) -> Values:
            return multiply_tile(e, rows, self.vector, self.loops, left, right, prefetch)

        self._prefetch_epilogue(b, first, height, panel * self.width)
        sums = self.row_tiles.multiply(e, first, height, multiply, self.vector)
        self._finish(b, first, height, panel, sums)

    def _prefetch_next_panel(self, right: Panel, turn: Index, turns: Index, trip: Indices) -> None:
        """Spread the fetch of the next panel from memory over the tiles that use this one."""
        start = _plain_load(right((ZERO,) * len(self.loops), ZERO))
        if start is None or not self.is_packed or self.panels == 1 or turns == 1:
            return
        unroll = unroll_factor(self.loops[-1])
        trips = [*self.loops[:-1], self.loops[-1] // unroll]
        line = CACHE_LINE // byte_size(start.type)
        step = self.e.minimum(Index.of(unroll * self.width).ceildiv(turns), line)
        ahead = self.depth * self.width + (turn * product(trips) + linearize(trip, trips)) * step
        self.e.prefetch(start.tensor, start.offset + ahead, level=2)

    def _prefetch_epilogue(self, b: Index, first: Index, height: Index, column: Index) -> None:
        """Fetch the result's lines, and those of a residual, while the tile is being summed."""
        e, line = self.e, CACHE_LINE // byte_size(self.element)
        with loop(e, height) as row:
            m, lane = e.bind(e.index(first + row), self.rows), Var(Index.of(self.width))
            loops = self.contraction.row(b, m, column + Index.of(lane))
            indices = self.stage.indices(0, loops)
            exprs = [self.epilogue.expr(indices), *self.stage.starts(loops)]
            store = Load(self.epilogue.buffer, self.epilogue.offset(indices))
            for access in [*find(Load, *exprs, skip=(Guarded, Checked)), store]:
                if access.offset.stride(lane) == 1 and m.variable in access.variables:
                    for at in range(0, self.width, line):
                        offset = access.offset - Index.of(lane) + at
                        e.prefetch(
                            access.tensor,
                            offset,
                            level=1,
                            to_write=access is store,
                        )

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
