"""Group the ops of a block, such that each group can still run as one step."""

import heapq
from collections.abc import Iterable, Iterator

from mlir import ir

from flowir.ir import defining_op, is_pure
from flowir.ir.queries import used_values


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class Grouping:
    """The dependences of a block's ops. Sets of ops are bit masks over their positions."""

    def __init__(self, block: ir.Block) -> None:
        self.ops = [op.operation for op in block.operations][:-1]
        self._position = {op: number for number, op in enumerate(self.ops)}
        self._group = [1 << number for number in range(len(self.ops))]
        self._needs: list[int] = []
        """For each op, all that must run before its group."""
        barrier: list[int] = []
        for number, op in enumerate(self.ops):
            sources = [self._position.get(defining_op(value)) for value in used_values(op)]
            needs = 0
            for source in [*barrier, *(source for source in sources if source is not None)]:
                needs |= self._needs[source] | 1 << source
            self._needs.append(needs)
            # Nothing may overtake an op with effects: it may be the assertion that guards it.
            if not is_pure(op):
                barrier = [number]

    def group_of(self, op: ir.Operation) -> list[ir.Operation]:
        return [self.ops[number] for number in _bits(self._group[self._position[op]])]

    def merge(self, ops: Iterable[ir.Operation]) -> bool:
        """Join the groups of `ops`, unless a path leads out of them and back in."""
        group = needs = 0
        for op in ops:
            group |= self._group[self._position[op]]
            needs |= self._needs[self._position[op]]
        needs &= ~group
        if any(self._needs[number] & group for number in _bits(needs)):
            return False
        for number, others in enumerate(self._needs):
            if group >> number & 1:
                self._group[number], self._needs[number] = group, needs
            elif others & group:
                self._needs[number] |= needs | group
        return True

    def order(self) -> list[list[ir.Operation]]:
        """The groups in an order that runs, as near as can be to that of their last ops."""
        ordered, done = [], 0
        ready = sorted({group.bit_length() - 1 for group in self._group})
        waiting: dict[int, list[int]] = {}
        while ready:
            last = heapq.heappop(ready)
            if missing := self._needs[last] & ~done:
                waiting.setdefault(missing.bit_length() - 1, []).append(last)
                continue
            done |= self._group[last]
            ordered.append(self.group_of(self.ops[last]))
            for woken in waiting.pop(last, []):
                heapq.heappush(ready, woken)
        return ordered
