"""Symbolic sizes: polynomials over a function's inputs, with an interval of possible values.

Sizes are interned and kept in a normal form, so `a is b` tells whether two are known equal.
The arithmetic is that of mathematical integers; code that evaluates a size must detect overflow.
"""

import enum
import itertools
import math
import weakref
from collections.abc import Iterable, Mapping
from operator import attrgetter

from flowir.symbolic.polynomial import Polynomial

Limit = int | float
"""An end of an interval: an integer, or an infinity."""

# Beyond these, a product is kept as it stands: multiplying out could take exponential space.
_MAX_TERMS = 64
_MAX_DEGREE = 12
# Intervals are cut off far beyond 64 bits, and well within the range of a float.
_HUGE = 2**200


class Kind(enum.IntEnum):
    """What an atom computes from its operands."""

    INPUT = enum.auto()
    """A dimension or the value of an argument. `label` is (argument, dimension or -1)."""
    DATA = enum.auto()
    """A number that shapes do not determine."""
    BETWEEN = enum.auto()
    """A number between the two operands, inclusive, such as a loop's counter."""
    PRODUCT = enum.auto()
    QUOTIENT = enum.auto()
    """Rounds down. A divisor of zero gives zero; a negative divisor is an overflow."""
    REMAINDER = enum.auto()
    MAX = enum.auto()
    MIN = enum.auto()
    IF_NEGATIVE = enum.auto()
    """The second operand if the first is negative, otherwise the third."""
    UNSIGNED = enum.auto()
    """The operand, which is an overflow if it is negative."""


class Atom:
    """A factor of a polynomial's terms."""

    __slots__ = ("__weakref__", "high", "key", "kind", "label", "low", "operands")

    def __init__(
        self,
        kind: Kind,
        operands: "tuple[Size, ...]",
        label: tuple[int, ...],
        low: Limit,
        high: Limit,
    ) -> None:
        self.kind, self.operands, self.label = kind, operands, label
        self.low, self.high = low, high
        # Hashes of integers are the same in every process, so sorting by them is reproducible.
        self.key = hash((int(kind), label, *(operand.key for operand in operands)))


Monomial = tuple[Atom, ...]


class Size(Polynomial[Atom]):
    """A polynomial with the interval that its atoms' intervals give it."""

    __slots__ = ("__weakref__", "exact", "high", "key", "low", "uses_data")

    rank = attrgetter("key")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        super().__init__(terms)
        self.key: int = hash(tuple((_keys(atoms), n) for atoms, n in self.terms.items()))
        low: Limit = 0
        high: Limit = 0
        for atoms, factor in self.terms.items():
            span = _clipped(factor, factor)
            for atom in atoms:
                span = _span_product(span, (atom.low, atom.high))
            low, high = low + span[0], high + span[1]
        self.low, self.high = _clipped(low, high)
        inner = [operand for atom in self.atoms() for operand in atom.operands]
        kinds = {atom.kind for atom in self.atoms()}
        self.uses_data: bool = Kind.DATA in kinds or any(size.uses_data for size in inner)
        self.exact: bool = not kinds & {Kind.DATA, Kind.BETWEEN} and all(s.exact for s in inner)
        """Whether the function's inputs determine the value."""

    @classmethod
    def from_terms(cls, terms: Mapping[Monomial, int]) -> "Size":
        key = frozenset(term for term in terms.items() if term[1])
        return _sizes.get(key) or _sizes.setdefault(key, Size(terms))

    def _multiplied(self, other: "Size") -> "Size":
        degree = max(map(len, self.terms)) + max(map(len, other.terms))
        if len(self.terms) * len(other.terms) <= _MAX_TERMS and degree <= _MAX_DEGREE:
            return super()._multiplied(other)
        span = _span_product((self.low, self.high), (other.low, other.high))
        return _apply(Kind.PRODUCT, (self, other), *span)


_atoms: "weakref.WeakValueDictionary[object, Atom]" = weakref.WeakValueDictionary()
_sizes: "weakref.WeakValueDictionary[object, Size]" = weakref.WeakValueDictionary()


def as_size(value: "Size | int | Atom") -> Size:
    if isinstance(value, Size):
        return value
    return Size.from_terms({(value,): 1} if isinstance(value, Atom) else {(): value})


total = Size.total


def input_size(argument: int, dimension: int, bound: int | None = None) -> Size:
    """A dimension of an argument, or with `dimension=-1` the value of a scalar argument."""
    low = -math.inf if dimension < 0 else 0
    return _apply(Kind.INPUT, (), low, math.inf if bound is None else bound, (argument, dimension))


