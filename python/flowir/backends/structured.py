"""One view of `linalg.generic` and of the named ops."""

from __future__ import annotations

from functools import cached_property

from mlir import ir
from mlir.dialects import linalg

from flowir.ir import constant_value, defining_op
from flowir.ir.generics import Generic
from flowir.ir.values import is_tensor

VIEWS = ("tensor.cast", "tensor.collapse_shape", "tensor.expand_shape")
"""Ops whose result is the memory of their first operand."""


class Structured(Generic):
    """A linalg op on tensors whose operands are all indexed by plain loops or by 0."""

    def __init__(self, op: ir.Operation, maps: ir.ArrayAttr) -> None:
        self.op = op
        self.operands = list(op.operands)
        self.input_count = len(self.operands) - len(op.results)
        self.inputs = self.operands[: self.input_count]
        self.inits = self.operands[self.input_count :]
        self.block = op.regions[0].blocks[0]
        self.maps = [attribute.value for attribute in maps]

    @staticmethod
    def of(op: ir.Operation | None) -> Structured | None:
        if op is None or not op.name.startswith("linalg.") or not len(op.results):
            return None
        maps = linalg.get_indexing_maps(op)
        if maps is None or any(isinstance(v.type, ir.MemRefType) for v in op.operands):
            return None
        view = Structured(op, maps)
        return None if None in view.accesses else view

    def loops(self, number: int) -> tuple[int | None, ...]:
        """For each dimension of an operand, the loop that indexes it, or None for the index 0."""
        return self.accesses[number] or ()

    @cached_property
    def loop_count(self) -> int:
        return self.maps[0].n_dims

    @cached_property
    def reductions(self) -> list[int]:
        return [loop for loop in range(self.loop_count) if loop not in self.loops(self.input_count)]

    @cached_property
    def unit_loops(self) -> set[int | None]:
        """The loops that run once. None, the index 0, counts as one."""
        return {None} | {
            loop
            for number, operand in enumerate(self.operands)
            for axis, loop in enumerate(self.loops(number))
            if operand.type.shape[axis] == 1
        }

    def covers(self, number: int) -> bool:
        """Whether the loops of an operand reach each of its elements in exactly one way."""
        shape = self.operands[number].type.shape
        loops = [loop for loop, size in zip(self.loops(number), shape, strict=True) if size != 1]
        return None not in loops and len(set(loops)) == len(loops)

    def overwrites(self, number: int) -> bool:
        if number < len(self.arguments) and self.reads(number):
            return False
        repeats = set(range(self.loop_count)) - set(self.loops(number)) - self.unit_loops
        return self.covers(number) and not repeats

    @property
    def moved(self) -> ir.Value | None:
        """The one value that a fill, copy, transpose or broadcast spreads over its result."""
        if len(self.inits) != 1 or not self.overwrites(self.input_count):
            return None
        element = self.yielded[0]
        if element in self.arguments:
            return self.operands[self.arguments.index(element)]
        return element if not self.body or constant_value(element) is not None else None


def uniform_value(value: ir.Value) -> float | None:
    """The constant that fills a tensor. One whose contents are undefined counts as zeros."""
    op = defining_op(value)
    if op is not None and op.name in VIEWS:
        return uniform_value(op.operands[0])
    if op is not None and op.name == "tensor.empty":
        return 0
    if (fill := Structured.of(op)) and (moved := fill.moved) is not None and not is_tensor(moved):
        return constant_value(moved)
    return constant_value(value)
