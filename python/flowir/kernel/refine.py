"""Cut loops where an index divides them, so that the parts have strides."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from flowir.kernel.expr import Expr, Load, find
from flowir.kernel.index import Index, Indices, Quotient, Var, linearize, loop_index
from flowir.symbolic.polynomial import exact_quotient

_MOST_CUTS = 6


@dataclass(frozen=True)
class Refinement:
    """For each loop, the extents of its parts, outermost first."""

    parts: list[list[Index]]

    @staticmethod
    def of(extents: Sequence[Index], exprs_at: Callable[[Indices], Sequence[Expr]]) -> Refinement:
        refinement = Refinement([[extent] for extent in extents])
        for _ in range(_MOST_CUTS):
            probe = tuple(map(loop_index, refinement.extents))
            loads = find(Load, *exprs_at(refinement.joined(probe)))
            cuts = (cut for load in loads for cut in _cuts(load.offset))
            cut = next((cut for cut in cuts if Index.of(cut[0]) in probe), None)
            if cut is None:
                break
            refinement = refinement._cut(probe.index(Index.of(cut[0])), cut[1:])
        return refinement

    @property
    def extents(self) -> Indices:
        return tuple(extent for part in self.parts for extent in part)

    def joined(self, indices: Sequence[Index]) -> Indices:
        """The original loops, at one index for each part."""
        waiting = iter(indices)
        return tuple(linearize([next(waiting) for _ in part], part) for part in self.parts)

    def _cut(self, number: int, halves: Sequence[Index]) -> Refinement:
        parts = []
        for part in self.parts:
            is_here = 0 <= number < len(part)
            parts.append([*part[:number], *halves, *part[number + 1 :]] if is_here else part)
            number -= len(part)
        return Refinement(parts)


def _cuts(index: Index) -> Iterator[tuple[Var, Index, Index]]:
    """Loop variables, each with an outer and an inner extent that would spare a division."""
    for atom in index.atoms():
        if not isinstance(atom, Quotient):
            continue
        yield from _cuts(atom.dividend)
        for variable in atom.dividend.atoms():
            if not isinstance(variable, Var) or variable.extent is None:
                continue
            stride = atom.dividend.stride(variable)
            inner = None if stride is None else exact_quotient(atom.divisor, stride)
            outer = None if inner is None else exact_quotient(variable.extent, inner)
            if isinstance(inner, Index) and isinstance(outer, Index) and 1 not in (inner, outer):
                if inner.is_natural():
                    yield variable, outer, inner
