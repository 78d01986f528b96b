"""Recognize a tensor that is decoded from bytes, and move views of it onto those bytes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from mlir import ir
from mlir.dialects import arith, tensor

from flowir.analysis.contractions import Factor, definition_of, parts_of
from flowir.ir import build, clone, constant_value, defining_op, has_uses, terminator
from flowir.ir.generics import CASTS, Generic
from flowir.ir.slices import RESHAPES, padding_of
from flowir.ir.tensor_ops import Operand, empty, empty_like, filled, pointwise, whole
from flowir.ir.values import is_tensor
from flowir.passes.input.idioms.matching import copy_that_defines, is_pointwise, reads_in_place
from flowir.passes.input.precision.quantizing import padded

_TO_FLOAT = ("arith.sitofp", "arith.uitofp")


def is_byte(type: ir.Type) -> bool:
    return isinstance(type, ir.IntegerType) and 1 < type.width <= 8


def decoding(value: ir.Value) -> tuple[Generic, Factor[ir.Value]] | None:
    """The op that makes `value` as `(byte - zero) * scale`, and those scalars of its body."""
    view = Generic.defining(value)
    if view is None or not view.inputs or not is_pointwise(view) or None in view.accesses:
        return None
    name, operands = definition_of(scalar := view.yielded[0])
    parts = parts_of(operands[0] if name == "arith.truncf" else scalar, definition_of)
    name, operands = definition_of(parts.number)
    if name in _TO_FLOAT:  # A scale of 1 has been folded away.
        parts = Factor(operands[0], name == "arith.uitofp")
    if not is_byte(parts.number.type) and not parts.is_unsigned:
        name, operands = definition_of(parts.number)
        if name == "arith.subi" and parts.zero is None:
            parts = replace(parts, number=operands[0], zero=operands[1])
        wide = parts_of(parts.number, definition_of)
        if getattr(parts.number.type, "width", 0) >= 32:
            parts = replace(parts, number=wide.number, is_unsigned=wide.is_unsigned)
    if parts.number != view.arguments[0] or not is_byte(parts.number.type):
        return None
    sources = [_before_casts(part, view)[0] for part in (parts.zero, parts.scale) if part]
    if any(x == parts.number or _is_computed_in(x, view) for x in sources):
        return None
    return (view, parts) if reads_in_place(view, 0) and "cf.assert" not in view.names else None


def _is_computed_in(scalar: ir.Value, view: Generic) -> bool:
    op = defining_op(scalar)
    return op is not None and op.block == view.block and op.name != "arith.constant"


def _before_casts(scalar: ir.Value, view: Generic) -> tuple[ir.Value, list[ir.Operation]]:
    op = defining_op(scalar)
    if op is None or op.block != view.block or op.name not in CASTS:
        return scalar, []
    source, casts = _before_casts(op.operands[0], view)
    return source, [*casts, op]


def parameter(scalar: ir.Value, view: Generic) -> Operand:
    """A zero point or a scale of a `decoding`, as a tensor of its own."""
    source, casts = _before_casts(scalar, view)

    def element(*elements: ir.Value) -> ir.Value:
        mapping = {source: elements[0]} if elements else {}
        for op in [source.owner, *casts] if constant_value(source) is not None else casts:
            clone(op, mapping)
        return mapping.get(scalar, scalar)

    if source in view.arguments:
        number = view.arguments.index(source)
        value = view.inputs[number]
        if isinstance(value.type, ir.ShapedType):
            output = empty_like(value, scalar.type)
            return pointwise([whole(value)], output, element), view.loops[number]
        return pointwise([(value, ())], empty([], scalar.type), element), ()
    return pointwise([], empty([], scalar.type), element), ()


def viewed(value: ir.Value) -> ir.Value | None:
    """The tensor of which `value` is a reshape, a slice, a transpose or a broadcast."""
    op = defining_op(value)
    if op is not None and op.name in (*RESHAPES, "tensor.extract_slice"):
        return op.operands[0]
    copy = copy_that_defines(value)
    is_copy = copy is not None and copy.input_count == 1 and copy.yielded == copy.arguments[:1]
    return op.operands[0] if op and is_copy and is_tensor(op.operands[0]) else None


def padding(value: ir.Value) -> float | None:
    """The constant with which `value` is padded, if it is."""
    op = defining_op(value)
    if op is None or op.name != "tensor.pad":
        return None
    return constant_value(terminator(op.regions[0].blocks[0]).operands[0])


def same_view(value: ir.Value, source: ir.Value, fill: Callable[[], ir.Value]) -> ir.Value:
    """The view or the pad that makes `value`, on a `source` with other elements."""
    op, element = defining_op(value), source.type.element_type
    assert op is not None
    if op.name == "tensor.pad":
        return padded(source, *padding_of(op), fill(), value.type.shape)
    if op.name == "linalg.generic":
        output = empty_like(op.operands[1], element)
        return pointwise([(source, Generic(op).maps[0])], output, lambda x: x)
    copy = clone(op, {op.operands[0]: source})
    copy.result.set_type(ir.RankedTensorType.get(value.type.shape, element))
    return copy.result


@dataclass(frozen=True)
class Coded:
    """`(numbers - zero) * scale`. The accesses of the last two give axes of `numbers`."""

    numbers: ir.Value
    is_unsigned: bool
    zero: Operand | None = None
    scale: Operand | None = None


Form = Literal["unsigned", "signed", "centred"]
"""Bytes of either kind, or shorts from which the zero point has been taken."""


class Decoder:
    """Gives tensors in the form that is asked for, with zero points in `i32`."""

    def __init__(self) -> None:
        self._flipped: dict[ir.Value, ir.Value] = {}

    def coded(self, value: ir.Value, form: Form, fills: bool = False) -> Coded | None:
        """With `fills`, the zero point is to fill a pad, and so must be one of the bytes."""
        if found := decoding(value):
            view, parts = found
            if (fills or form == "centred") and not _has_byte_for_zero(parts):
                return None
            zero, scale = (part and parameter(part, view) for part in (parts.zero, parts.scale))
            return self.recoded(Coded(view.inputs[0], parts.is_unsigned, zero, scale), form)
        source = _before_view(value)
        inner = None if source is None else self.coded(source, form, fills or padding(value) == 0)
        if inner is None or any(part and part[1] for part in (inner.zero, inner.scale)):
            return None
        zero, byte = inner.zero, inner.numbers.type.element_type

        def fill() -> ir.Value:
            if zero is None:
                return build.constant(0, byte)
            return arith.trunci(byte, tensor.extract(zero[0], []))

        return replace(inner, numbers=same_view(value, inner.numbers, fill))

    def recoded(self, coded: Coded, form: Form) -> Coded | None:
        as_unsigned = form == "unsigned"
        word, shift = ir.IntegerType.get_signless(32), 128 * (as_unsigned - coded.is_unsigned)
        if coded.numbers.type.element_type.width != 8:
            return None
        if coded.zero and coded.zero[0].type.element_type != word:
            return None
        if form == "centred":
            return _centred(coded)
        if not shift:
            return coded
        zero, axes = coded.zero or (filled(empty([], word), 0), ())
        shifted = pointwise(
            [whole(zero)], empty_like(zero), lambda x: arith.addi(x, build.constant(shift, word))
        )
        return Coded(self._flip(coded.numbers), as_unsigned, (shifted, axes), coded.scale)

    def _flip(self, numbers: ir.Value) -> ir.Value:
        op = defining_op(numbers)
        if op is None:
            return _with_top_bit_flipped(numbers)
        if numbers not in self._flipped:
            with ir.InsertionPoint.after(op):
                self._flipped[numbers] = _with_top_bit_flipped(numbers)
        return self._flipped[numbers]

    def store_once(self) -> None:
        """Let the other readers of flipped bytes flip them back, so that one form is stored."""
        for numbers, flipped in self._flipped.items():
            others = [use for use in numbers.uses if use.owner.name == "linalg.generic"]
            places = [(use.owner, use.operand_number) for use in others]
            if has_uses(flipped):
                with ir.InsertionPoint.after(flipped.owner), flipped.location:
                    restored = _with_top_bit_flipped(flipped)
                restored.owner.attributes["flow.inline"] = ir.UnitAttr.get()
                for op, number in places:
                    if op.operation != flipped.owner.operation:
                        op.operands[number] = restored


def _before_view(value: ir.Value) -> ir.Value | None:
    return value.owner.operands[0] if padding(value) == 0 else viewed(value)


def known_zero(value: ir.Value) -> float | None:
    """How far above the lowest byte the zero point of a decoded tensor is, if that is constant."""
    if found := decoding(value):
        zero = 0 if found[1].zero is None else constant_value(found[1].zero)
        return None if zero is None else zero + 128 * (not found[1].is_unsigned)
    source = _before_view(value)
    return None if source is None else known_zero(source)


def _centred(coded: Coded) -> Coded:
    short = ir.IntegerType.get_signless(16)

    def difference(number: ir.Value, zero: ir.Value | None = None) -> ir.Value:
        wide = (arith.extui if coded.is_unsigned else arith.extsi)(short, number)
        return wide if zero is None else arith.subi(wide, arith.trunci(short, zero))

    operands = [whole(coded.numbers), *filter(None, [coded.zero])]
    numbers = pointwise(operands, empty_like(coded.numbers, short), difference)
    return Coded(numbers, False, None, coded.scale)


def _has_byte_for_zero(parts: Factor[ir.Value]) -> bool:
    if parts.zero is None:
        return True
    if (number := constant_value(parts.zero)) is not None:
        return 0 <= number + 128 * (not parts.is_unsigned) < 256
    zero = parts_of(parts.zero, definition_of)
    return is_byte(zero.number.type) and zero.is_unsigned == parts.is_unsigned


def _with_top_bit_flipped(numbers: ir.Value) -> ir.Value:
    return pointwise(
        [whole(numbers)], empty_like(numbers), lambda x: arith.xori(x, build.constant(-128, x.type))
    )
