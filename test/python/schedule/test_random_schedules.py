"""Whatever sequence of primitives is accepted, the program computes what NumPy does."""

import os
import random
from itertools import product

import pytest
from schedule_programs import PROGRAMS, function, nest

import flowir

SEEDS = range(int(os.environ.get("FLOWIR_SCHEDULE_SEEDS", "2")))


def random_call(sch, blocks, rng):
    block = rng.choice(blocks)
    loops = sch.get_loops(block)
    if not loops:
        return
    loop, position = rng.choice(loops), rng.randrange(len(loops))
    at = rng.choice([None, *loops])
    calls = [
        (4, lambda: sch.split(loop, rng.sample([None, rng.randint(1, 5)], 2))),
        (1, lambda: sch.split(loop, [2, None, 3])),
        (2, lambda: sch.fuse(*loops[position : position + 2])),
        (6, lambda: sch.reorder(*rng.sample(loops, rng.randint(1, len(loops))))),
        (1, lambda: sch.parallel(loop)),
        (2, lambda: sch.vectorize(loop)),
        (1, lambda: sch.unroll(loops[-1])),
        (2, lambda: blocks.append(sch.cache_read(block, rng.randrange(3), at))),
        (2, lambda: blocks.append(sch.cache_write(block, 0, at))),
        (2, lambda: blocks.append(sch.decompose_reduction(block, loop))),
        (1, lambda: blocks.append(sch.blockize(loop))),
        (1, lambda: sch.unsafe_hide_buffer_access(block, rng.choice(["read", "write"]), [0])),
    ]
    weights, choices = zip(*calls, strict=True)
    rng.choices(choices, weights)[0]()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_random_schedule(name, seed):
    rng = random.Random(f"{name} {seed}")
    sch = PROGRAMS[name].schedule()
    blocks = [sch.get_block("B")] * 4
    for _ in range(12):
        before = str(sch.module)
        try:
            random_call(sch, blocks, rng)
        except flowir.ScheduleError:
            assert str(sch.module) == before
    PROGRAMS[name].check(sch, seeds=range(4), threads=2)


def _address(name, factors):
    a, b, c = factors
    return f"""%{name}_i = arith.muli %i, %c{a} : index
    %{name}_j = arith.muli %j, %c{b} : index
    %{name}_sum = arith.addi %{name}_i, %{name}_j : index
    %{name} = arith.addi %{name}_sum, %c{c} : index
    """


def _accepts(primitive, *loops):
    try:
        primitive(*loops)
    except flowir.ScheduleError:
        return False
    return True


def test_legality_against_enumeration():
    """A race need not show in a result, so compare with the dependences of all iterations."""
    rng = random.Random(0)
    verdicts = []
    for _ in range(60):
        read, write = ([rng.choice([0, 1, 2, 3, 4, 8]) for _ in range(3)] for _ in range(2))
        body = _address("from", read) + _address("to", write)
        body += "%x = load %A[%from]\n%y = arith.negf %x : f32\nstore %y, %A[%to]"
        source = function("%A: memref<99xf32>", nest({"i": 3, "j": 4}, body))
        dependent = [
            (p, q)
            for p, q in product(product(range(3), range(4)), repeat=2)
            for other in (read, write)
            if write[0] * p[0] + write[1] * p[1] + write[2]
            == other[0] * q[0] + other[1] * q[1] + other[2]
        ]
        illegal = {
            (0,): any(p[0] != q[0] for p, q in dependent),
            (1,): any(p[0] == q[0] and p[1] != q[1] for p, q in dependent),
            (1, 0): any((p[0] - q[0]) * (p[1] - q[1]) < 0 for p, q in dependent),
        }
        for positions, is_illegal in illegal.items():
            sch = flowir.Schedule(source)
            loops = sch.get_loops("B")
            primitive = sch.parallel if len(positions) == 1 else sch.reorder
            accepted = _accepts(primitive, *(loops[n] for n in positions))
            assert not (accepted and is_illegal), (source, positions)
            verdicts += [] if is_illegal else [accepted]
    assert len(verdicts) > 30 and sum(verdicts) >= 0.9 * len(verdicts)
