"""The run-time sizes of a kernel, and the equations between them that its ops imply."""

import math

from flowir.kernel.index import Index, Var


class SizeEquations:
    """Solves each equation for a lone variable as it comes, and drops one that has none."""

    def __init__(self) -> None:
        self.symbols: dict[tuple[int, int | None, bool], Index] = {}
        self.solved: dict[Var, Index] = {}

    def of(self, argument: int, axis: int | None, signed: bool = False) -> Index:
        """An argument's size along `axis`, or without an axis its value."""
        symbol = self.symbols.setdefault((argument, axis, signed), Index.of(Var(signed=signed)))
        return symbol.substitute(self.solved)

    def equate(self, left: Index, right: Index) -> None:
        if left == right:
            return
        left, right = left.substitute(self.solved), right.substitute(self.solved)
        common = math.gcd(*left.terms.values(), *right.terms.values()) or 1
        for unknown, value in (
            (right // common, left // common),
            (left // common, right // common),
        ):
            variable = unknown.variable
            if variable is not None and variable not in value.variables:
                self.solved = {v: i.substitute({variable: value}) for v, i in self.solved.items()}
                self.solved[variable] = value
                return
