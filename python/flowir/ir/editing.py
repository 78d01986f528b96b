"""Replacing, cleaning up and copying ops."""

from collections.abc import Iterable, Sequence

from mlir import ir

from flowir.ir.diagnostics import error_at
from flowir.ir.erasure import erase, note_new_operand
from flowir.ir.queries import AnyOp, is_dead, terminator, walk


def replace(op: AnyOp, values: Sequence[ir.Value | None]) -> None:
    """Use `values` wherever the results of `op` are used, and erase it. None drops a result."""
    if len(values) != len(op.results):
        results = f"the {len(op.results)} results of '{op.operation.name}'"
        raise error_at(op, f"cannot replace {results} with {len(values)} values")
    for result, value in zip(op.results, values, strict=True):
        if value is not None:
            note_new_operand(result)
            result.replace_all_uses_with(value)
    erase(op)


def erase_dead_ops(op: AnyOp) -> bool:
    """Erase the ops inside `op` that are unused and have no side effect. True if there were any."""
    erased = False
    for inner in reversed(walk(op)):
        if is_dead(inner):
            erase(inner)
            erased = True
    return erased


def clone(op: AnyOp, mapping: dict[ir.Value, ir.Value]) -> ir.Operation:
    """Copy `op` to the current insertion point, with the values in `mapping` substituted.

    The substitution reaches into regions. The results of `op` are added to `mapping`.
    """
    copy = op.operation.clone(ip=ir.InsertionPoint.current).operation
    for inner in [copy, *walk(copy)] if len(copy.regions) else [copy]:
        operands = inner.operands
        for number, operand in enumerate(operands):
            if operand in mapping:
                operands[number] = mapping[operand]
    mapping.update(zip(op.results, copy.results, strict=True))
    return copy


def clone_body(block: ir.Block, arguments: Sequence[ir.Value] = ()) -> dict[ir.Value, ir.Value]:
    """Copy all but the terminator to the insertion point. Returns the values' new names."""
    mapping = dict(zip(block.arguments, arguments, strict=True))
    for op in list(block.operations)[:-1]:
        clone(op, mapping)
    return mapping


def inline_results(block: ir.Block, arguments: Sequence[ir.Value] = ()) -> list[ir.Value]:
    mapping = clone_body(block, arguments)
    return [mapping.get(value, value) for value in terminator(block).operands]


def inline(op: ir.Operation, function: ir.Operation, operands: Iterable[ir.Value]) -> list[AnyOp]:
    """Replace `op` by a copy of the ops of a function with one block, and return them."""
    block = function.regions[0].blocks[0]
    mapping = dict(zip(block.arguments, operands, strict=True))
    *ops, last = block.operations
    with ir.InsertionPoint(op):
        copies = [clone(inner, mapping) for inner in ops]
    replace(op, [mapping[value] for value in last.operands])
    return copies


def duplicate(module: ir.Operation) -> ir.Module:
    """A copy of a module in the same context."""
    copy = ir.Module.create(module.location)
    for key in module.attributes:
        copy.operation.attributes[key] = module.attributes[key]
    for op in module.regions[0].blocks[0].operations:
        op.operation.clone(ip=ir.InsertionPoint(copy.body))
    return copy
