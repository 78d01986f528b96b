"""Operators that compute each element from the elements at the same place."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from flowir.frontends import ops
from flowir.frontends.ops import Scalar, Tensor
from flowir.frontends.torch.registry import (
    active_call,
    aten,
    dtype_from_torch,
    named,
    prims,
    result_dtype,
    rule,
)


def _each(body: ops.Operation, dtype: ops.DType, *operands: Any) -> Tensor:
    """Apply `body` to operands of `dtype`. Python's numbers stay as they are."""

    def promote(x: Any) -> Any:
        if isinstance(x, int | float):
            return float(x) if dtype.kind == "float" else bool(x) if dtype is ops.BOOL else x
        return x if x is None else ops.scalar(x, dtype)

    return ops.elementwise(lambda *elements: body(*map(promote, elements)), *operands)


def promoting(body: ops.Operation) -> Callable[..., Tensor]:
    """A rule that computes in the type of its result, as nearly all do."""
    return lambda *operands: _each(body, result_dtype(), *operands)


def _rounded(x: Any, dtype: ops.DType) -> Any:
    """A number as an element of `dtype` would hold it: a 16-bit 0.1 equals the number 0.1."""
    if isinstance(x, int | float) and ops.computed_in(dtype) is not dtype:
        with np.errstate(over="ignore"):
            return float(np.array(x, np.float32).astype(dtype.dtype))
    return x


def _exact(body: ops.Operation) -> Callable[..., Tensor]:
    return lambda *operands: promoting(body)(*(_rounded(x, result_dtype()) for x in operands))


def _comparing(body: ops.Operation) -> Callable[..., Tensor]:
    def compare(a: Any, b: Any) -> Tensor:
        dtype = compared_in()
        return _each(body, dtype, _rounded(a, dtype), _rounded(b, dtype))

    return compare


def compared_in() -> ops.DType:
    """The type in which the two arguments of the operator meet."""
    return dtype_from_torch(torch.result_type(*map(_example, active_call.get().arguments)))


def _example(fake: Any) -> Any:
    return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(fake), fake)


def _register(make: Callable[[ops.Operation], Any], bodies: dict[str, ops.Operation]) -> None:
    for names, body in bodies.items():
        rule(*named(names))(make(body))


def _sign(x: Scalar) -> Scalar:
    return ops.where(ops.is_nan(x), 0, ops.sign(x)) if x.dtype.kind == "float" else ops.sign(x)


def _signbit(x: Scalar) -> Scalar:
    return ops.copysign(1.0, x) < 0 if x.dtype.kind == "float" else x < 0


def hypot(a: Scalar, b: Scalar) -> Scalar:
    a, b = ops.absolute(a), ops.absolute(b)
    large, ratio = ops.maximum(a, b), ops.minimum(a, b) / ops.maximum(a, b)
    length = ops.where(ops.equal(large, 0), 0, large * ops.sqrt(1 + ratio * ratio))
    return ops.where(ops.is_inf(a) | ops.is_inf(b), math.inf, length)


def _next_after(a: Scalar, b: Scalar) -> Scalar:
    bits = ops.bitcast(a, ops.dtype_of(f"i{a.dtype.bytes}"))
    stepped = ops.bitcast(ops.where((a < b) ^ (a < 0), bits + 1, bits - 1), a.dtype)
    least = ops.copysign(ops.bitcast(ops.scalar(1, bits.dtype), a.dtype), b)
    result = ops.where(ops.equal(a, b), b, ops.where(ops.equal(a, 0), least, stepped))
    return ops.where(ops.is_nan(a) | ops.is_nan(b), math.nan, result)


def _power(base: Any, exponent: Any) -> Scalar:
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return ops.sqrt(base) if exponent > 0 else ops.rsqrt(base)
    return ops.power(base, exponent)


def _ignoring_nan(choose: ops.Operation) -> ops.Operation:
    return lambda a, b: ops.where(ops.is_nan(a), b, ops.where(ops.is_nan(b), a, choose(a, b)))


_SAME_NAME = """exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf erfc sin cos tan asin acos atan
sinh cosh tanh asinh acosh atanh atan2 copysign floor ceil trunc relu sigmoid maximum minimum"""

