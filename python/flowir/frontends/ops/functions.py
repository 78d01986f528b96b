"""Functions of one or two elements. Like arithmetic, they take scalars and tensors."""

import math
from typing import Any

from mlir import ir
from mlir.dialects import arith

from flowir.frontends.ops.arithmetic import (
    Operation,
    Scalar,
    common_dtype,
    equal,
    fmod,
    maximum,
    minimum,
    not_equal,
    pointwise,
    scalar,
    where,
    widened,
)
from flowir.frontends.ops.dtypes import BOOL, F64, DType, floating, ir_type, limits
from flowir.frontends.ops.refusals import Unsupported


def _of_floats(name: str) -> Operation:
    """An op of the `math` dialect. Integers become f32 first."""

    def operation(*operands: Any) -> Scalar:
        dtype = floating(common_dtype(*operands))
        values = [widened(operand, dtype) for operand in operands]
        return Scalar(ir.Operation.create(f"math.{name}", [values[0].type], values).result, dtype)

    return pointwise(operation)


def _rounding(name: str) -> Operation:
    operation = _of_floats(name)
    return lambda x: operation(x) if x.dtype.kind == "float" else x


exp, exp2, expm1 = map(_of_floats, ("exp", "exp2", "expm1"))
log, log2, log10, log1p = map(_of_floats, ("log", "log2", "log10", "log1p"))
sqrt, rsqrt, erf, erfc = map(_of_floats, ("sqrt", "rsqrt", "erf", "erfc"))
sin, cos, tan, asin, acos, atan = map(_of_floats, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh = map(_of_floats, ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_of_floats, ("asinh", "acosh", "atanh"))
atan2, copysign, _powf, _absf = map(_of_floats, ("atan2", "copysign", "powf", "absf"))
floor, ceil, trunc, round_even = map(_rounding, ("floor", "ceil", "trunc", "roundeven"))


@pointwise
def absolute(x: Scalar) -> Scalar:
    if x.dtype.kind == "float":
        return _absf(x)
    return maximum(x, -x) if x.dtype.kind == "signed" else x


@pointwise
def sign(x: Scalar) -> Scalar:
    """-1, 0 or 1. NaN stays NaN."""
    if x.dtype is BOOL:
        return x
    return where(x > 0, 1, x if x.dtype.kind == "unsigned" else where(x < 0, -1, x))


@pointwise
def is_nan(x: Scalar) -> Scalar:
    return not_equal(x, x)


@pointwise
def is_inf(x: Scalar) -> Scalar:
    return equal(absolute(x), math.inf) if x.dtype.kind == "float" else scalar(False)


@pointwise
def clamp(x: Scalar, low: Any, high: Any) -> Scalar:
    """Either bound may be None. NaN in any operand gives NaN, and `high` wins over `low`."""
    for bound, is_low in ((low, True), (high, False)):
        if isinstance(bound, int | float) and not math.isnan(bound):
            # One instruction, where `maximum` has to look for NaN on both sides.
            x = where(x < bound if is_low else x > bound, bound, x)
        elif bound is not None:
            x = maximum(x, bound) if is_low else minimum(x, bound)
    return x


@pointwise
def relu(x: Scalar) -> Scalar:
    return clamp(x, 0, None)


@pointwise
def sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + exp(-x.to(floating(x.dtype))))


@pointwise
def gelu(x: Scalar) -> Scalar:
    return x * 0.5 * (1 + erf(x * math.sqrt(0.5)))


@pointwise
def gelu_tanh(x: Scalar) -> Scalar:
    return x * 0.5 * (1 + tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)))


@pointwise
def floor_divide(a: Any, b: Any) -> Scalar:
    """As Python's `//`, also for floats."""
    dtype = common_dtype(a, b)
    a, b = scalar(a, dtype), scalar(b, dtype)
    if dtype.kind != "float":
        return a // b
    # floor(a / b) is one too large where the quotient rounds up to a whole number.
    rest = fmod(a, b)
    near = (a - rest) / b
    near = where(not_equal(rest, 0) & ((rest < 0) ^ (b < 0)), near - 1, near)
    whole = where(near - floor(near) > 0.5, floor(near) + 1, floor(near))
    return where(equal(b, 0), a / b, where(equal(near, 0), copysign(0.0 * near, a / b), whole))


