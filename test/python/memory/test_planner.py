"""`flowir.memory.plan`, against brute force and against problems whose optimum is known."""

import itertools
import random
import subprocess
import sys

import numpy as np
import pytest

from flowir.memory import lower_bound, plan
from flowir.memory.check import PlanError, check_plan


def height(buffers, offsets):
    return max(offset + size for offset, (_, _, size) in zip(offsets, buffers, strict=True))


def collides(buffers, offsets):
    cells = [
        (step, byte)
        for (start, end, size), offset in zip(buffers, offsets, strict=True)
        for step, byte in itertools.product(range(start, end), range(offset, offset + size))
    ]
    return len(cells) != len(set(cells))


def small_problem(rng, count):
    starts = (rng.randint(-3, 8) for _ in range(count))
    return [(start, start + rng.randint(0, 5), rng.randint(0, 9)) for start in starts]


def tiling(rng, start, end, size, depth):
    """Buffers that fill a rectangle, so that `size` is the best possible height."""
    if depth == 0 or end - start < 2 or size < 2:
        return [(start, end, size)]
    if depth % 2:
        at = rng.randint(start + 1, end - 1)
        halves = (start, at, size), (at, end, size)
    else:
        at = rng.randint(1, size - 1)
        halves = (start, end, at), (start, end, size - at)
    return [buffer for half in halves for buffer in tiling(rng, *half, depth - 1)]


@pytest.mark.parametrize("alignment", [1, 3, 8])
def test_plans_are_aligned_and_never_collide(alignment):
    rng = random.Random(alignment)
    for _ in range(40):
        buffers = small_problem(rng, rng.randint(1, 14))
        offsets = plan(buffers, alignment)
        assert not collides(buffers, offsets)
        assert all(
            type(offset) is int and offset >= 0 and offset % alignment == 0 for offset in offsets
        )


def test_lower_bound_is_the_fullest_step():
    rng = random.Random(0)
    for _ in range(50):
        buffers = small_problem(rng, 12)
        loads = (sum(size for a, b, size in buffers if a <= step < b) for step in range(-3, 14))
        assert lower_bound(buffers) == max(loads)


def test_the_end_is_exclusive():
    assert plan([(0, 2, 8), (2, 4, 8)]) == [0, 0]
    assert sorted(plan([(0, 3, 8), (2, 4, 8)])) == [0, 8]


def test_search_recovers_a_tiling_the_same_way_each_time():
    buffers = tiling(random.Random(5), 0, 1000, 1000, 6)
    random.Random(0).shuffle(buffers)
    offsets = plan(buffers, effort="best")
    check_plan(buffers, offsets)
    assert height(buffers, offsets) == 1000
    assert offsets == plan(buffers, effort="best")


def test_odd_inputs():
    assert plan([]) == []
    assert plan(np.array([[0, 2, 5], [1, 3, 4]]), alignment=np.int64(4)) == [0, 8]
    huge = [(0, 2**70, 2**80 + 1), (1, 2, 2**80), (2, 3, 3)]
    assert plan(huge) == [0, 2**80 + 1, 2**80 + 1]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([(2, 1, 4)],), ValueError, r"buffers\[0\] must not end before"),
        (([(0, 1, 4), (0, 1, -4)],), ValueError, r"buffers\[1\] must not have a negative size"),
        (([(0, 1)],), TypeError, "three integers"),
        (([(0, 1, 2.5)],), TypeError, "three integers"),
        ((None,), TypeError, "buffers must be"),
        (([], 0), ValueError, "alignment must be at least 1"),
        (([], 1.5), TypeError, "alignment must be an integer"),
        (([], 1, "hard"), ValueError, "effort must be 'fast' or 'best'"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        plan(*arguments)


def test_the_check_refuses_exactly_the_plans_that_collide():
    rng = random.Random(1)
    verdicts = set()
    for _ in range(400):
        buffers = small_problem(rng, 6)
        offsets = [rng.randrange(16) for _ in buffers]
        try:
            check_plan(buffers, offsets)
            refused = False
        except PlanError:
            refused = True
        assert refused == collides(buffers, offsets)
        verdicts.add(refused)
    assert verdicts == {False, True}


@pytest.mark.parametrize(("offset", "message"), [(3, "not aligned"), (8, "beyond 15 bytes")])
def test_the_check_refuses_misplaced_buffers(offset, message):
    with pytest.raises(PlanError, match=message):
        check_plan([(0, 1, 8)], [offset], alignment=4, capacity=15)


def test_planning_does_not_import_mlir():
    code = "import flowir, sys; flowir.memory.plan([(0, 1, 1)]); assert 'mlir' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
