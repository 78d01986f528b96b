"""Attention in tiles of a few queries, whose scores never leave the first-level cache."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from mlir import ir
from mlir.dialects import arith

from flowir.kernel.arithmetic import Values, converted, same
from flowir.kernel.expr import Expr, Load
from flowir.kernel.index import ONE, ZERO, Index, Indices, delinearize, product
from flowir.kernel.loops import branch, loop
from flowir.kernel.tensors import Attention, Buffer
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.epilogue import Epilogue, for_each_sum
from flowir.targets.cpu.kernels.packing import pack_panel
from flowir.targets.cpu.kernels.polynomials import larger, softmax_weight
from flowir.targets.cpu.kernels.tasks import share, tasks
from flowir.targets.cpu.kernels.tiles import RowTiles, multiply_tile, register_tile
from flowir.targets.cpu.kernels.vectors import fold_vectors, for_vectors, reduce_lanes
from flowir.targets.host.machine import CACHE_LINE

_TILES_PER_TASK = 12


class AttentionKernel:
    """A worker packs one head's keys and values, then takes runs of query tiles through them."""

    def __init__(self, e: CpuEmitter, stage: Attention, epilogue: Epilogue) -> None:
        self.e, self.stage, self.epilogue = e, stage, epilogue
        *self.heads, queries, self.depth = stage.query.shape
        self.keys, self.features = stage.value.shape[-2:]
        self.tile = register_tile(e.machine, stage.query.element)
        self.element, self.width = self.tile.accumulator, self.tile.columns
        self.vector = ir.VectorType.get([self.width], self.element)
        self.row_tiles = RowTiles(queries, self.tile)
        self.key_panels = self.keys.ceildiv(self.width)
        self.value_panels = self.features.ceildiv(self.width)

    def emit(self) -> None:
        e, threads, rows = self.e, self.e.machine.threads, self.tile.rows

        def scratch(*shape: Index | int) -> Buffer:
            return e.new_buffer([threads, *shape], self.element)

        self.packed_keys = scratch(self.key_panels, self.depth, self.width)
        self.packed_values = scratch(self.value_panels, self.keys, self.width)
        self.queries = scratch(rows, self.depth.ceildiv(self.width) * self.width)
        # The spare panel keeps long rows from falling in the same cache sets, and holds their sums.
        self.scores = scratch(rows, (self.key_panels + 1) * self.width)

        heads, tiles = product(self.heads), self.row_tiles.tiles
        # Short tasks even the threads out, and cost little: a worker's next has the same head.
        parts = tiles.ceildiv(_TILES_PER_TASK) if threads > 1 else ONE
        packed = e.new_buffer([threads, CACHE_LINE // 8], ir.IndexType.get())
        with loop(e, Index.of(threads)) as worker:
            e.store(packed, packed.offset((worker, ZERO)), e.index(heads))
        with tasks(e, heads * parts, with_scratch=True) as (task, self.worker):
            head = e.bind(e.index(task // parts), heads)
            self.head = delinearize(head, self.heads)
            place = packed.offset((self.worker, ZERO))
            branch(e, e.compare("ne", e.bind(e.load(packed, place)), head), self._pack)
            e.store(packed, place, e.index(head))
            with share(e, tiles, task - head * parts, parts) as tile:
                first, height = self.row_tiles.span(e, tile)
                self._score(first, height)
                self._soften(first, height)
                self._mix(first, height)

    def _pack(self) -> None:
        e, stage = self.e, self.stage

        def pack(scratch: Buffer, columns: Index, source: Callable[[Index, Index], Expr]) -> None:
            with loop(e, scratch.shape[1]) as panel:
                pack_panel(e, scratch, (self.worker, panel), panel * self.width, columns, source)

        pack(self.packed_keys, self.keys, lambda k, n: stage.key.at((*self.head, n, k)))
        pack(self.packed_values, self.features, lambda k, n: stage.value.at((*self.head, k, n)))

    def _multiply(self, height: Index, left: Buffer, right: Buffer, panel: Index) -> Values:
        def row_at(row: Index, k: Indices) -> Expr:
            return left.at((self.worker, row, *k))

        def column_at(k: Indices, lane: Index) -> Expr:
            return right.at((self.worker, panel, *k, lane))

        sums = partial(multiply_tile, self.e, self.tile, [right.shape[2]], row_at, column_at, None)
        return self.row_tiles.multiply(self.e, ZERO, height, sums)

    def _score(self, first: Index, height: Index) -> None:
        e = self.e
        with loop(e, height) as row:

            def copy(k: Index) -> None:
                query = e.value_as(self.stage.query.at((*self.head, first + row, k)), self.element)
                e.store(self.queries, self.queries.offset((self.worker, row, k)), query)

            for_vectors(e, self.depth, self.width, copy)
        with loop(e, self.key_panels) as panel:
            sums = self._multiply(height, self.queries, self.packed_keys, panel)
            with e.lanes(self.width) as lane:
                for number, value in enumerate(sums):
                    e.store(
                        self.scores,
                        self._score_at(Index.of(number), panel * self.width + lane),
                        value,
                    )

    def _score_at(self, row: Index, key: Index) -> Index:
        return self.scores.offset((self.worker, row, key))

    def _soften(self, first: Index, height: Index) -> None:
        """Turn scores into weights, and leave the reciprocal of each row's sum behind the row."""
        e, stage, element = self.e, self.stage, self.element
        spare = self.key_panels * self.width

        def fold(
            start: float, step: Callable[[Index], ir.Value], combine: Callable[..., ir.Value]
        ) -> ir.Value:
            (lanes,) = fold_vectors(
                e,
                self.keys,
                self.width,
                [e.constant(start, self.vector)],
                lambda key, held: [combine(step(key), held[0])],
            )
            return reduce_lanes(lanes, combine)

        def bias(key: Index) -> ir.Value:
            offset = self._score_at(row, key)
            score, scale = e.load(self.scores, offset), e.spread(e.value_as(stage.scale, element))
            score = same("arith.mulf", score, scale)
            if stage.mask is not None:
                mask = e.value_as(stage.mask.at((*self.head, first + row, key)), element)
                score = same("arith.addf", score, e.spread(mask))
            self._store_whole(offset, score)
            return score

        def weigh(key: Index) -> ir.Value:
            offset = self._score_at(row, key)
            shifted = same("arith.subf", e.load(self.scores, offset), e.spread(top))
            is_single = isinstance(element, ir.F32Type)
            weight = softmax_weight(e, shifted, False) if is_single else same("math.exp", shifted)
            self._store_whole(offset, weight)
            return weight

        # Two loops, so that the rows' horizontal reductions overlap. A NaN is lost by the maximum,
        # and found again by the weights.
        with loop(e, height) as row:
            e.store(self.scores, self._score_at(row, spare), fold(-math.inf, bias, larger))
        with loop(e, height) as row:
            top = e.load(self.scores, self._score_at(row, spare))
            zero = e.constant(0, element)
            if stage.zero_masked_rows:
                is_masked = arith.cmpf(arith.CmpFPredicate.OEQ, top, e.constant(-math.inf, element))
                top = same("arith.select", is_masked, zero, top)
            total = fold(0, weigh, lambda left, right: same("arith.addf", left, right))
            is_empty = arith.cmpf(arith.CmpFPredicate.OEQ, total, zero)
            inverse = same("arith.divf", e.constant(1, element), total)
            e.store(
                self.scores,
                self._score_at(row, spare),
                same("arith.select", is_empty, zero, inverse),
            )

    def _store_whole(self, offset: Index, value: ir.Value) -> None:
        """Rows are padded to whole vectors, which spares the last one a masked store."""
        with self.e.scope():
            self.e.mask = None
            self.e.store(self.scores, offset, value)

    def _mix(self, first: Index, height: Index) -> None:
        e = self.e
        with loop(e, self.value_panels) as panel:
            sums = self._multiply(height, self.scores, self.packed_values, panel)

            def store(feature: Index, row: Index, total: ir.Value) -> None:
                spare = self._score_at(row, self.key_panels * self.width)
                value = same("arith.mulf", total, e.spread(e.value(Load(self.scores, spare))))
                value = converted(value, self.epilogue.result.element)
                query = e.bind(e.index(first + row), self.row_tiles.count)
                self.epilogue.store(e, (*self.head, query, feature), value)

            for_each_sum(e, sums, height, panel, self.features, store)
