"""Exact products of bytes on CPUs whose fastest instruction for them saturates at 16 bits.

Most activations are small. So the left factor is looked over once, a run of 16 along the depth at a
time, and a tile sums each run in the fastest way that no weight could overflow with its rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from mlir import ir
from mlir.dialects import arith, vector

from flowir.kernel.arithmetic import Values, converted, same
from flowir.kernel.expr import Expr, Load, Tensor, find
from flowir.kernel.index import ZERO, Index, Indices
from flowir.kernel.loops import branch, fold, fold_nest
from flowir.kernel.register_tile import RUN
from flowir.targets.cpu.kernels.dot_products import ShortTile, reinterpreted
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.operands import left_fragment, right_fragment, word_type
from flowir.targets.cpu.kernels.tasks import parallel_loop
from flowir.targets.cpu.kernels.tiles import Panel, zeros
from flowir.targets.host.machine import CACHE_LINE

# What could overflow. A run's risk has a byte of these for each half of a word.
_WHOLE_RUN, _ONE_PAIR = 1, 2
# The most that the left numbers of one sign may sum to, in a 16-bit lane. Unsigned ones meet
# weights down to -128, and signed ones weights up to 255. A signed 127 may stand for more.
_UNSIGNED_LIMIT, _SIGNED_LIMIT = 255, 126

_Left = Callable[[Index, Indices], Expr]


def _integer(width: int) -> ir.Type:
    return ir.IntegerType.get_signless(width)


class ShortSums:
    """Making this emits the look over `left`, in which each run starts at a multiple of `RUN`."""

    def __init__(self, e: CpuEmitter, tile: ShortTile, left: Tensor) -> None:
        self.e, self.tile, self._left = e, tile, left
        self._is_signed = tile.left.width > 8
        runs, width = left.size // RUN, e.machine.lanes
        self._risks = e.new_buffer([runs], _integer(16))
        # With a gap after each row, LLVM does not call `memset` to clear them.
        shape = e.machine.threads, tile.rows, tile.columns + CACHE_LINE // 4
        self._totals = e.new_buffer(shape, tile.accumulator)
        self._bytes = e.new_buffer([left.size], _integer(8)) if self._is_signed else left
        if runs // width != 0:
            with parallel_loop(e, runs // width, Index.of(2 * width * RUN)) as block:
                self._look_over(block * width, width)
        fold(e, runs % width, [], lambda run, _: self._look_over(runs - runs % width + run, 1))

    def _look_over(self, first: Index, runs: int) -> Values:
        e = self.e
        with e.lanes(runs * RUN) as lane:
            numbers = e.load(self._left, first * RUN + lane)
            sizes, limit = [numbers], _UNSIGNED_LIMIT
            if self._is_signed:
                numbers = same("arith.maxsi", numbers, e.constant(-128, numbers.type))
                numbers = same("arith.minsi", numbers, e.constant(127, numbers.type))
                numbers = converted(numbers, _integer(8))
                e.store(self._bytes, first * RUN + lane, numbers)
                above = same("arith.maxsi", numbers, e.constant(0, numbers.type))
                sizes, limit = [above, same("arith.subi", above, numbers)], _SIGNED_LIMIT

        def risk(code: int, sums: ir.Value) -> ir.Value:
            is_over = arith.cmpi(arith.CmpIPredicate.sgt, sums, e.constant(limit, sums.type))
            return same("arith.select", is_over, *(e.constant(n, sums.type) for n in (code, 0)))

        pairs, larger = list(map(self._pair_sums, sizes)), partial(same, "arith.maxsi")
        totals = reduce(larger, [_over_runs("arith.addi", each) for each in pairs])
        peaks = _over_runs("arith.maxsi", reduce(larger, pairs))
        risks = same("arith.ori", risk(_WHOLE_RUN, totals), risk(_ONE_PAIR, peaks))
        with e.lanes(runs) as lane:
            both = reinterpreted(converted(risks, _integer(8)), _integer(16))
            e.store(self._risks, first + lane, both)
        return []

    def _pair_sums(self, bytes: ir.Value) -> ir.Value:
        shorts = reinterpreted(bytes, _integer(16))
        low = same("arith.andi", shorts, self.e.constant(255, shorts.type))
        return same("arith.addi", low, same("arith.shrui", shorts, self.e.constant(8, shorts.type)))

    def multiply(
        self,
        worker: Index,
        depth: Sequence[Index],
        left: _Left,
        right: Panel,
        each_trip: Callable[[Indices], None],
        rows: Sequence[Index],
    ) -> Values:
        """As `multiply_tile` does. `left` gives loads of the tensor that was looked over."""
        e, tile = self.e, self.tile

        def add_run(trip: Indices, _: Values) -> Values:
            def at(k: Index) -> Indices:
                return (*trip[:-1], trip[-1] * RUN + k)

            def words(step: Index) -> ir.Value:
                return right_fragment(e, tile, lambda k, n: right(at(step * tile.depth + k), n))

            each_trip(trip)
            firsts = [find(Load, left(row, at(ZERO)))[0].offset for row in rows]
            with e.lanes(tile.columns) as lane:
                self._add_run(places(lane), firsts, words)
            return []

        def places(lane: Index) -> list[Index]:
            return [self._totals.offset((worker, Index.of(n), lane)) for n in range(len(rows))]

        with e.lanes(tile.columns) as lane:
            for place in places(lane):
                e.store(self._totals, place, zeros(e, tile))
        fold_nest(e, [*depth[:-1], depth[-1] // RUN], [], add_run)
        with e.lanes(tile.columns) as lane:
            return [e.load(self._totals, place) for place in places(lane)]

    def _add_run(
        self, places: Sequence[Index], firsts: Sequence[Index], words: Callable[[Index], ir.Value]
    ) -> None:
        """Add to each row's totals the products of its run, which starts at one of `firsts`."""
        e, tile, steps = self.e, self.tile, RUN // self.tile.depth
        risks = [e.load(self._risks, first // RUN) for first in firsts]
        risk = reduce(partial(same, "arith.ori"), risks)

        def is_free_of(code: int) -> ir.Value:
            found = same("arith.andi", risk, e.constant(code * 0x101, risk.type))
            return arith.cmpi(arith.CmpIPredicate.eq, found, e.constant(0, risk.type))

        def whole() -> None:
            # Row by row, so that the registers can hold all of the run's weights.
            columns = [words(Index.of(step)) for step in range(steps)]
            for place, first in zip(places, firsts):
                sums: Values = [zeros(e, tile)]
                for step, column in enumerate(columns):
                    left = self._left_words(first + step * tile.depth)
                    sums = tile.whole.instruction([left], [column], sums)
                total = same("arith.addi", e.load(self._totals, place), tile.whole.finish(sums[0]))
                e.store(self._totals, place, total)

        def in_pairs(step: Index, sums: Values) -> Values:
            left = ([self._left_words(first + step * tile.depth)] for first in firsts)
            return tile.step(left, [[words(step)]], sums)

        def wide(step: Index, sums: Values) -> Values:
            bytes = words(step)
            for half in (0, 1):
                left = ([self._left_words(first + step * tile.depth, half)] for first in firsts)
                sums = tile.wide.step(
                    left, [[self._widened(bytes, half, not self._is_signed)]], sums
                )
            return sums

        def step_by_step(step: Callable[[Index, Values], Values]) -> None:
            totals = [e.load(self._totals, place) for place in places]
            for place, total in zip(places, fold(e, Index.of(steps), totals, step)):
                e.store(self._totals, place, total)

        def slower() -> None:
            branch(
                e, is_free_of(_ONE_PAIR), lambda: step_by_step(in_pairs), lambda: step_by_step(wide)
            )

        branch(e, is_free_of(_WHOLE_RUN), whole, slower)

    def _left_words(self, first: Index, half: int | None = None) -> ir.Value:
        """The bytes of the step at `first` in every lane, or one `half` of it as shorts."""
        tile, source = self.tile.whole, self._bytes
        if half is not None and self._is_signed:
            tile, source, first, half = self.tile.wide, self._left, first + 2 * half, None
        words = left_fragment(self.e, tile, lambda k: Load(source, first + k), Index.of(tile.depth))
        return words if half is None else self._widened(words, half, False)

    def _widened(self, words: ir.Value, half: int, is_signed: bool) -> ir.Value:
        """Two of each word's bytes, as shorts."""
        bytes = reinterpreted(words, _integer(8))
        (count,) = bytes.type.shape
        # A signed byte goes in the upper half, from which a shift extends it.
        places = [
            n - n % 4 + 2 * half + n % 4 // 2 if n % 2 == is_signed else count for n in range(count)
        ]
        spread = vector.shuffle(bytes, self.e.constant(0, bytes.type), places)
        shorts = reinterpreted(spread, _integer(16))
        if is_signed:
            shorts = same("arith.shrsi", shorts, self.e.constant(8, shorts.type))
        return reinterpreted(shorts, word_type())


def _over_runs(combiner: str, shorts: ir.Value) -> ir.Value:
    """Combine the four words of each run, in both of their halves."""
    for _ in range(2):
        words = reinterpreted(shorts, word_type())
        places = list(range(words.type.shape[0]))
        halves = (vector.shuffle(words, words, places[odd::2]) for odd in (0, 1))
        shorts = same(combiner, *(reinterpreted(half, _integer(16)) for half in halves))
    return shorts
