"""Whatever sequence of primitives is accepted, the program computes what NumPy does."""

import os
import random
from itertools import product

import numpy as np
import pytest
from schedule_programs import PROGRAMS, Program, function, nest

import flowir

SEEDS = range(int(os.environ.get("FLOWIR_SCHEDULE_SEEDS", "2")))


def random_call(sch, blocks, rng, axes):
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
        (len(axes), lambda: sch.bind(loop, rng.choice(axes))),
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


def random_schedule(program, rng, axes=()):
    sch = program.schedule()
    blocks = [sch.get_block("B")] * 4
    for _ in range(12):
        before = str(sch.module)
        try:
            random_call(sch, blocks, rng, axes)
        except flowir.ScheduleError:
            assert str(sch.module) == before
    return sch


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_random_schedule(name, seed):
    sch = random_schedule(PROGRAMS[name], random.Random(f"{name} {seed}"))
    PROGRAMS[name].check(sch, seeds=range(4), threads=2)


@pytest.mark.parametrize("seed", range(3 * len(SEEDS)))
def test_random_schedule_on_a_gpu(seed):
    rng = random.Random(seed)
    program = rng.choice([*PROGRAMS.values(), random_nest(rng)])
    axes = ["blockIdx.x", "blockIdx.y", *["threadIdx.x", "threadIdx.y"] * 3]
    program.check(random_schedule(program, rng, axes), target="cuda-sim")


def random_nest(rng):
    """Three loops around statements whose subscripts may depend on each other in any way."""
    extents = {name: rng.randint(1, 5) for name in "ijk"}
    first_only = rng.choice([None, "j", "k"])

    def subscripts():
        return [(rng.choice(["i", "j", "k", "c0"]), rng.choice([0, 0, 1, 2])) for _ in range(2)]

    output = ("A", subscripts())
    statements = [("muli", output, ("B", subscripts()), ("B", subscripts()))] * bool(first_only)
    for _ in range(rng.randint(1, 2)):
        target = output if rng.random() < 0.7 else (rng.choice("AB"), subscripts())
        left = target if rng.random() < 0.7 else (rng.choice("AB"), subscripts())
        right = (rng.choice("ABBB"), subscripts())
        statements.append((rng.choice(["addi", "addi", "subi", "muli"]), target, left, right))

    texts = []
    for n, (combine, *places) in enumerate(statements):
        text, elements = "", []
        for m, (array, indices) in enumerate(places):
            for axis, (name, shift) in enumerate(indices):
                text += f"%s{n}{m}{axis} = arith.addi %{name}, %c{shift} : index\n"
            elements.append(f"%{array}[%s{n}{m}0, %s{n}{m}1]")
        text += f"%l{n} = load {elements[1]}\n%r{n} = load {elements[2]}\n"
        texts.append(
            f"{text}%v{n} = arith.{combine} %l{n}, %r{n} : i64\nstore %v{n}, {elements[0]}"
        )
    if first_only:
        texts[0] = (
            f"%first = arith.cmpi eq, %{first_only}, %c0 : index\nscf.if %first {{{texts[0]}}}"
        )

    def reference(a, b):
        for point in product(*map(range, extents.values())):
            at = dict(zip(extents, point, strict=True), c0=0)
            for combine, *places in statements[bool(first_only and at[first_only]) :]:
                target, left, right = (
                    {"A": a, "B": b}[array][at[x] + dx, at[y] + dy, None]
                    for array, ((x, dx), (y, dy)) in places
                )
                {"addi": np.add, "subi": np.subtract, "muli": np.multiply}[combine](
                    left, right, target
                )

    source = function("%A: memref<7x7xi64>, %B: memref<7x7xi64>", nest(extents, "\n".join(texts)))
    return Program(source, lambda g: list(g.integers(-99, 99, (2, 7, 7))), reference)


@pytest.mark.parametrize("seed", range(10 * len(SEEDS)))
def test_random_schedule_of_a_random_nest(seed):
    rng = random.Random(seed)
    program = random_nest(rng)
    program.check(random_schedule(program, rng), seeds=[0], threads=2)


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
