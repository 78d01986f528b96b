"""Affine expressions, and operands as the loops of a structured op see them."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from flowir.interpreter.elements import compact
from flowir.interpreter.evaluator import Array
from flowir.ir.generics import Access

_OPERATORS = {
    ir.AffineAddExpr: operator.add,
    ir.AffineMulExpr: operator.mul,
    ir.AffineModExpr: operator.mod,
    ir.AffineFloorDivExpr: operator.floordiv,
    ir.AffineCeilDivExpr: lambda a, b: -(-a // b),
}


def affine_value(expr: ir.AffineExpr, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
    expr = expr.maybe_downcast()
    if isinstance(expr, ir.AffineDimExpr | ir.AffineSymbolExpr):
        return (dims if isinstance(expr, ir.AffineDimExpr) else symbols)[expr.position]
    if isinstance(expr, ir.AffineConstantExpr):
        return np.int64(expr.value)
    sides = (affine_value(side, dims, symbols) for side in (expr.lhs, expr.rhs))
    return _OPERATORS[type(expr)](*sides)


def is_plain(access: Access | None) -> bool:
    """Whether an operand is read by distinct loops and zeros, so that no copy is needed."""
    loops = [loop for loop in access or () if loop is not None]
    return access is not None and len(set(loops)) == len(loops)


def along_loops(array: Array, access: Access, loop_count: int) -> Array:
    """A view of a plain operand with an axis for each loop, of length 1 where it does not vary."""
    loops = [loop for loop in access if loop is not None]
    array = compact(array)[(*(0 if loop is None else slice(None) for loop in access), ...)]
    array = array.transpose(np.argsort(loops))
    return array[(*(slice(None) if loop in loops else None for loop in range(loop_count)), ...)]


def is_inside(indices: Sequence[Any], shape: Sequence[int]) -> Any:
    inside: Any = True
    for index, size in zip(indices, shape, strict=True):
        inside = inside & (index >= 0) & (index < size)
    return inside
