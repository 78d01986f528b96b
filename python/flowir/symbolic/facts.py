"""What is known about sizes at one point of a function: ranges, equalities and inequalities.

The program computes in 64 bits. Equal polynomials are equal there too, whatever wraps around.
An order is only concluded between polynomials whose ranges show that they do not wrap.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from flowir.symbolic.polynomial import Size, split_constant, symbol, terms_of

Range = tuple[int, int]  # both ends are included
ANY: Range = (-(2**63), 2**63 - 1)


@contextmanager
def scoped(*tables: ChainMap[Any, Any]) -> Iterator[None]:
    """Undo, on leaving, what was written to the tables inside."""
    for table in tables:
        table.maps.insert(0, {})
    try:
        yield
    finally:
        for table in tables:
            del table.maps[0]


class Facts:
    def __init__(self) -> None:
        self._count = 0
        self._ranges: ChainMap[int, Range] = ChainMap()
        self._equal_to: ChainMap[int, Size] = ChainMap()
        self._least: ChainMap[Size, int] = ChainMap()  # keys have no constant term
        self._most: ChainMap[tuple[int, ...], int] = ChainMap()  # for products that count elements

    def scope(self) -> AbstractContextManager[None]:
        """Forget, on leaving, what was learned inside."""
        return scoped(self._ranges, self._equal_to, self._least, self._most)

    def new_symbol(self, within: Range) -> int:
        self._count += 1
        self._ranges.maps[-1][self._count] = within
        return self._count

    def normal(self, size: Size) -> Size:
        """`size` in the earliest symbols that are known to give the same value."""
        while not isinstance(size, int) and any(s in self._equal_to for s in size.atoms()):
            size = size.replace_atoms(lambda s: self._equal_to.get(s, symbol(s)))
        return size

    def range(self, size: Size) -> Range:
        """Bounds of the value that the program computes for `size`."""
        return self._exact_range(self.normal(size)) or ANY

    def at_most(self, small: Size, large: Size) -> bool:
        """Whether `small <= large` is certain."""
        small, large = self.normal(small), self.normal(large)
        if small == large:
            return True
        if self.range(small)[1] <= self.range(large)[0]:
            return True
        if self._exact_range(small) is None or self._exact_range(large) is None:
            return False
        return self._interval(large - small)[0] >= 0

    def less(self, small: Size, large: Size) -> bool:
        """Whether `small < large` is certain."""
        return self.range(small)[1] < ANY[1] and self.at_most(small + 1, large)

    def equal(self, left: Size, right: Size) -> bool:
        """Whether `left == right` is certain."""
        return left == right or (self.at_most(left, right) and self.at_most(right, left))

    def learn_at_most(self, small: Size, large: Size, gap: int = 0) -> None:
        """Record that `small + gap <= large`, for the values that the program computes."""
        small, large = self.normal(small), self.normal(large)
        self._narrow(small, ANY[0], self.range(large)[1] - gap)
        self._narrow(large, self.range(small)[0] + gap, ANY[1])
        if self._exact_range(small) and self._exact_range(large):
            varying, constant = split_constant(large - small - gap)
            if not isinstance(varying, int):
                self._least[varying] = max(-constant, self._least.get(varying, -constant))

    def learn_equal(self, left: Size, right: Size) -> None:
        self.learn_at_most(left, right)
        self.learn_at_most(right, left)
        difference = self.normal(left - right)
        if isinstance(difference, int):
            return
        latest = max(difference.atoms())
        terms = [term for term in difference.terms.items() if latest in term[0]]
        if terms in ([((latest,), 1)], [((latest,), -1)]):
            self._equal_to[latest] = symbol(latest) - difference * terms[0][1]

    def learn_count(self, count: Size, limit: int) -> None:
        """Record that `count`, a product of sizes, is between 0 and `limit` without wrapping."""
        match terms_of(self.normal(count)):
            case [(monomial, factor)] if monomial and factor > 0:
                self._most[monomial] = min(limit // factor, self._most.get(monomial, limit))
                if len(monomial) == 1:
                    self._narrow(symbol(monomial[0]), 0, limit // factor)

    def _narrow(self, size: Size, low: int, high: int) -> None:
        match terms_of(size):
            case [((number,), 1)]:
                old_low, old_high = self._ranges[number]
                low, high = max(low, old_low), min(high, old_high)
                if low <= high:  # else this point is never reached, and any range will do
                    self._ranges[number] = low, high

    def _exact_range(self, size: Size) -> Range | None:
        """None if `size` may wrap around."""
        low, high = self._interval(size)
        return (low, high) if ANY[0] <= low and high <= ANY[1] else None

    def _interval(self, size: Size) -> Range:
        """Bounds of `size` as a mathematical integer."""
        if isinstance(size, int):
            return size, size
        low = high = 0
        for monomial, factor in size.terms.items():
            ends = [factor]
            for number in monomial:
                ends = [a * b for a in (min(ends), max(ends)) for b in self._ranges[number]]
            if monomial in self._most:
                ends = [factor * min(max(end // factor, 0), self._most[monomial]) for end in ends]
            low, high = low + min(ends), high + max(ends)
        varying, constant = split_constant(size)
        if varying in self._least:
            low = max(low, self._least[varying] + constant)
        if -varying in self._least:
            high = min(high, constant - self._least[-varying])
        return low, high