def data(serial: int, low: Limit = -math.inf, high: Limit = math.inf) -> Size:
    """An unknown number. Those of equal `serial` are equal."""
    return _apply(Kind.DATA, (), low, high, (serial,))


def between(serial: int, low: Size, high: Size) -> Size:
    """An unknown number in a range, which is taken to be `low` where the range is empty."""
    high = maximum(low, high)
    return low if low is high else _apply(Kind.BETWEEN, (low, high), low.low, high.high, (serial,))


def quotient(a: Size, b: "Size | int") -> Size:
    """`a / b`, rounded down."""
    b = as_size(b)
    divisor = b.constant
    if divisor == 0:
        return b
    if divisor is None or divisor < 0:
        high = _divided(max(a.high, 0), int(max(b.low, 1)))
        return _apply(Kind.QUOTIENT, (a, b), min(a.low, 0), high)
    whole, rest = a.split(divisor)
    if rest.constant is not None:
        return whole + rest.constant // divisor
    low, high = _divided(rest.low, divisor), _divided(rest.high, divisor)
    return whole + _apply(Kind.QUOTIENT, (rest, b), low, high)


def remainder(a: Size, b: Size) -> Size:
    """What `quotient` leaves, which is never negative."""
    if b.constant is not None and b.constant > 0:
        _, a = a.split(b)
        if a.constant is not None:
            return as_size(a.constant % b.constant)
    return _apply(Kind.REMAINDER, (a, b), 0, max(b.high - 1, 0))


def round_up(size: Size, multiple: int) -> Size:
    return quotient(size + (multiple - 1), multiple) * multiple


def maximum(*sizes: "Size | int") -> Size:
    return _extreme(Kind.MAX, sizes)


def minimum(*sizes: "Size | int") -> Size:
    return _extreme(Kind.MIN, sizes)


def if_negative(test: Size, then: "Size | int", otherwise: "Size | int") -> Size:
    then, otherwise = as_size(then), as_size(otherwise)
    if test.high < 0 or then is otherwise:
        return then
    if test.low >= 0:
        return otherwise
    # A comparison that picks one of its own operands has a tighter interval as a minimum.
    if (then - otherwise - test).constant in (0, 1):
        return minimum(then, otherwise)
    if (otherwise - then - test).constant in (0, 1):
        return maximum(then, otherwise)
    low, high = min(then.low, otherwise.low), max(then.high, otherwise.high)
    return _apply(Kind.IF_NEGATIVE, (test, then, otherwise), low, high)


def unsigned(size: Size) -> Size:
    return size if size.low >= 0 else _apply(Kind.UNSIGNED, (size,), 0, math.inf)


def _extreme(kind: Kind, sizes: Iterable["Size | int"]) -> Size:
    def beats(a: Size, b: Size) -> bool:
        return (a - b).low >= 0 if kind is Kind.MAX else (a - b).high <= 0

    kept: list[Size] = []
    for size in dict.fromkeys(map(as_size, sizes)):
        if not any(beats(other, size) for other in kept):
            kept = [other for other in kept if not beats(size, other)] + [size]
    if len(kept) == 1:
        return kept[0]
    pick = max if kind is Kind.MAX else min
    operands = tuple(sorted(kept, key=lambda size: size.key))
    return _apply(kind, operands, pick(s.low for s in kept), pick(s.high for s in kept))


def _apply(
    kind: Kind, operands: tuple[Size, ...], low: Limit, high: Limit, label: tuple[int, ...] = ()
) -> Size:
    if low == high:
        return as_size(int(low))
    fields = (kind, operands, label, *_clipped(low, high))
    return as_size(_atoms.get(fields) or _atoms.setdefault(fields, Atom(*fields)))


def _keys(atoms: Monomial) -> tuple[int, ...]:
    return tuple(atom.key for atom in atoms)


def _divided(limit: Limit, divisor: int) -> Limit:
    return limit if isinstance(limit, float) else limit // divisor


def _clipped(low: Limit, high: Limit) -> tuple[Limit, Limit]:
    return (
        -math.inf if low < -_HUGE else min(low, _HUGE),
        math.inf if high > _HUGE else max(high, -_HUGE),
    )


def _span_product(a: tuple[Limit, Limit], b: tuple[Limit, Limit]) -> tuple[Limit, Limit]:
    corners = [x * y if x and y else 0 for x, y in itertools.product(a, b)]
    return _clipped(min(corners), max(corners))
