"""One element with its type, and conversions between types."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, math

from flowir.frontends.ops.context import current
from flowir.frontends.ops.dtypes import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    INDEX,
    U64,
    DType,
    computed_in,
    ir_type,
    limits,
)
from flowir.ir import build
from flowir.symbolic.polynomial import Symbolic

Number = bool | int | float | Symbolic
"""What has no element type of its own, and takes that of the value it meets."""


@dataclass(frozen=True, eq=False)
class Typed:
    """A scalar in the IR. A 16-bit float may be held in f32, and is rounded when it is stored."""

    value: ir.Value
    dtype: DType

    @property
    def wide(self) -> ir.Value:
        """The value in the type that arithmetic is done in."""
        if computed_in(self.dtype) is self.dtype or isinstance(self.value.type, ir.F32Type):
            return self.value
        return arith.extf(ir_type(F32), self.value)

    @property
    def stored(self) -> ir.Value:
        """The value in exactly its type."""
        if computed_in(self.dtype) is self.dtype or not isinstance(self.value.type, ir.F32Type):
            return self.value
        return arith.truncf(ir_type(self.dtype), self.value)


def number_value(number: Number, dtype: DType) -> ir.Value:
    """`number` in the type that `dtype` is computed in. Integers wrap around."""
    dtype = computed_in(dtype)
    if isinstance(number, Symbolic):
        return converted(Typed(current().value(number), INDEX), dtype)
    if dtype is BOOL:
        return build.constant(bool(number), ir_type(BOOL))
    if dtype.kind == "float":
        return build.constant(number, ir_type(dtype))
    if isinstance(number, float) and not abs(number) < 2**64:
        return converted(Typed(number_value(number, F64), F64), dtype)
    half = 256**dtype.bytes // 2
    return build.constant((int(number) + half) % (2 * half) - half, ir_type(dtype))


def converted(x: Typed, dtype: DType) -> ir.Value:
    """`x` in exactly the type `dtype`. Integers wrap around, and floats round towards zero."""
    source, type = x.dtype, ir_type(dtype)
    if source is dtype:
        return x.stored
    if computed_in(dtype) is not dtype:
        return arith.truncf(type, converted(x, F32))
    if source.kind == "float":
        return _from_float(x.wide, dtype)
    if dtype is BOOL:
        return arith.cmpi(arith.CmpIPredicate.ne, x.value, number_value(0, source))
    if source is INDEX:
        return converted(Typed(arith.index_cast(ir_type(I64), x.value), I64), dtype)
    if dtype is INDEX:
        return arith.index_cast(type, x.value if source.kind == "signed" else converted(x, I64))
    is_signed = source.kind == "signed"
    if dtype.kind == "float":
        return (arith.sitofp if is_signed else arith.uitofp)(type, x.value)
    if x.value.type == type:
        return x.value
    if x.value.type.width > type.width:
        return arith.trunci(type, x.value)
    return (arith.extsi if is_signed else arith.extui)(type, x.value)


def _from_float(value: ir.Value, dtype: DType) -> ir.Value:
    source, type = value.type, ir_type(dtype)
    if dtype is BOOL:
        return arith.cmpf(arith.CmpFPredicate.UNE, value, build.constant(0, source))
    if dtype.kind == "float":
        if source == type:
            return value
        return (arith.extf if type.width > source.width else arith.truncf)(type, value)
    # LLVM leaves what does not fit undefined. This gives what x86 does, and so PyTorch and NumPy.
    through = I32 if dtype.kind == "signed" and dtype.bytes <= 4 else I64
    lowest = limits(through)[0]
    fits = arith.cmpf(arith.CmpFPredicate.OLT, math.absf(value), build.constant(-lowest, source))
    whole = arith.fptosi(
        ir_type(through), arith.select(fits, value, build.constant(lowest, source))
    )
    if dtype is U64:
        half = build.constant(-lowest, source)
        is_large = arith.cmpf(arith.CmpFPredicate.OGE, value, half)
        large = arith.xori(_from_float(arith.subf(value, half), I64), number_value(lowest, I64))
        return arith.select(is_large, large, whole)
    return converted(Typed(whole, through), dtype)
