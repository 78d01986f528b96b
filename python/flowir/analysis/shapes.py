"""The shape that an op gives each of its results, as one table of rules.

A rule says each size as a formula in the op's operands. `result_size` and `result_shape` work a
formula out in the caller's own kind of number: a polynomial, an index, or IR that it builds.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, TypeAlias, TypeVar

from mlir import ir

from flowir.ir import build, defining_op
from flowir.ir.custom import SIZES, numbers_on
from flowir.ir.declared import operand_like
from flowir.ir.slices import Slice, groups_of, padding_of
from flowir.ir.values import DYNAMIC, is_ranked, with_values

T = TypeVar("T")


class Axis(NamedTuple):
    """The size of a tensor or memref along one axis."""

    value: ir.Value
    axis: int


@dataclass(frozen=True)
class Sum:
    parts: Sequence[Axis | build.Size]


@dataclass(frozen=True)
class Product:
    parts: Sequence[Axis | build.Size]


Formula: TypeAlias = Axis | Sum | Product | build.Size
Rule: TypeAlias = Callable[[ir.Operation, ir.Value], Sequence[Formula] | None]

_RULES: dict[str, Rule] = {}
"""By the name of an op, or else of its dialect."""


def shape_formulas(value: ir.Value) -> Sequence[Formula] | None:
    """What the op that makes `value` says of each of its sizes, even of those its type fixes."""
    op = defining_op(value)
    if op is None or not is_ranked(value):
        return None
    rule = _RULES.get(op.name) or _RULES.get(op.name.partition(".")[0])
    return (rule or _declared)(op, value)


def evaluate(
    formula: Formula,
    dim: Callable[[ir.Value, int], T],
    scalar: Callable[[build.Size], T],
    add: Callable[[T, T], T] = operator.add,
    multiply: Callable[[T, T], T] = operator.mul,
) -> T:
    """`dim` gives an operand's size along an axis, and `scalar` an index operand or an int."""
    if isinstance(formula, Axis):
        return dim(*formula)
    if isinstance(formula, Sum | Product):
        parts = [evaluate(part, dim, scalar) for part in formula.parts]
        return reduce(add if isinstance(formula, Sum) else multiply, parts)
    return scalar(formula)


def result_size(
    value: ir.Value,
    axis: int,
    dim: Callable[[ir.Value, int], T],
    scalar: Callable[[build.Size], T],
    add: Callable[[T, T], T] = operator.add,
    multiply: Callable[[T, T], T] = operator.mul,
) -> T | None:
    """One size of `value`, or None if no rule gives it. Only what it depends on is asked for."""
    formulas = shape_formulas(value)
    return None if formulas is None else evaluate(formulas[axis], dim, scalar, add, multiply)


def result_shape(
    value: ir.Value, dim: Callable[[ir.Value, int], T], scalar: Callable[[build.Size], T]
) -> list[T] | None:
    """All sizes of `value`, in numbers that have `+` and `*`, or None if no rule gives them."""
    formulas = shape_formulas(value)
    return None if formulas is None else [evaluate(each, dim, scalar) for each in formulas]


def init_of(op: ir.Operation, result: int) -> ir.Value:
    """The destination operand that goes with a result of a `linalg` or `linalg_ext` op."""
    if op.name == "linalg_ext.arg_compare":
        return op.operands[2 - result]
    if op.name in ("linalg.pack", "linalg.unpack"):
        return op.operands[1]
    return op.operands[len(op.operands) - len(op.results) + result]


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _like(value: ir.Value) -> list[Axis] | None:
    return [Axis(value, axis) for axis in range(value.type.rank)] if is_ranked(value) else None


def _declared(op: ir.Operation, result: ir.Value) -> Sequence[Formula] | None:
    operand = operand_like(ir.OpResult(result))
    return None if operand is None else _like(operand)


@_rule("func.call")
def _custom(op: ir.Operation, result: ir.Value) -> Sequence[Formula] | None:
    numbers = numbers_on(op, SIZES)
    pairs, wanted = list(zip(numbers[::2], numbers[1::2])), _dynamic_before(op, len(op.results))
    ranks = {n: value.type.rank for n, value in enumerate(op.operands) if is_ranked(value)}
    if not 0 < len(pairs) == wanted or not all(0 <= axis < ranks.get(n, 0) for n, axis in pairs):
        return None
    taken = _dynamic_before(op, ir.OpResult(result).result_number)
    return with_values(result.type.shape, [Axis(op.operands[n], axis) for n, axis in pairs[taken:]])


