"""Which keys an attention has to read: heads may share them, and a mask may hide them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from mlir.dialects import arith

from flowir.kernel.arithmetic import Values, same
from flowir.kernel.index import (
    ONE,
    ZERO,
    Index,
    Indices,
    delinearize,
    linearize,
    loop_index,
    product,
)
from flowir.kernel.loops import branch, fold
from flowir.kernel.tensors import Attention, Buffer
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.tasks import parallel_loop

_LARGEST_GROUP = 128
# Among so few tokens, loops of a known length gain as much as skipping would.
_SHORT = Index.of(128)


def group_size(stage: Attention, most: int = _LARGEST_GROUP) -> int:
    """How many heads in a row read the same keys and values."""
    heads = stage.query.shape[:-2]
    count = product(heads)

    def is_shared(size: int) -> bool:
        member = loop_index(Index.of(size))
        head = delinearize(loop_index(count // size) * size + member, heads)
        return all(
            member.variable not in tensor.at((*head, *tensor.probe()[-2:])).variables
            for tensor in (stage.key, stage.value)
        )

    return next((n for n in range(most, 1, -1) if count % n == 0 and is_shared(n)), 1)


class VisibleKeys:
    """For each row of the mask, the keys from its first to its last element that is not `-inf`.

    Making this emits a search from both ends of each distinct row. So a causal mask, a window,
    padding and a cache that is partly filled all count, however the program computes them.
    """

    def __init__(self, e: CpuEmitter, stage: Attention) -> None:
        self._e, self._mask, self._keys = e, stage.mask, stage.key.shape[-2]
        self._ranges: Buffer | None = None
        self._rows: list[Index] = []
        is_short = stage.query.shape[-2] == self._keys and (_SHORT - self._keys).is_natural()
        if self._mask is None or is_short:
            return
        *row, key = self._mask.probe()
        variables = self._mask.at((*row, key)).variables
        if key.variable not in variables:
            return
        pairs = zip(row, self._mask.shape)
        self._rows = [extent if at.variable in variables else ONE for at, extent in pairs]
        self._ranges = e.new_buffer([product(self._rows), 2], e.index_type)
        with parallel_loop(e, product(self._rows), self._keys) as number:
            for side, value in enumerate(self._search(delinearize(number, self._rows))):
                e.store(self._ranges, self._ranges.offset((number, Index.of(side))), value)

    def _search(self, row: Indices) -> Values:
        e, keys, lanes = self._e, self._keys, self._e.machine.lanes
        blocks, index, zero = keys.ceildiv(lanes), e.index_type, e.index(ZERO)

        def look(from_end: bool, block: Index) -> Values:
            """How far from the other end the outermost visible key of a block is, or zero."""
            assert self._mask is not None
            first = e.bind(e.index(block * lanes))
            active = None if keys % lanes == 0 else e.minimum(keys - first, lanes)
            with e.lanes(lanes, active) as lane:
                mask = e.spread(e.value(self._mask.at((*row, first + lane))))
                is_seen = arith.cmpf(
                    arith.CmpFPredicate.UNE, mask, e.constant(-math.inf, mask.type)
                )
                if e.mask is not None:
                    is_seen = same("arith.andi", is_seen, e.mask)

                def outermost() -> Values:
                    reach = e.index(first + lane + 1 if from_end else keys - first - lane)
                    seen = e.apply("arith.select", index, [is_seen, reach, zero])
                    return [e.reduce_lanes("maxsi", seen)]

                return branch(e, e.reduce_lanes("or", is_seen), outermost, lambda: [zero], [index])

        def step(from_end: bool, number: Index, held: Values) -> Values:
            block = blocks - 1 - number if from_end else number
            is_open = arith.cmpi(arith.CmpIPredicate.eq, held[0], zero)
            return branch(e, is_open, partial(look, from_end, block), lambda: held, [index])

        (rest,), (end,) = (fold(e, blocks, [zero], partial(step, side)) for side in (False, True))
        # A row that hides everything keeps one key, from which its result gets its NaN or zero.
        end = same("arith.maxsi", end, e.index(e.minimum(keys, 1)))
        is_empty = arith.cmpi(arith.CmpIPredicate.eq, rest, zero)
        return [same("arith.select", is_empty, zero, same("arith.subi", e.index(keys), rest)), end]

    def span(self, count: Index, row: Callable[[Index], Indices]) -> tuple[Index, Index]:
        """The first key, and the end of the keys, that any of `count` rows can see."""

        def number(step: Index) -> Index:
            pairs = zip(row(step), self._rows)
            return linearize([ZERO if extent == 1 else at for at, extent in pairs], self._rows)

        return self._union(count, number)

    def end(self) -> Index:
        """The end of the keys that any row can see."""
        return self._union(product(self._rows), lambda number: number)[1]

    def _union(self, count: Index, number: Callable[[Index], Index]) -> tuple[Index, Index]:
        e, ranges = self._e, self._ranges
        if ranges is None:
            return ZERO, self._keys

        def widen(step: Index, held: Values) -> Values:
            first, end = (e.value(ranges.at((number(step), side))) for side in (ZERO, ONE))
            return [same("arith.minsi", first, held[0]), same("arith.maxsi", end, held[1])]

        first, end = fold(e, count, [e.index(self._keys), e.index(ZERO)], widen)
        return e.bind(first), e.bind(end)
