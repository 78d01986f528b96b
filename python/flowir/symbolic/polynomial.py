"""The one algebra of sizes and indices: sums of integer multiples of products of atoms.

A subclass says what its atoms are and how they are ordered, and adds what it can prove. Plain
integers mix with every kind. Two kinds do not mix with each other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

if TYPE_CHECKING:
    from typing_extensions import Self

A = TypeVar("A")
P = TypeVar("P", bound="Polynomial[Any]")


class Polynomial(Generic[A]):
    """Immutable and in a normal form, so `==` tells whether two are equal for all values.

    `terms` maps monomials, which are sorted tuples of atoms, to factors other than zero. Code is
    emitted in the order of `terms`. The constant's monomial is empty.
    """

    __slots__ = ("_hash", "terms")

    rank: ClassVar[Any] = None
    """Gives what an atom is sorted by. Without it, terms stay in the order they were added in,
    and products of atoms have no normal form: that suits linear sums only."""

    def __init__(self, terms: Mapping[tuple[A, ...], int]) -> None:
        self.terms = dict(terms)
        if 0 in self.terms.values():
            self.terms = {atoms: factor for atoms, factor in terms.items() if factor}
        if self.rank and len(self.terms) > 1:
            rank = self.rank
            ordered = sorted(self.terms.items(), key=lambda term: [*map(rank, term[0])])
            self.terms = dict(ordered)
        self._hash: int | None = None

    @classmethod
    def from_terms(cls, terms: Mapping[tuple[A, ...], int]) -> Self:
        """Makes the result of every operation, so that a subclass can intern or simplify it."""
        return cls(terms)

    @classmethod
    def total(cls, parts: Iterable[Self | int]) -> Self:
        """Like `sum`, but in linear time, and of this class even if no part is."""
        terms: dict[tuple[A, ...], int] = {}
        for part in parts:
            for monomial, factor in [((), part)] if isinstance(part, int) else part.terms.items():
                terms[monomial] = terms.get(monomial, 0) + factor
        return cls.from_terms(terms)

    @property
    def constant(self) -> int | None:
        """The value, if no atom takes part in it."""
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def constant_term(self) -> int:
        return self.terms.get((), 0)

    @property
    def atom(self) -> A | None:
        """The atom, if the polynomial is nothing else."""
        if len(self.terms) != 1:
            return None
        ((monomial, factor),) = self.terms.items()
        return monomial[0] if factor == 1 and len(monomial) == 1 else None

    def atoms(self) -> Iterator[A]:
        """The atoms of each term in turn, without looking inside them."""
        return (atom for monomial in self.terms for atom in monomial)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int):
            return self.constant == other
        return isinstance(other, type(self)) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            constant = self.constant
            self._hash = hash(frozenset(self.terms.items()) if constant is None else constant)
        return self._hash

    def __repr__(self) -> str:
        terms = ("*".join(map(str, (factor, *atoms))) for atoms, factor in self.terms.items())
        return " + ".join(terms) or "0"

    def __add__(self, other: Self | int) -> Self:
        if not isinstance(other, (int, Polynomial)):
            return NotImplemented
        added = {(): other} if isinstance(other, int) else other.terms
        if not any(added.values()):
            return self
        if not self.terms and not isinstance(other, int):
            return other
        terms = self.terms.copy()
        for monomial, factor in added.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return self.from_terms(terms)

    def __mul__(self, other: Self | int) -> Self:
        if isinstance(other, int):
            return self._scaled(other)
        if not isinstance(other, Polynomial):
            return NotImplemented
        if (scale := other.constant) is not None:
            return self._scaled(scale)
        if (scale := self.constant) is not None:
            return other._scaled(scale)
        return self._multiplied(other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Self:
        return self._scaled(-1)

    def __sub__(self, other: Self | int) -> Self:
        return self + -other

    def __rsub__(self, other: int) -> Self:
        return -self + other

    def _scaled(self, scale: int) -> Self:
        if scale == 1:
            return self
        return self.from_terms({atoms: factor * scale for atoms, factor in self.terms.items()})

    def _multiplied(self, other: Self) -> Self:
        """The product of two that are not constants. A subclass may keep it as an atom instead."""
        terms: dict[tuple[A, ...], int] = {}
        for left, left_factor in self.terms.items():
            for right, right_factor in other.terms.items():
                monomial = tuple(sorted(left + right, key=self.rank))
                terms[monomial] = terms.get(monomial, 0) + left_factor * right_factor
        return self.from_terms(terms)

    def split(self, divisor: Self | int) -> tuple[Self, Self]:
        """The quotient of the terms that `divisor` divides, and the other terms.

        The divisor must be one term, and not zero.
        """
        ((divisor_atoms, divisor_factor),) = terms_of(divisor)
        whole, rest = {}, {}
        for monomial, factor in self.terms.items():
            left = list(monomial)
            for atom in divisor_atoms:
                if atom in left:
                    left.remove(atom)
            if factor % divisor_factor == 0 and len(left) + len(divisor_atoms) == len(monomial):
                whole[tuple(left)] = factor // divisor_factor
            else:
                rest[monomial] = factor
        return self.from_terms(whole), self.from_terms(rest)

    def replace_atoms(self, value_of: Callable[[A], Self | int]) -> Self:
        """The same polynomial over other values of its atoms."""
        terms = self.terms.items()
        return self.total(math.prod(map(value_of, atoms), start=factor) for atoms, factor in terms)


class Symbolic(Polynomial[int]):
    """A polynomial in numbered symbols, about which `Facts` may know something.

    A result with no symbol in it is a plain `int`, so static shapes cost nothing.
    """

    __slots__ = ()

    rank = int

    @classmethod
    def from_terms(cls, terms: Mapping[tuple[int, ...], int]) -> Any:
        result = cls(terms)
        return result if result.constant is None else result.constant


Size = int | Symbolic


def symbol(number: int) -> Symbolic:
    return Symbolic({(number,): 1})


def terms_of(size: Polynomial[A] | int) -> tuple[tuple[tuple[A, ...], int], ...]:
    """Each monomial with its factor. There is at least one, even in zero."""
    if isinstance(size, int):
        return (((), size),)
    return tuple(size.terms.items()) or (((), 0),)


def split_constant(size: P | int) -> tuple[P | int, int]:
    """The part of `size` that has atoms, and the rest."""
    constant = size if isinstance(size, int) else size.constant_term
    return size - constant, constant


def product(sizes: Iterable[P | int]) -> P | int:
    return math.prod(sizes)


def exact_quotient(dividend: P | int, divisor: P | int) -> P | int | None:
    """The quotient, if `divisor` is one term that divides every term of `dividend`."""
    (atoms, factor), *others = terms_of(divisor)
    if others or factor == 0:
        return None
    if isinstance(dividend, int):
        return None if dividend % factor or (atoms and dividend) else dividend // factor
    whole, rest = dividend.split(divisor)
    return whole if rest == 0 else None
