"""Search for a plan under a given height, by filling the arena from the bottom up.

Each step takes a buffer that can lie lowest, and either places it or rules that it lies higher.
A step is undone as soon as some section has more left to place than fits above its floor. Early
mistakes are the costly ones, so the search restarts often, and each restart begins with the
buffers of the sections in which earlier attempts got stuck.
"""

import itertools
import random

import numpy as np

from flowir.memory.problem import Problem

_PLACED = 2**62
# A step looks at every pair of a buffer and a section of its lifetime; this many count as a step.
_PAIRS_PER_STEP = 6000
_STEPS_PER_BUFFER = 3
# Attempts aim in turn at these shares of the way from the lower bound to the best plan so far.
_AIMS = (0.0, 0.5, 0.75, 0.9)
_NOISE = 0.3
_BLAME_DECAY = 0.9


def improve(problem: Problem, offsets: np.ndarray, steps: int) -> np.ndarray:
    """The lowest plan found in `steps` steps, which is `offsets` if there is no lower one."""
    pairs = int((problem.end - problem.first).sum())
    steps //= 1 + (pairs + len(problem)) // _PAIRS_PER_STEP
    bound = problem.lower_bound
    if problem.height(offsets) == bound or steps < len(problem) or problem.size.dtype == object:
        return offsets
    search = _Search(problem)
    for share in itertools.cycle(_AIMS):
        gap = problem.height(offsets) - bound
        if gap == 0 or steps < len(problem):
            break
        limit = min(steps, _STEPS_PER_BUFFER * len(problem))
        found, used = search.attempt(bound + int(gap * share), limit)
        steps -= used
        if found is not None:
            offsets = found
    return offsets


class _Search:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        first, end = problem.first, problem.end
        sections = np.concatenate([np.arange(a, b) for a, b in zip(first, end, strict=True)])
        owners = np.repeat(np.arange(len(problem)), end - first)
        by_section = np.argsort(sections, kind="stable")
        self._members = owners[by_section]
        self._starts = np.searchsorted(sections[by_section], np.arange(len(problem.load)))
        self._rivals = [
            np.flatnonzero((first < b) & (end > a)) for a, b in zip(first, end, strict=True)
        ]
        self._random = random.Random(0)
        self._blame = np.zeros(len(problem))

    def _ranks(self) -> np.ndarray:
        """Each buffer's place in the queue: long-lived and much-blamed ones go first."""
        length = self._problem.end - self._problem.first
        noise = np.array([self._random.random() for _ in length])
        priority = length * (1 + _NOISE * noise) * (1 + self._blame)
        return np.argsort(np.argsort(-priority, kind="stable"))

    def attempt(self, capacity: int, limit: int) -> tuple[np.ndarray | None, int]:
        """A plan within `capacity` if `limit` steps find one, and the steps that were used."""
        problem, rank = self._problem, self._ranks()
        size, first, end = problem.size, problem.first.tolist(), problem.end.tolist()
        lowest, offsets = np.zeros_like(size), np.zeros_like(size)
        room = capacity - problem.load  # How high each section's unplaced buffers may start.
        trail: list[tuple[int, np.ndarray, np.ndarray]] = []
        blame = np.zeros(len(problem))
        for step in range(1, limit + 1):
            floors = np.minimum.reduceat(lowest[self._members], self._starts)
            stuck = (floors > room) & (room < capacity)
            if stuck.any():
                section = stuck.argmax()
                blame += (problem.first <= section) & (problem.end > section) & (lowest < _PLACED)
                if (earlier := self._backtrack(trail, capacity)) is None:
                    break
                lowest, room = earlier
                continue
            level = lowest.min()
            if level == _PLACED:
                return offsets, step
            candidates = np.flatnonzero(lowest == level)
            chosen = candidates[rank[candidates].argmin()]
            trail.append((chosen, lowest, room))
            lowest, room = lowest.copy(), room.copy()
            offsets[chosen] = level
            rivals = self._rivals[chosen]
            lowest[rivals] = np.maximum(lowest[rivals], level + size[chosen])
            lowest[chosen] = _PLACED
            room[first[chosen] : end[chosen]] += size[chosen]
        self._blame = self._blame * _BLAME_DECAY + blame / max(blame.max(), 1)
        return None, step

    def _backtrack(
        self, trail: list[tuple[int, np.ndarray, np.ndarray]], capacity: int
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Undo placements up to one whose buffer can lie on top of a rival instead."""
        size = self._problem.size
        while trail:
            buffer, lowest, room = trail.pop()
            rivals = self._rivals[buffer]
            others = rivals[rivals != buffer]
            level = (lowest[others] + size[others]).min(initial=_PLACED)
            if level + size[buffer] <= capacity:
                lowest[buffer] = max(level, lowest[buffer] + 1)
                return lowest, room
        return None
