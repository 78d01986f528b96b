"""Read `linalg.generic` and the named ops, with indexing maps as tuples."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from mlir import ir
from mlir.dialects import linalg

from flowir.ir import constant_value, defining_op, has_uses, producer, terminator
from flowir.ir.slices import before_reshapes
from flowir.ir.values import DYNAMIC, is_buffer, is_tensor

Access = tuple[int | None, ...]
"""For each dimension of an operand, the loop that indexes it, or None for the index 0."""

CASTS = {"arith.extf", "arith.truncf", "arith.extsi", "arith.extui", "arith.sitofp", "arith.uitofp"}
"""The conversions that a copy or a product's factor may go through."""


class Generic:
    """A view of a `linalg.generic` or a named op. Operands are numbered with the inputs first."""

    def __init__(self, op: ir.Operation | ir.OpView) -> None:
        self.op = op.operation
        self.operands = list(op.operands)
        init_count = len(op.results) or op.attributes["operandSegmentSizes"][1]
        self.input_count = len(self.operands) - init_count
        self.inputs = self.operands[: self.input_count]
        self.inits = self.operands[self.input_count :]
        self.block = op.regions[0].blocks[0]
        self.arguments: list[ir.Value] = list(self.block.arguments)

    @staticmethod
    def defining(value: ir.Value) -> Generic | None:
        op = producer(value, "linalg.generic")
        return None if op is None else Generic(op)

    @staticmethod
    def of(op: ir.Operation | None) -> Generic | None:
        """Any linalg op on tensors whose operands are all indexed by plain loops or by 0."""
        if op is None or not op.name.startswith("linalg.") or not len(op.results):
            return None
        if linalg.get_indexing_maps(op) is None or any(map(is_buffer, op.operands)):
            return None
        view = Generic(op)
        return None if None in view.accesses else view

    @cached_property
    def yielded(self) -> list[ir.Value]:
        return list(terminator(self.block).operands)

    @property
    def body(self) -> list[ir.Operation]:
        """The ops of the body, without the yield."""
        return [op.operation for op in self.block.operations][:-1]

    @cached_property
    def names(self) -> list[str]:
        return [op.name for op in self.body]

    @cached_property
    def maps(self) -> list[ir.AffineMap]:
        return [attribute.value for attribute in linalg.get_indexing_maps(self.op)]

    @cached_property
    def subscripts(self) -> list[list[ir.AffineExpr]]:
        return [list(indexing_map.results) for indexing_map in self.maps]

    @cached_property
    def shapes(self) -> list[list[int]]:
        return [getattr(operand.type, "shape", []) for operand in self.operands]

    @cached_property
    def loops(self) -> list[tuple[int | None, ...]]:
        """For each operand and dimension, the loop that indexes it alone, if one does."""
        return list(map(_loops_of, self.maps))

    @cached_property
    def accesses(self) -> list[Access | None]:
        """`loops`, but None for an operand whose map has a sum or another compound expression."""
        return [
            loops if None not in loops or all(map(_is_loop_or_zero, each.results)) else None
            for loops, each in zip(self.loops, self.maps, strict=True)
        ]

    @property
    def loop_count(self) -> int:
        return self.maps[0].n_dims if self.maps else 0

    @cached_property
    def unit_loops(self) -> set[int]:
        """The loops that are known to run once."""
        return {
            loop
            for loops, shape in zip(self.loops, self.shapes)
            for loop, size in zip(loops, shape)
            if loop is not None and size == 1
        }

    def varies(self, loop: int | None) -> bool:
        """Whether an entry of an access may be other than 0."""
        return loop is not None and loop not in self.unit_loops

    @cached_property
    def reductions(self) -> list[int]:
        """The loops that the first init lacks."""
        if self.maps[self.input_count].is_permutation:  # As most are, which spares the other maps.
            return []
        return [loop for loop in range(self.loop_count) if loop not in self.loops[self.input_count]]

    @cached_property
    def parallel(self) -> list[int]:
        """The loops of the first init, in its order, without those that run once."""
        return self.spanned(self.input_count) or []

    @cached_property
    def reduced(self) -> list[int]:
        """The loops that are not `parallel`, without those that run once."""
        kept = self.unit_loops.union(self.parallel)
        return [loop for loop in range(self.loop_count) if loop not in kept]

    def loops_read(self, number: int) -> set[int]:
        """The loops on which the position in an operand depends."""
        return set().union(*map(loops_in, self.subscripts[number])) - self.unit_loops

    def spanned(self, number: int) -> list[int] | None:
        """The loops of an operand, in order, if they visit each of its elements exactly once."""
        loops = []
        for loop, size in zip(self.loops[number], self.shapes[number]):
            if loop is None and size != 1:
                return None
            if loop is not None and loop not in self.unit_loops:
                loops.append(loop)
        return loops if len(set(loops)) == len(loops) else None

    def is_one_to_one(self, number: int) -> bool:
        """Whether each step of the loops has an element of the operand to itself."""
        loops = self.spanned(number)
        return loops is not None and len(loops) + len(self.unit_loops) == self.loop_count

    def reads(self, number: int) -> bool:
        # The body of a named op may have no argument for the init.
        return number < len(self.arguments) and has_uses(self.arguments[number])

    def overwrites(self, number: int) -> bool:
        """Whether each element of an init is written exactly once, and none is read."""
        return not self.reads(number) and self.is_one_to_one(number)

    @property
    def is_copy(self) -> bool:
        """Whether it moves or converts elements, and computes nothing."""
        return not self.reduced and len(self.names) <= 1 and CASTS.issuperset(self.names)

    @property
    def moved(self) -> ir.Value | None:
        """The one value that a fill, copy, transpose or broadcast spreads over its result."""
        if len(self.inits) != 1 or not self.overwrites(self.input_count):
            return None
        element = self.yielded[0]
        if element in self.arguments:
            return self.operands[self.arguments.index(element)]
        return element if not self.names or constant_value(element) is not None else None

    def static_sizes(self) -> list[int] | None:
        """The size of each loop, if all are static."""
        sizes = {
            loop: size
            for loops, shape in zip(self.loops, self.shapes)
            for loop, size in zip(loops, shape)
            if loop is not None and size != DYNAMIC
        }
        complete = len(sizes) == self.loop_count
        return [sizes[loop] for loop in range(self.loop_count)] if complete else None

    def set_operand(self, number: int, value: ir.Value, indices: Sequence[ir.AffineExpr]) -> None:
        """Make the op read `value` at `indices`. This view is stale afterwards."""
        maps = list(self.maps)
        self.op.operands[number] = value
        maps[number] = ir.AffineMap.get(self.loop_count, 0, list(indices))
        attributes = list(map(ir.AffineMapAttr.get, maps))
        self.op.attributes["indexing_maps"] = ir.ArrayAttr.get(attributes)


