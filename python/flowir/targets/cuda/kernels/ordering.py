"""A stable merge sort of integer keys, in which each thread finds the place of one key."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, gpu, math

from flowir.kernel.arithmetic import Values
from flowir.kernel.index import ZERO, Index
from flowir.kernel.loops import branch, fold, loop
from flowir.kernel.tensors import Buffer
from flowir.targets.cuda.kernels.emitter import DeviceEmitter

_RUN = 256
"""So many keys are sorted by one block, before any merge."""
_LESS = arith.CmpIPredicate.slt


class Sorted(NamedTuple):
    """The keys, and the number that each had at first. A merge writes the other `half`."""

    e: DeviceEmitter
    keys: Buffer
    numbers: Buffer
    half: Index

    def key(self, place: Index) -> ir.Value:
        return self.e.load(self.keys, self.keys.offset((self.half, place)))

    def number(self, place: Index) -> Index:
        return self.e.bind(self.e.load(self.numbers, self.numbers.offset((self.half, place))))

    def put(self, place: Index, key: ir.Value, number: Index) -> None:
        offset = self.keys.offset((self.half, place))
        self.e.store(self.keys, offset, key)
        self.e.store(self.numbers, offset, self.e.index(number))


def sort_by_key(e: DeviceEmitter, count: Index, key_of: Callable[[Index], ir.Value]) -> Sorted:
    """Order the numbers below `count`. Keys are index values, and not the largest there is."""
    merges = _merge_count(e, count.ceildiv(_RUN))
    shape = 1 if merges == 0 else 2, count
    runs = Sorted(e, e.new_buffer(shape, e.index_type), e.new_buffer(shape, e.index_type), ZERO)
    _sort_runs(e, count, key_of, runs)
    if merges != 0:
        with loop(e, merges) as level:
            source, target = (runs._replace(half=(level + n) % 2) for n in (0, 1))
            _merge_runs(e, count, level, source, target)
    return runs._replace(half=merges % 2)


def _merge_count(e: DeviceEmitter, runs: Index) -> Index:
    if runs.constant is not None:
        return Index.of(max(runs.constant - 1, 0).bit_length())
    last = arith.maxsi(e.index(runs - 1), e.index(ZERO))
    zeros = math.ctlz(arith.index_cast(ir.IntegerType.get_signless(64), last))
    return e.bind(arith.subi(e.index(Index.of(64)), arith.index_cast(e.index_type, zeros)))


def _sort_runs(
    e: DeviceEmitter, count: Index, key_of: Callable[[Index], ir.Value], target: Sorted
) -> None:
    with e.launch(count.ceildiv(_RUN), _RUN):
        keys, first = e.shared(_RUN, e.index_type), e.block * _RUN
        is_inside = e.below((first + e.thread, count))
        with e.where(is_inside):
            e.store(keys, e.thread, key_of(e.named(first + e.thread, count)))
        gpu.barrier()
        with e.where(is_inside):
            key = e.load(keys, e.thread)

            def tally(other: Index, held: Values) -> Values:
                bound = arith.addi(key, _bit(e, e.compare("slt", other, e.thread)))
                return [arith.addi(held[0], _bit(e, arith.cmpi(_LESS, e.load(keys, other), bound)))]

            (rank,) = fold(e, e.minimum(count - first, _RUN), [e.index(ZERO)], tally)
            target.put(first + e.bind(rank), key, first + e.thread)


def _bit(e: DeviceEmitter, condition: ir.Value) -> ir.Value:
    return arith.index_castui(e.index_type, condition)


def _merge_runs(
    e: DeviceEmitter, count: Index, level: Index, source: Sorted, target: Sorted
) -> None:
    """A key moves by as many places as the run beside its own has keys that come before it."""
    with e.each(count) as place:
        length, key = arith.shli(e.index(Index.of(_RUN)), e.index(level)), source.key(place)
        within = e.bind(arith.remui(e.index(place), length))
        own = place - within
        other = e.bind(arith.xori(e.index(own), length))
        others = e.minimum(count - other, e.bind(length))
        # Among equal keys, those of the left run come first.
        bound = arith.addi(key, _bit(e, e.compare("slt", other, own)))

        def bisect(halving: Index, held: Values) -> Values:
            more = e.bind(arith.addi(held[0], arith.shrui(length, e.index(halving))))

            def look() -> Values:
                is_before = arith.cmpi(_LESS, source.key(other + more - 1), bound)
                return [arith.select(is_before, e.index(more), held[0])]

            return branch(e, e.compare("sle", more, others), look, lambda: held, [e.index_type])

        (before,) = fold(e, level + _RUN.bit_length(), [e.index(ZERO)], bisect)
        target.put(e.minimum(own, other) + within + e.bind(before), key, source.number(place))
