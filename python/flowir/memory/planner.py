"""Give buffers with known lifetimes offsets in one arena."""

import operator
from collections.abc import Iterable

from flowir.memory.heuristics import quick_plan
from flowir.memory.problem import Buffer, Problem
from flowir.memory.search import improve

SEARCH_STEPS = {"fast": 2_000, "best": 300_000}
"""The search's budget at each effort. Steps, unlike seconds, give the same plan everywhere."""


def plan(buffers: Iterable[Buffer], alignment: int = 1, effort: str = "fast") -> list[int]:
    """Return an offset for each `(start, end, size)`, keeping the arena small.

    `end` is exclusive. Buffers that are live at the same step get disjoint bytes, and every offset
    is a multiple of `alignment`. `effort="best"` searches 150 times longer than `"fast"`.
    Both stop at the lower bound, and both are deterministic.
    """
    if not isinstance(effort, str) or effort not in SEARCH_STEPS:
        raise ValueError(f"effort must be 'fast' or 'best', but was {effort!r}")
    padded = _padded(buffers, alignment)
    offsets = [0] * len(padded)
    occupying = _occupying(padded)
    if occupying:
        problem = Problem.of([padded[index] for index in occupying])
        placed = improve(problem, quick_plan(problem), SEARCH_STEPS[effort])
        for index, offset in zip(occupying, placed.tolist(), strict=True):
            offsets[index] = offset * problem.unit
    return offsets


def lower_bound(buffers: Iterable[Buffer], alignment: int = 1) -> int:
    """Return the most bytes live at one step, each size rounded up to `alignment`."""
    padded = _padded(buffers, alignment)
    occupying = _occupying(padded)
    if not occupying:
        return 0
    problem = Problem.of([padded[index] for index in occupying])
    return problem.lower_bound * problem.unit


def _occupying(buffers: list[Buffer]) -> list[int]:
    return [index for index, (start, end, size) in enumerate(buffers) if size and start < end]


def _padded(buffers: Iterable[Buffer], alignment: int) -> list[Buffer]:
    """Check the caller's arguments, and round each size up to the alignment."""
    try:
        alignment = operator.index(alignment)
    except TypeError:
        raise TypeError(f"alignment must be an integer, but was {alignment!r}") from None
    if alignment < 1:
        raise ValueError(f"alignment must be at least 1, but was {alignment}")
    if not isinstance(buffers, Iterable):
        raise TypeError(f"buffers must be a sequence of (start, end, size), but was {buffers!r}")
    padded = []
    for index, buffer in enumerate(buffers):
        try:
            start, end, size = map(operator.index, buffer)
        except (TypeError, ValueError):
            raise TypeError(
                f"buffers[{index}] must be three integers (start, end, size), but was {buffer!r}"
            ) from None
        if end < start:
            raise ValueError(f"buffers[{index}] must not end before it starts, but was {buffer!r}")
        if size < 0:
            raise ValueError(f"buffers[{index}] must not have a negative size, but was {buffer!r}")
        padded.append((start, end, size + -size % alignment))
    return padded
