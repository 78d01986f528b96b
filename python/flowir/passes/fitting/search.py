"""Choose the chains that keep a block within a budget, at the least cost in time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flowir.passes.fitting.chains import Chain, is_far, ways_to_slice
from flowir.passes.fitting.spans import Span
from flowir.passes.fitting.timeline import UNBOUNDED, Timeline

# How many steps a chain may reach beyond those that call for one, to end at a smaller tensor.
_REACH = 12
_SMALL_SHARE = 1 / 8
_PRECISION = 1.05
_MOST_BYTES = float(2**50)


class _Choice(NamedTuple):
    """The last part of the best way to reach a step: a chain from `start`, or one plain step."""

    cost: float
    start: int
    span: Span | None = None


def choose_chains(timeline: Timeline, budget: float, cache_bytes: int) -> list[Chain]:
    """The cheapest chains within `budget`. If there are none, then those that come nearest."""
    best = _cheapest(timeline, budget, cache_bytes)
    if best is not None:
        return best
    low, high = max(budget, 1), min(max(timeline.live), _MOST_BYTES)
    while high > low * _PRECISION:
        middle = math.sqrt(low * high)
        if (chains := _cheapest(timeline, middle, cache_bytes)) is None:
            low = middle
        else:
            high, best = middle, chains
    return best or []


def _cheapest(timeline: Timeline, budget: float, cache_bytes: int) -> list[Chain] | None:
    """A shortest path over the steps, on which a chain is one edge."""
    calls_for_chain = [
        live > budget or (op.name == "flow.dispatch" and is_far(op.results[0], cache_bytes))
        for live, op in zip(timeline.live, timeline.ops)
    ]
    wanted = np.flatnonzero(calls_for_chain)
    distances = [np.abs(wanted - step).min(initial=_REACH + 1) for step in range(len(timeline.ops))]
    small = min(budget * _SMALL_SHARE, UNBOUNDED / 2) if math.isfinite(budget) else cache_bytes
    best = [_Choice(0, 0)]
    for end, op in enumerate(timeline.ops):
        choice = _Choice(best[end].cost if timeline.live[end] <= budget else math.inf, end)
        is_wanted = distances[end] <= _REACH and wanted[0] <= end
        if op.name == "flow.dispatch" and is_wanted and timeline.entering[end + 1] <= budget:
            for chain in _chains_to(timeline, end, budget, small, cache_bytes, distances):
                cost = best[chain.start].cost + chain.cost()
                if cost < choice.cost and chain.can_start_here and chain.peak() <= budget:
                    choice = _Choice(cost, chain.start, chain.span)
        best.append(choice)
    if math.isinf(best[-1].cost):
        return None
    chains, after = [], len(timeline.ops)
    while after:
        _, start, span = best[after]
        if span is not None:
            chains.append(Chain(timeline, after - 1, span, cache_bytes))
            while chains[-1].start > start:
                chains[-1].grow(small)
        after = start
    return chains[::-1]


def _chains_to(
    timeline: Timeline, end: int, budget: float, small: float, cache: int, distances: list[int]
) -> Iterator[Chain]:
    """Each chain that ends at a step. One object serves for all its lengths."""
    for span in ways_to_slice(timeline, timeline.ops[end].results[0]):
        chain = Chain(timeline, end, span, cache)
        while chain.grow(small) and chain.least_peak <= budget:
            if distances[chain.start] > _REACH:
                break
            yield chain
