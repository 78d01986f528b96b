"""What a product's innermost step is, for every target and for schedules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from mlir import ir

from flowir.kernel.arithmetic import multiply_add
from flowir.kernel.emit import Values
from flowir.kernel.packing import Packing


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
