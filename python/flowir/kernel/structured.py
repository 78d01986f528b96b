"""What kernels need to know of a `linalg.generic`: whether it lifts, and its indices."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from flowir.ir.generics import Generic
from flowir.kernel.index import Index, Indices
from flowir.support.dtypes import is_number

_COSTLY = ("math.exp", "math.log", "math.tanh", "math.erf", "math.powf", "math.sin", "math.cos")
_SPECIAL = {"linalg.index", "linalg.yield", "linalg_ext.yield", "cf.assert"}


def evaluate_affine(expr: ir.AffineExpr, dims: Sequence[Index]) -> Index:
    expr = expr.maybe_downcast()
    if isinstance(expr, ir.AffineDimExpr):
        return dims[int(expr.position)]
    if isinstance(expr, ir.AffineConstantExpr):
        return Index.of(expr.value)
    left, right = evaluate_affine(expr.lhs, dims), evaluate_affine(expr.rhs, dims)
    if isinstance(expr, ir.AffineAddExpr):
        return left + right
    if isinstance(expr, ir.AffineMulExpr):
        return left * right
    if isinstance(expr, ir.AffineModExpr):
        return left % right
    return left // right if isinstance(expr, ir.AffineFloorDivExpr) else left.ceildiv(right)


def is_scalar_op(op: ir.Operation) -> bool:
    known = op.name.startswith(("arith.", "math.")) or op.name in ("tensor.dim", "tensor.extract")
    return known and len(op.results) == 1 and is_number(op.result.type)


def is_liftable_body(block: ir.Block) -> bool:
    """Whether a body is straight-line scalar code."""
    return all(is_number(argument.type) for argument in block.arguments) and all(
        op.operation.name in _SPECIAL or is_scalar_op(op.operation) for op in block.operations
    )


def is_liftable(generic: Generic) -> bool:
    """Whether each element of each result is a fold over the same loops."""
    spans = [generic.spanned(n) for n in range(generic.input_count, len(generic.operands))]
    sized = {loop for loops in generic.loops for loop in loops}
    return (
        bool(spans)
        and all(span is not None and set(span) == set(generic.parallel) for span in spans)
        and sized >= set(range(generic.loop_count))
        and is_liftable_body(generic.block)
    )


def is_costly(generic: Generic) -> bool:
    return any(name.startswith(_COSTLY) for name in generic.names)


def operand_indices(generic: Generic, number: int, loops: Sequence[Index]) -> Indices:
    """The position in an operand at one step of the loops."""
    return tuple(
        evaluate_affine(expr, loops) if loop is None else loops[loop]
        for loop, expr in zip(generic.loops[number], generic.subscripts[number])
    )
