"""What the loop primitives ask of loops, and how they make new ones."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import scf

from flowir.errors import ScheduleError
from flowir.ir.queries import is_within
from flowir.schedule.analysis.effects import Writes
from flowir.schedule.analysis.names import loop_name, named
from flowir.schedule.analysis.structure import (
    BLOCK,
    body_of,
    has_else,
    kind_of,
    statements,
    variable_of,
)


def check_plain(loop: ir.Operation) -> None:
    """Refuse a loop that is more than a count."""
    if len(loop.results):
        raise ScheduleError(f"{loop_name(loop)} carries values in iter_args")
    if not isinstance(variable_of(loop).type, ir.IndexType) or "unsignedCmp" in loop.attributes:
        raise ScheduleError(f"{loop_name(loop)} must count in signed values of type index")


def check_serial(loop: ir.Operation) -> None:
    """Refuse a loop that is not plain, or that has been told how to run."""
    check_plain(loop)
    if kind := kind_of(loop):
        raise ScheduleError(f"{loop_name(loop)} is already marked '{kind}'")


def new_loop(bounds: Sequence[ir.Value], name: str) -> ir.Operation:
    """An empty `scf.for` at the current insertion point, from a start, a stop and a step."""
    loop = scf.ForOp(*bounds)
    scf.YieldOp([], ip=ir.InsertionPoint(loop.body))
    loop.induction_variable.set_location(named(name, loop.location))
    return loop.operation


def perfect_nest(outer: ir.Operation, inner: ir.Operation) -> list[ir.Operation]:
    """The ops from `outer` down to `inner`: loops, guards, and ops that only compute values.

    Refuses if anything else runs inside `outer` but outside `inner`.
    """
    pair = f"{loop_name(outer)} and {loop_name(inner)}"
    if not is_within(inner, outer):
        raise ScheduleError(f"{pair} are not one inside the other")
    writes = Writes(outer)
    path = [inner]
    while path[0] != outer:
        child, parent = path[0], path[0].parent
        if parent.name == BLOCK:
            raise ScheduleError(f"{pair} are on different sides of a block")
        is_guard = parent.name == "scf.if" and not len(parent.results) and not has_else(parent)
        if parent.name == "scf.for":
            check_plain(parent)
        elif not is_guard:
            raise ScheduleError(f"{pair} are not perfectly nested: '{parent.name}' is between them")
        ops = statements(body_of(parent))
        before, after = ops[: ops.index(child)], ops[ops.index(child) + 1 :]
        for op in [*after, *(op for op in before if len(op.regions) or not writes.is_movable(op))]:
            raise ScheduleError(f"{pair} are not perfectly nested: '{op.name}' is between them")
        path[:0] = [parent, *before]
    return path
