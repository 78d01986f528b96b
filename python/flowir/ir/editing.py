"""Changes to IR that fail with an error where MLIR itself would abort the process."""

from collections.abc import Sequence

from mlir import ir

from flowir.ir.diagnostics import error_at
from flowir.ir.queries import AnyOp, has_side_effects, has_uses, users, walk


def erase(op: AnyOp) -> None:
    """Erase `op`, unless one of its results is still used."""
    for result in op.results:
        if has_uses(result):
            user = users(result)[0].name
            raise error_at(op, f"cannot erase '{op.operation.name}': '{user}' still uses it")
    op.operation.erase()


def replace(op: AnyOp, values: Sequence[ir.Value | None]) -> None:
    """Use `values` wherever the results of `op` are used, and erase it. None drops a result."""
    if len(values) != len(op.results):
        counts = f"{len(op.results)} results with {len(values)} values"
        raise error_at(op, f"cannot replace '{op.operation.name}', which has {counts}")
    for result, value in zip(op.results, values, strict=True):
        if value is not None:
            result.replace_all_uses_with(value)
    erase(op)


def erase_dead_ops(op: AnyOp) -> bool:
    """Erase the ops inside `op` that are unused and have no side effect. True if there were any."""
    erased = False
    for inner in reversed(walk(op)):
        if not any(map(has_uses, inner.results)) and not has_side_effects(inner):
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
