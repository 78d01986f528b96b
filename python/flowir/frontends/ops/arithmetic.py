"""Arithmetic that reads the same on scalars, on tensors and on Python's numbers.

Operands are promoted to one type. `==` keeps its usual meaning, so compare with `equal`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from mlir import ir
from mlir.dialects import arith, cf

from flowir.frontends.ops.dtypes import (
    BOOL,
    F32,
    I64,
    INDEX,
    DType,
    floating,
    limits,
    promoted,
)
from flowir.frontends.ops.refusals import Unsupported
from flowir.frontends.ops.scalars import Number, Typed, converted, number_value
from flowir.ir import constant_value

Operation = Callable[..., Any]
"""Takes scalars, tensors and numbers. Gives a tensor if any operand is one, or else a scalar."""


class Operators:
    """What scalars and tensors share."""

    dtype: DType

    def map(self, body: Operation, *operands: Any) -> Any:
        """Apply a function of scalars to operands, of which this is one."""
        return body(*operands)

    def to(self, dtype: DType) -> Any:
        """Integers wrap around. Floats are cut towards zero; see also `saturated`."""
        if dtype is self.dtype:
            return self
        return self.map(lambda x: Scalar(converted(x, dtype), dtype), self)

    def __bool__(self) -> bool:
        raise TypeError("the value is only known at run time")

    def __add__(self, other: Any) -> Any:
        return add(self, other)

    def __radd__(self, other: Any) -> Any:
        return add(other, self)

    def __sub__(self, other: Any) -> Any:
        return subtract(self, other)

    def __rsub__(self, other: Any) -> Any:
        return subtract(other, self)

    def __mul__(self, other: Any) -> Any:
        return multiply(self, other)

    def __rmul__(self, other: Any) -> Any:
        return multiply(other, self)

    def __truediv__(self, other: Any) -> Any:
        return divide(self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return divide(other, self)

    def __neg__(self) -> Any:
        return negative(self)

    def __and__(self, other: Any) -> Any:
        return bitwise_and(self, other)

    def __or__(self, other: Any) -> Any:
        return bitwise_or(self, other)

    def __xor__(self, other: Any) -> Any:
        return bitwise_xor(self, other)

    def __invert__(self) -> Any:
        return bitwise_xor(self, True if self.dtype is BOOL else -1)

    def __floordiv__(self, other: Any) -> Any:
        return _integer_floor_divide(self, other)

    def __mod__(self, other: Any) -> Any:
        return remainder(self, other)

    def __lt__(self, other: Any) -> Any:
        return less(self, other)

    def __le__(self, other: Any) -> Any:
        return less_equal(self, other)

    def __gt__(self, other: Any) -> Any:
        return greater(self, other)

    def __ge__(self, other: Any) -> Any:
        return greater_equal(self, other)


class Scalar(Typed, Operators):
    """An element inside the body of an op, or a single number on the host."""


def pointwise(body: Operation) -> Operation:
    """Let a function of scalars take tensors too. It then makes one op for all that it does."""

    @wraps(body)
    def on_any(*operands: Any) -> Any:
        for operand in operands:
            if isinstance(operand, Operators) and not isinstance(operand, Scalar):
                return operand.map(body, *operands)
        return body(*operands)

    return on_any


def scalar(x: Scalar | Number, dtype: DType | None = None) -> Scalar:
    """A number or a scalar, as a scalar of `dtype`."""
    dtype = dtype or common_dtype(x)
    return x.to(dtype) if isinstance(x, Scalar) else Scalar(number_value(x, dtype), dtype)


def common_dtype(*operands: Any) -> DType:
    """A number only counts if it is of a higher kind than the others: bool, integer, float."""
    dtype = promoted(BOOL, *(x.dtype for x in operands if isinstance(x, Operators)))
    for x in operands:
        if isinstance(x, float) and dtype.kind != "float":
            dtype = F32
        elif dtype is BOOL and not isinstance(x, Operators | bool):
            dtype = I64
    return dtype


def widened(x: Scalar | Number, dtype: DType) -> ir.Value:
    """The value of `x` for arithmetic in `dtype`."""
    return scalar(x, dtype).wide


def check(condition: Scalar | bool, message: str) -> None:
    """Fail at run time unless `condition` holds. It may be used inside a body."""
    if condition is not True:
        cf.AssertOp(scalar(condition, BOOL).value, message)


def _binary(floats: str | None, signed: str, unsigned: str, booleans: str) -> Operation:
    names = {"float": floats, "signed": signed, "unsigned": unsigned, "bool": booleans}

    def operation(a: Any, b: Any) -> Scalar:
        dtype = common_dtype(a, b)
        if names[dtype.kind] is None:
            raise Unsupported(f"it needs integers, not {dtype.numpy_name}")
        operands = [widened(a, dtype), widened(b, dtype)]
        op = ir.Operation.create(f"arith.{names[dtype.kind]}", [operands[0].type], operands)
        return Scalar(op.result, dtype)

    return pointwise(operation)


def _comparison(floats: str, signed: str, unsigned: str) -> Operation:
    def operation(a: Any, b: Any) -> Scalar:
        dtype = common_dtype(a, b)
        operands = widened(a, dtype), widened(b, dtype)
        if dtype.kind == "float":
            return Scalar(arith.cmpf(arith.CmpFPredicate[floats], *operands), BOOL)
        predicate = arith.CmpIPredicate[signed if dtype.kind == "signed" else unsigned]
        return Scalar(arith.cmpi(predicate, *operands), BOOL)

    return pointwise(operation)


add = _binary("addf", "addi", "addi", "ori")
subtract = _binary("subf", "subi", "subi", "xori")
multiply = _binary("mulf", "muli", "muli", "andi")
maximum = _binary("maximumf", "maxsi", "maxui", "ori")
minimum = _binary("minimumf", "minsi", "minui", "andi")
bitwise_and = _binary(None, "andi", "andi", "andi")
bitwise_or = _binary(None, "ori", "ori", "ori")
bitwise_xor = _binary(None, "xori", "xori", "xori")
fmod = _binary("remf", "remsi", "remui", "remui")
quotient = _binary("divf", "divsi", "divui", "divui")
"""Of integers it is an integer, cut towards zero."""

equal = _comparison("OEQ", "eq", "eq")
not_equal = _comparison("UNE", "ne", "ne")
less = _comparison("OLT", "slt", "ult")
less_equal = _comparison("OLE", "sle", "ule")
greater = _comparison("OGT", "sgt", "ugt")
greater_equal = _comparison("OGE", "sge", "uge")


@pointwise
def where(condition: Any, a: Any, b: Any) -> Scalar:
    dtype = common_dtype(a, b)
    a, b = scalar(a, dtype), scalar(b, dtype)
    values = (a.value, b.value) if a.value.type == b.value.type else (a.wide, b.wide)
    return Scalar(arith.select(scalar(condition, BOOL).value, *values), dtype)


@pointwise
def negative(x: Scalar) -> Scalar:
    return Scalar(arith.negf(x.wide), x.dtype) if x.dtype.kind == "float" else 0 - x


@pointwise
def divide(a: Any, b: Any) -> Scalar:
    """The true quotient, which is a float."""
    dtype = floating(common_dtype(a, b))
    return quotient(scalar(a, dtype), scalar(b, dtype))


@pointwise
def remainder(a: Any, b: Any) -> Scalar:
    """With the sign of `b`, as in Python. `fmod` has the sign of `a`."""
    rest = fmod(a, b)
    if limits(rest.dtype)[0] == 0:
        return rest
    b = scalar(b, rest.dtype)
    return where(not_equal(rest, 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


@pointwise
def truncated_divide(a: Any, b: Any) -> Scalar:
    """Of integers, cut towards zero. The lowest integer over -1 wraps around."""
    dtype = common_dtype(a, b)
    a, b = scalar(a, dtype), scalar(b, dtype)
    if dtype.kind != "signed" or dtype is INDEX or constant_value(b.value) not in (None, -1):
        return quotient(a, b)
    negates = equal(b, -1)
    return where(negates, -a, quotient(a, where(negates, 1, b)))


@pointwise
def _integer_floor_divide(a: Any, b: Any) -> Scalar:
    dtype = common_dtype(a, b)
    if dtype.kind == "float":
        raise TypeError("// is for integers: use floor_divide")
    a, b = scalar(a, dtype), scalar(b, dtype)
    whole = truncated_divide(a, b)
    if dtype.kind != "signed":
        return whole
    return where(not_equal(whole * b, a) & ((a < 0) ^ (b < 0)), whole - 1, whole)
