"""Refutes systems of linear inequalities over the integers, by Fourier-Motzkin elimination."""

from collections.abc import Iterable, Mapping
from math import gcd

from flowir.symbolic.polynomial import Polynomial

Row = Polynomial[int]
"""A linear sum of numbered variables. It states that the sum is at least zero."""

# Elimination works on plain tuples of factors: on polynomials it takes twice as long.
_Key = tuple[tuple[int, int], ...]
_System = dict[_Key, int]
_Bounds = dict[int, list[tuple[int, _Key]]]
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
            factors = {atoms[0]: factor for atoms, factor in row.terms.items() if atoms}
            _add(system, factors, row.constant_term)
        while 0 < len(system) <= _MAX_ROWS:
            lower, upper = _bounds(system)
            if equation := _solvable_equation(system):
                variable, key = equation
                pairs = [((1, key), row) for row in upper[variable]]
                pairs += [(row, (1, _negated(key))) for row in lower[variable]]
            else:
                (is_lossy, _), variable = min((_cost(x, lower, upper), x) for x in lower | upper)
                if is_lossy and (verdict := _by_cases(system, cases)) is not None:
                    return verdict
                pairs = [(a, b) for a in lower.get(variable, []) for b in upper.get(variable, [])]
            system = _eliminate(system, variable, pairs)
    except _Contradiction:
        return True
    return False


def _add(system: _System, factors: Mapping[int, int], constant: int) -> None:
    divisor = gcd(*factors.values())
    if divisor == 0:
        if constant < 0:
            raise _Contradiction
        return
    # Rounding the constant down is what makes use of the variables being integers.
    key = tuple(sorted((variable, n // divisor) for variable, n in factors.items() if n))
    constant //= divisor
    system[key] = min(constant, system.get(key, constant))
    opposite = system.get(_negated(key))
    if opposite is not None and opposite + constant < 0:
        raise _Contradiction


def _negated(key: _Key) -> _Key:
    return tuple((variable, -factor) for variable, factor in key)


def _bounds(system: _System) -> tuple[_Bounds, _Bounds]:
    """For each variable, the rows that bound it from below and from above, with its factor."""
    lower: _Bounds = {}
    upper: _Bounds = {}
    for key in system:
        for variable, factor in key:
            (lower if factor > 0 else upper).setdefault(variable, []).append((abs(factor), key))
    return lower, upper


def _cost(variable: int, lower: _Bounds, upper: _Bounds) -> tuple[bool, int]:
    """Whether eliminating a variable lets fractions through, and how many rows it makes."""
    below, above = lower.get(variable, []), upper.get(variable, [])
    is_lossy = any(n > 1 for n, _ in below) and any(n > 1 for n, _ in above)
    return is_lossy, len(below) * len(above)


def _solvable_equation(system: _System) -> tuple[int, _Key] | None:
    """A variable, and a row that holds with equality and has that variable with factor one."""
    for key, constant in system.items():
        if system.get(_negated(key)) == -constant:
            for variable, factor in key:
                if factor == 1:
                    return variable, key
    return None


def _by_cases(system: _System, cases: int) -> bool | None:
    """Try each value of the narrowest sum that has both bounds, unless there are too many."""
    closed = [key for key in system if _negated(key) in system]
    ranges = {key: range(-system[key], system[_negated(key)] + 1) for key in closed}
    few = [key for key in closed if 1 < ranges[key].stop - ranges[key].start <= cases]
    if not few:
        return None
    key = min(few, key=lambda key: len(ranges[key]))
    rows = [_row(other) + constant for other, constant in system.items()]
    cases //= len(ranges[key])
    return all(is_infeasible([*rows, _row(key) - n, n - _row(key)], cases) for n in ranges[key])


def _row(key: _Key) -> Row:
    return Polynomial({(variable,): factor for variable, factor in key})


def _eliminate(
    system: _System, variable: int, pairs: Iterable[tuple[tuple[int, _Key], tuple[int, _Key]]]
) -> _System:
    """Replace the rows that have `variable` by sums of pairs of them, in which it cancels."""
    result = {key: constant for key, constant in system.items() if variable not in dict(key)}
    for (below, first), (above, second) in pairs:
        factors = {other: factor * above for other, factor in first}
        for other, factor in second:
            factors[other] = factors.get(other, 0) + factor * below
        _add(result, factors, system[first] * above + system[second] * below)
    return result
