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
_AIMS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.9)
_SIZE_POWERS = (0.25, 0.5, 1.0)
_NOISE = 0.3
_BLAME_WEIGHT, _BLAME_DECAY = 3, 0.97
_WALL_WEIGHT = 3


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

    def _priorities(self) -> np.ndarray:
        """Long-lived, large and much-blamed buffers go first, in another mix for each attempt."""
        problem = self._problem
        noise = np.array([self._random.random() for _ in range(len(problem))])
        area = (problem.end - problem.first) * problem.size ** self._random.choice(_SIZE_POWERS)
        return area * (1 + _NOISE * noise) * (1 + _BLAME_WEIGHT * self._blame)

    def _choose(self, candidates: np.ndarray, is_wall: np.ndarray, priorities: np.ndarray) -> int:
        """A buffer that starts or ends at a higher section leaves no sliver beside it."""
        if len(candidates) == 1:
            return candidates[0]
        walls = np.concatenate(([1], is_wall, [1]))
        touched = walls[self._problem.first[candidates]] + walls[self._problem.end[candidates] + 1]
        return candidates[(priorities[candidates] * (1 + _WALL_WEIGHT * touched)).argmax()]

    def attempt(self, capacity: int, limit: int) -> tuple[np.ndarray | None, int]:
        """A plan within `capacity` if `limit` steps find one, and the steps that were used."""
        problem, priorities = self._problem, self._priorities()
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
                waiting = (problem.first <= section) & (problem.end > section) & (lowest < _PLACED)
                blame += waiting
                # A placement at another time is not the cause.
                start, stop = problem.first[waiting].min(), problem.end[waiting].max()
                while trail and not (first[trail[-1][0]] < stop and end[trail[-1][0]] > start):
                    trail.pop()
                if (earlier := self._backtrack(trail, capacity)) is None:
                    break
                lowest, room = earlier
                continue
            level = lowest.min()
            if level == _PLACED:
                return offsets, step
            is_wall = (floors > level) | (room == capacity)
            chosen = self._choose(np.flatnonzero(lowest == level), is_wall, priorities)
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
