"""`exp`, `log`, `log1p`, `tanh` and `erf` of f32 as polynomials, for scalars and vectors alike.

The coefficients are minimax fits of the relative error. NaN gives NaN, and infinities their limits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith

from flowir.kernel.arithmetic import create, like, same
from flowir.kernel.emit import Emitter

# Lowest degree first. For exp on |r| <= ln(2) / 2, and for f(x) / x as a ratio in x^2.
_SHORT_EXP = (1.0, 1.0, 0.499992307, 0.166671151, 0.0418902744, 0.00831250822)
_EXP = (1.0, 1.0, 0.499999934, 0.166665205, 0.0416683899, 0.00836873581, 0.00138145599)
_LOG = (
    -0.5,
    0.333333317,
    -0.25000821,
    0.200012269,
    -0.166233569,
    0.142017567,
    -0.131601861,
    0.127615885,
    -0.0763450124,
)  # (log(1 + f) - f) / f^2
_ERF = (
    (1.12837915, 0.190406977, 0.0527487948, 0.00376563997, 0.000284883431, 2.05008581e-06),
    (1.0, 0.502076531, 0.114109326, 0.0149692626, 0.00116254144, 3.80917367e-05),
)
_TANH = (
    (1.0, 0.133797195, 0.00349403635, 2.05835085e-05, 1.33191055e-08),
    (1.0, 0.467130347, 0.0258710801, 0.000328309567, 7.76203408e-07),
)
# The first part has few bits, so that its product with an exponent is exact.
_LN2_PARTS = (0.693359375, math.log(2) - 0.693359375)
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the low bits.


def larger(left: ir.Value, right: ir.Value) -> ir.Value:
    """One instruction on every CPU. Gives `right` if either is NaN."""
    return same("arith.select", arith.cmpf(arith.CmpFPredicate.OGT, left, right), left, right)


def _smaller(left: ir.Value, right: ir.Value) -> ir.Value:
    return same("arith.select", arith.cmpf(arith.CmpFPredicate.OLT, left, right), left, right)


def clamp(e: Emitter, x: ir.Value, low: float, high: float) -> ir.Value:
    return _smaller(e.constant(high, x.type), larger(e.constant(low, x.type), x))


def where(
    e: Emitter, x: ir.Value, predicate: str, limit: float, then: ir.Value, otherwise: ir.Value
) -> ir.Value:
    condition = arith.cmpf(arith.CmpFPredicate[predicate], x, e.constant(limit, x.type))
    return same("arith.select", condition, then, otherwise)


def horner(e: Emitter, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
    value = e.constant(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        value = e.multiply_add(value, x, e.constant(coefficient, x.type))
    return value


def _reduce(
    e: Emitter, x: ir.Value, bias: int, ln2_parts: Sequence[float]
) -> tuple[ir.Value, ir.Value]:
    """r and an integer whose low bits are n + bias, for x = n ln(2) + r."""
    rounder = e.constant(_ROUNDER + bias, x.type)
    rounded = e.multiply_add(x, e.constant(1 / math.log(2), x.type), rounder)
    n = same("arith.subf", rounded, rounder)
    for part in ln2_parts:
        x = e.multiply_add(n, e.constant(-part, x.type), x)
    return x, _bits(rounded)


def _bits(x: ir.Value) -> ir.Value:
    return create("arith.bitcast", like(x.type, ir.IntegerType.get_signless(32)), x)


def _times_power_of_two(e: Emitter, value: ir.Value, biased: ir.Value) -> ir.Value:
    power = same("arith.shli", biased, e.constant(23, biased.type))
    return same("arith.mulf", value, create("arith.bitcast", value.type, power))


def exp(e: Emitter, x: ir.Value) -> ir.Value:
    # Scaling in two halves reaches both infinity and the subnormal numbers.
    r, biased = _reduce(e, clamp(e, x, -104.5, 89.0), 2 * 127, _LN2_PARTS)
    half = same("arith.shrui", biased, e.constant(1, biased.type))
    rest = same("arith.subi", biased, half)
    return _times_power_of_two(e, _times_power_of_two(e, horner(e, r, _EXP), half), rest)


def softmax_weight(e: Emitter, x: ir.Value, subnormals: bool) -> ir.Value:
    """A cheaper `exp`, for a difference from the maximum: `x` is at most 0, and was rounded."""
    shift = 32 if subnormals else 0
    lowest = e.constant(-(127 + shift) * math.log(2), x.type)  # Its power of two comes out as 0.
    parts = [math.log(2)] if e.has_fma else _LN2_PARTS
    r, biased = _reduce(e, larger(lowest, x), 127 + shift, parts)
    return _times_power_of_two(e, horner(e, r, [c / 2**shift for c in _SHORT_EXP]), biased)


def log(e: Emitter, x: ir.Value) -> ir.Value:
    def number(value: float) -> ir.Value:
        return e.constant(value, x.type)

    # x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2.
    bits = _bits(where(e, x, "OLT", 2.0**-126, same("arith.mulf", x, number(2.0**23)), x))
    shift = e.constant(23, bits.type)
    power = same("arith.shrsi", same("arith.subi", bits, _bits(number(0.5**0.5))), shift)
    mantissa = same("arith.subi", bits, same("arith.shli", power, shift))
    f = same("arith.subf", create("arith.bitcast", x.type, mantissa), number(1))
    n = create("arith.sitofp", x.type, power)
    n = where(e, x, "OLT", 2.0**-126, same("arith.subf", n, number(23)), n)
    value = e.multiply_add(horner(e, f, _LOG), same("arith.mulf", f, f), f)
    for part in reversed(_LN2_PARTS):
        value = e.multiply_add(n, number(part), value)
    value = where(e, x, "OEQ", 0, number(-math.inf), where(e, x, "UGE", math.inf, x, value))
    return where(e, x, "OLT", 0, number(math.nan), value)


def log1p(e: Emitter, x: ir.Value) -> ir.Value:
    one = e.constant(1, x.type)
    total = same("arith.addf", x, one)
    # What rounding took from the sum comes back to first order.
    lost = same("arith.divf", same("arith.subf", x, same("arith.subf", total, one)), total)
    lost = where(e, lost, "UNO", 0, e.constant(0, x.type), lost)
    return where(e, x, "OEQ", 0, x, same("arith.addf", log(e, total), lost))


def times_reciprocal(e: Emitter, value: ir.Value, divisor: ir.Value) -> ir.Value:
    """`value / divisor` within 1.5 units in the last place, for a scalar `divisor`."""
    size, type = same("math.absf", divisor), divisor.type
    # Scaling both keeps the reciprocal a normal number.
    scale = e.constant(1, type)
    for beyond, limit in (
        (arith.CmpFPredicate.OLT, 2.0**-100),
        (arith.CmpFPredicate.OGT, 2.0**100),
    ):
        is_extreme = arith.cmpf(beyond, size, e.constant(limit, type))
        scale = same("arith.select", is_extreme, e.constant(limit**-0.5, type), scale)
    reciprocal = same("arith.divf", e.constant(1, type), same("arith.mulf", divisor, scale))
    return e.apply("arith.mulf", type, [e.apply("arith.mulf", type, [value, scale]), reciprocal])


def _saturating(
    e: Emitter, x: ir.Value, limit: float, ratio: Sequence[Sequence[float]]
) -> ir.Value:
    """An odd function that is 1, to the last bit, from `limit` on."""
    square = _smaller(e.constant(limit * limit, x.type), same("arith.mulf", x, x))
    above, below = (horner(e, square, coefficients) for coefficients in ratio)
    # Beyond the limit the ratio is constant, so the product passes 1 and is cut off there.
    return clamp(e, same("arith.divf", same("arith.mulf", x, above), below), -1.0, 1.0)


def erf(e: Emitter, x: ir.Value) -> ir.Value:
    return _saturating(e, x, 3.92, _ERF)


def tanh(e: Emitter, x: ir.Value) -> ir.Value:
    return _saturating(e, x, 9.02, _TANH)
