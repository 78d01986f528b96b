"""Symbolic scalars. Terms are interned, so two that are the same object have the same value."""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import reduce

from mlir import ir

from flowir.ir import build
from flowir.passes.buffers.structure import attributes_of
from flowir.support.graphs import post_order

SCALAR = -1
"""In place of an axis: the value itself, not one of its sizes."""

# A longer formula is called instead of being repeated at each call site.
_LONGEST_FORMULA = 64


@dataclass(frozen=True)
class Input:
    """A scalar argument of the function, or the size of a shaped argument along an axis."""

    argument: int
    axis: int


@dataclass(frozen=True)
class Opaque:
    """A value or size that has no formula: it comes from control flow, a call or memory."""

    value: ir.Value
    axis: int


@dataclass(frozen=True)
class Operator:
    """One result of an op that has no effects."""

    name: str
    types: tuple[ir.Type, ...]
    attributes: tuple[tuple[str, ir.Attribute], ...] = ()
    result: int = 0

    @classmethod
    def of(cls, op: ir.Operation, result: int) -> "Operator":
        attributes = attributes_of(op)
        attributes.pop("overflowFlags", None)
        return cls(op.name, tuple(op.results.types), tuple(attributes.items()), result)


@dataclass(frozen=True, eq=False)
class Apply:
    operator: Operator
    operands: tuple["Term", ...]
    length: int


class Pending:
    """The result of a recursive call that is still being analysed. It agrees with anything."""


PENDING = Pending()
Term = int | Input | Opaque | Apply | Pending
"""An int is a constant of type index."""

_FOLDS: dict[str, Callable[[int, int], int]] = {
    "arith.addi": operator.add,
    "arith.muli": operator.mul,
}
_NEUTRAL = {"arith.addi": 0, "arith.muli": 1}


def _length(term: Term) -> int:
    if isinstance(term, Apply):
        return term.length
    return 1 if isinstance(term, int | Input) else _LONGEST_FORMULA + 1


def is_formula(term: Term) -> bool:
    """Whether a term is short arithmetic on the function's inputs alone."""
    return _length(term) <= _LONGEST_FORMULA


def operands_of(term: Term) -> tuple[Term, ...]:
    return term.operands if isinstance(term, Apply) else ()


def agreed(terms: Sequence[Term]) -> Term | None:
    """The one term that all of `terms` are, if there is one."""
    known = set(terms) - {PENDING}
    return None if len(known) > 1 else next(iter(known), PENDING)


class Terms:
    """Makes terms."""

    def __init__(self) -> None:
        self._interned: dict[Hashable, Apply] = {}

    def apply(self, operator: Operator, operands: Sequence[Term]) -> Term:
        if PENDING in operands:
            return PENDING
        if operator.name in _FOLDS and isinstance(operator.types[0], ir.IndexType):
            left, right = operands
            if isinstance(left, int) and isinstance(right, int):
                if abs(folded := _FOLDS[operator.name](left, right)) < 2**63:
                    return folded
            elif _NEUTRAL[operator.name] in operands:
                return right if left == _NEUTRAL[operator.name] else left
        key = (operator, *operands)
        if key not in self._interned:
            length = min(1 + sum(map(_length, operands)), _LONGEST_FORMULA + 1)
            self._interned[key] = Apply(operator, tuple(operands), length)
        return self._interned[key]

    def on_indices(self, name: str, *operands: Term) -> Term:
        return self.apply(Operator(name, (ir.IndexType.get(),)), operands)

    def fold(self, name: str, operands: Sequence[Term]) -> Term:
        """The sum, for `arith.addi`, or the product, for `arith.muli`."""
        start: Term = _NEUTRAL[name]
        return reduce(lambda left, right: self.on_indices(name, left, right), operands, start)

    def substitute(self, formula: Term, inputs: Callable[[Input], Term]) -> Term:
        if isinstance(formula, Apply):
            operands = [self.substitute(each, inputs) for each in formula.operands]
            return self.apply(formula.operator, operands)
        return inputs(formula) if isinstance(formula, Input) else formula


def emit(
    term: Term, known: Callable[[Term], ir.Value | None], built: dict[Term, ir.Value]
) -> ir.Value:
    """Build the ops that compute `term` from the `known` ones, and note them in `built`."""

    def find(each: Term) -> ir.Value | None:
        return built[each] if each in built else known(each)

    for each in post_order([term], lambda t: operands_of(t) if find(t) is None else ()):
        if (value := find(each)) is not None:
            built[each] = value
        elif isinstance(each, Apply):
            operator, operands = each.operator, [built[operand] for operand in each.operands]
            attributes = dict(operator.attributes)
            op = ir.Operation.create(operator.name, list(operator.types), operands, attributes)
            built[each] = op.results[operator.result]
        else:
            assert isinstance(each, int), each
            built[each] = build.index(each)
    return built[term]