def loop_of(expr: ir.AffineExpr) -> int | None:
    """The loop that `expr` is, if it is nothing more."""
    return expr.position if isinstance(expr, ir.AffineDimExpr) else None


def _loops_of(indexing: ir.AffineMap) -> tuple[int | None, ...]:
    # Most maps are the identity, and wrapping their expressions is the slow part.
    if indexing == ir.AffineMap.get_identity(indexing.n_dims, indexing.context):
        return tuple(range(indexing.n_dims))
    return tuple(map(loop_of, indexing.results))


def _is_loop_or_zero(expr: ir.AffineExpr) -> bool:
    is_zero = isinstance(expr, ir.AffineConstantExpr) and expr.value == 0
    return is_zero or loop_of(expr) is not None


def loops_in(expr: ir.AffineExpr) -> set[int]:
    expr = expr.maybe_downcast()
    if isinstance(expr, ir.AffineBinaryExpr):
        return loops_in(expr.lhs) | loops_in(expr.rhs)
    return {expr.position} if isinstance(expr, ir.AffineDimExpr) else set()


def uniform_value(value: ir.Value) -> float | None:
    """The constant that a scalar is, or that fills a tensor. Undefined contents count as zeros."""
    value = before_reshapes(value)
    op = defining_op(value)
    if op is not None and op.name == "tensor.empty":
        return 0
    if (fill := Generic.of(op)) and (moved := fill.moved) is not None and not is_tensor(moved):
        value = moved
    return constant_value(value)
