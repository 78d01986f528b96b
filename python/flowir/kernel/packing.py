"""The layout of a product's packed factor, and its record in the IR."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from flowir.ir import error_at

_ATTRIBUTE = "flowir.packed"


@dataclass(frozen=True)
class Packing:
    """Panels of `width` columns, in which `depth` neighbours along k stay together.

    Element `(k, n)` lies at `(n // width, k // depth, n % width, k % depth)`.
    """

    width: int
    depth: int

    def record(self, op: ir.Operation, operand: int) -> None:
        """Note on a `linalg.generic` that an operand has this layout."""
        op.attributes[_ATTRIBUTE] = ir.DenseI64ArrayAttr.get([operand, self.width, self.depth])

    @staticmethod
    def recorded(op: ir.Operation) -> dict[int, Packing]:
        """The layout of an op's packed operand, if it has one, by the operand's number."""
        if _ATTRIBUTE not in op.attributes:
            return {}
        record = op.attributes[_ATTRIBUTE]
        if not isinstance(record, ir.DenseI64ArrayAttr) or len(record) != 3:
            raise error_at(op, f"{_ATTRIBUTE} must be array<i64: operand, width, depth>")
        operand, width, depth = record
        return {operand: Packing(width, depth)}
