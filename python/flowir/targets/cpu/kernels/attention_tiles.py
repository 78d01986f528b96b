"""Attention in tiles of a few queries, whose scores never leave the first-level cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from mlir import ir

from flowir.kernel.arithmetic import Values, converted, same
from flowir.kernel.expr import Expr, Load
from flowir.kernel.index import ONE, ZERO, Index, Indices, delinearize, product
from flowir.kernel.loops import branch, loop
from flowir.kernel.tensors import Attention, Buffer
from flowir.targets.cpu.kernels import attention_softmax as softmax
from flowir.targets.cpu.kernels.attention_keys import VisibleKeys, group_size
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.epilogue import Epilogue, for_each_sum
from flowir.targets.cpu.kernels.packing import pack_panel
from flowir.targets.cpu.kernels.tasks import share, tasks
from flowir.targets.cpu.kernels.tiles import RowTiles, fitting_tile, multiply_tile, register_tile
from flowir.targets.cpu.kernels.vectors import for_vectors
from flowir.targets.host.machine import CACHE_LINE

_TILES_PER_TASK = 12


class _Front(Buffer):
    """The first rows of each panel of a buffer."""

    def __init__(self, e: CpuEmitter, whole: Buffer, rows: Index) -> None:
        super().__init__((*whole.shape[:-2], rows, whole.shape[-1]), whole.element)
        self._whole, e.buffers[self] = whole, e.buffers[whole]

    def offset(self, indices: Sequence[Index]) -> Index:
        return self._whole.offset(indices)


class QueryTiles:
    """A worker packs one group's keys and values, then takes runs of query tiles through them.

    Making this allocates its scratch.
    """

    def __init__(self, e: CpuEmitter, stage: Attention, epilogue: Epilogue) -> None:
        self.e, self.stage, self.epilogue = e, stage, epilogue
        *self.heads, queries, self.depth = stage.query.shape
        self.keys, self.features = stage.value.shape[-2:]
        widest = register_tile(e.machine, stage.query.element)
        # A little waste at the end of a long row of keys costs less than narrow tiles would.
        few_keys = min(self.keys.constant or widest.columns, widest.columns)
        tiles = [fitting_tile(widest, n, e.machine) for n in (few_keys, self.features.constant)]
        threads, rows = e.machine.threads, min(tile.rows for tile in tiles)
        self.key_tile, self.value_tile = (replace(tile, rows=rows) for tile in tiles)
        self.element, self.width = widest.accumulator, self.key_tile.columns
        self.row_tiles = RowTiles(queries, self.key_tile)
        self.key_panels = self.keys.ceildiv(self.width)
        self.value_panels = self.features.ceildiv(self.value_tile.columns)

        def scratch(*shape: Index | int) -> Buffer:
            return e.new_buffer([threads, *shape], self.element)

        self.packed_keys = scratch(self.key_panels, self.depth, self.width)
        self.packed_values = scratch(self.value_panels, self.keys, self.value_tile.columns)
        self.queries = scratch(rows, self.depth.ceildiv(self.width) * self.width)
        # The spare panel keeps long rows from falling in the same cache sets, and holds their sums.
        self.scores = scratch(rows, (self.key_panels + 1) * self.width)
        self.packed = e.new_buffer([threads, CACHE_LINE // 8], ir.IndexType.get())

    def emit(self, visible: VisibleKeys) -> None:
        e, threads, packed = self.e, self.e.machine.threads, self.packed
        members, filled = group_size(self.stage), visible.end()
        heads, tiles = product(self.heads), self.row_tiles.tiles
        # Short tasks even the threads out, and cost little: a worker's next has the same head.
        parts = tiles.ceildiv(_TILES_PER_TASK) if threads > 1 else ONE
        with loop(e, Index.of(threads)) as worker:
            e.store(packed, packed.offset((worker, ZERO)), e.index(heads))
        with tasks(e, heads * parts, with_scratch=True) as (task, self.worker):
            head = e.bind(e.index(task // parts), heads)
            self.head = delinearize(head, self.heads)
            place = packed.offset((self.worker, ZERO))
            is_new = e.compare("ne", e.bind(e.load(packed, place)), head // members)
            branch(e, is_new, partial(self._pack, filled))
            e.store(packed, place, e.index(head // members))
            with share(e, tiles, task - head * parts, parts) as tile:
                first, height = self.row_tiles.span(e, tile)
                start, end = visible.span(height, lambda row: (*self.head, first + row))
                self.first_panel = start // self.width
                self.seen = end - self.first_panel * self.width
                if start != 0:
                    self.seen = e.bind(e.index(self.seen))
                self._score(first, height)
                self._soften(first, height)
                self._mix(first, height)

    def _pack(self, filled: Index) -> None:
        e, stage = self.e, self.stage

        def pack(scratch: Buffer, columns: Index, source: Callable[[Index, Index], Expr]) -> None:
            width = scratch.shape[-1]
            with loop(e, columns.ceildiv(width)) as panel:
                pack_panel(e, scratch, (self.worker, panel), panel * width, columns, source)

        values = _Front(e, self.packed_values, filled)
        pack(self.packed_keys, filled, lambda k, n: stage.key.at((*self.head, n, k)))
        pack(values, self.features, lambda k, n: stage.value.at((*self.head, k, n)))

    def _multiply(
        self, height: Index, left: Buffer, right: Buffer, panel: Index, start: Index, depth: Index
    ) -> Values:
        def row_at(row: Index, k: Indices) -> Expr:
            return left.at((self.worker, row, *k))

        def column_at(k: Indices, lane: Index) -> Expr:
            return right.at((self.worker, panel, start + k[0], lane))

        tile = self.key_tile if right is self.packed_keys else self.value_tile
        sums = partial(multiply_tile, self.e, tile, [depth], row_at, column_at, None)
        return replace(self.row_tiles, tile=tile).multiply(self.e, ZERO, height, sums)

    def _score(self, first: Index, height: Index) -> None:
        e = self.e
        with loop(e, height) as row:

            def copy(k: Index) -> None:
                query = e.value_as(self.stage.query.at((*self.head, first + row, k)), self.element)
                e.store(self.queries, self.queries.offset((self.worker, row, k)), query)

            for_vectors(e, self.depth, self.width, copy)
        with loop(e, self.seen.ceildiv(self.width)) as panel:
            keys = self.packed_keys, self.first_panel + panel, ZERO, self.depth
            sums = self._multiply(height, self.queries, *keys)
            with e.lanes(self.width) as lane:
                for number, value in enumerate(sums):
                    place = self._score_at(Index.of(number), panel * self.width + lane)
                    e.store(self.scores, place, value)

    def _score_at(self, row: Index, key: Index) -> Index:
        return self.scores.offset((self.worker, row, key))

    def _soften(self, first: Index, height: Index) -> None:
        """Turn scores into weights, and leave the reciprocal of each row's sum behind the row."""
        e, spare = self.e, self.key_panels * self.width

        def scores(row: Index) -> softmax.ScoreRow:
            span = self.first_panel * self.width, self.seen
            return softmax.ScoreRow(
                e, self.stage, self.scores, (self.worker, row), *span, self.width
            )

        # Two loops, so that the rows' horizontal reductions overlap.
        with loop(e, height) as row:
            top = scores(row).bias((*self.head, first + row))
            e.store(self.scores, self._score_at(row, spare), top)
        with loop(e, height) as row:
            top = e.load(self.scores, self._score_at(row, spare))
            if self.stage.zero_masked_rows:
                top = softmax.zero_if_hidden(e, top)
            inverse = softmax.reciprocal_or_zero(e, scores(row).weigh(top))
            e.store(self.scores, self._score_at(row, spare), inverse)

    def _mix(self, first: Index, height: Index) -> None:
        e = self.e
        with loop(e, self.value_panels) as panel:
            values = self.packed_values, panel, self.first_panel * self.width, self.seen
            sums = self._multiply(height, self.scores, *values)

            def store(feature: Index, row: Index, total: ir.Value) -> None:
                spare = self._score_at(row, self.key_panels * self.width)
                value = same("arith.mulf", total, e.spread(e.value(Load(self.scores, spare))))
                value = converted(value, self.epilogue.result.element)
                query = e.bind(e.index(first + row), self.row_tiles.count)
                self.epilogue.store(e, (*self.head, query, feature), value)

            for_each_sum(e, sums, height, panel, self.features, store)
