"""A product's innermost step and the layout that feeds it, for every target and for schedules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from mlir import ir

from flowir.ir import error_at
from flowir.kernel.arithmetic import Values, multiply_add

_ATTRIBUTE, _SMALL_PAIRS = "flowir.packed", "flowir.small_pairs"
RUN = 16
"""The products of bytes that a CPU without VNNI sums in the halves of a word, where they fit."""


@dataclass(frozen=True)
class Packing:
    """Panels of `width` columns, in which `depth` neighbours along k stay together.

    Element `(k, n)` lies at `(n // width, k // depth, n % width, k % depth)`. Numbers under a byte
    share theirs with those at the same place in the next steps.
    """

    width: int
    depth: int
    small_pairs: bool = False
    """A promise that elements `2 * k` and `2 * k + 1` of a column sum to at most 128 either way."""

    def record(self, op: ir.Operation, operand: int) -> None:
        """Note on a `linalg.generic` that an operand has this layout."""
        op.attributes[_ATTRIBUTE] = ir.DenseI64ArrayAttr.get([operand, self.width, self.depth])
        if self.small_pairs:
            op.attributes[_SMALL_PAIRS] = ir.UnitAttr.get()

    @staticmethod
    def recorded(op: ir.Operation) -> dict[int, Packing]:
        """The layout of an op's packed operand, if it has one, by the operand's number."""
        if _ATTRIBUTE not in op.attributes:
            return {}
        record = op.attributes[_ATTRIBUTE]
        if not isinstance(record, ir.DenseI64ArrayAttr) or len(record) != 3:
            raise error_at(op, f"{_ATTRIBUTE} must be array<i64: operand, width, depth>")
        operand, width, depth = record
        return {operand: Packing(width, depth, _SMALL_PAIRS in op.attributes)}


@dataclass(frozen=True)
class RegisterTile:
    """`rows` by `columns` sums in registers, to each of which a step adds `depth` products.

    A fragment is the registers that one instruction takes of a factor, all `depth` deep.
    """

    left: ir.Type
    right: ir.Type
    accumulator: ir.Type
    rows: int
    columns: int
    depth: int
    instruction: Callable[[Values, Values, Values], Values]
    """From a fragment of each factor and their sums, to the new sums."""
    sums_per_instruction: int = 1

    @property
    def packing(self) -> Packing:
        """The layout in which a step reads its part of the right factor in one piece."""
        return Packing(self.columns, self.depth)

    def step(self, left: Iterable[Values], right: Sequence[Values], sums: Values) -> Values:
        """Add the product of each left fragment with each right one. `sums` go row by row."""
        count, added = self.sums_per_instruction, list[ir.Value]()
        for row in left:
            for column in right:
                added += self.instruction(row, column, sums[len(added) : len(added) + count])
        return added


def fma_tile(element: ir.Type, rows: int, columns: int, fused: bool = True) -> RegisterTile:
    """A multiply-add for each row. A fragment is one scalar, or one vector of `columns`."""

    def instruction(left: Values, right: Values, sums: Values) -> Values:
        return [multiply_add(left[0], right[0], sums[0], fused)]

    return RegisterTile(element, element, element, rows, columns, 1, instruction)
