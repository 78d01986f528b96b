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
P = dict(restart=3, noise=0.3, decay=0.9, gain=1.0, fr=(0.0, 0.5, 0.75, 0.9), mode=0)


def improve(problem: Problem, offsets: np.ndarray, steps: int) -> np.ndarray:
    """The lowest plan found in `steps` steps, which is `offsets` if there is no lower one."""
    pairs = int((problem.end - problem.first).sum())
    steps //= 1 + (pairs + len(problem)) // _PAIRS_PER_STEP
    bound = problem.lower_bound
    if problem.height(offsets) == bound or steps < len(problem) or problem.size.dtype == object:
        return offsets
    search = _Search(problem)
    for share in itertools.cycle(P["fr"]):
        gap = problem.height(offsets) - bound
        if gap == 0 or steps < len(problem):
            break
        found, used = search.attempt(
            bound + int(gap * share), min(steps, P["restart"] * len(problem))
        )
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

    def _priorities(self):
        p = self._problem
        length = (p.end - p.first).astype(float)
        noise = np.array([self._random.random() for _ in range(len(p))])
        mode = P["mode"]
        if mode == 0:
            base = length
        elif mode == 1:
            base = length * p.size
        elif mode == 2:
            base = length * np.sqrt(p.size)
        elif mode == 3:
            base = length * p.size ** self._random.choice((0, 0.25, 0.5, 1))
        return base * (1 + P["noise"] * noise) * (1 + P["gain"] * self._blame)

    def attempt(self, capacity, limit):
        problem = self._problem
        size, first, end = problem.size, problem.first.tolist(), problem.end.tolist()
        n = len(problem)
        rank = np.argsort(np.argsort(-self._priorities(), kind="stable"))
        lowest = np.zeros(n, np.int64)
        room = capacity - problem.load
        offsets = np.zeros(n, np.int64)
        trail = []
        blame = np.zeros(n)
        for step in range(1, limit + 1):
            floors = np.minimum.reduceat(lowest[self._members], self._starts)
            over = (floors > room) & (room < capacity)
            if over.any():
                s = over.argmax()
                blame += (problem.first <= s) & (problem.end > s) & (lowest < _PLACED)
                while trail:
                    b, lowest, room = trail.pop()
                    rivals = self._rivals[b]
                    others = rivals[rivals != b]
                    level = (lowest[others] + size[others]).min(initial=_PLACED)
                    if level + size[b] <= capacity:
                        lowest[b] = max(level, lowest[b] + 1)
                        break
                else:
                    break
                continue
            level = lowest.min()
            if level == _PLACED:
                return offsets, step
            candidates = np.flatnonzero(lowest == level)
            b = candidates[rank[candidates].argmin()]
            trail.append((b, lowest, room))
            lowest, room = lowest.copy(), room.copy()
            offsets[b] = level
            rivals = self._rivals[b]
            lowest[rivals] = np.maximum(lowest[rivals], level + size[b])
            lowest[b] = _PLACED
            room[first[b] : end[b]] += size[b]
        self._blame = self._blame * P["decay"] + blame / max(blame.max(), 1)
        return None, step
