"""Attention with an online softmax: the scores of one tile at a time, in shared memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, gpu, nvvm

from flowir.kernel.arithmetic import Values, converted, same
from flowir.kernel.expr import Checked, find
from flowir.kernel.index import ZERO, Index, Indices, delinearize, product
from flowir.kernel.loops import branch, fold
from flowir.kernel.register_tile import RegisterTile
from flowir.kernel.tensors import Attention
from flowir.support.dtypes import byte_size
from flowir.targets.cuda.kernels.access import Output, estimate
from flowir.targets.cuda.kernels.contraction import place_epilogue, unextended
from flowir.targets.cuda.kernels.cores import Core, choose_core, plain_core, tile_size
from flowir.targets.cuda.kernels.emitter import DeviceEmitter
from flowir.targets.cuda.kernels.tiles import Factor, Tile

_FEW_TILES = Index.of(2)
"""So few tiles of keys are not worth a search for those that the mask hides."""


@dataclass(frozen=True)
class AttentionKernel:
    stage: Attention
    outputs: Sequence[Output]
    tf32: bool

    def _core(self) -> tuple[type[Core], RegisterTile]:
        stage, total = self.stage, self.stage.results[0].element
        tensors = [stage.query, stage.key, stage.value, *filter(None, [stage.mask])]
        elements = [tensor.at(tensor.probe()) for tensor in tensors]
        # A thread that fails a check leaves the kernel, and mma.sync needs its whole warp.
        if find(Checked, *elements, stage.scale):
            return plain_core(total)
        return choose_core(stage.query.element, stage.key.element, total, self.tf32)

    def emit(self, e: DeviceEmitter) -> None:
        stage, (result,) = self.stage, self.stage.results
        if result.size == 0:
            return
        *batch, rows, width = result.shape
        kind, unit = self._core()
        height, keys = (tile_size(estimate(n), 64) for n in (rows, stage.key.shape[-2]))
        across = tile_size(estimate(width), 128 if byte_size(unit.left) <= 4 else 64)
        grid = product(batch), rows.ceildiv(height), width.ceildiv(across)
        with e.launch(product(grid), kind.threads):
            b, down, along = map(e.named, delinearize(e.block, grid), grid)
            head, corner = delinearize(b, batch), (down * height, along * across)
            cores = kind(e, unit, (height, keys)), kind(e, unit, (height, across))
            _Block(e, stage, head, corner, *cores).run().write_out(
                corner,
                (rows, width),
                result,
                lambda m, n: place_epilogue(self.outputs, result, (*head, m, n)),
                lambda m, n, value: converted(value, result.element),
            )


@dataclass
class _Block:
    """One tile of the result, which takes in the keys one tile at a time."""

    e: DeviceEmitter
    stage: Attention
    head: Indices
    corner: tuple[Index, Index]
    scoring: Core
    mixing: Core

    def __post_init__(self) -> None:
        stage, head = self.stage, self.head
        self.key_count = stage.key.shape[-2]
        self.queries, self.keys = (
            Factor(lambda i, k, t=t: unextended(t.at((*head, i, k))), t.shape[-2:])  # type: ignore[misc, arg-type]
            for t in (stage.query, stage.key)
        )
        self.values = Factor(
            lambda n, k: unextended(stage.value.at((*head, k, n))),
            (stage.value.shape[-1], self.key_count),
        )
        self.type = self.scoring.unit.accumulator
        self.height, self.step = self.scoring.shape
        # For the softmax, each row of the tile belongs to a few neighbouring threads.
        self.members = self.e.threads // self.height
        self.row, self.member = self.e.thread // self.members, self.e.thread % self.members
        self.places = self.mixing.places(True, self.values.is_k_major)
        self.row_factors = self.e.shared(self.height, self.type)

    def _number(self, value: float) -> ir.Value:
        return self.e.constant(value, self.type)

    def run(self) -> Tile:
        e, start = self.e, [self._number(-math.inf), self._number(0), *self.mixing.zeros()]
        first, count = self._visible_tiles()
        _, total, *sums = fold(e, count, start, lambda n, held: self._take_keys(first + n, held))
        # With no key at all the result is an empty sum. A row that is all masked is 0 / 0.
        is_empty = e.compare("eq", self.key_count, 0)
        if self.stage.zero_masked_rows:
            is_empty = arith.cmpf(arith.CmpFPredicate.OEQ, total, self._number(0))
        total = arith.select(is_empty, self._number(1), total)
        self._publish(arith.divf(self._number(1), total))
        return self.mixing.spill(self._scaled(sums), self.places)

    def _visible_tiles(self) -> tuple[Index, Index]:
        """The first tile of keys that the mask lets a row of this block see, and how many follow.

        So a cache costs what is filled of it, and a causal mask saves half the work.
        """
        e, mask, tiles = self.e, self.stage.mask, self.key_count.ceildiv(self.step)
        if mask is None or (_FEW_TILES - tiles).is_natural():
            return ZERO, tiles
        *_, row, key = probe = mask.probe()
        variables = mask.at(probe).variables
        if key.variable not in variables:
            return ZERO, tiles
        rows = mask.shape[-2]
        height = e.minimum(rows - self.corner[0], self.height if row.variable in variables else 1)

        def widened(left: Values, right: Values) -> Values:
            return [arith.minsi(left[0], right[0]), arith.maxsi(left[1], right[1])]

        def look_at_row(number: Index, held: Values) -> Values:
            def look(key: Index, held: Values) -> Values:
                value = e.value(mask.at((*self.head, e.named(self.corner[0] + number, rows), key)))
                is_seen = arith.cmpf(
                    arith.CmpFPredicate.UNE, value, e.constant(-math.inf, value.type)
                )
                wider = widened(held, [e.index(key // self.step + n) for n in (0, 1)])
                return [arith.select(is_seen, new, old) for new, old in zip(wider, held)]

            return e.share_out(self.key_count, e.thread, e.threads, look, held, unroll=False)

        span = fold(e, height, [e.index(tiles), e.index(ZERO)], look_at_row)
        first, end = e.across(span, e.threads, widened)
        return e.bind(first), e.bind(arith.maxsi(arith.subi(end, first), e.index(ZERO)))

    def _publish(self, factor: ir.Value) -> None:
        """Pass a factor for each row from the softmax's threads to those that hold the sums."""
        with self.e.where(self.e.compare("eq", self.member, 0)):
            self.e.store(self.row_factors, self.row, factor)
        gpu.barrier()

    def _scaled(self, sums: Values) -> Values:
        rows = dict.fromkeys(row for row, _ in self.places)
        factors = {row: self.e.load(self.row_factors, row) for row in rows}
        return [arith.mulf(value, factors[row]) for value, (row, _) in zip(sums, self.places)]

    def _take_keys(self, number: Index, held: Values) -> Values:
        e, (highest, total, *sums) = self.e, held
        first, element = number * self.step, self.mixing.element
        with e.shared_scope():
            values = Tile(e, (self.mixing.shape[1], self.step), element, self.values.is_k_major)
            values.fill(self.values, (self.corner[1], first))
            nvvm.cp_async_commit_group()
            scores = self.scoring.multiply(self.queries, self.keys, (self.corner[0], first))
            weights = scores if element == self.type else Tile(e, scores.shape, element)

            def score(column: Index, held: Values) -> Values:
                value = self._score(scores.load(self.row, column), first + column)
                scores.store(self.row, column, value)
                return [arith.maximumf(held[0], value)]

            def weigh(column: Index, held: Values) -> Values:
                weight = same("math.exp", arith.subf(scores.load(self.row, column), shift))
                weights.store(self.row, column, weight)
                return [arith.addf(held[0], weight)]

            (peak,) = self._over_row(score, highest, "arith.maximumf")
            # While a row is all masked, -inf minus -inf must not turn it into NaN.
            is_masked = arith.cmpf(arith.CmpFPredicate.OEQ, peak, self._number(-math.inf))
            shift = arith.select(is_masked, self._number(0), peak)
            (added,) = self._over_row(weigh, self._number(0), "arith.addf")
            shrink = same("math.exp", arith.subf(highest, shift))
            nvvm.cp_async_wait_group(0)
            self._publish(shrink)
            sums = list(self.mixing.step(weights, values, ZERO, self._scaled(sums)))
            gpu.barrier()
        return [peak, same("math.fma", total, shrink, added), *sums]

    def _over_row(
        self, visit: Callable[[Index, Values], Values], start: ir.Value, combiner: str
    ) -> Values:
        part = self.e.share_out(
            Index.of(self.step), self.member, self.members, visit, [start], False
        )
        return self.e.butterfly(part, self.members, lambda a, b: [same(combiner, a[0], b[0])])

    def _score(self, dot: ir.Value, key: Index) -> ir.Value:
        e, stage = self.e, self.stage
        limits = (self.corner[0] + self.row, stage.query.shape[-2]), (key, self.key_count)

        def inside() -> Values:
            value = arith.mulf(dot, converted(e.value(stage.scale), self.type))
            value = e.capped(value, stage.softcap)
            if stage.mask is None:
                return [value]
            mask = stage.mask.at((*self.head, *(e.named(*limit) for limit in limits)))
            return [arith.addf(value, converted(e.value(mask), self.type))]

        is_inside = e.below(*limits)
        if is_inside is None:
            return inside()[0]
        return branch(e, is_inside, inside, lambda: [self._number(-math.inf)], [self.type])[0]
