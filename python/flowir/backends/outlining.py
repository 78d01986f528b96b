"""Move a run of ops into a private function."""

from collections.abc import Mapping, Sequence

from mlir import ir
from mlir.dialects import func

from flowir.ir import (
    ancestors,
    build,
    clone,
    defining_op,
    erase,
    users,
)
from flowir.ir.generics import uniform_value
from flowir.ir.queries import used_values
from flowir.ir.values import is_tensor


def escaping_values(ops: Sequence[ir.Operation]) -> list[ir.Value]:
    """The results of `ops` that other ops use."""
    inside = set(ops)
    return [
        result
        for op in ops
        for result in op.results
        if any(inside.isdisjoint([user, *ancestors(user)]) for user in users(result))
    ]


def is_free(op: ir.Operation) -> bool:
    """Whether `op` is a constant, a fill or an empty tensor, which each user can have a copy of."""
    return op.name == "arith.constant" or (
        len(op.results) == 1 and is_tensor(op.result) and uniform_value(op.result) is not None
    )


def outline(
    ops: Sequence[ir.Operation],
    name: str,
    attributes: Mapping[str, str],
    before: ir.Operation,
) -> ir.Operation:
    """Replace `ops`, which are adjacent, by a call of a new function placed `before` another."""
    copied: dict[ir.Operation, None] = {}
    arguments: dict[ir.Value, None] = {}

    def gather(op: ir.Operation) -> None:
        for value in used_values(op):
            source = defining_op(value)
            if source in copied:
                continue
            if source is not None and is_free(source):
                gather(source)
            else:
                arguments[value] = None
        copied[op] = None

    for op in ops:
        gather(op)
    results = escaping_values(ops)
    types = [result.type for result in results]
    marks = {key: ir.StringAttr.get(value) for key, value in attributes.items()}
    with ops[-1].location:
        with ir.InsertionPoint(before):
            inputs = [value.type for value in arguments]
            with build.function(name, inputs, types, attributes=marks) as function:
                mapping = dict(zip(arguments, function.arguments, strict=True))
                for op in copied:
                    clone(op, mapping)
                func.ReturnOp([mapping[result] for result in results])
        with ir.InsertionPoint(ops[-1]):
            call = func.CallOp(types, name, list(arguments))
    for old, new in zip(results, call.results, strict=True):
        old.replace_all_uses_with(new)
    for op in reversed(ops):
        erase(op)
    return call.operation
