"""Find an order of a dependence graph in which few bytes are live at once.

The problem is NP-hard, so a few linear-time orders compete, and the given one wins a tie.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from flowir.support.graphs import post_order


@dataclass(frozen=True)
class Step:
    after: tuple[int, ...]
    """Earlier steps that must come first."""
    reads: tuple[int, ...]
    makes: tuple[int, ...]
    overwritable: tuple[tuple[int, ...], ...]
    """For each buffer that it makes, those that it can do so in, if it is their last reader."""


def lowest_peak_order(
    steps: Sequence[Step], sizes: Sequence[int], kept: Collection[int]
) -> list[int]:
    """An order of `steps`. Buffers are numbers into `sizes`, and those in `kept` outlive all."""
    given = list(range(len(steps)))
    on_demand = [_on_demand(steps, sizes, hungriest_first=flag) for flag in (False, True)]
    eager = [_free_early(steps, sizes, kept, order) for order in (given, *on_demand)]
    return min(given, *eager, *on_demand, key=lambda order: peak(steps, sizes, kept, order))


def peak(
    steps: Sequence[Step], sizes: Sequence[int], kept: Collection[int], order: list[int]
) -> int:
    return max(live_bytes(steps, sizes, kept, order), default=0)


def live_bytes(
    steps: Sequence[Step], sizes: Sequence[int], kept: Collection[int], order: Iterable[int]
) -> Iterator[int]:
    """The bytes that are live during each step of `order`."""
    readers = Counter(buffer for step in steps for buffer in step.reads)
    live = 0
    for step in (steps[index] for index in order):
        readers.subtract(step.reads)
        dying = {b for b in (*step.reads, *step.makes) if not readers[b] and b not in kept}
        for made, donors in zip(step.makes, step.overwritable, strict=True):
            live += sizes[made]
            if (donor := next((d for d in donors if d in dying), None)) is not None:
                dying.remove(donor)
                live -= sizes[donor]
        yield live
        live -= sum(sizes[buffer] for buffer in dying)


def _on_demand(steps: Sequence[Step], sizes: Sequence[int], *, hungriest_first: bool) -> list[int]:
    """Compute each value just before its first use.

    On a tree, it is best to start with the operand that needs the most beyond its own result
    (Sethi and Ullman's rule). Sharing makes that an estimate.
    """
    made = [sum(sizes[buffer] for buffer in step.makes) for step in steps]
    needs: list[int] = []
    operands: list[list[int]] = []
    for index, step in enumerate(steps):
        before = sorted(step.after, key=lambda n: (made[n] - needs[n] if hungriest_first else 0, n))
        held = need = 0
        for other in before:
            need, held = max(need, held + needs[other]), held + made[other]
        needs.append(max(need, held + made[index]))
        operands.append(before)

    used = {other for step in steps for other in step.after}
    last = (index for index in range(len(steps)) if index not in used)
    return post_order(last, operands.__getitem__)


def _free_early(
    steps: Sequence[Step], sizes: Sequence[int], kept: Collection[int], base: list[int]
) -> list[int]:
    """Follow `base`, but run a step as soon as it is ready and frees as much as it makes."""
    rank = {index: position for position, index in enumerate(base)}
    waiting = [len(step.after) for step in steps]
    followers: list[list[int]] = [[] for _ in steps]
    readers: list[set[int]] = [set() for _ in sizes]
    for index, step in enumerate(steps):
        for other in step.after:
            followers[other].append(index)
        for buffer in step.reads:
            readers[buffer].add(index)

    def entry(index: int) -> tuple[bool, int, int]:
        step = steps[index]
        freed = sum(sizes[b] for b in step.reads if len(readers[b]) == 1 and b not in kept)
        return sum(sizes[buffer] for buffer in step.makes) > freed, rank[index], index

    ready = sorted(entry(index) for index in base if not waiting[index])
    order: dict[int, None] = {}
    while ready:
        index = heapq.heappop(ready)[-1]
        if index in order:
            continue
        order[index] = None
        for other in followers[index]:
            waiting[other] -= 1
        for buffer in steps[index].reads:
            readers[buffer].remove(index)
        last_readers = (n for b in steps[index].reads if len(readers[b]) == 1 for n in readers[b])
        for other in (*followers[index], *last_readers):
            if not waiting[other]:
                heapq.heappush(ready, entry(other))
    return list(order)
