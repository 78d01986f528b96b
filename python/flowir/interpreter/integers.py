"""The `arith` and `math` ops on integers of any width."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from mlir import ir

from flowir.interpreter.elements import elementwise, signed, unsigned, width_of, wrapped
from flowir.interpreter.evaluator import Array, Evaluator


def _truncated_quotient(a: Array, b: Array) -> Any:
    return a // b + ((a % b != 0) & ((a < 0) != (b < 0)))


def _rounded_up(a: Array, b: Array) -> Any:
    return a // b + (a % b != 0)


_PLAIN: dict[str, Callable[..., Any]] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "math.absi": np.abs,
    **dict.fromkeys(("arith.maxsi", "arith.maxui"), lambda a, b: np.where(a > b, a, b)),
    **dict.fromkeys(("arith.minsi", "arith.minui"), lambda a, b: np.where(a < b, a, b)),
    **dict.fromkeys(("arith.extsi", "arith.extui", "arith.trunci"), np.asarray),
    **dict.fromkeys(("arith.index_cast", "arith.index_castui"), np.asarray),
}
_DIVISIONS: dict[str, Callable[..., Any]] = {
    "arith.divsi": _truncated_quotient,
    "arith.remsi": lambda a, b: a - b * _truncated_quotient(a, b),
    "arith.floordivsi": np.floor_divide,
    "arith.ceildivsi": _rounded_up,
    "arith.divui": np.floor_divide,
    "arith.remui": np.remainder,
    "arith.ceildivui": _rounded_up,
}
_BIT_COUNTS: dict[str, Callable[[int, int], int]] = {
    "math.ctpop": lambda x, width: x.bit_count(),
    "math.ctlz": lambda x, width: width - x.bit_length(),
    "math.cttz": lambda x, width: (x & -x).bit_length() - 1 if x else width,
}


def _read(op: ir.Operation, *operands: Array) -> list[Array]:
    """The operands as numbers, with the sign that the end of the op's name gives them."""
    if op.name.endswith("ui"):
        return [unsigned(x, width_of(op.operands[0])) for x in operands]
    return list(map(signed, operands))


@elementwise(*_PLAIN)
def _plain(e: Evaluator, op: ir.Operation, *operands: Array) -> Array:
    return wrapped(_PLAIN[op.name](*_read(op, *operands)), op.result)


@elementwise(*_DIVISIONS)
def _divide(e: Evaluator, op: ir.Operation, *operands: Array) -> Array:
    a, b = _read(op, *operands)
    e.check(b != 0, op, "integer division by zero")
    if op.name.endswith("divsi"):
        lowest = -(2 ** (width_of(op.result) - 1))
        e.check((a != lowest) | (b != -1), op, "integer division overflows")
    return wrapped(_DIVISIONS[op.name](a, np.where(b == 0, np.ones_like(b), b)), op.result)


@elementwise("arith.shli", "arith.shrsi", "arith.shrui")
def _shift(e: Evaluator, op: ir.Operation, *operands: Array) -> Array:
    a, b = _read(op, *operands)
    is_defined = (b >= 0) & (b < width_of(op.result))
    e.assume(is_defined)
    b = np.where(is_defined, b, np.zeros_like(b))
    return wrapped(a << b if op.name == "arith.shli" else a >> b, op.result)


@elementwise("arith.cmpi")
def _compare(e: Evaluator, op: ir.Operation, a: Array, b: Array) -> Any:
    predicate, width = ir.IntegerAttr(op.attributes["predicate"]).value, width_of(op.operands[0])
    orders = (operator.lt, operator.le, operator.gt, operator.ge)
    a, b = (signed(x) if predicate < 6 else unsigned(x, width) for x in (a, b))
    return (operator.eq, operator.ne, *orders, *orders)[predicate](a, b)


@elementwise("arith.addui_extended", "arith.mului_extended", "arith.mulsi_extended")
def _extended(e: Evaluator, op: ir.Operation, *operands: Array) -> list[Array]:
    width, is_signed = width_of(op.operands[0]), op.name == "arith.mulsi_extended"
    wide = object if width > 32 else np.int64 if is_signed else np.uint64
    a, b = ((signed(x) if is_signed else unsigned(x, width)).astype(wide) for x in operands)
    whole = a + b if op.name == "arith.addui_extended" else a * b
    return [wrapped(whole, op.results[0]), wrapped(whole >> width, op.results[1])]


@elementwise(*_BIT_COUNTS)
def _count_bits(e: Evaluator, op: ir.Operation, x: Array) -> Array:
    width = width_of(op.result)
    count = np.frompyfunc(_BIT_COUNTS[op.name], 2, 1)
    return wrapped(count(unsigned(x, width).astype(object), width), op.result)


@elementwise("math.ipowi")
def _power(e: Evaluator, op: ir.Operation, base: Array, exponent: Array) -> Array:
    def power(x: int, n: int) -> int:
        return pow(x, abs(n), 2 ** width_of(op.result)) if n >= 0 or abs(x) == 1 else 0

    e.assume((base != 0) | (exponent >= 0))
    operands = (signed(x).astype(object) for x in (base, exponent))
    return wrapped(np.frompyfunc(power, 2, 1)(*operands), op.result)
