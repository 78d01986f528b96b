"""Reductions that several threads can share: how each starts, takes a term, and merges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import arith

from flowir.kernel.analysis import fold_terms, identity
from flowir.kernel.arithmetic import converted, same, widened
from flowir.kernel.emit import Values
from flowir.kernel.expr import Accumulator, Apply, Expr, find
from flowir.kernel.index import Index, Indices, delinearize, loop_index, product
from flowir.kernel.loops import branch, fold, fold_nest
from flowir.kernel.tensors import Reduction
from flowir.targets.cuda.kernels.emitter import DeviceEmitter

Merge = Callable[[Values, Values], Values]
Across = Callable[[Values, Merge], Values]

_F, _I = arith.CmpFPredicate, arith.CmpIPredicate
_ABOVE = {
    "arith.cmpf": (_F.OGT, _F.OGE, _F.UGT, _F.UGE),
    "arith.cmpi": (_I.sgt, _I.sge, _I.ugt, _I.uge),
}
_BELOW = {
    "arith.cmpf": (_F.OLT, _F.OLE, _F.ULT, _F.ULE),
    "arith.cmpi": (_I.slt, _I.sle, _I.ult, _I.ule),
}


def fold_in_order(e: DeviceEmitter, stage: Reduction, row: Indices) -> Values:
    """A row of any reduction, by one thread, exactly as the source has it."""

    def step(at: Indices, held: Values) -> Values:
        with e.scope(dict(zip(stage.accumulators(row), held))):
            return [e.value(next_value) for next_value in stage.step(row, at)]

    return fold_nest(e, stage.depth, [e.value(start) for start in stage.starts(row)], step)


@dataclass
class Fold:
    """Results that are each an associative op over terms. A state is a list of values."""

    e: DeviceEmitter
    stage: Reduction
    row: Indices

    def __post_init__(self) -> None:
        self.depth = product(self.stage.depth)

    def _folded(self, position: Index) -> list[tuple[str, Expr]]:
        terms = fold_terms(self.stage, self.row, delinearize(position, self.stage.depth))
        assert terms is not None
        return terms

    def terms(self, position: Index) -> list[Expr]:
        return [term for _, term in self._folded(position)]

    def start(self) -> Values:
        folded = self._folded(loop_index(self.depth))
        self._combiners = [name for name, _ in folded]
        types = [widened(term.type) if name == "arith.addf" else term.type for name, term in folded]
        return [self.e.constant(identity(n, t), t) for n, t in zip(self._combiners, types)]

    def add(self, state: Values, terms: Values, position: Index) -> Values:
        return self.merge(state, [converted(term, held.type) for term, held in zip(terms, state)])

    def merge(self, left: Values, right: Values) -> Values:
        return [same(*parts) for parts in zip(self._combiners, left, right)]

    def gather(self, state: Values, across: Across) -> Values:
        """The state of the whole row, from that of each of its threads."""
        return across(state, self.merge)

    def finish(self, state: Values) -> Values:
        starts = [self.e.value(start) for start in self.stage.starts(self.row)]
        totals = self.add(state, starts, self.depth)
        return [converted(total, start.type) for total, start in zip(totals, starts)]


@dataclass(frozen=True)
class _Contest:
    """One step of an argmax or argmin: `index = wins ? here : index` and the new `best`."""

    value_number: int
    wins: Apply
    candidate: Expr
    best: Expr
    here: Expr

    @staticmethod
    def match(stage: Reduction, row: Indices, at: Indices) -> _Contest | None:
        held, steps = stage.accumulators(row), stage.step(row, at)
        for number in range(2) if len(held) == 2 else ():
            choice = steps[1 - number]
            if not isinstance(choice, Apply) or choice.name != "arith.select":
                continue
            wins, here, kept = choice.operands
            if kept is not held[1 - number] or not isinstance(wins, Apply):
                continue
            others = [operand for operand in wins.operands if operand is not held[number]]
            if wins.name in _ABOVE and len(others) == 1 and not find(Accumulator, here, *others):
                contest = _Contest(number, wins, others[0], steps[number], here)
                return contest if contest._keeps_winner(held[number]) else None
        return None

    def _keeps_winner(self, held: Expr) -> bool:
        """Whether, NaN aside, `wins` is an order and `best` is the value that it puts first."""
        predicate, best = self.wins.attributes["predicate"].value, self.best
        above = predicate in _ABOVE[self.wins.name]
        if not isinstance(best, Apply) or not (above or predicate in _BELOW[self.wins.name]):
            return False
        if best.name == "arith.select":
            return best.operands == (self.wins, self.candidate, held)
        end = "max" if above == (self.wins.operands[0] is self.candidate) else "min"
        kinds: Sequence[str] = ("imumf", "numf")
        if self.wins.name == "arith.cmpi":
            kinds = ("ui",) if _I(predicate).name.startswith("u") else ("si",)
        names = [f"arith.{end}{kind}" for kind in kinds]
        return best.name in names and set(best.operands) == {self.candidate, held}


class ArgFold(Fold):
    """An argmax or argmin. A state is the winner's position or -1, its value, and "saw a NaN".

    Two states merge by the source's own ops, the later one as the candidate, so ties go the same
    way as in order. What a NaN does depends on the order, so such a row is done again in order.
    """

    def _contest(self, position: Index) -> _Contest:
        contest = _Contest.match(self.stage, self.row, delinearize(position, self.stage.depth))
        assert contest is not None
        return contest

    def terms(self, position: Index) -> list[Expr]:
        return [self._contest(position).candidate]

    def start(self) -> Values:
        self._probe = self._contest(loop_index(self.depth))
        fits = self.depth.constant is not None and self.depth.constant < 2**31
        self._position_type = ir.IntegerType.get_signless(32 if fits else 64)
        best = self.e.value(self.stage.starts(self.row)[self._probe.value_number])
        return [self.e.constant(-1, self._position_type), best, *self._nan_flag(best)]

    def _nan_flag(self, value: ir.Value) -> Values:
        return [arith.cmpf(_F.UNO, value, value)] if isinstance(value.type, ir.FloatType) else []

    def _challenge(self, held: Values, later: Values) -> list[ir.Value]:
        probe = self._probe
        accumulator = self.stage.accumulators(self.row)[probe.value_number]
        with self.e.scope({probe.candidate: later[1], accumulator: held[1]}):
            wins, best = self.e.value(probe.wins), self.e.value(probe.best)
        return [same("arith.select", wins, later[0], held[0]), best]

    def add(self, state: Values, terms: Values, position: Index) -> Values:
        here = arith.index_cast(self._position_type, self.e.index(position))
        flags = map(partial(same, "arith.ori"), state[2:], self._nan_flag(terms[0]))
        return [*self._challenge(state, [here, terms[0]]), *flags]

    def gather(self, state: Values, across: Across) -> Values:
        def step(position: Index, held: Values) -> Values:
            return self.add(held, [self.e.value(self.terms(position)[0])], position)

        def again() -> Values:
            return fold(self.e, self.depth, self.start()[:2], step)

        pair = state[:2]
        if state[2:]:
            (saw_nan,) = across(state[2:], lambda a, b: [same("arith.ori", a[0], b[0])])
            pair = branch(self.e, saw_nan, again, lambda: state[:2], [v.type for v in pair])
        return across(pair, self.merge)

    def merge(self, left: Values, right: Values) -> Values:
        in_order = arith.cmpi(_I.slt, left[0], right[0])
        earlier = [same("arith.select", in_order, a, b) for a, b in zip(left, right)]
        later = [same("arith.select", in_order, b, a) for a, b in zip(left, right)]
        return self._challenge(earlier, later)

    def finish(self, state: Values) -> Values:
        e, number = self.e, self._probe.value_number
        start = self.stage.starts(self.row)[1 - number]

        def winner() -> Values:
            position = e.bind(arith.index_cast(e.index_type, state[0]), self.depth)
            return [e.value(self._contest(position).here)]

        found = arith.cmpi(_I.sge, state[0], e.constant(0, self._position_type))
        (index,) = branch(e, found, winner, lambda: [e.value(start)], [start.type])
        return [index, state[1]] if number else [state[1], index]


def fold_class(stage: Reduction) -> type[Fold] | None:
    """The way to share a reduction among threads, if there is one."""
    row, at = tuple(map(loop_index, stage.rows)), tuple(map(loop_index, stage.depth))
    if fold_terms(stage, row, at) is not None:
        return Fold
    return ArgFold if _Contest.match(stage, row, at) else None
