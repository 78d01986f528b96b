"""The `arith` and `math` ops on floats, and conversions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import arith

from flowir.interpreter.elements import dtype_of, elementwise, signed, unsigned, width_of, wrapped
from flowir.interpreter.evaluator import Array, Evaluator
from flowir.ir import error_at


def _maximum(a: Array, b: Array) -> Array:
    """NaN wins, and +0 is above -0."""
    return np.where(np.isnan(a) | (a > b) | ((a == b) & np.signbit(b)), a, b)


def _minimum(a: Array, b: Array) -> Array:
    return np.where(np.isnan(a) | (a < b) | ((a == b) & np.signbit(a)), a, b)


def _round_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


# NumPy gives these the same bits as generated code does.
_EXACT: dict[str, Callable[..., Any]] = {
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
    "math.roundeven": np.rint,
    "math.sqrt": np.sqrt,
    "math.isnan": np.isnan,
    "math.isinf": np.isinf,
    "math.isfinite": np.isfinite,
}
# These are computed in f64, and rounded once.
_APPROXIMATE: dict[str, Callable[..., Any]] = {
    **{
        f"math.{name}": getattr(np, name)
        for name in "exp exp2 expm1 log log2 log10 log1p cbrt trunc copysign sin cos tan sinh cosh "
        "tanh asin acos atan atan2 asinh acosh atanh".split()
    },
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.remf": np.fmod,
    "math.powf": np.power,
    "math.fpowi": np.power,
    "math.fma": lambda a, b, c: a * b + c,
    "math.round": _round_away,
    "math.clampf": lambda x, low, high: _maximum(_minimum(x, high), low),
    "math.erf": np.vectorize(math.erf, [np.float64]),
    "math.erfc": np.vectorize(math.erfc, [np.float64]),
}


@elementwise(*_EXACT)
def _exact(e: Evaluator, op: ir.Operation, *operands: Array) -> Array:
    return np.asarray(_EXACT[op.name](*operands), dtype_of(op.result))


@elementwise(*_APPROXIMATE)
def _approximate(e: Evaluator, op: ir.Operation, *operands: Array) -> Array:
    e.assume(False)
    result = _APPROXIMATE[op.name](*(x.astype(np.float64) for x in operands))
    return np.asarray(result).astype(dtype_of(op.result))


@elementwise("math.sincos")
def _sine_and_cosine(e: Evaluator, op: ir.Operation, x: Array) -> list[Array]:
    e.assume(False)
    return [function(x.astype(np.float64)).astype(x.dtype) for function in (np.sin, np.cos)]


@elementwise("math.rsqrt")
def _rsqrt(e: Evaluator, op: ir.Operation, x: Array) -> Any:
    e.assume(x.itemsize >= 4)
    return (1 / np.sqrt(x if x.itemsize >= 4 else x.astype(np.float32))).astype(x.dtype)


@elementwise("math.isnormal")
def _is_normal(e: Evaluator, op: ir.Operation, x: Array) -> Any:
    import ml_dtypes

    return np.isfinite(x) & (np.abs(x) >= ml_dtypes.finfo(x.dtype).smallest_normal)


@elementwise("arith.cmpf")
def _compare(e: Evaluator, op: ir.Operation, a: Array, b: Array) -> Any:
    # MLIR numbers them: false, six ordered ones, ord, the same six or unordered, uno, true.
    predicate = ir.IntegerAttr(op.attributes["predicate"]).value
    unordered = np.isnan(a) | np.isnan(b)
    ordered = [np.zeros_like(unordered), a == b, a > b, a >= b, a < b, a <= b, (a < b) | (a > b)]
    if predicate < 7:
        return ordered[predicate]
    if 7 < predicate < 14:
        return ordered[predicate - 7] | unordered
    return {7: ~unordered, 14: unordered, 15: np.ones_like(unordered)}[predicate]


@elementwise("arith.extf", "arith.truncf", "arith.sitofp", "arith.uitofp")
def _to_float(e: Evaluator, op: ir.Operation, x: Array) -> Array:
    if "roundingmode" in op.attributes:
        e.assume(False)
        if op.attributes["roundingmode"].value != arith.RoundingMode.to_nearest_even:
            raise error_at(op, "the interpreter only rounds to the nearest")
    if op.name.endswith("itofp"):
        x = signed(x) if op.name == "arith.sitofp" else unsigned(x, width_of(op.operands[0]))
    dtype = dtype_of(op.result)
    if dtype.name == "bfloat16":  # NumPy rounds twice, through f32.
        single = x.astype(np.float32)
        e.assume((single.astype(x.dtype) == x) | (x != x))
        x = single
    return x.astype(dtype)


@elementwise("arith.fptosi", "arith.fptoui")
def _to_integer(e: Evaluator, op: ir.Operation, x: Array) -> Array:
    whole, count = np.trunc(x.astype(np.float64)), 2.0 ** width_of(op.result)
    lowest, wide = (-count / 2, np.int64) if op.name == "arith.fptosi" else (0, np.uint64)
    fits = (whole >= lowest) & (whole < lowest + count)
    e.assume(fits)
    return wrapped(np.where(fits, whole, 0).astype(wide), op.result)


@elementwise("arith.bitcast", "tensor.bitcast")
def _bitcast(e: Evaluator, op: ir.Operation, x: Array) -> Array:
    return x.view(dtype_of(op.result))
