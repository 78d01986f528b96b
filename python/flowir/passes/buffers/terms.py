"""Scalars as the ops that compute them, so that a shape function can repeat those ops.

Terms are interned, so two that are equal have the same value. Sums and products of indices are
interned by their polynomial, in which any other term is an atom; that holds when they wrap, too.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from mlir import ir

from flowir.ir import build
from flowir.support.graphs import post_order
from flowir.symbolic.polynomial import Size, symbol, terms_of

SCALAR = -1
"""In place of an axis: the value itself, not one of its sizes."""

# A longer formula is called instead of being repeated at each call site.
_LONGEST_FORMULA = 64
# A larger polynomial is kept as an atom: multiplying out could take exponential space.
_MOST_FACTORS = 32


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
        attributes = dict(op.attributes)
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

_ARITHMETIC = {"arith.addi": operator.add, "arith.muli": operator.mul}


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
        self._interned: dict[Hashable, Term] = {}
        self._polynomials: dict[Term, Size] = {}

    def apply(self, operator: Operator, operands: Sequence[Term]) -> Term:
        if PENDING in operands:
            return PENDING
        polynomial = self._combined(operator, operands)
        if isinstance(polynomial, int):
            return polynomial
        key = (operator, *operands) if polynomial is None else polynomial
        if key not in self._interned:
            length = min(1 + sum(map(_length, operands)), _LONGEST_FORMULA + 1)
            term = self._interned[key] = Apply(operator, tuple(operands), length)
            if polynomial is not None:
                self._polynomials[term] = polynomial
        return self._interned[key]

    def on_indices(self, name: str, *operands: Term) -> Term:
        return self.apply(Operator(name, (ir.IndexType.get(),)), operands)

    def add(self, left: Term, right: Term) -> Term:
        return self.on_indices("arith.addi", left, right)

    def multiply(self, left: Term, right: Term) -> Term:
        return self.on_indices("arith.muli", left, right)

    def substitute(self, formula: Term, inputs: Callable[[Input], Term]) -> Term:
        if isinstance(formula, Apply):
            operands = [self.substitute(each, inputs) for each in formula.operands]
            return self.apply(formula.operator, operands)
        return inputs(formula) if isinstance(formula, Input) else formula

    def _polynomial(self, term: Term) -> Size:
        if isinstance(term, int):
            return term
        if term not in self._polynomials:
            atom = self._polynomials[term] = symbol(len(self._polynomials))
            self._interned[atom] = term
        return self._polynomials[term]

    def _combined(self, operator: Operator, operands: Sequence[Term]) -> Size | None:
        """The polynomial of an op's result, or None if that is to be an atom."""
        if operator.name not in _ARITHMETIC or not isinstance(operator.types[0], ir.IndexType):
            return None
        left, right = map(self._polynomial, operands)
        result = _ARITHMETIC[operator.name](left, right)
        monomials, factors = zip(*terms_of(result), strict=True)
        if sum(map(len, monomials)) > _MOST_FACTORS or max(map(abs, factors)) >= 2**63:
            return None
        # The first spelling serves for all, so it must not use an atom that has cancelled out.
        used = {atom for side in (left, right) for atoms, _ in terms_of(side) for atom in atoms}
        return result if isinstance(result, int) or used == set(result.atoms()) else None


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
