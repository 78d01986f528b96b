"""Symbolic indices: integer polynomials over loop variables, sizes and floor divisions.

A remainder is written `x - d * (x // d)`, so splitting an index and joining it again cancels by
plain algebra. That is what makes reshapes and packed layouts free inside a kernel.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

from flowir.symbolic.polynomial import Polynomial

_serials = itertools.count()


class Atom:
    """A factor of a term. Atoms with equal keys are the same atom."""

    key: tuple[Any, ...]
    variables: frozenset[Var]
    signed: bool

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Var(Atom):
    """A loop variable in `[0, extent)`, or, without an extent, a number known at run time."""

    # Each is only equal to itself, and Python's own methods for that are much faster.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, extent: Index | None = None, signed: bool = False) -> None:
        self.key = (0, next(_serials))
        self.extent = extent
        self.signed = signed
        self.variables = frozenset([self])

    def __repr__(self) -> str:
        return f"v{self.key[1]}"


class Quotient(Atom):
    """A floor division that does not simplify. The divisor is positive."""

    def __init__(self, dividend: Index, divisor: Index) -> None:
        self.key = (1, _key(dividend), _key(divisor))
        self.dividend = dividend
        self.divisor = divisor
        self.signed = not dividend.is_natural()
        self.variables = dividend.variables | divisor.variables

    def __repr__(self) -> str:
        return f"({self.dividend})//({self.divisor})"


class Data(Atom):
    """An index that an expression computes from tensor elements."""

    def __init__(self, expr: Any) -> None:
        self.key = (2, expr.serial)
        self.expr = expr
        self.signed = True
        self.variables = expr.variables


class Index(Polynomial[Atom]):
    """The form of an address or an extent."""

    __slots__ = ("_variables",)

    rank = attrgetter("key")

    def __init__(self, terms: Mapping[tuple[Atom, ...], int]) -> None:
        super().__init__(terms)
        self._variables: frozenset[Var] | None = None

    @property
    def variables(self) -> frozenset[Var]:
        if self._variables is None:
            sets = [atom.variables for monomial in self.terms for atom in monomial]
            self._variables = frozenset().union(*sets)
        return self._variables

    @staticmethod
    def of(value: Index | Atom | int) -> Index:
        if isinstance(value, Index):
            return value
        return _constant(value) if isinstance(value, int) else Index({(value,): 1})

    @property
    def variable(self) -> Var | None:
        """The variable, if the index is nothing else."""
        atom = self.atom
        return atom if isinstance(atom, Var) else None

    def __mod__(self, divisor: Index | int) -> Index:
        return self - self // divisor * divisor

    def __floordiv__(self, divisor: Index | int) -> Index:
        divisor = Index.of(divisor)
        if divisor == 1 or divisor == 0:  # A size of zero means that the index is never used.
            return self
        if self.constant is not None and divisor.constant is not None:
            return Index.of(self.constant // divisor.constant)
        if len(divisor.terms) != 1:
            return Index.of(Quotient(self, divisor))
        whole, rest = self._split(divisor)
        if rest.is_within(divisor):
            return whole
        ((monomial, size),) = divisor.terms.items()
        # (g * a + b) // (g * d) is a // d when b stays below g.
        for factor in sorted({math.gcd(size, c) for c in rest.terms.values()} - {1}, reverse=True):
            coarse, fine = rest._split(Index.of(factor))
            if fine.is_within(Index.of(factor)):
                return whole + coarse // Index({monomial: size // factor})
        return whole + Index.of(Quotient(rest, divisor))

    def _split(self, divisor: Index) -> tuple[Index, Index]:
        """Like `split`, but a constant divisor also takes what it can of the constant term."""
        whole, rest = self.split(divisor)
        size = divisor.constant
        carry = rest.constant_term // size if size else 0
        return (whole + carry, rest - divisor * carry) if carry else (whole, rest)

    def ceildiv(self, divisor: Index | int) -> Index:
        return (self + divisor - 1) // divisor

    def is_natural(self) -> bool:
        """Whether the index is provably never negative."""
        if (number := self.constant) is not None:
            return number >= 0
        parts: list[Index] = []
        for monomial, coefficient in self.terms.items():
            if any(atom.signed for atom in monomial):
                return False
            if coefficient < 0:
                parts.append(product(map(_highest, monomial)) * coefficient)
            elif not any(isinstance(atom, Var) and atom.extent is not None for atom in monomial):
                parts.append(Index({monomial: coefficient}))
        lowest = Index.total(parts)
        return all(c > 0 and not any(a.signed for a in m) for m, c in lowest.terms.items())

    def is_within(self, extent: Index) -> bool:
        """Whether the index is provably in `[0, extent)`."""
        return self.is_natural() and (extent - 1 - self).is_natural()

    def stride(self, variable: Var) -> Index | None:
        """How much a step of `variable` adds, or None where that is not the same for all steps."""
        terms = {}
        for monomial, coefficient in self.terms.items():
            involved = [atom for atom in monomial if variable in atom.variables]
            if involved and involved != [variable]:
                return None
            if involved:
                terms[tuple(atom for atom in monomial if atom != variable)] = coefficient
        return Index(terms)

    def is_affine(self) -> bool:
        """Whether every loop variable has a stride."""
        return all(self.stride(v) is not None for v in self.variables if v.extent is not None)

    def substitute(self, values: Mapping[Var, Index]) -> Index:
        """Replace variables, which must not occur in a `Data` atom."""
        if self.variables.isdisjoint(values):
            return self

        def replaced(atom: Atom) -> Index:
            if isinstance(atom, Quotient):
                return atom.dividend.substitute(values) // atom.divisor.substitute(values)
            return values[atom] if isinstance(atom, Var) and atom in values else Index.of(atom)

        return self.replace_atoms(replaced)


@lru_cache(maxsize=4096, typed=True)
def _constant(number: int) -> Index:
    return Index({(): number})


ZERO = Index({})
ONE = Index({(): 1})
Indices = tuple[Index, ...]


def _key(index: Index) -> tuple[Any, ...]:
    return tuple((tuple(atom.key for atom in atoms), n) for atoms, n in index.terms.items())


def _highest(atom: Atom) -> Index:
    if isinstance(atom, Var) and atom.extent is not None:
        return atom.extent - 1
    return Index.of(atom)


def product(factors: Iterable[Index]) -> Index:
    return math.prod(factors, start=ONE)


def loop_index(extent: Index) -> Index:
    """A new variable that runs over `extent`."""
    return ZERO if extent == 1 else Index.of(Var(extent))


def linearize(indices: Sequence[Index], shape: Sequence[Index]) -> Index:
    """The row-major position of an element."""
    position = ZERO
    for index, extent in zip(indices, shape, strict=True):
        position = position * extent + index if position.terms else ZERO + index
    return position


def delinearize(position: Index, shape: Sequence[Index]) -> Indices:
    """The element at a row-major position, which must be inside the shape."""
    indices = []
    outer = ZERO
    for axis, extent in enumerate(shape):
        if extent == 1:
            indices.append(ZERO)
            continue
        through = position // product(shape[axis + 1 :])
        indices.append(through - outer * extent)
        outer = through
    return tuple(indices)
