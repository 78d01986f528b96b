"""What the maps and body of a `linalg.generic` say, as plain Python data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from mlir import ir

from flowir.ir.generics import Generic, loop_of
from flowir.kernel.index import Index, Indices, Var
from flowir.support.dtypes import is_number

_COSTLY = ("math.exp", "math.log", "math.tanh", "math.erf", "math.powf", "math.sin", "math.cos")
_SPECIAL = {"linalg.index", "linalg.yield", "tensor.extract", "tensor.dim", "cf.assert"}
CASTS = {"arith.extf", "arith.truncf", "arith.extsi", "arith.extui", "arith.sitofp", "arith.uitofp"}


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


def is_liftable_body(block: ir.Block) -> bool:
    """Whether a body is straight-line scalar code."""
    return all(is_number(argument.type) for argument in block.arguments) and all(
        (name := op.operation.name) in _SPECIAL
        or name == "linalg_ext.yield"
        or (
            name.startswith(("arith.", "math."))
            and len(op.results) == 1
            and is_number(op.result.type)
        )
        for op in block.operations
    )


class LoopNest(Generic):
    """A `linalg.generic` on tensors, seen as loops and the indices that they make."""

    def __init__(self, op: ir.Operation) -> None:
        super().__init__(op)
        self.names = [inner.operation.name for inner in self.block.operations][:-1]
        self._exprs = [list(each.results) for each in self.maps]
        self.shapes: list[list[int]] = [getattr(v.type, "shape", []) for v in self.operands]
        self.loops = [[loop_of(expr) for expr in results] for results in self._exprs]
        """For each operand and dimension, the loop that indexes it alone, if one does."""
        self.unit_loops = {
            loop
            for loops, shape in zip(self.loops, self.shapes)
            for loop, extent in zip(loops, shape)
            if loop is not None and extent == 1
        }

    def indices(self, operand: int, loops: Sequence[Index]) -> Indices:
        return tuple(
            evaluate_affine(expr, loops) if loop is None else loops[loop]
            for loop, expr in zip(self.loops[operand], self._exprs[operand])
        )

    def spanned(self, operand: int) -> list[int] | None:
        """The loops of an operand, in order, if they visit each of its elements exactly once."""
        pairs = list(zip(self.loops[operand], self.shapes[operand]))
        loops = [loop for loop, extent in pairs if loop is not None and loop not in self.unit_loops]
        if any(loop is None and extent != 1 for loop, extent in pairs):
            return None
        return loops if len(set(loops)) == len(loops) else None

    def is_one_to_one(self, operand: int) -> bool:
        loops = self.spanned(operand)
        return loops is not None and len(loops) + len(self.unit_loops) == self.loop_count

    @cached_property
    def parallel(self) -> list[int]:
        return self.spanned(self.input_count) or []

    @cached_property
    def reduced(self) -> list[int]:
        kept = self.unit_loops.union(self.parallel)
        return [loop for loop in range(self.loop_count) if loop not in kept]

    @cached_property
    def is_liftable(self) -> bool:
        """Whether each element of each result is a fold over the same loops."""
        spans = [self.spanned(number) for number in range(self.input_count, len(self.operands))]
        sized = {loop for loops in self.loops for loop in loops}
        return (
            bool(spans)
            and all(span is not None and set(span) == set(self.parallel) for span in spans)
            and sized >= set(range(self.loop_count))
            and is_liftable_body(self.block)
        )

    @property
    def is_costly(self) -> bool:
        return any(name.startswith(_COSTLY) for name in self.names)

    @property
    def is_copy(self) -> bool:
        """Whether it moves or converts elements, and computes nothing."""
        return not self.reduced and len(self.names) <= 1 and CASTS.issuperset(self.names)

    def loops_read(self, operand: int) -> set[int]:
        variables = [Var() for _ in range(self.loop_count)]
        indices = self.indices(operand, [Index.of(variable) for variable in variables])
        used = frozenset().union(*(index.variables for index in indices))
        return {loop for loop, v in enumerate(variables) if v in used} - self.unit_loops

    @cached_property
    def is_product(self) -> bool:
        """Whether it sums products of two operands, one of which it reads more than once."""
        arithmetic = [name for name in self.names if name not in CASTS]
        return (
            arithmetic in (["arith.mulf", "arith.addf"], ["arith.muli", "arith.addi"])
            and bool(self.reduced)
            and (self.input_count, len(self.operands)) == (2, 3)
            and self.loops_read(0) & set(self.parallel) != self.loops_read(1) & set(self.parallel)
        )

    @cached_property
    def depthwise_channel(self) -> int | None:
        """The channel loop of a convolution in which each channel has a filter of its own."""
        if not self.is_product or None not in self.loops[0]:
            return None
        loops = self.loops_read(1) & set(self.parallel)
        return min(loops) if len(loops) == 1 and loops <= self.loops_read(0) else None
