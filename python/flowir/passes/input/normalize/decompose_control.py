"""Patterns that leave `scf.if`, `scf.for` and `scf.while` as the only regions around tensors."""

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith, func, scf

from flowir.ir import (
    NoMatch,
    Rewrite,
    ancestors,
    build,
    captured_values,
    erase,
    pattern,
    symbols,
    terminator,
    walk,
)
from flowir.ir.editing import clone_body, inline_results
from flowir.ir.slices import Slice, insert_slice
from flowir.ir.values import with_values
from flowir.passes.input.checks import WITH_SCALAR_BODY, touches_tensors

_Step = Callable[[list[ir.Value], list[ir.Value]], Sequence[ir.Value]]


def _in_scalar_body(op: ir.OpView) -> bool:
    return any(parent.name in WITH_SCALAR_BODY for parent in ancestors(op))


def _is_host_loop(op: ir.OpView) -> bool:
    """Whether a parallel loop only works on buffers, so that it can keep its threads."""
    return not (len(op.results) or _in_scalar_body(op) or any(map(touches_tensors, walk(op))))


def _loop_nest(
    ranges: Sequence[tuple[build.Size, build.Size, build.Size]],
    carried: list[ir.Value],
    step: _Step,
) -> Sequence[ir.Value]:
    if not ranges:
        return step([], carried)

    def body(index: ir.Value, carried: list[ir.Value]) -> Sequence[ir.Value]:
        return _loop_nest(ranges[1:], carried, lambda inner, values: step([index, *inner], values))

    return build.for_carrying(*ranges[0], carried, body)


@pattern("scf.forall")
def serialize_forall(op: ir.OpView) -> Rewrite:
    """The kernels inside use the threads."""
    if _is_host_loop(op):
        return NoMatch("it only works on buffers")
    block = op.regions[0].blocks[0]
    shared = list(block.arguments)[len(block.arguments) - len(op.results) :]

    def step(indices: list[ir.Value], outputs: list[ir.Value]) -> list[ir.Value]:
        mapping = clone_body(block, [*indices, *outputs])

        def renamed(values: Sequence[build.Size]) -> list[build.Size]:
            return [mapping.get(value, value) for value in values]

        for write in terminator(block).regions[0].blocks[0].operations:
            view = Slice(write.operation)
            number = shared.index(view.whole)
            offsets, sizes, strides = map(renamed, (view.offsets, view.sizes, view.strides))
            part = mapping.get(view.part, view.part)
            outputs[number] = insert_slice(part, outputs[number], offsets, sizes, strides)
        return outputs

    ranges = zip(
        with_values(op.staticLowerBound, op.dynamicLowerBound),
        with_values(op.staticUpperBound, op.dynamicUpperBound),
        with_values(op.staticStep, op.dynamicStep),
        strict=True,
    )
    return _loop_nest(list(ranges), list(op.outputs), step)


@pattern("scf.parallel")
def serialize_parallel(op: ir.OpView) -> Rewrite:
    if _is_host_loop(op):
        return NoMatch("it only works on buffers")
    block = op.regions[0].blocks[0]

    def step(indices: list[ir.Value], totals: list[ir.Value]) -> list[ir.Value]:
        mapping, reduce = clone_body(block, indices), terminator(block)
        return [
            inline_results(region.blocks[0], [total, mapping.get(value, value)])[0]
            for region, total, value in zip(reduce.regions, totals, reduce.operands, strict=True)
        ]

    ranges = zip(op.lowerBound, op.upperBound, op.step, strict=True)
    return _loop_nest(list(ranges), list(op.initVals), step)


@pattern("scf.index_switch")
def switch_to_ifs(op: ir.OpView) -> Rewrite:
    default, *regions = op.regions
    types = [result.type for result in op.results]

    def search(cases: list[tuple[int, ir.Region]]) -> list[ir.Value]:
        """Halves the cases, so that many of them do not nest deeply."""
        if not cases:
            return inline_results(default.blocks[0])
        middle = len(cases) // 2
        number, region = cases[middle]
        predicate = arith.CmpIPredicate.slt if middle else arith.CmpIPredicate.eq
        condition = arith.cmpi(predicate, op.operands[0], build.index(number))
        if middle:
            return build.if_else(
                condition, types, lambda: search(cases[:middle]), lambda: search(cases[middle:])
            )
        return build.if_else(
            condition, types, lambda: inline_results(region.blocks[0]), lambda: search([])
        )

    return search(sorted(zip(op.attributes["cases"], regions, strict=True), key=lambda c: c[0]))


@pattern("scf.execute_region")
def dissolve_execute_region(op: ir.OpView) -> Rewrite:
    """One block is inlined. Several become a function, whose body may have branches."""
    blocks = list(op.regions[0].blocks)
    if len(blocks) == 1:
        return inline_results(blocks[0])
    if _in_scalar_body(op):
        return NoMatch("a kernel cannot call a function")
    module = next(parent for parent in ancestors(op) if parent.name == "builtin.module")
    captured, types = captured_values(op), [result.type for result in op.results]
    taken = symbols(module)
    name = next(f"region_{n}" for n in range(len(taken) + 1) if f"region_{n}" not in taken)
    with ir.InsertionPoint(module.regions[0].blocks[0]):
        function = build.declare_function(name, [value.type for value in captured], types)
    for block in blocks:
        block.append_to(function.body)
        if (last := terminator(block)).name == scf.YieldOp.OPERATION_NAME:
            with ir.InsertionPoint(last):
                func.ReturnOp(list(last.operands))
            erase(last)
    arguments = {value: blocks[0].add_argument(value.type, op.location) for value in captured}
    for inner in walk(function):
        for number, operand in enumerate(inner.operands):
            inner.operands[number] = arguments.get(operand, operand)
    return func.CallOp(function, captured)


@pattern("func.call")
def inline_into_scalar_body(op: ir.OpView) -> Rewrite:
    """A kernel cannot call a function."""
    if not _in_scalar_body(op):
        return NoMatch("host code may call")
    functions = symbols(next(p for p in ancestors(op) if p.name == "builtin.module"))
    blocks = functions[op.callee.value].regions[0].blocks
    if len(blocks) != 1 or _is_recursive(functions, [op.callee.value]):
        return NoMatch("the callee has branches or is recursive")
    return inline_results(blocks[0], list(op.operands))


def _is_recursive(functions: dict[str, ir.Operation], path: list[str]) -> bool:
    callees = {call.attributes["callee"].value for call in walk(functions[path[-1]], "func.call")}
    return any(name in path or _is_recursive(functions, [*path, name]) for name in callees)


PATTERNS = (
    *(serialize_forall, serialize_parallel, switch_to_ifs, dissolve_execute_region),
    inline_into_scalar_body,
)
