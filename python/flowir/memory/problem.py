"""A planning problem in the compact form that the heuristics and the search work on."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Buffer = tuple[int, int, int]
"""A buffer's first step, its end step (exclusive) and its size in bytes."""


@dataclass(frozen=True)
class Problem:
    """Buffers that are not empty, with time in sections and sizes in multiples of `unit`.

    A section is a moment at which the live buffers are no subset of those of another moment.
    Two buffers overlap in time exactly if they share a section.
    """

    first: np.ndarray
    end: np.ndarray
    size: np.ndarray
    load: np.ndarray
    """For each section, the total size of the buffers that are live in it."""
    unit: int

    @classmethod
    def of(cls, buffers: Sequence[Buffer]) -> "Problem":
        events = sorted(
            event
            for index, (start, end, _) in enumerate(buffers)
            for event in ((start, True, index), (end, False, index))
        )
        first, end = [0] * len(buffers), [0] * len(buffers)
        sections, growing = 0, False
        for _, starts, index in events:
            if growing and not starts:
                sections += 1
            (first if starts else end)[index] = sections
            growing = starts

        unit = math.gcd(*(size for _, _, size in buffers))
        sizes = [size // unit for _, _, size in buffers]
        change = [0] * (sections + 1)
        for index, size in enumerate(sizes):
            change[first[index]] += size
            change[end[index]] -= size
        # Python's integers take over where a sum of offsets could overflow 64 bits.
        dtype = np.int64 if sum(sizes) < 2**60 else object
        load = np.array(list(itertools.accumulate(change[:-1])), dtype)
        return cls(np.array(first), np.array(end), np.array(sizes, dtype), load, unit)

    def __len__(self) -> int:
        return len(self.size)

    @property
    def lower_bound(self) -> int:
        return int(self.load.max())

    def height(self, offsets: np.ndarray) -> int:
        """The size of the arena that a plan needs, in units."""
        return int((offsets + self.size).max())
