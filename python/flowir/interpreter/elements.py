"""How arrays hold MLIR's element types, and the rules that work element by element."""

from collections.abc import Callable
from typing import Any

import numpy as np
from mlir import ir

from flowir.interpreter.evaluator import RULES, Array, Evaluator
from flowir.ir import error_at
from flowir.ir.values import element_type, is_tensor
from flowir.support.dtypes import find_record


def dtype_of(value: ir.Value) -> np.dtype[Any]:
    """An integer of an odd width is held with its sign, as an int64 or as a Python integer."""
    type = element_type(value)
    if record := find_record(type):
        return record.dtype
    if isinstance(type, ir.IntegerType):
        return np.dtype(np.int64 if type.width < 64 else object)
    raise error_at(value, f"the interpreter does not support the type {type}")


def width_of(value: ir.Value) -> int:
    return getattr(element_type(value), "width", 64)


def signed(x: Array) -> Array:
    """The integers that some bits stand for, in two's complement."""
    if x.dtype == np.bool_:
        return np.asarray(-x.astype(np.int8))
    return x if x.dtype.kind in "iO" else x.astype(f"i{x.itemsize}")


def unsigned(x: Array, width: int) -> Array:
    if x.dtype == np.bool_ or (width == 8 * x.itemsize and x.dtype != object):
        return x.view(f"u{x.itemsize}")
    return np.asarray(signed(x) & (2**width - 1), object if width > 64 else None)


def wrapped(x: Any, like: ir.Value) -> Array:
    """The low bits of some integers, as elements of `like`."""
    x, dtype, width = np.asarray(x), dtype_of(like), width_of(like)
    if width == 1:
        return np.asarray(x & 1).astype(dtype)
    if width == 8 * dtype.itemsize and object not in (x.dtype, dtype):
        return x.astype(dtype, copy=False)
    half = 2 ** (width - 1)
    wide = x.astype(object if width > 62 or x.dtype == object else np.int64)
    return np.asarray(((wide + half) & (2 * half - 1)) - half, wide.dtype).astype(dtype)


def elementwise(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Add a rule `function(e, op, *operands)`, for scalars and for whole tensors."""

    def add(function: Callable[..., Any]) -> Callable[..., Any]:
        def apply(e: Evaluator, op: ir.Operation) -> Any:
            operands = e.all(op.operands)
            if is_tensor(op.operands[0]):
                alike = len({operand.shape for operand in operands}) == 1
                e.check(alike, op, f"{op.name}: the operands have different shapes")
            with np.errstate(all="ignore"):
                return function(e, op, *operands)

        RULES.update(dict.fromkeys(names, apply))
        return function

    return add


def compact(array: Array) -> Array:
    """`array` with length 1 along the axes that only repeat it."""
    return array[(*(slice(None, None if stride else 1) for stride in array.strides), ...)]
