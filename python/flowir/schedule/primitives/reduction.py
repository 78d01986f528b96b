"""Moving the init of a reduction out of its loops."""

from collections.abc import Sequence

from mlir import ir

from flowir.errors import ScheduleError
from flowir.ir import ancestors, clone
from flowir.ir.queries import is_within, used_values
from flowir.schedule import blocks
from flowir.schedule.analysis.accesses import Scope, trip_count
from flowir.schedule.analysis.dependences import Conflict, may_conflict
from flowir.schedule.analysis.expressions import expr
from flowir.schedule.analysis.facts import Prover, equal
from flowir.schedule.analysis.lifting import Emitter, Lifter
from flowir.schedule.analysis.names import loop_name, name_of
from flowir.schedule.analysis.structure import (
    KIND,
    at_end,
    backward_slice,
    body_of,
    enclosing,
    executed_ops,
    guarded,
    init_of,
    statements,
    variable_of,
)
from flowir.schedule.primitives.nests import check_plain, new_loop


def decompose_reduction(block: ir.Operation, loop: ir.Operation) -> ir.Operation:
    name, init = blocks.block_name(block), init_of(block)
    if init is None:
        raise ScheduleError(f"block '{name}' has no init")
    if loop not in blocks.loops_around(block):
        raise ScheduleError(f"{loop_name(loop)} is not one of the loops of block '{name}'")
    path = [op for op in ancestors(block) if is_within(op, loop)][::-1]
    scope = Scope(loop)
    reducing = _reduction_loops(block, path, scope)
    _check_may_go_first(block, init, path, scope)

    used = [value for op in statements(init) for value in used_values(op)]
    used += [value for op in path for value in op.operands]
    needed = {op for op in backward_slice(used, loop) if not is_within(op, block)} - set(path)
    for op in needed:
        if not scope.writes.is_movable(op):
            raise ScheduleError(f"the init needs '{op.name}', which is inside {loop_name(loop)}")
    mapping: dict[ir.Value, ir.Value] = {}
    where = ir.InsertionPoint(loop)
    for outer, inner in zip(path, [*path[1:], block], strict=True):
        with where:
            where = _copy_level(outer, inner, outer in reducing, mapping)
        with where:
            for op in statements(inner.block):
                if op in needed:
                    clone(op, mapping)
    with where:
        copies = [clone(op, mapping) for op in statements(init)]
    new = blocks.wrap(blocks.fresh_name(f"{name}_init", block), copies, where)
    new = blocks.with_axes(new, *blocks.classify_axes(new, blocks.loops_around(new)))
    blocks.declare(new)
    view = block.opview
    blocks.declare(blocks.rebuild(block, view.spatial, view.reduction, keep_init=False))
    return new


def _reduction_loops(
    block: ir.Operation, path: Sequence[ir.Operation], scope: Scope
) -> list[ir.Operation]:
    """The loops that the reduction axes come from. The init runs just when all are at the start."""
    axes = list(block.opview.reduction)
    everything = enclosing(block, "scf.for")
    varying = {value for axis in axes for value in scope.lift(axis).values()}
    reducing = [loop for loop in everything if variable_of(loop) in varying]
    for loop in reducing:
        # An axis like `p - starts[i]` mentions an outer loop without reducing over it.
        if loop not in path and not _only_sets_starts(loop, reducing, axes, scope):
            raise ScheduleError(f"the reduction {loop_name(loop)} is outside {loop_name(path[0])}")
    reducing = [loop for loop in reducing if not _only_sets_starts(loop, reducing, axes, scope)]
    for op in path:
        if op.name == "scf.for":
            check_plain(op)
        elif op.name != "scf.if" or len(op.results):
            raise ScheduleError(f"'{op.name}' is between {loop_name(path[0])} and the block")
    at_start = [
        fact
        for loop in reducing
        for fact in equal(expr(variable_of(loop)), scope.lift(loop.operands[0]))
    ]
    at_zero = [fact for axis in axes for fact in equal(scope.lift(axis), 0)]
    known = Prover(scope.facts.at(block))
    if not (known.given(at_start).proves(*at_zero) and known.given(at_zero).proves(*at_start)):
        raise ScheduleError(
            "the reduction does not have loops of its own; was one fused with a spatial loop?"
        )
    return reducing


def _only_sets_starts(
    loop: ir.Operation, reducing: Sequence[ir.Operation], axes: Sequence[ir.Value], scope: Scope
) -> bool:
    """Whether the axes no longer depend on `loop` once the other loops are at their starts."""
    starts = {variable_of(x): scope.lift(x.operands[0]) for x in reducing if x != loop}
    at_start = [scope.lift(axis).substitute(lambda leaf: starts.get(leaf.value)) for axis in axes]
    return not any(variable_of(loop) in axis.values() for axis in at_start)


def _check_may_go_first(
    block: ir.Operation, init: ir.Block, path: Sequence[ir.Operation], scope: Scope
) -> None:
    """Refuse if the init would overtake an access to the same element."""
    ops = {inner for op in statements(init) for inner in (op, *executed_ops(op))}
    accesses = scope.accesses
    for position, moved in enumerate(accesses):
        for other_position, other in enumerate(accesses):
            if moved.op not in ops or other.op in ops or not may_conflict(moved, other):
                continue
            conflict = Conflict(scope, other, moved)
            common = [op for op in path if op.name == "scf.for" and is_within(other.op, op)]
            if (other_position < position and conflict.is_possible(same=common)) or any(
                conflict.is_possible(same=common[:depth], earlier=[loop])
                for depth, loop in enumerate(common)
            ):
                raise ScheduleError(
                    f"{conflict} may change places if the init of '{blocks.block_name(block)}' "
                    f"runs before {loop_name(path[0])}"
                )


def _copy_level(
    op: ir.Operation, inner: ir.Operation, first_only: bool, mapping: dict[ir.Value, ir.Value]
) -> ir.InsertionPoint:
    """Copy a loop or a branch without its contents, and say where those go."""
    operands = [mapping.get(value, value) for value in op.operands]
    if op.name == "scf.if":
        return at_end(guarded(operands[0], inner.block == body_of(op)))
    if first_only:
        mapping[variable_of(op)] = operands[0]
        if trip_count(op, Lifter()).constant:
            return ir.InsertionPoint.current
        return at_end(guarded(Emitter().compare("slt", expr(operands[0]), expr(operands[1]))))
    loop = new_loop(operands, f"{name_of(variable_of(op))}_init")
    if KIND in op.attributes:
        loop.attributes[KIND] = op.attributes[KIND]
    mapping[variable_of(op)] = variable_of(loop)
    return at_end(body_of(loop))