def _dynamic_before(op: ir.Operation, result: int) -> int:
    """How many dynamic sizes the results before that one have."""
    earlier = list(op.results.types)[:result]
    return sum(type.shape.count(DYNAMIC) for type in earlier if isinstance(type, ir.ShapedType))


@_rule("tensor.empty", "memref.alloc", "memref.alloca")
def _allocation(op: ir.Operation, result: ir.Value) -> Sequence[Formula]:
    return with_values(result.type.shape, op.operands)


@_rule("memref.view", "mem.view")
def _view_of_bytes(op: ir.Operation, result: ir.Value) -> Sequence[Formula]:
    return with_values(result.type.shape, op.operands[2:])


@_rule("memref.reinterpret_cast")
def _reinterpreted(op: ir.Operation, result: ir.Value) -> Sequence[Formula]:
    return with_values(op.opview.static_sizes, op.opview.sizes)


@_rule("tensor.cast", "bufferization.to_tensor", "bufferization.to_buffer")
@_rule("memref.cast", "memref.assume_alignment", "memref.memory_space_cast")
def _cast(op: ir.Operation, result: ir.Value) -> Sequence[Formula] | None:
    return _like(op.operands[0])


@_rule("builtin.unrealized_conversion_cast")
def _conversion(op: ir.Operation, result: ir.Value) -> Sequence[Formula] | None:
    if len(op.operands) != 1 or not is_ranked(op.operands[0]):
        return None
    return _like(op.operands[0]) if op.operands[0].type.shape == result.type.shape else None


@_rule("tensor.insert", "tensor.insert_slice")
def _insertion(op: ir.Operation, result: ir.Value) -> Sequence[Formula] | None:
    return _like(op.operands[1])


@_rule("tensor.extract_slice", "memref.subview")
def _slice(op: ir.Operation, result: ir.Value) -> Sequence[Formula]:
    return Slice(op).kept_sizes


@_rule("tensor.expand_shape", "memref.expand_shape")
def _expanded(op: ir.Operation, result: ir.Value) -> Sequence[Formula]:
    return with_values(op.attributes["static_output_shape"], op.operands[1:])


@_rule("tensor.collapse_shape", "memref.collapse_shape")
def _collapsed(op: ir.Operation, result: ir.Value) -> Sequence[Formula]:
    source = op.operands[0]
    groups = [[Axis(source, axis) for axis in group] for group in groups_of(op)]
    return [Product(group) if len(group) > 1 else group[0] for group in groups]


@_rule("memref.transpose")
def _transposed(op: ir.Operation, result: ir.Value) -> Sequence[Formula]:
    order = op.attributes["permutation"].value.results
    return [Axis(op.operands[0], ir.AffineDimExpr(expr).position) for expr in order]


@_rule("tensor.pad")
def _padded(op: ir.Operation, result: ir.Value) -> Sequence[Formula]:
    margins = enumerate(zip(*padding_of(op), strict=True))
    return [Sum([Axis(op.operands[0], axis), low, high]) for axis, (low, high) in margins]


@_rule("tensor.concat")
def _concatenated(op: ir.Operation, result: ir.Value) -> Sequence[Formula]:
    joined = op.attributes["dim"].value
    total = Sum([Axis(part, joined) for part in op.operands])
    axes = range(result.type.rank)
    return [total if axis == joined else Axis(op.operands[0], axis) for axis in axes]


@_rule("linalg", "linalg_ext")
def _destination_style(op: ir.Operation, result: ir.Value) -> Sequence[Formula] | None:
    return _like(init_of(op, ir.OpResult(result).result_number))


@_rule("flow.dispatch_region", "flow.dispatch", "flow.external_call")
def _dispatched(op: ir.Operation, result: ir.Value) -> Sequence[Formula]:
    taken = _dynamic_before(op, ir.OpResult(result).result_number)
    return with_values(result.type.shape, list(op.opview.result_dims)[taken:])


@_rule("arith", "math")
def _elementwise(op: ir.Operation, result: ir.Value) -> Sequence[Formula] | None:
    # A select on one flag chooses between tensors whose shapes may differ.
    operands = list(op.operands)
    return _like(operands[-1]) if operands and all(map(is_ranked, operands)) else None
