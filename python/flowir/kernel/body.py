"""Turn the scalar ops of a region into expressions."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from flowir.kernel.expr import Apply, Checked, Constant, Expr, Position, Tensor, compared
from flowir.kernel.index import Data, Index, Indices

_INDEX_ARITHMETIC = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
}
_DIVISIONS = {"arith.divui": operator.floordiv, "arith.remui": operator.mod}


def as_index(expr: Expr) -> Index:
    """An integer expression as an index, transparent as far as it is plain arithmetic."""
    wide = isinstance(expr.type, ir.IndexType) or expr.type.width == 64
    if isinstance(expr, Position):
        return expr.index
    if isinstance(expr, Constant):
        return Index.of(int(expr.number))
    if isinstance(expr, Apply) and wide:
        if expr.name in _INDEX_ARITHMETIC:
            return Index.of(_INDEX_ARITHMETIC[expr.name](*map(as_index, expr.operands)))
        if expr.name in _DIVISIONS:
            dividend, divisor = map(as_index, expr.operands)
            if dividend.is_natural() and (divisor.constant or 0) > 0:
                return Index.of(_DIVISIONS[expr.name](dividend, divisor))
        if expr.name == "arith.index_cast":
            return as_index(expr.operands[0])
    if not isinstance(expr.type, ir.IndexType):
        expr = Apply("arith.index_cast", ir.IndexType.get(), (expr,))
    return Index.of(Data(expr))


def position(index: Index) -> Expr:
    return Position(index, ir.IndexType.get())


def gather(tensor: Tensor, indices: Indices) -> Expr:
    """An element at indices from data, checked where they are not provably inside."""
    value = tensor.at(indices)
    for axis, (index, extent) in enumerate(zip(indices, tensor.shape)):
        if not index.is_within(extent):
            inside = compared(arith.CmpIPredicate.ult, position(index), position(extent))
            message = f"tensor.extract: an index is out of range in dimension {axis}"
            value = Checked(inside, message, value)
    return value


@dataclass(frozen=True)
class ScalarOp:
    """One op, read out of the IR once, because a body is evaluated at many indices."""

    name: str
    operands: list[ir.Value]
    result: ir.Value | None
    attributes: tuple[tuple[str, ir.Attribute], ...]

    @staticmethod
    def read(op: ir.Operation) -> ScalarOp:
        attributes = tuple((name, op.attributes[name]) for name in op.attributes)
        return ScalarOp(op.name, list(op.operands), next(iter(op.results), None), attributes)

    def evaluate(
        self, scalars: Mapping[ir.Value, Expr], tensors: Mapping[ir.Value, Tensor]
    ) -> Expr:
        assert self.result is not None
        if self.name == "arith.constant":
            return Constant(dict(self.attributes)["value"])
        if self.name in ("tensor.extract", "tensor.dim"):
            tensor = tensors[self.operands[0]]
            indices = tuple(as_index(scalars[operand]) for operand in self.operands[1:])
            if self.name == "tensor.extract":
                return gather(tensor, indices)
            return position(tensor.shape[indices[0].constant or 0])
        operands = tuple(scalars[operand] for operand in self.operands)
        return Apply(self.name, self.result.type, operands, self.attributes)


class Body:
    """A block of scalar ops, as a function from expressions to expressions."""

    def __init__(
        self,
        block: ir.Block,
        scalars: Mapping[ir.Value, Expr],
        tensors: Mapping[ir.Value, Tensor],
    ) -> None:
        self._arguments = list(block.arguments)
        self._ops = [ScalarOp.read(op.operation) for op in block.operations]
        self._tensors = tensors
        self._captured = {
            value: scalars[value] for op in self._ops for value in op.operands if value in scalars
        }

    def __call__(self, arguments: Sequence[Expr | None], loops: Indices = ()) -> list[Expr]:
        scalars = dict(self._captured)
        scalars.update((v, e) for v, e in zip(self._arguments, arguments) if e is not None)
        checks = []
        for op in self._ops[:-1]:
            if op.result is None:
                checks.append((scalars[op.operands[0]], dict(op.attributes)["msg"].value))
            elif op.name == "linalg.index":
                scalars[op.result] = position(loops[dict(op.attributes)["dim"].value])
            else:
                scalars[op.result] = op.evaluate(scalars, self._tensors)
        results = [scalars[value] for value in self._ops[-1].operands]
        for condition, message in reversed(checks):
            results = [Checked(condition, message, result) for result in results]
        return results
