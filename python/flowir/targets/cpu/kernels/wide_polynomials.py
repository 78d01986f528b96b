"""`sin`, `cos`, `pow` and `expm1` of f32, computed in f64 and rounded once.

The spare bits take the place of careful range reduction, so plain Taylor series will do.
"""

from __future__ import annotations

import math

from mlir import ir
from mlir.dialects import arith

from flowir.kernel.arithmetic import converted, create, is_vector, like, same
from flowir.kernel.emit import Emitter
from flowir.kernel.loops import branch
from flowir.targets.cpu.kernels.polynomials import clamp, horner, where

_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]  # sin(r) / r, in r^2
_EXPM1 = [1 / math.factorial(n + 1) for n in range(9)]  # expm1(r) / r
_LOG = [2 / (2 * n + 1) for n in range(7)]  # log((1 + s) / (1 - s)) / s, in s^2
_ROUNDER = 1.5 * 2**52
# The first part has 26 bits, so that its product with a count of half turns is exact.
_PI_HEAD = math.floor(math.pi * 2**24) / 2**24
_PI_PARTS = (_PI_HEAD, math.pi - _PI_HEAD + math.sin(math.pi))
_LARGEST_ANGLE = 2.0**24


def _wide(x: ir.Value) -> ir.Value:
    return converted(x, ir.F64Type.get())


def _narrow(x: ir.Value) -> ir.Value:
    return converted(x, ir.F32Type.get())


def _bits(x: ir.Value) -> ir.Value:
    return create("arith.bitcast", like(x.type, ir.IntegerType.get_signless(64)), x)


def _shifted(e: Emitter, name: str, bits: ir.Value, places: int) -> ir.Value:
    return same(name, bits, e.constant(places, bits.type))


def _nearest(e: Emitter, x: ir.Value, bias: int = 0) -> tuple[ir.Value, ir.Value]:
    """The nearest whole number, and an integer whose low bits are that plus `bias`."""
    rounder = e.constant(_ROUNDER + bias, x.type)
    rounded = same("arith.addf", x, rounder)
    return same("arith.subf", rounded, rounder), _bits(rounded)


def _wave(e: Emitter, name: str, x: ir.Value, phase: float) -> ir.Value:
    """`sin(x + phase * pi)`, which is the function `name`."""
    r = _wide(x)
    turns = e.multiply_add(r, e.constant(1 / math.pi, r.type), e.constant(phase, r.type))
    count, bits = _nearest(e, turns)
    count = same("arith.subf", count, e.constant(phase, r.type))
    for part in _PI_PARTS:
        r = e.multiply_add(count, e.constant(-part, r.type), r)
    sine = same("arith.mulf", r, horner(e, same("arith.mulf", r, r), _SINE))
    signed = same("arith.xori", _bits(sine), _shifted(e, "arith.shli", bits, 63))
    value = _narrow(create("arith.bitcast", r.type, signed))

    limit = e.constant(_LARGEST_ANGLE, x.type)
    is_far = arith.cmpf(arith.CmpFPredicate.OGT, same("math.absf", x), limit)
    any_far = e.reduce_lanes("or", is_far) if is_vector(x) else is_far

    def with_library() -> list[ir.Value]:
        return [same("arith.select", is_far, same(name, x), value)]

    return branch(e, any_far, with_library, lambda: [value], [x.type])[0]


def sin(e: Emitter, x: ir.Value) -> ir.Value:
    return _wave(e, "math.sin", x, 0.0)


def cos(e: Emitter, x: ir.Value) -> ir.Value:
    return _wave(e, "math.cos", x, 0.5)


def _exp_parts(e: Emitter, x: ir.Value) -> tuple[ir.Value, ir.Value]:
    """A power of two and a fraction, for `exp(x) = power * (1 + fraction)` in f32's range."""
    x = clamp(e, x, -110.0, 90.0)
    n, biased = _nearest(e, same("arith.mulf", x, e.constant(1 / math.log(2), x.type)), 1023)
    r = e.multiply_add(n, e.constant(-math.log(2), x.type), x)
    power = create("arith.bitcast", x.type, _shifted(e, "arith.shli", biased, 52))
    return power, same("arith.mulf", r, horner(e, r, _EXPM1))


def expm1(e: Emitter, x: ir.Value) -> ir.Value:
    power, fraction = _exp_parts(e, _wide(x))
    less_one = same("arith.subf", power, e.constant(1, power.type))
    return where(e, x, "OEQ", 0, x, _narrow(e.multiply_add(power, fraction, less_one)))


def _log(e: Emitter, x: ir.Value) -> ir.Value:
    """Of an f64 that is not negative, and not subnormal."""
    bits, one = _bits(x), e.constant(1, x.type)
    # x = 2^n m, with m between the square roots of 1/2 and 2.
    above = same("arith.subi", bits, _bits(e.constant(0.5**0.5, x.type)))
    power = _shifted(e, "arith.shrsi", above, 52)
    mantissa = same("arith.subi", bits, _shifted(e, "arith.shli", power, 52))
    m = create("arith.bitcast", x.type, mantissa)
    s = same("arith.divf", same("arith.subf", m, one), same("arith.addf", m, one))
    n = create("arith.sitofp", x.type, converted(power, ir.IntegerType.get_signless(32)))
    value = same("arith.mulf", s, horner(e, same("arith.mulf", s, s), _LOG))
    value = e.multiply_add(n, e.constant(math.log(2), x.type), value)
    value = where(e, x, "UGE", math.inf, x, value)
    return where(e, x, "OEQ", 0, e.constant(-math.inf, x.type), value)


def power(e: Emitter, x: ir.Value, y: ir.Value) -> ir.Value:
    """With all the special cases of C's `pow`."""

    def is_whole(number: ir.Value) -> ir.Value:
        return arith.cmpf(arith.CmpFPredicate.OEQ, same("math.floor", number), number)

    size, one = same("math.absf", x), e.constant(1, x.type)
    scale, fraction = _exp_parts(e, same("arith.mulf", _wide(y), _log(e, _wide(size))))
    value = _narrow(e.multiply_add(scale, fraction, scale))
    value = where(e, size, "OEQ", 1, one, value)
    is_even = is_whole(same("arith.mulf", y, e.constant(0.5, y.type)))
    signed = same("arith.select", is_even, value, same("math.copysign", value, x))
    undefined = where(e, x, "OEQ", -math.inf, value, e.constant(math.nan, x.type))
    value = same("arith.select", is_whole(y), signed, where(e, x, "OLT", 0, undefined, value))
    return where(e, y, "OEQ", 0, one, value)
