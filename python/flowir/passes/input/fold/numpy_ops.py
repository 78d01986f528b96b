"""Scalar `arith` and `math` ops on whole NumPy arrays.

Only what NumPy computes to the same bits as the generated code is here. Anything else, and any
operand for which the op is undefined, raises `NotConstant`.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from mlir import ir

from flowir.support.dtypes import find_record

Array = np.ndarray[Any, Any]


class NotConstant(Exception):
    """The op is left to run with the program."""


def evaluate(op: ir.Operation, operands: list[Array]) -> Array:
    name = op.name
    if len(op.results) != 1 or "roundingmode" in op.attributes:
        raise NotConstant
    if (record := find_record(op.result.type)) is None:
        raise NotConstant
    dtype = record.dtype
    with np.errstate(all="ignore"):
        if name in ("arith.cmpi", "arith.cmpf"):
            compare = _compare_integers if name == "arith.cmpi" else _compare_floats
            return np.asarray(compare(ir.IntegerAttr(op.attributes["predicate"]).value, *operands))
        if name in _CASTS:
            return np.asarray(_CASTS[name](operands[0], dtype))
        if name in _ANY_TYPE or (name in _NOT_BOOLEAN and dtype != np.bool_):
            return np.asarray((_ANY_TYPE.get(name) or _NOT_BOOLEAN[name])(*operands), dtype)
    raise NotConstant


def _require(condition: Any) -> None:
    if not np.all(condition):
        raise NotConstant


def _signed(x: Array) -> Array:
    return np.asarray(-x.astype(np.int8)) if x.dtype == np.bool_ else x


def _unsigned(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _on_unsigned(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda a, b: np.asarray(function(_unsigned(a), _unsigned(b))).view(a.dtype)


def _division(function: Callable[..., Any]) -> Callable[..., Any]:
    def divide(a: Array, b: Array) -> Any:
        _require((b != 0) & ((a != np.iinfo(a.dtype).min) | (b != -1)))
        return function(a, b)

    return divide


def _shift(function: Callable[..., Any]) -> Callable[..., Any]:
    def shift(a: Array, b: Array) -> Any:
        _require((b >= 0) & (b < 8 * a.itemsize))
        return function(a, b)

    return shift


def _maximum(a: Array, b: Array) -> Array:
    """NaN wins, and +0 is above -0."""
    return np.where(np.isnan(a) | (a > b) | ((a == b) & np.signbit(b)), a, b)


def _minimum(a: Array, b: Array) -> Array:
    return np.where(np.isnan(a) | (a < b) | ((a == b) & np.signbit(a)), a, b)


def _rsqrt(x: Array) -> Any:
    _require(x.itemsize >= 4)  # narrower types are computed in f32 and rounded once
    return 1 / np.sqrt(x)


def _compare_integers(predicate: int, a: Array, b: Array) -> Any:
    orders = (operator.lt, operator.le, operator.gt, operator.ge)
    view = _signed if predicate < 6 else _unsigned
    return (operator.eq, operator.ne, *orders, *orders)[predicate](view(a), view(b))


def _compare_floats(predicate: int, a: Array, b: Array) -> Any:
    # MLIR numbers them: false, six ordered ones, ord, the same six or unordered, uno, true.
    unordered = np.isnan(a) | np.isnan(b)
    ordered = [np.zeros_like(unordered), a == b, a > b, a >= b, a < b, a <= b, (a < b) | (a > b)]
    if predicate < 7:
        return ordered[predicate]
    if 7 < predicate < 14:
        return ordered[predicate - 7] | unordered
    return {7: ~unordered, 14: unordered, 15: np.ones_like(unordered)}[predicate]


def _to_integer(x: Array, dtype: np.dtype[Any]) -> Array:
    return np.asarray(x & 1 if dtype == np.bool_ else x).astype(dtype)


def _to_float(x: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.name == "bfloat16":  # NumPy would round twice, through f32
        single = x.astype(np.float32)
        _require((single.astype(x.dtype) == x) | (x != x))
        x = single
    return x.astype(dtype)


def _float_to_integer(x: Array, dtype: np.dtype[Any]) -> Array:
    _require(dtype != np.bool_)
    whole = np.trunc(x.astype(np.float64))
    limit = 2.0 ** (8 * dtype.itemsize - 1)
    _require((whole >= -limit) & (whole < limit))
    return np.asarray(whole).astype(dtype)


_ANY_TYPE: dict[str, Callable[..., Any]] = {
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.select": np.where,
}

_NOT_BOOLEAN: dict[str, Callable[..., Any]] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.negf": np.negative,
    "arith.maximumf": _maximum,
    "arith.minimumf": _minimum,
    "math.absf": np.abs,
    "math.ceil": np.ceil,
    "math.floor": np.floor,
    "math.sqrt": np.sqrt,
    "math.rsqrt": _rsqrt,
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "math.absi": np.abs,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.maxui": _on_unsigned(np.maximum),
    "arith.minui": _on_unsigned(np.minimum),
    "arith.divsi": _division(lambda a, b: (a - np.fmod(a, b)) // b),
    "arith.remsi": _division(np.fmod),
    "arith.floordivsi": _division(np.floor_divide),
    "arith.divui": _division(_on_unsigned(np.floor_divide)),
    "arith.remui": _division(_on_unsigned(np.remainder)),
    "arith.shli": _shift(np.left_shift),
    "arith.shrsi": _shift(np.right_shift),
    "arith.shrui": _shift(_on_unsigned(np.right_shift)),
}

_CASTS: dict[str, Callable[[Array, np.dtype[Any]], Array]] = {
    "arith.extsi": lambda x, dtype: _to_integer(_signed(x), dtype),
    "arith.index_cast": lambda x, dtype: _to_integer(_signed(x), dtype),
    "arith.extui": lambda x, dtype: _to_integer(_unsigned(x), dtype),
    "arith.index_castui": lambda x, dtype: _to_integer(_unsigned(x), dtype),
    "arith.trunci": _to_integer,
    "arith.extf": _to_float,
    "arith.truncf": _to_float,
    "arith.sitofp": lambda x, dtype: _to_float(_signed(x), dtype),
    "arith.uitofp": lambda x, dtype: _to_float(_unsigned(x), dtype),
    "arith.fptosi": _float_to_integer,
    "arith.bitcast": lambda x, dtype: x.view(dtype),
}
