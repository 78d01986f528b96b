"""Splitting and fusing loops. Neither changes the order of iterations."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from mlir import ir

from flowir.errors import ScheduleError
from flowir.ir import terminator
from flowir.schedule.analysis.accesses import trip_count
from flowir.schedule.analysis.expressions import Expr, expr
from flowir.schedule.analysis.lifting import Emitter, Lifter
from flowir.schedule.analysis.names import loop_name, name_of, show
from flowir.schedule.analysis.structure import (
    at_end,
    backward_slice,
    body_of,
    guarded,
    is_speculatable,
    move_to_end,
    statements,
    variable_of,
)
from flowir.schedule.primitives.nests import check_serial, new_loop, perfect_nest

_MAX_ITERATIONS = 2**62


def split(loop: ir.Operation, factors: Sequence[int | None]) -> list[ir.Operation]:
    check_serial(loop)
    lift, emit = Lifter(), Emitter()
    count = trip_count(loop, lift)
    counts = _split_counts(loop, count, factors)
    start, _, step = map(lift, loop.operands[:3])
    with ir.InsertionPoint(loop):
        zero, one, *stops = emit.all([expr(0), expr(1), *counts])
    loops, position, where = [], expr(0), ir.InsertionPoint(loop)
    for number, stop in enumerate(stops):
        with where:
            loops.append(new_loop([zero, stop, one], f"{name_of(variable_of(loop))}_{number}"))
        position = position * counts[number] + expr(variable_of(loops[-1]))
        where = at_end(body_of(loops[-1]))
    with where:
        variable_of(loop).replace_all_uses_with(emit(start + position * step))
        body = body_of(loops[-1])
        if count.constant is None or prod(size.constant_term for size in counts) != count.constant:
            body = guarded(emit.compare("slt", position, count))
    move_to_end(statements(body_of(loop)), body)
    loop.erase()
    return loops


def _split_counts(loop: ir.Operation, count: Expr, factors: Sequence[int | None]) -> list[Expr]:
    given = [factor for factor in factors if factor is not None]
    if len(factors) < 2 or len(given) < len(factors) - 1 or min(given) < 1:
        raise ScheduleError(
            f"it needs two or more positive factors, of which one may be None, not {list(factors)}"
        )
    product = prod(given)
    if product > _MAX_ITERATIONS:
        raise ScheduleError(f"the factors {list(factors)} are too large for an index")
    if len(given) == len(factors) and (count.constant is None or product < count.constant):
        raise ScheduleError(
            f"the factors {given} cover {product} iterations, but {loop_name(loop)} has "
            f"{show(count)}; make one factor None"
        )
    rest = (count + product - 1) // product
    return [rest if factor is None else expr(factor) for factor in factors]


def fuse(loops: Sequence[ir.Operation]) -> ir.Operation:
    if len(loops) < 2 or len(set(loops)) < len(loops):
        raise ScheduleError("it needs two or more different loops")
    for loop in loops:
        check_serial(loop)
    for outer, inner in pairwise(loops):
        if sum(op.name == "scf.for" for op in perfect_nest(outer, inner)) != 2:
            raise ScheduleError(f"{loop_name(inner)} is not the next loop in {loop_name(outer)}")
    lift, emit = Lifter(), Emitter()
    for loop in loops[1:]:
        sources = backward_slice(loop.operands, loops[0])
        if not all(map(is_speculatable, sources)):
            raise ScheduleError(
                f"the bounds of {loop_name(loop)} may change within {loop_name(loops[0])}"
            )
    counts = [trip_count(loop, lift) for loop in loops]
    name = "_".join(name_of(variable_of(loop)) for loop in loops)
    with ir.InsertionPoint(loops[0]):
        fused = new_loop(emit.all([expr(0), prod(counts[1:], start=counts[0]), expr(1)]), name)
    rest = expr(variable_of(fused))
    values = {}
    with at_end(body_of(fused)):
        for loop, count in reversed(list(zip(loops, counts, strict=True))):
            start, _, step = map(lift, loop.operands[:3])
            position = rest if loop == loops[0] else rest % (count if count != 0 else 1)
            values[loop] = emit(start + position * step)
            rest //= count if count != 0 else 1
    loops[0].move_before(terminator(body_of(fused)))
    for loop in reversed(loops):
        variable_of(loop).replace_all_uses_with(values[loop])
        for op in statements(body_of(loop)):
            op.move_before(loop)
        loop.erase()
    return fused
