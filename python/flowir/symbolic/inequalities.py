"""Refutes systems of linear inequalities over the integers, by Fourier-Motzkin elimination."""

from collections.abc import Iterable
from functools import cached_property
from math import gcd

from flowir.symbolic.polynomial import Polynomial


class Row(Polynomial[int]):
    """A linear sum of numbered variables. It states that the sum is at least zero."""

    rank = int

    @cached_property
    def opposite(self) -> "Row":
        return -self


_System = dict[Row, int]
"""For each sum without a constant term, the least constant that a row adds to it."""
_Bound = tuple[int, Row]
_Bounds = dict[int, list[_Bound]]
_MAX_ROWS = 400
_MAX_CASES = 64


class _Contradiction(Exception):
    pass


def is_infeasible(rows: Iterable[Row], cases: int = _MAX_CASES) -> bool:
    """True only if no integers satisfy all the rows. False may also mean that it was too hard.

    Where elimination would let fractions through, it tries up to `cases` values instead.
    """
    system: _System = {}
    try:
        for row in rows:
            _add(system, row - row.constant_term, row.constant_term)
        while 0 < len(system) <= _MAX_ROWS:
            lower, upper = _bounds(system)
            if equation := _solvable_equation(system):
                variable, key = equation
                pairs = [((1, key), row) for row in upper[variable]]
                pairs += [(row, (1, key.opposite)) for row in lower[variable]]
            else:
                (is_lossy, _), variable = min((_cost(x, lower, upper), x) for x in lower | upper)
                if is_lossy and (verdict := _by_cases(system, cases)) is not None:
                    return verdict
                pairs = [(a, b) for a in lower.get(variable, []) for b in upper.get(variable, [])]
            system = _eliminate(system, variable, pairs)
    except _Contradiction:
        return True
    return False


def _add(system: _System, key: Row, constant: int) -> None:
    if not key.terms:
        if constant < 0:
            raise _Contradiction
        return
    # Rounding the constant down is what makes use of the variables being integers.
    if (divisor := gcd(*key.terms.values())) > 1:
        key, _ = key.split(divisor)
        constant //= divisor
    system[key] = min(constant, system.get(key, constant))
    opposite = system.get(key.opposite)
    if opposite is not None and opposite + constant < 0:
        raise _Contradiction


def _bounds(system: _System) -> tuple[_Bounds, _Bounds]:
    """For each variable, the rows that bound it from below and from above, with its factor."""
    lower: _Bounds = {}
    upper: _Bounds = {}
    for key in system:
        for (variable,), factor in key.terms.items():
            (lower if factor > 0 else upper).setdefault(variable, []).append((abs(factor), key))
    return lower, upper


def _cost(variable: int, lower: _Bounds, upper: _Bounds) -> tuple[bool, int]:
    """Whether eliminating a variable lets fractions through, and how many rows it makes."""
    below, above = lower.get(variable, []), upper.get(variable, [])
    is_lossy = any(n > 1 for n, _ in below) and any(n > 1 for n, _ in above)
    return is_lossy, len(below) * len(above)


def _solvable_equation(system: _System) -> tuple[int, Row] | None:
    """A variable, and a row that holds with equality and has that variable with factor one."""
    for key, constant in system.items():
        if system.get(key.opposite) == -constant:
            for (variable,), factor in key.terms.items():
                if factor == 1:
                    return variable, key
    return None


def _by_cases(system: _System, cases: int) -> bool | None:
    """Try each value of the narrowest sum that has both bounds, unless there are too many."""
    closed = [key for key in system if key.opposite in system]
    ranges = {key: range(-system[key], system[key.opposite] + 1) for key in closed}
    few = [key for key in closed if 1 < ranges[key].stop - ranges[key].start <= cases]
    if not few:
        return None
    key = min(few, key=lambda key: len(ranges[key]))
    rows = [other + constant for other, constant in system.items()]
    cases //= len(ranges[key])
    return all(is_infeasible([*rows, key - n, n - key], cases) for n in ranges[key])


def _eliminate(system: _System, variable: int, pairs: Iterable[tuple[_Bound, _Bound]]) -> _System:
    """Replace the rows that have `variable` by sums of pairs of them, in which it cancels."""
    result = {key: constant for key, constant in system.items() if (variable,) not in key.terms}
    for (below, first), (above, second) in pairs:
        _add(result, first * above + second * below, system[first] * above + system[second] * below)
    return result
