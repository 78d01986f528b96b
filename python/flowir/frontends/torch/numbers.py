"""Python's arithmetic on numbers that may be known only at run time.

An integer is an `ops.Size`. A float or a truth value is Python's own, or an `ops.Scalar`.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import torch

from flowir.frontends import ops
from flowir.symbolic.polynomial import Symbolic

Operation = Callable[..., Any]


def _is_size(x: Any) -> bool:
    return isinstance(x, int | Symbolic)


def _as_scalar(x: Any) -> ops.Scalar:
    return ops.scalar(x, ops.F64 if isinstance(x, float) else None)


def _as_float(x: Any) -> ops.Scalar:
    return ops.scalar(x, ops.F64)


def settled(x: Any) -> Any:
    """A number in the form that this module keeps its kind in."""
    if not isinstance(x, ops.Scalar) or x.dtype is ops.BOOL:
        return x
    return x.to(ops.F64) if x.dtype.kind == "float" else ops.as_size(x)


def _arithmetic(on_sizes: Operation, on_scalars: Operation) -> Operation:
    def operation(*operands: Any) -> Any:
        if all(map(_is_size, operands)):
            return on_sizes(*operands)
        scalars = list(map(_as_scalar, operands))
        return settled(on_scalars(*(x.to(ops.common_dtype(*scalars, 0)) for x in scalars)))

    return operation


def _at_most(a: Any, b: Any, gap: int) -> bool | ops.Scalar:
    if not (_is_size(a) and _is_size(b)):
        return (ops.less if gap else ops.less_equal)(_as_scalar(a), _as_scalar(b))
    if ops.at_most(a + gap, b) or ops.at_most(b + 1 - gap, a):
        return ops.at_most(a + gap, b)
    return (ops.less if gap else ops.less_equal)(a, b)


def _equal(a: Any, b: Any) -> bool | ops.Scalar:
    if _is_size(a) and _is_size(b) and ops.same_size(a, b):
        return True
    return ops.equal(_as_scalar(a), _as_scalar(b))


def _not(x: Any) -> bool | ops.Scalar:
    return not x if isinstance(x, bool) else ~ops.scalar(x, ops.BOOL)


def _power(base: Any, exponent: Any) -> Any:
    if _is_size(base) and isinstance(exponent, int) and 0 <= exponent <= 8:
        return math.prod([base] * exponent)
    return settled(ops.power(_as_scalar(base), _as_scalar(exponent)))


def _whole(rounding: Operation) -> Operation:
    return lambda x: x if _is_size(x) else ops.as_size(rounding(_as_scalar(x)).to(ops.I64))


def _round(x: Any, digits: int | None = None) -> Any:
    if digits is None:
        return _whole(ops.round_even)(x)
    return ops.round_even(_as_float(x) * 10.0**digits) / 10.0**digits


def _of_floats(function: Operation) -> Operation:
    return lambda *operands: function(*map(_as_float, operands))


def _of_scalars(function: Operation) -> Operation:
    return lambda *operands: settled(function(*map(_as_scalar, operands)))


def _folded(operation: Operation) -> Operation:
    return lambda *operands: reduce(operation, operands)


_add = _arithmetic(operator.add, ops.add)
_FLOAT_FUNCTIONS = "sqrt cos cosh sin sinh tan tanh asin acos atan log2".split()

OPERATIONS: dict[Any, Operation] = {
    operator.add: _add,
    operator.sub: _arithmetic(operator.sub, ops.subtract),
    operator.mul: _arithmetic(operator.mul, ops.multiply),
    operator.floordiv: _arithmetic(ops.size_div, ops.floor_divide),
    operator.mod: _arithmetic(ops.size_mod, ops.remainder),
    operator.neg: _arithmetic(operator.neg, ops.negative),
    operator.pos: lambda x: x,
    operator.truediv: _of_floats(ops.divide),
    operator.pow: _power,
    operator.lt: lambda a, b: _at_most(a, b, 1),
    operator.le: lambda a, b: _at_most(a, b, 0),
    operator.gt: lambda a, b: _at_most(b, a, 1),
    operator.ge: lambda a, b: _at_most(b, a, 0),
    operator.eq: _equal,
    operator.ne: lambda a, b: _not(_equal(a, b)),
    operator.and_: _of_scalars(ops.bitwise_and),
    operator.or_: _of_scalars(ops.bitwise_or),
    operator.xor: _of_scalars(ops.bitwise_xor),
    operator.lshift: _of_scalars(ops.shift_left),
    operator.rshift: _of_scalars(ops.shift_right),
    **dict.fromkeys((operator.not_, torch.sym_not), _not),
    **dict.fromkeys((abs, operator.abs), _arithmetic(lambda x: ops.size_max(x, -x), ops.absolute)),
    **dict.fromkeys((max, torch.sym_max), _folded(_arithmetic(ops.size_max, ops.maximum))),
    **dict.fromkeys((min, torch.sym_min), _folded(_arithmetic(ops.size_min, ops.minimum))),
    **dict.fromkeys((float, torch.sym_float), _as_float),
    **dict.fromkeys((int, torch.sym_int, math.trunc), _whole(ops.trunc)),
    math.floor: _whole(ops.floor),
    math.ceil: _whole(ops.ceil),
    round: _round,
    torch.sym_sum: lambda terms: reduce(_add, terms),
    torch.sym_ite: _of_scalars(ops.where),
    **{
        function: _of_floats(getattr(ops, name))
        for name in _FLOAT_FUNCTIONS
        for function in (getattr(math, name), getattr(torch, f"_sym_{name}"))
    },
}

_SYNTAX: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and_", ast.And: "and_", ast.BitOr: "or_", ast.Or: "or_", ast.BitXor: "xor"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Not: "not_", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}
_FUNCTIONS = {function.__name__.lstrip("_"): found for function, found in OPERATIONS.items()}


class UnknownName(ops.Unsupported):
    """An expression is about something that has no value here."""


def evaluate(expression: str, names: Mapping[str, Any]) -> Any:
    """Build one of the Python expressions in which PyTorch writes guards. It is never run."""

    def apply(syntax: ast.AST, *operands: ast.expr) -> Any:
        return OPERATIONS[getattr(operator, _SYNTAX[type(syntax)])](*map(value, operands))

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as number):
                return number
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=float() as number)):
                return -number
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _SYNTAX:
                return apply(op, operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _SYNTAX:
                return apply(op, left, right)
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _SYNTAX:
                return apply(op, left, right)
            case ast.BoolOp(op=op, values=[first, *rest]):
                return apply(op, first, ast.BoolOp(op, rest)) if rest else value(first)
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return OPERATIONS[torch.sym_ite](value(test), value(body), value(otherwise))
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=arguments):
                if function := _FUNCTIONS.get(name.lstrip("_")):
                    return function(*map(value, arguments))
        text = ast.unparse(node)
        if text not in names:
            raise UnknownName(f"FlowIR has no value for {text}")
        return names[text]

    return value(ast.parse(expression, mode="eval").body)
