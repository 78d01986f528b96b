"""Sizes as integer polynomials in numbered symbols.

A size with no symbol in it is always a plain `int`, so static shapes cost nothing.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

Monomial = tuple[int, ...]  # symbols, sorted, repeated for powers
Term = tuple[Monomial, int]


@dataclass(frozen=True)
class Polynomial:
    """A sum of terms in sorted order, at least one of which has a symbol."""

    terms: tuple[Term, ...]

    def __add__(self, other: Size) -> Size:
        return from_terms([*self.terms, *terms_of(other)])

    def __mul__(self, other: Size) -> Size:
        return from_terms(
            (tuple(sorted(left + right)), a * b)
            for left, a in self.terms
            for right, b in terms_of(other)
        )

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


Size = int | Polynomial


def symbol(number: int) -> Polynomial:
    return Polynomial((((number,), 1),))


def terms_of(size: Size) -> tuple[Term, ...]:
    return size.terms if isinstance(size, Polynomial) else (((), size),)


def from_terms(terms: Iterable[Term]) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
    kept = tuple(sorted(term for term in total.items() if term[1]))
    return Polynomial(kept) if any(monomial for monomial, _ in kept) else total.get((), 0)


def symbols_in(size: Size) -> set[int]:
    return {number for monomial, _ in terms_of(size) for number in monomial}


def split_constant(size: Size) -> tuple[Size, int]:
    """The part of `size` that has symbols, and the rest."""
    constant = dict(terms_of(size)).get((), 0)
    return size - constant, constant


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The quotient, if `divisor` is one term that divides every term of `dividend`."""
    if divisor == 0 or len(terms_of(divisor)) != 1:
        return None
    ((divisor_symbols, divisor_factor),) = terms_of(divisor)
    quotient = []
    for monomial, factor in terms_of(dividend):
        if factor % divisor_factor or Counter(divisor_symbols) - Counter(monomial):
            return None
        rest = Counter(monomial) - Counter(divisor_symbols)
        quotient.append((tuple(sorted(rest.elements())), factor // divisor_factor))
    return from_terms(quotient)