_register(promoting, {name: getattr(ops, name) for name in _SAME_NAME.split()})
_register(
    promoting,
    {
        "floor_divide": ops.floor_divide,
        "pow": _power,
        "neg": ops.negative,
        "abs": ops.absolute,
        "sign sgn": _sign,
        "reciprocal": lambda x: 1 / x,
        "square": lambda x: x * x,
        "silu": lambda x: x / (1 + ops.exp(-x)),
        "hardtanh": ops.clamp,
        "clamp": ops.clamp,
        "clamp_min": lambda x, low: ops.clamp(x, low, None),
        "clamp_max": lambda x, high: ops.clamp(x, None, high),
        "relu6": lambda x: ops.clamp(x, 0, 6),
        "hardsigmoid": lambda x: ops.clamp(x + 3, 0, 6) / 6,
        "hardswish": lambda x: x * ops.clamp(x + 3, 0, 6) / 6,
        "leaky_relu": lambda x, slope: ops.where(x > 0, x, x * slope),
        "fmax": _ignoring_nan(ops.maximum),
        "fmin": _ignoring_nan(ops.minimum),
        "angle": lambda x: ops.where(ops.is_nan(x), x, (x < 0).to(x.dtype) * math.pi),
        "hypot": hypot,
        "nextafter": _next_after,
        "bitwise_and __and__": ops.bitwise_and,
        "bitwise_or __or__": ops.bitwise_or,
        "bitwise_xor __xor__": ops.bitwise_xor,
        "bitwise_not logical_not": lambda x: ~x,
        "logical_and": ops.bitwise_and,
        "logical_or": ops.bitwise_or,
        "logical_xor": ops.bitwise_xor,
        "bitwise_left_shift __lshift__ shift_left": ops.shift_left,
        "bitwise_right_shift __rshift__ shift_right_arithmetic": ops.shift_right,
    },
)
_register(_exact, {"remainder": ops.remainder, "fmod": ops.fmod})
_register(
    _comparing,
    {
        **{"eq": ops.equal, "ne": ops.not_equal, "lt": ops.less, "le": ops.less_equal},
        **{"gt": ops.greater, "ge": ops.greater_equal},
    },
)
_register(
    ops.pointwise,
    {
        "isnan": ops.is_nan,
        "isinf": ops.is_inf,
        "isfinite": lambda x: ~(ops.is_nan(x) | ops.is_inf(x)),
        "signbit": _signbit,
    },
)
rule(aten.max.other)(promoting(ops.maximum))
rule(aten.min.other)(promoting(ops.minimum))


def _scaled(x: Any, alpha: Any) -> Any:
    return (
        x
        if isinstance(alpha, int | float) and alpha == 1
        else ops.multiply(ops.scalar(x, result_dtype()), alpha)
    )


@rule(aten.add, prims.add)
def add(a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return promoting(lambda a, b, alpha: ops.add(a, _scaled(b, alpha)))(a, b, alpha)


@rule(aten.sub, prims.sub)
def sub(a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return promoting(lambda a, b, alpha: ops.subtract(a, _scaled(b, alpha)))(a, b, alpha)


@rule(aten.rsub)
def rsub(a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return sub(b, a, alpha)


def _scaling(body: ops.Operation, a: Any, b: Any) -> Tensor:
    """A 16-bit result does not round its operands: one may be a wider tensor of rank 0."""
    dtype = result_dtype()
    return _each(lambda a, b: body(a, b).to(dtype), ops.computed_in(dtype), a, b)


@rule(aten.mul, prims.mul)
def mul(a: Any, b: Any) -> Tensor:
    return _scaling(ops.multiply, a, b)


@rule(aten.div, aten.true_divide, prims.div)
def div(a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return promoting(ops.floor_divide)(a, b)
    if result_dtype().kind != "float":
        return promoting(ops.truncated_divide)(a, b)
    quotient = _scaling(ops.divide, a, b)
    return ops.trunc(quotient) if rounding_mode == "trunc" else quotient


@rule(aten.round, prims.round)
def round_(x: Tensor, decimals: int = 0) -> Tensor:
    if decimals == 0 or x.dtype.kind != "float":
        return ops.round_even(x)
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return ops.elementwise(lambda x: ops.round_even(x * scale) / scale, x)
    return ops.elementwise(lambda x: ops.round_even(x / scale) * scale, x)


@rule(aten.gelu)
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return ops.gelu_tanh(x) if approximate == "tanh" else ops.gelu(x)


@rule(
    aten.where.self, aten.where.Scalar, aten.where.ScalarSelf, aten.where.ScalarOther, prims.where
)
def where(condition: Tensor, a: Any, b: Any) -> Tensor:
    dtype = result_dtype()

    def choose(condition: Scalar, a: Any, b: Any) -> Scalar:
        return ops.where(condition, ops.scalar(a, dtype), ops.scalar(b, dtype))

    return ops.elementwise(choose, condition, a, b)


@rule(aten.masked_fill)
def masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return where(mask, value, x)


@rule(aten.gcd, prims.gcd)
def gcd(a: Tensor, b: Tensor) -> list[Tensor] | Tensor:
    shape, dtype = ops.broadcast_shape(a.shape, b.shape), result_dtype()

    def step(pair: list[Tensor]) -> list[Tensor]:
        a, b = pair
        is_done = ops.equal(b, 0)
        return [
            ops.where(is_done, a, b),
            ops.where(is_done, b, ops.fmod(a, ops.where(is_done, 1, b))),
        ]

    start = [ops.expand(ops.absolute(x.to(dtype)), shape) for x in (a, b)]
    return ops.while_loop(lambda pair: ops.item(ops.reduce_any(pair[1], None)), step, start)[0]


@rule(aten.frexp, prims.frexp)
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    def parts(x: Scalar) -> tuple[Scalar, Scalar]:
        is_plain = ops.not_equal(x, 0) & ~ops.is_inf(x) & ~ops.is_nan(x)
        wide = x.to(ops.F64)
        is_tiny = ops.absolute(wide) < 2.0**-1000  # A subnormal number has no exponent to read.
        bits = ops.bitcast(ops.where(is_tiny, wide * 2.0**100, wide), ops.I64)
        exponent = (ops.shift_right(bits, 52) & 0x7FF) - ops.where(is_tiny, 1122, 1022)
        mantissa = ops.bitcast(bits & ~(0x7FF << 52) | 1022 << 52, ops.F64)
        return ops.where(is_plain, mantissa, wide), ops.where(is_plain, exponent, 0)

    return ops.elementwise(lambda x: parts(x)[0], x), ops.elementwise(lambda x: parts(x)[1], x)
