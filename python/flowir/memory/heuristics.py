"""Quick plans: first fit, in a few orders."""

from collections.abc import Iterator

import numpy as np

from flowir.memory.problem import Problem

# One first fit takes time in the square of the buffer count; this caps the total.
_WORK_LIMIT = 10**8


def quick_plan(problem: Problem) -> np.ndarray:
    """The lowest first fit among the orders tried; stops at the lower bound."""
    orders = _orders(problem)
    best = first_fit(problem, next(orders))
    for _, order in zip(range(_WORK_LIMIT // len(problem) ** 2 - 1), orders, strict=False):
        if problem.height(best) == problem.lower_bound:
            break
        best = min(best, first_fit(problem, order), key=problem.height)
    return best


def first_fit(problem: Problem, order: np.ndarray) -> np.ndarray:
    """Give each buffer in turn the lowest offset that is free throughout its lifetime."""
    offsets = np.zeros_like(problem.size)
    # The placed buffers are kept sorted by offset, so that one scan finds the first gap.
    firsts, ends = (np.empty(len(problem), np.int32) for _ in range(2))
    bottoms, tops = (np.empty_like(problem.size) for _ in range(2))
    for count, index in enumerate(order.tolist()):
        first, end = int(problem.first[index]), int(problem.end[index])
        size = problem.size[index]
        rivals = np.flatnonzero((firsts[:count] < end) & (ends[:count] > first))
        offset = 0
        if len(rivals) and bottoms[rivals[0]] < size:
            floors = np.maximum.accumulate(tops[rivals])
            fits = np.append(bottoms[rivals[1:]] - floors[:-1] >= size, True)
            offset = floors[fits.argmax()]
        offsets[index] = offset
        at = np.searchsorted(bottoms[:count], offset, side="right")
        for column, value in zip(
            (firsts, ends, bottoms, tops), (first, end, offset, offset + size), strict=True
        ):
            column[at + 1 : count + 1] = column[at:count]
            column[at] = value
    return offsets


def _orders(problem: Problem) -> Iterator[np.ndarray]:
    size = np.unique(problem.size, return_inverse=True)[1]
    length = problem.end - problem.first
    yield np.lexsort((problem.first, -size))
    yield np.lexsort((-length, -size))
    # The buffers of the fullest sections first: no gap can be afforded there.
    load = np.unique(problem.load, return_inverse=True)[1]
    pressure = np.array([load[a:b].max() for a, b in zip(problem.first, problem.end, strict=True)])
    yield np.lexsort((-size, -length, -pressure))
    yield np.lexsort((-size, -length))
    yield np.argsort(-problem.size * length.astype(object), kind="stable")
    yield np.lexsort((-size, problem.first))
    yield np.lexsort((-size, -problem.end))
