"""Batcher's bitonic network on one row, with vectors along it. It takes no branch on the data.

Every exchange puts the earlier entry first, so those with an end beyond the row can be left out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import arith, vector

from flowir.ir import array_attribute
from flowir.kernel.arithmetic import Values, same
from flowir.kernel.expr import Tensor
from flowir.kernel.index import ONE, ZERO, Index
from flowir.kernel.loops import branch, loop
from flowir.kernel.regions import Region
from flowir.targets.cpu.kernels.emitter import CpuEmitter

Each = Callable[[Index, Index], AbstractContextManager[Index]]
"""A loop of independent steps, from their count and the cost of one."""

_EXCHANGE_COST = 256


@dataclass
class Network:
    """An entry is a vector of elements and one of their positions in the source."""

    e: CpuEmitter
    region: Region
    length: Index
    width: int
    scratch: Sequence[Tensor]
    """For each half of an entry: by slot, vector and lane."""
    slot: Index
    each: Each

    def sort(self, read: Callable[[Index], Values]) -> None:
        """Leave in scratch the entries that `read` gives for each vector of the row, sorted."""
        e, vectors = self.e, self.length.ceildiv(self.width)
        levels = self.width.bit_length() - 1
        with self.each(vectors, Index.of(_EXCHANGE_COST * levels**2 // 2)) as number:
            entry = read(number)
            for level in range(levels):
                entry = self._merge_lanes(self._exchange_lanes(entry, (2 << level) - 1), level)
            self._store(number, entry)
        with loop(e, self._levels(vectors)) as merge:
            with loop(e, merge + 1) as step:
                self._exchange_vectors(vectors, merge - step, e.compare("eq", step, 0))
            with self.each(vectors, Index.of(_EXCHANGE_COST * levels)) as number:
                self._store(number, self._merge_lanes(self.load(number), levels))

    def _levels(self, vectors: Index) -> Index:
        """How often a run of one vector must double to cover the row."""
        if vectors.constant is not None:
            return Index.of(max(0, vectors.constant - 1).bit_length())
        e, word = self.e, ir.IntegerType.get_signless(64)
        last = arith.index_cast(word, same("arith.maxsi", e.index(vectors - 1), e.index(ZERO)))
        bits = same("arith.subi", e.constant(64, word), same("math.ctlz", last))
        return e.bind(arith.index_cast(e.index_type, bits))

    def load(self, number: Index) -> Values:
        with self.e.lanes(self.width) as lane:
            return [self.e.load(x, x.offset((self.slot, number, lane))) for x in self.scratch]

    def _store(self, number: Index, entry: Values) -> None:
        with self.e.lanes(self.width) as lane:
            for tensor, value in zip(self.scratch, entry):
                self.e.store(tensor, tensor.offset((self.slot, number, lane)), value)

    def _precedes(self, first: Values, second: Values) -> ir.Value:
        """True for just one way round, whatever the region says. What pads the row comes last."""
        e, less = self.e, arith.CmpIPredicate.ult
        with e.lanes(self.width):
            forwards = self.region(first[0], second[0])
            decides = arith.xori(forwards, self.region(second[0], first[0]))
            if self.length % self.width != 0:
                end = e.spread(arith.index_cast(self.scratch[1].element, e.index(self.length)))
                later = arith.maxui(first[1], second[1])
                decides = arith.andi(decides, arith.cmpi(less, later, end))
        return arith.select(decides, forwards, arith.cmpi(less, first[1], second[1]))

    def _flipped(self, entry: Values, bits: int) -> Values:
        return [vector.shuffle(x, x, [lane ^ bits for lane in range(self.width)]) for x in entry]

    def _exchange_lanes(self, entry: Values, bits: int) -> Values:
        """Order each pair of lanes whose numbers differ in `bits`."""
        other, lanes = self._flipped(entry, bits), np.arange(self.width)
        is_first = self._precedes(entry, other)
        is_upper = arith.constant(
            is_first.type, array_attribute(lanes > lanes ^ bits, is_first.type)
        )
        stays = arith.xori(is_first, is_upper)
        return [arith.select(stays, *pair) for pair in zip(entry, other)]

    def _merge_lanes(self, entry: Values, levels: int) -> Values:
        for level in reversed(range(levels)):
            entry = self._exchange_lanes(entry, 1 << level)
        return entry

    def _exchange_vectors(self, vectors: Index, level: Index, is_mirrored: ir.Value) -> None:
        """Order vectors `2 ** level` apart, or a run of so many against the next one's mirror."""
        e, one = self.e, self.e.index(ONE)
        distance = arith.shli(one, e.index(level))

        def stage(mirrors: bool) -> None:
            with self.each(vectors.ceildiv(2), Index.of(_EXCHANGE_COST)) as pair:
                exchange(pair, mirrors)

        def exchange(pair: Index, mirrors: bool) -> None:
            # Pairs are counted by their upper vector, of which at most half the row's exist.
            number, within = e.index(pair), arith.subi(distance, one)
            base = arith.subi(arith.addi(number, number), arith.andi(number, within))
            high = arith.addi(base, distance)
            low = arith.xori(base, within) if mirrors else base
            upper, lower, bits = e.bind(high), e.bind(low), self.width - 1 if mirrors else 0

            def order() -> None:
                first, second = self.load(lower), self._flipped(self.load(upper), bits)
                stays, halves = self._precedes(first, second), list(zip(first, second))
                self._store(lower, [arith.select(stays, a, b) for a, b in halves])
                later = [arith.select(stays, b, a) for a, b in halves]
                self._store(upper, self._flipped(later, bits))

            branch(e, e.compare("slt", upper, vectors), order)

        branch(e, is_mirrored, lambda: stage(True), lambda: stage(False))
