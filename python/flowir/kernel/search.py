"""Recognize an argmax or argmin, whose steps can be taken in any grouping but for NaN."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from mlir.dialects import arith

from flowir.kernel.expr import Accumulator, Apply, Expr, find
from flowir.kernel.index import Indices
from flowir.kernel.tensors import Reduction

Item = TypeVar("Item")

_F, _I = arith.CmpFPredicate, arith.CmpIPredicate
# Each comparison that is an order: whether it says "above", and the ends of its min and max ops.
_ORDERS: dict[tuple[str, int], tuple[bool, tuple[str, ...]]] = {
    (name, int(predicate)): (predicate in above, endings)
    for name, above, below, endings in [
        ("arith.cmpf", (_F.OGT, _F.OGE), (_F.OLT, _F.OLE), ("imumf", "numf")),
        ("arith.cmpf", (_F.UGT, _F.UGE), (_F.ULT, _F.ULE), ("imumf", "numf")),
        ("arith.cmpi", (_I.sgt, _I.sge), (_I.slt, _I.sle), ("si",)),
        ("arith.cmpi", (_I.ugt, _I.uge), (_I.ult, _I.ule), ("ui",)),
    ]
    for predicate in (*above, *below)
}


@dataclass(frozen=True)
class Search:
    """One step of a search: `index = wins ? position : index`, and the new `best`."""

    is_index_first: bool
    wins: Apply
    candidate: Expr
    position: Expr
    best: Expr

    @staticmethod
    def of(stage: Reduction, row: Indices, at: Indices) -> Search | None:
        return Search.match(stage.step(row, at), stage.accumulators(row))

    @staticmethod
    def match(steps: Sequence[Expr], held: Sequence[Expr]) -> Search | None:
        """`steps` are the next values of the accumulators `held`."""
        for index, value in ((0, 1), (1, 0)) if len(steps) == 2 else ():
            match steps[index]:
                case Apply(name="arith.select", operands=(Apply() as wins, position, kept)):
                    others = [operand for operand in wins.operands if operand is not held[value]]
                case _:
                    continue
            if kept is held[index] and len(others) == 1:
                search = Search(index == 0, wins, others[0], position, steps[value])
                if search._keeps_winner(held[value]) and not find(Accumulator, position, *others):
                    return search
        return None

    def _keeps_winner(self, held: Expr) -> bool:
        """Whether, NaN aside, `wins` is an order and `best` is the value that it puts first."""
        wins, best = self.wins, self.best
        predicate = wins.attributes.get("predicate")
        order = None if predicate is None else _ORDERS.get((wins.name, predicate.value))
        if order is None or not isinstance(best, Apply):
            return False
        if best.name == "arith.select":
            return best.operands == (wins, self.candidate, held)
        is_above, endings = order
        extreme = "max" if is_above == (wins.operands[0] is self.candidate) else "min"
        names = [f"arith.{extreme}{ending}" for ending in endings]
        return best.name in names and set(best.operands) == {self.candidate, held}

    def reordered(self, pair: Sequence[Item]) -> list[Item]:
        """From the order of the reduction's results to (index, best), or back."""
        return list(pair if self.is_index_first else reversed(pair))
