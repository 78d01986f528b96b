"""Scalar and vector ops on values, as every target builds them."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import vector

Values = Sequence[ir.Value]


def is_vector(value: ir.Value) -> bool:
    return isinstance(value.type, ir.VectorType)


def storage_type(element: ir.Type) -> ir.Type:
    """In a buffer, a boolean or another integer under a byte takes a whole one."""
    is_small = isinstance(element, ir.IntegerType) and element.width < 8
    return ir.IntegerType.get_signless(8) if is_small else element


def create(name: str, type: ir.Type, *operands: ir.Value, **attributes: ir.Attribute) -> ir.Value:
    return ir.Operation.create(name, [type], operands, attributes).result


def same(name: str, *operands: ir.Value) -> ir.Value:
    """An op whose result has the type of its last operand."""
    return create(name, operands[-1].type, *operands)


def element_of(type: ir.Type) -> ir.Type:
    return type.element_type if isinstance(type, ir.VectorType) else type


def like(type: ir.Type, element: ir.Type) -> ir.Type:
    """`element`, or a vector of them if `type` is a vector."""
    return ir.VectorType.get(type.shape, element) if isinstance(type, ir.VectorType) else element


def lane_of(value: ir.Value, lane: int) -> ir.Value:
    return vector.extract(value, [], [lane]) if is_vector(value) else value


def widened(element: ir.Type) -> ir.Type:
    """The type that sums of `element` are kept in. Integers wrap alike in any width."""
    return ir.F32Type.get() if isinstance(element, (ir.F16Type, ir.BF16Type)) else element


def converted(value: ir.Value, element: ir.Type) -> ir.Value:
    """A number, or a vector of them, in a wider or narrower type of its own kind."""
    source = element_of(value.type)
    if source == element:
        return value
    type = like(value.type, element)
    is_wider = source.width < element.width
    if not isinstance(element, ir.FloatType):
        return create("arith.extui" if is_wider else "arith.trunci", type, value)
    if source.width == element.width:
        return converted(converted(value, ir.F32Type.get()), element)
    return create("arith.extf" if is_wider else "arith.truncf", type, value)


def multiply_add(left: ir.Value, right: ir.Value, addend: ir.Value, fused: bool) -> ir.Value:
    if not isinstance(element_of(addend.type), ir.FloatType):
        return same("arith.addi", same("arith.muli", left, right), addend)
    if not fused:
        return same("arith.addf", same("arith.mulf", left, right), addend)
    return same("vector.fma" if is_vector(addend) else "math.fma", left, right, addend)
