"""Changing the order of the loops in a nest."""

from collections.abc import Sequence

from mlir import ir

from flowir.errors import ScheduleError
from flowir.ir import defining_op
from flowir.schedule.analysis.accesses import trip_count
from flowir.schedule.analysis.dependences import check_permutation
from flowir.schedule.analysis.lifting import Lifter
from flowir.schedule.analysis.names import loop_name, name_of
from flowir.schedule.analysis.structure import (
    at_end,
    backward_slice,
    body_of,
    enclosing,
    guarded,
    is_speculatable,
    loop_of,
    move_to_end,
    statements,
    variable_of,
)
from flowir.schedule.primitives.nests import check_plain, new_loop, perfect_nest


def reorder(loops: Sequence[ir.Operation]) -> None:
    if len(set(loops)) < len(loops):
        raise ScheduleError("a loop is given twice")
    by_depth = sorted(loops, key=lambda loop: len(enclosing(loop, "scf.for")))
    if len(loops) < 2:
        return
    for loop in loops:
        check_plain(loop)
        perfect_nest(loop, by_depth[-1])
    path = perfect_nest(by_depth[0], by_depth[-1])
    old = [op for op in path if op.name == "scf.for"]
    wanted = iter(loops)
    new = [next(wanted) if loop in loops else loop for loop in old]
    if new != old:
        order = _arrange(path, new)
        check_permutation(old, new)
        _rebuild(order, old[0], old[-1])


def _arrange(path: Sequence[ir.Operation], loops: Sequence[ir.Operation]) -> list[ir.Operation]:
    """The ops of a nest with its loops in the given order, and the rest as far out as can be."""
    needs = {op: _prerequisites(op, path) for op in path}
    order: list[ir.Operation] = []
    for loop in [None, *loops]:
        if loop is not None:
            if not needs[loop] <= set(order):
                raise _depends_on_inner(loop, [x for x in loops if x not in order], path[0])
            order.append(loop)
        for op in path:
            if op.name != "scf.for" and op not in order and needs[op] <= set(order):
                order.append(op)
    return order


def _prerequisites(op: ir.Operation, path: Sequence[ir.Operation]) -> set[ir.Operation]:
    sources = {defining_op(value) or loop_of(value) for value in op.operands}
    if not len(op.regions) and not is_speculatable(op):
        # A load or a division must not run in an iteration that the program does not have.
        for outer in path[: path.index(op)]:
            may_be_empty = outer.name == "scf.for" and not trip_count(outer, Lifter()).constant
            if outer.name == "scf.if" or may_be_empty:
                sources.add(outer)
    return {source for source in path if source in sources}


def _depends_on_inner(
    loop: ir.Operation, unplaced: Sequence[ir.Operation], top: ir.Operation
) -> ScheduleError:
    for other in unplaced:
        if other in backward_slice(loop.operands, top):
            return ScheduleError(
                f"the bounds of {loop_name(loop)} depend on {loop_name(other)}, "
                "which would be inside it"
            )
    return ScheduleError(
        f"the bounds of {loop_name(loop)} would be computed in iterations that may not exist"
    )


def _rebuild(order: Sequence[ir.Operation], top: ir.Operation, bottom: ir.Operation) -> None:
    where = ir.InsertionPoint(top)
    for op in order:
        if op.name == "scf.for":
            with where, op.location:
                new = new_loop(list(op.operands), name_of(variable_of(op)))
            for key in op.attributes:
                new.attributes[key] = op.attributes[key]
            variable_of(op).replace_all_uses_with(variable_of(new))
        elif op.name == "scf.if":
            with where, op.location:
                new = guarded(op.operands[0]).owner.operation
        else:
            op.move_before(where.ref_operation)
            continue
        where = at_end(body_of(new))
    move_to_end(statements(body_of(bottom)), where.block)
    top.erase()
