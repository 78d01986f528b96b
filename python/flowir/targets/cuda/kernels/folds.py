"""Reductions that several threads can share: how each starts, takes a term, and merges."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import arith

from flowir.kernel.analysis import fold_terms, identity
from flowir.kernel.arithmetic import Values, converted, same, widened
from flowir.kernel.expr import Expr
from flowir.kernel.index import Index, Indices, delinearize, loop_index, product
from flowir.kernel.loops import branch, fold, fold_nest
from flowir.kernel.search import Search
from flowir.kernel.tensors import Reduction
from flowir.targets.cuda.kernels.emitter import DeviceEmitter

Merge = Callable[[Values, Values], Values]
Across = Callable[[Values, Merge], Values]

_F, _I = arith.CmpFPredicate, arith.CmpIPredicate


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

    def finish(self, state: Values, starts: Values) -> Values:
        totals = self.add(state, starts, self.depth)
        return [converted(total, start.type) for total, start in zip(totals, starts)]


class ArgFold(Fold):
    """An argmax or argmin. A state is the winner's position or -1, its value, and "saw a NaN".

    Two states merge by the source's own ops, the later one as the candidate, so ties go the same
    way as in order. What a NaN does depends on the order, so such a row is done again in order.
    """

    def _search(self, position: Index) -> Search:
        search = Search.of(self.stage, self.row, delinearize(position, self.stage.depth))
        assert search is not None
        return search

    def terms(self, position: Index) -> list[Expr]:
        return [self._search(position).candidate]

    def start(self) -> Values:
        self._probe = self._search(loop_index(self.depth))
        fits = self.depth.constant is not None and self.depth.constant < 2**31
        self._position_type = ir.IntegerType.get_signless(32 if fits else 64)
        best = self.e.value(self._probe.reordered(self.stage.starts(self.row))[1])
        return [self.e.constant(-1, self._position_type), best, *self._nan_flag(best)]

    def _nan_flag(self, value: ir.Value) -> Values:
        return [arith.cmpf(_F.UNO, value, value)] if isinstance(value.type, ir.FloatType) else []

    def _challenge(self, held: Values, later: Values) -> list[ir.Value]:
        probe = self._probe
        _, accumulator = probe.reordered(self.stage.accumulators(self.row))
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

    def finish(self, state: Values, starts: Values) -> Values:
        e, (start, _) = self.e, self._probe.reordered(starts)

        def winner() -> Values:
            position = e.bind(arith.index_cast(e.index_type, state[0]), self.depth)
            return [e.value(self._search(position).position)]

        found = arith.cmpi(_I.sge, state[0], e.constant(0, self._position_type))
        (index,) = branch(e, found, winner, lambda: [start], [start.type])
        return self._probe.reordered([index, state[1]])


def fold_class(stage: Reduction) -> type[Fold] | None:
    """The way to share a reduction among threads, if there is one."""
    row, at = stage.probe()
    if fold_terms(stage, row, at) is not None:
        return Fold
    return ArgFold if Search.of(stage, row, at) else None
