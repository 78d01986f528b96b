"""Run parallel loops on the runtime's thread pool."""

import functools
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, func, llvm

from flowir.ir import Pass, ancestors, build, constant_value, defining_op, erase, replace, walk
from flowir.ir.values import with_values
from flowir.kernel.limit_stack import NO_ALLOCA
from flowir.targets.host.native_types import (
    cast,
    element_pointer,
    i64,
    llvm_type,
    null,
    pointer,
    stack_slot,
    word,
)
from flowir.targets.host.runtime_calls import (
    Runtime,
    enclosing_function,
    internal_linkage,
    llvm_attributes,
)

_LOOPS = ("scf.forall", "scf.parallel")
ALTERNATES = "flow.alternates"


@dataclass(frozen=True)
class OutlineParallelLoops(Pass, flag="host-outline-parallel-loops", needs="kernels"):
    """Turn the body of each outermost `scf.forall` and `scf.parallel` into a task of the pool.

    Loops inside it, and those with reductions, stay sequential. `flow.worker_id` becomes the number
    of the worker that runs the task, and 0 outside any. The tasks of a loop with `flow.alternates`
    are taken in the opposite order each time.
    """

    def run(self, op: ir.Operation) -> None:
        runtime, found = Runtime(op), walk(op, (*_LOOPS, "flow.worker_id"))
        loops = {
            loop: list[ir.Operation]()
            for loop in found
            if _is_parallel(loop) and not any(map(_is_parallel, ancestors(loop)))
        }
        for query in found:
            if query.name == "flow.worker_id":
                if loop := next((outer for outer in ancestors(query) if outer in loops), None):
                    loops[loop].append(query)
                else:
                    with ir.InsertionPoint(query):
                        replace(query, [build.index(0)])
        planned = op.attributes["flowir.threads"].value if "flowir.threads" in op.attributes else 1
        for loop, queries in loops.items():
            # Scratch was planned for some number of workers; a loaded artifact may have more.
            limit = planned if queries else 0
            if "flow.max_workers" in loop.attributes:
                limit = loop.attributes["flow.max_workers"].value
            with ir.InsertionPoint(loop), loop.location:
                _outline(loop, queries, limit, runtime)


def _is_parallel(op: ir.Operation) -> bool:
    return op.name in _LOOPS and not len(op.results)


def _ranges(loop: ir.Operation) -> list[tuple[ir.Value, ...]]:
    """The start, the end and the step of each dimension."""
    view = loop.opview
    if loop.name == "scf.parallel":
        return list(zip(view.lowerBound, view.upperBound, view.step, strict=True))

    def mixed(static: ir.Attribute, dynamic: ir.OpOperandList) -> list[ir.Value]:
        return list(map(build.index, with_values(static, dynamic)))

    starts = mixed(view.staticLowerBound, view.dynamicLowerBound)
    ends = mixed(view.staticUpperBound, view.dynamicUpperBound)
    return list(zip(starts, ends, mixed(view.staticStep, view.dynamicStep), strict=True))


def trip_count(start: ir.Value, end: ir.Value, step: ir.Value) -> ir.Value:
    numbers = [constant_value(value) for value in (start, end, step)]
    if None not in numbers and numbers[2]:
        return build.index(len(range(*numbers)))  # type: ignore[arg-type]
    distance = arith.maxsi(arith.subi(end, start), build.index(0))
    return distance if numbers[2] == 1 else arith.ceildivui(distance, step)


def _outline(loop: ir.Operation, queries: list[ir.Operation], limit: int, runtime: Runtime) -> None:
    parent, index, ranges = enclosing_function(loop), ir.IndexType.get(), _ranges(loop)
    counts = [trip_count(*dimension) for dimension in ranges]
    attributes = {"llvm.linkage": internal_linkage(), **llvm_attributes("nounwind")}
    with ir.InsertionPoint(parent):
        name = runtime.fresh_name(f"{parent.attributes['sym_name'].value}_task")
        task = build.declare_function(name, [pointer(), index, index], attributes=attributes)
    entry, body = task.add_entry_block(), loop.regions[0].blocks[0]
    closure, remaining, worker = entry.arguments

    with ir.InsertionPoint(entry):
        for axis, (start, _, step) in reversed(list(enumerate(ranges))):
            position = arith.remui(remaining, counts[axis]) if axis else remaining
            remaining = arith.divui(remaining, counts[axis]) if axis else remaining
            body.arguments[axis].replace_all_uses_with(
                arith.addi(start, arith.muli(position, step))
            )
        for query in queries:
            replace(query, [worker])
        for inner in list(body.operations)[:-1]:
            entry.append(inner)
        func.ReturnOp([])

    slot = _pass_captures(task.operation, closure, parent, runtime)
    address = cast(func.ConstantOp(task.type, name).result, pointer())
    total = cast(functools.reduce(arith.muli, counts, build.index(1)), i64())
    launch = "flowir_alternating_for" if ALTERNATES in loop.attributes else "flowir_parallel_for"
    runtime.call(launch, [address, slot, total, word(limit)])
    if NO_ALLOCA in parent.attributes:
        runtime.call("flowir_pop_closure", [slot])
    erase(loop)


def _captures(
    task: ir.Operation, parent: ir.Operation
) -> dict[ir.Value, list[tuple[ir.Operation, int]]]:
    """The values of `parent` that `task` uses, each with those uses.

    A kernel has far fewer values outside its parallel loops than operands inside them.
    """
    values: list[ir.Value] = []
    for op in [parent, *walk(parent)]:
        values += op.results
        for region in op.regions:
            for block in region.blocks:
                values += block.arguments
    is_inside: dict[ir.Operation, bool] = {task: True, parent: False}

    def inside(op: ir.Operation) -> bool:
        outer = op.parent
        if outer not in is_inside:
            is_inside[outer] = inside(outer)
        return is_inside[outer]

    captures = {}
    for value in values:
        uses = [(use.owner.operation, use.operand_number) for use in value.uses]
        if uses := [use for use in uses if inside(use[0])]:
            captures[value] = uses
    return captures


def _pass_captures(
    task: ir.Operation, closure: ir.Value, parent: ir.Operation, runtime: Runtime
) -> ir.Value:
    """Store what `task` uses of `parent` in a struct, and make `task` read it from there."""
    captures = _captures(task, parent)
    constants = {v: op for v in captures if (op := defining_op(v)) and op.name == "arith.constant"}
    stored = [value for value in captures if value not in constants]
    types = [llvm_type(value.type) for value in stored]
    struct = llvm.StructType.get_literal(types)
    if NO_ALLOCA in parent.attributes:
        size = llvm.PtrToIntOp(i64(), element_pointer(null(), struct, 1)).result
        slot = runtime.call("flowir_push_closure", [size], pointer())
    else:
        slot = stack_slot(struct, 1, parent)
    for field, (value, type) in enumerate(zip(stored, types, strict=True)):
        llvm.StoreOp(cast(value, type), element_pointer(slot, struct, 0, field))

    with ir.InsertionPoint.at_block_begin(task.regions[0].blocks[0]) as start:
        inner = {value: op.clone(ip=start).result for value, op in constants.items()}
        for field, (value, type) in enumerate(zip(stored, types, strict=True)):
            loaded = llvm.LoadOp(type, element_pointer(closure, struct, 0, field)).result
            inner[value] = cast(loaded, value.type)
    for value, uses in captures.items():
        for user, number in uses:
            user.operands[number] = inner[value]
    return slot
