"""Makes blocks of the loops and linalg ops that ask for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from mlir import ir
from mlir.dialects import arith, memref

from flowir.errors import ScheduleError
from flowir.ir import Pass, ancestors, build, clone, erase, error_at, run_pipeline, users, walk
from flowir.schedule import blocks
from flowir.schedule.analysis.accesses import trip_count
from flowir.schedule.analysis.effects import effects_in, may_alias
from flowir.schedule.analysis.expressions import expr
from flowir.schedule.analysis.facts import comparison, conjuncts
from flowir.schedule.analysis.lifting import Emitter, Lifter
from flowir.schedule.analysis.structure import (
    BLOCK,
    at_end,
    body_of,
    has_else,
    is_speculatable,
    move_to_end,
    statements,
    variable_of,
)
from flowir.schedule.blocks import MARK
from flowir.schedule.linalg_loops import is_structured, loop_positions, lower_to_loops
from flowir.schedule.tensor_nests import bufferize_nest, uses_tensors


@dataclass(frozen=True)
class FormBlocks(Pass, flag="sched-form-blocks"):
    """Make a block of each `scf.for` body or linalg op that has a `sched.block` attribute.

    The attribute is the block's name. The block declares one region for each buffer that it
    reads, index arrays included, and one for each that it writes, in order of first access.
    A linalg op becomes loops around a block. A nest on tensors is put into buffers first, and
    the function keeps its signature.

    A reduction gets an init from the `linalg.fill` of its output, or from a leading
    `scf.if` that tests for the first iteration.
    """

    def run(self, op: ir.Operation) -> None:
        for function in walk(op, "func.func"):
            if not _marked(function):
                continue
            _check_marks(function)
            while tensor_op := next(filter(uses_tensors, _marked(function)), None):
                bufferize_nest(tensor_op)
            if any(inner.name.startswith("affine.") for inner in walk(function)):
                run_pipeline(function, ["lower-affine"])
            while marked := _marked(function):
                _form(marked[-1])
            run_pipeline(function, ["cse"])


def _marked(function: ir.Operation) -> list[ir.Operation]:
    return [op for op in walk(function) if MARK in op.attributes]


def _check_marks(function: ir.Operation) -> None:
    names = set(map(blocks.block_name, walk(function, BLOCK)))
    for op in _marked(function):
        name = op.attributes[MARK]
        if not isinstance(name, ir.StringAttr) or not name.value:
            raise error_at(op, f"'{MARK}' must be the block's name, as a string, not {name}")
        if op.name != "scf.for" and not is_structured(op):
            cause = f"'{MARK}' goes on an scf.for or a structured linalg op, not on '{op.name}'"
            raise error_at(op, cause)
        if name.value in names:
            raise error_at(op, f"this function already has a block named {name}")
        names.add(name.value)


def _form(op: ir.Operation) -> None:
    name, location = op.attributes[MARK].value, op.location
    del op.attributes[MARK]
    try:
        with location:
            blocks.declare(_from_loop(op, name) if op.name == "scf.for" else _from_linalg(op, name))
    except ScheduleError as error:
        raise error_at(location, f"cannot form block '{name}': {error}") from None


def _from_loop(loop: ir.Operation, name: str) -> ir.Operation:
    if len(loop.results):
        raise ScheduleError("its loop carries values in iter_args; accumulate in a buffer instead")
    for inner in walk(loop):
        if is_structured(inner):
            lower_to_loops(inner)
    block = blocks.wrap(name, statements(body_of(loop)), at_end(body_of(loop)))
    # The loops from the next marked one outwards will be the axes of that one's block.
    loops = blocks.index_loops(blocks.loops_around(block))
    if parent := next((op for op in ancestors(loop) if MARK in op.attributes), None):
        loops = [inner for inner in loops if parent in ancestors(inner)]
    spatial, reduction = blocks.classify_axes(block, loops)
    return blocks.with_axes(block, spatial, _raise_init(block, reduction) or reduction)


def _raise_init(block: ir.Operation, reduction: Sequence[ir.Operation]) -> list[ir.Operation]:
    """Make a leading `if k == 0` the init. Returns the loops that it tests."""
    ops = statements(body_of(block))
    branch = next((op for op in ops if not is_speculatable(op)), None)
    if branch is None or branch.name != "scf.if" or len(branch.results) or has_else(branch):
        return []
    lift = Lifter()
    starts = {}
    for loop in reduction:
        distance = expr(variable_of(loop)) - lift(loop.operands[0])
        starts[distance] = starts[distance * -1] = loop
    tested = []
    for compared in map(comparison, conjuncts(lift(branch.operands[0]))):
        if compared is None or compared[0] != "eq" or compared[1] - compared[2] not in starts:
            return []
        tested.append(starts[compared[1] - compared[2]])
    for op in ops[: ops.index(branch)]:
        op.move_before(block)
    move_to_end(statements(body_of(branch)), blocks.add_init(block))
    erase(branch)
    return [loop for loop in reduction if loop in tested]


def _from_linalg(op: ir.Operation, name: str) -> ir.Operation:
    fill, output = _fill_before(op), loop_positions(op)[-1]
    loops, ops = lower_to_loops(op)
    where = at_end(body_of(loops[-1])) if loops else ir.InsertionPoint(ops[0])
    block = blocks.wrap(name, ops, where)
    spatial, reduction = blocks.classify_axes(block, loops)
    if fill is not None and reduction and None not in output and len(set(output)) == len(output):
        value, buffer = fill.operands
        with at_end(blocks.add_init(block)):
            indices = [variable_of(loops[position or 0]) for position in output]
            memref.StoreOp(value, buffer, indices)
        _fill_only_if_empty(fill, loops[0], reduction)
    return blocks.with_axes(block, spatial, reduction)


def _fill_before(op: ir.Operation) -> ir.Operation | None:
    """The `linalg.fill` whose values only `op` sees, as the start of its one output."""
    if len(op.opview.outputs) != 1:
        return None
    *inputs, output = op.operands
    if any(may_alias(value, output) for value in inputs if isinstance(value.type, ir.MemRefType)):
        return None
    if any(effect.op != op for effect in effects_in(op)):
        return None
    ops = statements(op.block)
    for earlier in reversed(ops[: ops.index(op)]):
        if earlier.name == "linalg.fill" and earlier in users(output):
            is_plain = earlier.operands[0].type == output.type.element_type
            return earlier if is_plain and MARK not in earlier.attributes else None
        if any(e.buffer is None or may_alias(e.buffer, output) for e in effects_in(earlier)):
            return None
    return None


def _fill_only_if_empty(
    fill: ir.Operation, nest: ir.Operation, reduction: Sequence[ir.Operation]
) -> None:
    """An init never runs if there is nothing to reduce, so the fill stays for that case."""
    lift, emit = Lifter(), Emitter()
    counts = [trip_count(loop, lift) for loop in reduction]
    if all(count.constant for count in counts):
        return erase(fill)
    with ir.InsertionPoint(nest):
        tests = [emit.compare("eq", count, 0) for count in counts if not count.constant]
        with build.if_then(reduce(arith.ori, tests)):
            clone(fill, {})
    erase(fill)
