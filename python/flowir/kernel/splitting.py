"""Cut a few long rows into segments, so that their reduction has work for many lanes or threads.

A first reduction takes each segment as a row of its own, and a second merges what it leaves.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from mlir import ir
from mlir.dialects import arith

from flowir.kernel.analysis import fold_terms, identity
from flowir.kernel.arithmetic import widened
from flowir.kernel.expr import Apply, Expr, Load, Tensor, compared, constant, guarded
from flowir.kernel.index import Index, Indices, delinearize, loop_index, product
from flowir.kernel.search import Search
from flowir.kernel.tensors import Computed, Reduction, Step


@dataclass(frozen=True)
class LongRows:
    """A target's measure of which reductions have too few rows for their length."""

    most_rows: int
    shortest: int
    most_dynamic_rows: int
    """For rows whose length is only known at run time."""

    def _includes(self, stage: Reduction) -> bool:
        rows, length = product(stage.rows).constant or 0, product(stage.depth).constant
        if length is None:
            return 0 < rows <= self.most_dynamic_rows
        return 0 < rows <= self.most_rows and length >= self.shortest

    def has_fold(self, stage: Reduction) -> bool:
        return self._includes(stage) and fold_terms(stage, *stage.probe()) is not None

    def has_search(self, stage: Reduction) -> bool:
        return self._includes(stage) and Search.of(stage, *stage.probe()) is not None


def with_wide_sums(stage: Reduction) -> Reduction:
    """`stage`, or a copy with f32 for its narrower sums, whose parts must not be rounded."""
    folds = fold_terms(stage, *stage.probe()) or []
    types = [widened(term.type) if name == "arith.addf" else term.type for name, term in folds]
    if types == [term.type for _, term in folds]:
        return stage

    def wide(term: Expr, type: ir.Type) -> Expr:
        if term.type != type and isinstance(term, Apply) and term.name == "arith.mulf":
            return _apply("mulf", *(_in_type(factor, type) for factor in term.operands))
        return _in_type(term, type)

    def step(row: Indices, at: Indices, held: Sequence[Expr]) -> list[Expr]:
        terms = zip(fold_terms(stage, row, at) or [], held)
        return [Apply(name, old.type, (old, wide(term, old.type))) for (name, term), old in terms]

    return replace(stage, inits=list(map(tensor_in_type, stage.inits, types)), body=step)


def tensor_in_type(tensor: Tensor, type: ir.Type) -> Tensor:
    if tensor.element == type:
        return tensor
    return Computed(tensor.shape, type, lambda at: _in_type(tensor.at(at), type))


def _in_type(value: Expr, type: ir.Type) -> Expr:
    if value.type == type:
        return value
    return Apply("arith.extf" if value.type.width < type.width else "arith.truncf", type, (value,))


@dataclass(frozen=True)
class Segments:
    """The first `count * length` positions of each row. Only a fold's may pass the row's end."""

    stage: Reduction
    count: Index
    length: Index

    def step(self, row: Indices, position: Index, held: Sequence[Expr]) -> Sequence[Expr]:
        """The stage's own step, at a flat position in the row."""
        return self.stage.body(row, delinearize(position, self.stage.depth), held)

    def fold(self) -> Reduction:
        """The fold of each segment."""
        stage, total = self.stage, product(self.stage.depth)
        folds = fold_terms(stage, *stage.probe()) or []
        neutrals = [constant(identity(name, term.type), term.type) for name, term in folds]
        overhangs = not (total - self.count * self.length).is_natural()

        def step(row: Indices, at: Indices, held: Sequence[Expr]) -> list[Expr]:
            position = row[-1] * self.length + at[0]
            terms = fold_terms(stage, row[:-1], delinearize(position, stage.depth)) or []
            margins = [total - 1 - position] if overhangs else []
            return [
                Apply(name, old.type, (old, guarded(margins, term, neutral)))
                for (name, term), old, neutral in zip(terms, held, neutrals)
            ]

        rows = (*stage.rows, self.count)
        return Reduction.starting(rows, (self.length,), lambda row: neutrals, step)

    def merge_folds(self, parts: Sequence[Tensor]) -> Step:
        """The step over the segments, for the results of `fold`."""
        return merging_step(self.stage, parts)

    def _search(self, row: Indices, position: Index, held: Sequence[Expr]) -> Search:
        search = Search.match(self.step(row, position, held), held)
        assert search is not None
        return search

    def search(self) -> Reduction:
        """For each segment, the search's two results, whether any element won, and any was NaN."""
        stage, false = self.stage, constant(0, ir.IntegerType.get_signless(1))

        def starts(row: Indices) -> list[Expr]:
            own = stage.starts(row[:-1])
            any_step = self._search(row[:-1], loop_index(self.length), stage.accumulators(row[:-1]))
            return [*own, false, _is_nan(any_step.reordered(own)[1])]

        def step(row: Indices, at: Indices, held: Sequence[Expr]) -> list[Expr]:
            *own, won, has_nan = held
            position = row[-1] * self.length + at[0]
            search = self._search(row[:-1], position, own)
            has_nan = _apply("ori", _is_nan(search.candidate), has_nan)
            return [*self.step(row[:-1], position, own), _apply("ori", search.wins, won), has_nan]

        return Reduction.starting((*stage.rows, self.count), (self.length,), starts, step)

    def merge_searches(self, parts: Sequence[Tensor]) -> Step:
        """The step over the segments, for the results of `search`. It is right if none held NaN."""

        def step(row: Indices, at: Indices, held: Sequence[Expr]) -> list[Expr]:
            search = self._search(row, loop_index(product(self.stage.depth)), held)
            *own, won, _ = (part.at(row + at) for part in parts)
            (index, value), (old_index, _) = search.reordered(own), search.reordered(held)
            winner = {search.candidate: value}
            wins = _apply("andi", _replaced(search.wins, winner), won)
            best = _replaced(search.best, {**winner, search.wins: wins})
            return search.reordered([_apply("select", wins, index, old_index), best])

        return step


def merging_step(stage: Reduction, parts: Sequence[Tensor]) -> Step:
    """Folds the partial results of `stage`, whose axes are its rows and then the parts of each."""
    combiners = [name for name, _ in fold_terms(stage, *stage.probe()) or []]

    def step(row: Indices, at: Indices, held: Sequence[Expr]) -> list[Expr]:
        operands = zip(combiners, held, parts)
        return [Apply(name, old.type, (old, part.at(row + at))) for name, old, part in operands]

    return step


def any_nan(parts: Sequence[Tensor]) -> Reduction:
    """Whether the results of `Segments.search` say that any segment held a NaN."""
    flags = parts[-1]

    def step(row: Indices, at: Indices, held: Sequence[Expr]) -> list[Expr]:
        return [_apply("ori", Load(flags, at[0]), held[0])]

    return Reduction.starting((), (flags.size,), lambda row: [constant(0, flags.element)], step)


def _apply(name: str, *operands: Expr) -> Expr:
    return Apply(f"arith.{name}", operands[-1].type, operands)


def _is_nan(value: Expr) -> Expr:
    if isinstance(value.type, ir.FloatType):
        return compared(arith.CmpFPredicate.UNO, value, value)
    return constant(0, ir.IntegerType.get_signless(1))


def _replaced(expr: Expr, parts: Mapping[Expr, Expr]) -> Expr:
    if expr in parts or not isinstance(expr, Apply):
        return parts.get(expr, expr)
    operands = tuple(_replaced(operand, parts) for operand in expr.operands)
    return Apply(expr.name, expr.type, operands, tuple(expr.attributes.items()))
