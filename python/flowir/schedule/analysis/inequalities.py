"""Refutes systems of linear inequalities over the integers, by Fourier-Motzkin elimination."""

from collections.abc import Iterable, Mapping
from math import gcd

Row = tuple[Mapping[int, int], int]
"""Factors by variable number, and a constant. It states that their sum is at least zero."""

_Key = tuple[tuple[int, int], ...]
_System = dict[_Key, int]
_MAX_ROWS = 400


class _Contradiction(Exception):
    pass


def is_infeasible(rows: Iterable[Row]) -> bool:
    """True only if no integers satisfy all the rows. False may also mean that it was too hard."""
    system: _System = {}
    try:
        for factors, constant in rows:
            _add(system, factors, constant)
        while 0 < len(system) <= _MAX_ROWS:
            system = _eliminate(system)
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


def _eliminate(system: _System) -> _System:
    """A system with one variable less that has a solution if `system` has."""
    lower: dict[int, list[tuple[int, _Key]]] = {}
    upper: dict[int, list[tuple[int, _Key]]] = {}
    for key in system:
        for variable, factor in key:
            (lower if factor > 0 else upper).setdefault(variable, []).append((abs(factor), key))

    def cost(variable: int) -> tuple[bool, int]:
        below, above = lower.get(variable, []), upper.get(variable, [])
        loses_precision = any(n > 1 for n, _ in below) and any(n > 1 for n, _ in above)
        return loses_precision, len(below) * len(above)

    if equation := _solvable_equation(system):
        variable, key = equation
        pairs = [((1, key), row) for row in upper[variable]]
        pairs += [(row, (1, _negated(key))) for row in lower[variable]]
    else:
        variable = min(lower | upper, key=cost)
        pairs = [(a, b) for a in lower.get(variable, []) for b in upper.get(variable, [])]
    result = {key: constant for key, constant in system.items() if variable not in dict(key)}
    for (below, first), (above, second) in pairs:
        factors = {other: factor * above for other, factor in first}
        for other, factor in second:
            factors[other] = factors.get(other, 0) + factor * below
        _add(result, factors, system[first] * above + system[second] * below)
    return result


def _solvable_equation(system: _System) -> tuple[int, _Key] | None:
    """A variable, and a row that holds with equality and has that variable with factor one."""
    for key, constant in system.items():
        if system.get(_negated(key)) == -constant:
            for variable, factor in key:
                if factor == 1:
                    return variable, key
    return None
