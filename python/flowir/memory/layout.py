"""Lay out one function's arena. Unlike in `plan`, sizes may be symbolic and branches exclusive."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from flowir.memory.check import PlanError, check_plan
from flowir.memory.planner import plan
from flowir.symbolic.evaluation import evaluate
from flowir.symbolic.sizes import Atom, Size, as_size, maximum, total

Path = tuple[tuple[int, int], ...]
"""The branches that lead to a place, outermost first, each as (which choice, which way)."""

# A symbolic layout is right for any shapes, but it is only made tight for typical ones.
_TYPICAL_EXTENTS = (128, 8, 2048)


@dataclass(frozen=True)
class Request:
    """Bytes that are wanted from step `start` up to `end`, in runs that take `path`."""

    start: int
    end: int
    size: Size
    path: Path = ()


@dataclass(frozen=True)
class Layout:
    offsets: list[Size]
    size: Size


def exclusive(a: Request, b: Request) -> bool:
    """Whether no run makes both requests."""
    for (choice, way), (other_choice, other_way) in zip(a.path, b.path, strict=False):
        if (choice, way) != (other_choice, other_way):
            return choice == other_choice
    return False


def lay_out(requests: Sequence[Request], effort: str) -> Layout:
    """Give each request an offset. Offsets are sums of sizes, so they keep the sizes' alignment."""
    sizes = [request.size.constant for request in requests]
    if None not in sizes:
        offsets = [as_size(offset) for offset in _place(requests, _known(sizes), effort)]
        return Layout(
            offsets, maximum(*(a + b.size for a, b in zip(offsets, requests, strict=True)))
        )

    rivals = _rivals(requests)
    samples = [_sample(requests, extent) for extent in _TYPICAL_EXTENTS]
    orders = [_by_offset(_place(requests, sample, "fast")) for sample in samples]
    heights = [[_stacked_height(order, rivals, sample) for sample in samples] for order in orders]
    least = [min(column) for column in zip(*heights, strict=True)]
    regrets = [sum(a * 1000 // b for a, b in zip(row, least, strict=True)) for row in heights]
    return _stack(requests, orders[regrets.index(min(regrets))], rivals)


def most_live(requests: Sequence[Request]) -> Size:
    """The most bytes that are live at one step: no layout can be smaller."""
    return maximum(0, *(_load(requests, live, 0)[0] for live in _full_moments(requests)))


def live_at_peak(requests: Sequence[Request]) -> list[int]:
    """The requests that make up `most_live`, when all sizes are constant."""
    loads = (_load(requests, live, 0) for live in _full_moments(requests))
    return max(loads, key=lambda load: load[0].high)[1]


def check_layout(requests: Sequence[Request], layout: Layout, alignment: int) -> None:
    """Check a constant layout, and a symbolic one for several small, odd and uneven shapes."""
    sizes = [layout.size, *layout.offsets, *(request.size for request in requests)]
    shapes: list[Callable[[Atom], int]] = [lambda atom: 1]
    if any(size.constant is None for size in sizes):
        shapes += [lambda atom: 0, lambda atom: 3 + atom.key % 61, lambda atom: 1 + atom.key % 997]
    branches = any(request.path for request in requests)
    for shape in shapes:
        values = evaluate(sizes, lambda atom, shape=shape: int(min(shape(atom), atom.high)))  # type: ignore[misc]
        if None in values:
            continue  # A call with these shapes is refused.
        capacity, *rest = _known(values)
        offsets, counts = rest[: len(requests)], rest[len(requests) :]
        if min(counts) < 0:
            raise PlanError("a buffer has a negative size")
        check_plan(
            _intervals(requests, counts),
            offsets,
            alignment=alignment,
            capacity=capacity,
            exclusive=(lambda a, b: exclusive(requests[a], requests[b])) if branches else None,
        )


def _known(values: Sequence[int | None]) -> list[int]:
    return [value or 0 for value in values]


def _sample(requests: Sequence[Request], extent: int) -> list[int]:
    values = evaluate((request.size for request in requests), lambda a: int(min(extent, a.high)))
    # Empty buffers need a place in the order too: for other shapes they are not empty.
    return [max(value, 1) for value in _known(values)]


def _intervals(requests: Sequence[Request], sizes: list[int]) -> list[tuple[int, int, int]]:
    return [(r.start, r.end, size) for r, size in zip(requests, sizes, strict=True)]


def _by_offset(offsets: list[int]) -> list[int]:
    return sorted(range(len(offsets)), key=offsets.__getitem__)


def _place(requests: Sequence[Request], sizes: list[int], effort: str) -> list[int]:
    offsets = plan(_intervals(requests, sizes), effort=effort)
    if not any(request.path for request in requests):
        return offsets
    # Intervals cannot say that what two branches yield never meets, so fit those plans again.
    rivals = _rivals(requests)
    orders = (_by_offset(offsets), _by_offset([-size for size in sizes]))
    fits = [_first_fit(order, rivals, sizes) for order in orders]
    return min(fits, key=lambda fit: max(a + b for a, b in zip(fit, sizes, strict=True)))


def _first_fit(order: list[int], rivals: list[list[int]], sizes: list[int]) -> list[int]:
    placed: dict[int, int] = {}
    for index in order:
        offset = 0
        for bottom, size in sorted((placed[r], sizes[r]) for r in rivals[index] if r in placed):
            if offset + sizes[index] <= bottom:
                break
            offset = max(offset, bottom + size)
        placed[index] = offset
    return [placed[index] for index in range(len(sizes))]


def _rivals(requests: Sequence[Request]) -> list[list[int]]:
    """For each request, those that it must not share bytes with."""
    rivals: list[list[int]] = [[] for _ in requests]
    live: list[int] = []
    for index in sorted(range(len(requests)), key=lambda index: requests[index].start):
        live = [other for other in live if requests[other].end > requests[index].start]
        for other in live:
            if not exclusive(requests[index], requests[other]):
                rivals[index].append(other)
                rivals[other].append(index)
        live.append(index)
    return rivals


def _stacked_height(order: list[int], rivals: list[list[int]], sizes: list[int]) -> int:
    tops = [0] * len(sizes)
    for index in order:
        tops[index] = sizes[index] + max((tops[rival] for rival in rivals[index]), default=0)
    return max(tops)


def _stack(requests: Sequence[Request], order: list[int], rivals: list[list[int]]) -> Layout:
    """Put each buffer on top of its rivals that come earlier in `order`."""
    rank = {index: position for position, index in enumerate(order)}
    offsets: dict[int, Size] = {}
    tops: dict[int, Size] = {}
    buried: dict[int, int] = {}  # For each buffer, a bit set of those beneath it.

    def highest(candidates: list[int]) -> tuple[Size, int]:
        uppermost, beneath = [], 0
        for other in sorted(candidates, key=rank.__getitem__, reverse=True):
            if not beneath >> other & 1:
                uppermost.append(tops[other])
                beneath |= buried[other] | 1 << other
        return maximum(*uppermost) if uppermost else as_size(0), beneath

    for index in order:
        offsets[index], buried[index] = highest([r for r in rivals[index] if r in tops])
        tops[index] = offsets[index] + requests[index].size
    return Layout([offsets[index] for index in range(len(order))], highest(order)[0])


def _full_moments(requests: Sequence[Request]) -> Iterator[list[int]]:
    """The live requests at each step where one is about to end and another has begun."""
    events = sorted(
        event
        for index, request in enumerate(requests)
        for event in ((request.start, True, index), (request.end, False, index))
    )
    live: dict[int, None] = {}
    growing = False
    for _, starts, index in events:
        if starts:
            live[index] = None
        else:
            if growing:
                yield list(live)
            del live[index]
        growing = starts


def _load(requests: Sequence[Request], live: list[int], depth: int) -> tuple[Size, list[int]]:
    """The bytes of `live` and their owners, taking the heaviest way at each choice."""
    owners = [index for index in live if len(requests[index].path) == depth]
    parts = [requests[index].size for index in owners]
    choices: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index in live:
        if len(requests[index].path) > depth:
            choice, way = requests[index].path[depth]
            choices[choice][way].append(index)
    for ways in choices.values():
        loads = [_load(requests, way, depth + 1) for way in ways.values()]
        parts.append(maximum(*(size for size, _ in loads)))
        owners += max(loads, key=lambda load: load[0].high)[1]
    return total(parts), owners