@pointwise
def power(base: Any, exponent: Any) -> Scalar:
    """An integer to a negative power is the true result, cut towards zero."""
    dtype = common_dtype(base, exponent)
    base = scalar(base, dtype)
    is_number = isinstance(exponent, int | float)
    if is_number and exponent in (0, 1, 2, 3, 4):
        return _repeated_product(base, int(exponent))
    if dtype.kind == "float":
        if is_number and exponent in (-1, -2):
            return 1 / _repeated_product(base, -int(exponent))
        return _powf(base, exponent)
    if is_number and exponent > 0:
        return _repeated_product(base, exponent)
    return _integer_power(base, scalar(exponent, dtype))


def _repeated_product(base: Scalar, count: int) -> Scalar:
    if count < 2:
        return base if count else scalar(1, base.dtype)
    half = _repeated_product(base, count // 2)
    return half * half * base if count % 2 else half * half


def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    if base.dtype is BOOL:
        return base | ~exponent
    # Modulo 2^n the powers of an odd base repeat within 2^n steps, so all bits may count.
    result, square = scalar(1, base.dtype), base
    for bit in range(8 * base.dtype.bytes):
        result = where(not_equal(exponent & (1 << bit), 0), result * square, result)
        square = square * square
    return where((exponent < 0) & not_equal(absolute(base), 1), 0, result)


@pointwise
def shift_left(x: Any, count: Any) -> Scalar:
    """A count that is negative, or the width or more, shifts every bit out."""
    x, count, is_inside = _shift_operands(x, count)
    return where(is_inside, Scalar(arith.shli(x.value, count.value), x.dtype), 0)


@pointwise
def shift_right(x: Any, count: Any) -> Scalar:
    """Signed integers keep their sign. Counts are as for `shift_left`."""
    x, count, is_inside = _shift_operands(x, count)
    if x.dtype.kind == "signed":
        return Scalar(arith.shrsi(x.value, count.value), x.dtype)
    return where(is_inside, Scalar(arith.shrui(x.value, count.value), x.dtype), 0)


def _shift_operands(x: Any, count: Any) -> tuple[Scalar, Scalar, Scalar]:
    dtype = common_dtype(x, count)
    if dtype.kind not in ("signed", "unsigned"):
        raise Unsupported(f"it needs integers, not {dtype.numpy_name}")
    x, count, most = scalar(x, dtype), scalar(count, dtype), 8 * dtype.bytes - 1
    is_inside = (count >= 0) & (count <= most)
    return x, where(is_inside, count, most), is_inside


@pointwise
def saturated(x: Scalar, dtype: DType) -> Scalar:
    """`x` as an integer of `dtype`, or the nearest that there is. NaN gives 0."""
    (low, high), (least, most) = limits(dtype), limits(x.dtype)
    if x.dtype.kind != "float":
        return clamp(x, low if low > least else None, high if high < most else None).to(dtype)
    if dtype.bytes == 8:  # No float is the greatest of these.
        return where(x >= high, high, where(x > low, x, where(is_nan(x), 0, low + 0.0)).to(dtype))
    x = x.to(F64) if dtype.bytes == 4 else x
    inside = where(is_nan(x), 0, clamp(x, low, high))
    convert = arith.fptosi if dtype.kind == "signed" else arith.fptoui
    return Scalar(convert(ir_type(dtype), inside.wide), dtype)


@pointwise
def bitcast(x: Scalar, dtype: DType) -> Scalar:
    """The same bits as another type of the same width."""
    if x.dtype.bytes != dtype.bytes:
        raise Unsupported(f"{x.dtype.numpy_name} and {dtype.numpy_name} differ in width")
    if BOOL in (x.dtype, dtype):
        return x.to(dtype)
    value, type = x.stored, ir_type(dtype)
    return Scalar(value if value.type == type else arith.bitcast(type, value), dtype)
