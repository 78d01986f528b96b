"""Cut a few long rows into segments, so that their reduction can use all lanes and threads."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from flowir.kernel.analysis import fold_terms, identity, stage_reads
from flowir.kernel.arithmetic import same
from flowir.kernel.expr import Accumulator, Apply, Constant, Element, Expr, Load, Tensor, find
from flowir.kernel.index import ZERO, Index, Indices, delinearize, loop_index, product
from flowir.kernel.tensors import Buffer, Computed, Reduction, Stage, Step
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.nests import store_rows
from flowir.targets.cpu.kernels.vectors import mergeable

Starts = Callable[[Indices], Sequence[Expr]]
_LONG_FOLD, _LONG_SEARCH = 1 << 17, 1 << 12
_KEEPS = {"g": ("arith.maximumf", "arith.maxnumf"), "l": ("arith.minimumf", "arith.minnumf")}


def _constant(number: float, type: ir.Type) -> Expr:
    kind = ir.FloatAttr if isinstance(type, ir.FloatType) else ir.IntegerAttr
    return Constant(kind.get(type, number))


def _apply(name: str, *operands: Expr) -> Expr:
    return Apply(f"arith.{name}", operands[-1].type, operands)


def _is_nan(value: Expr) -> Expr:
    boolean = ir.IntegerType.get_signless(1)
    if not isinstance(value.type, ir.FloatType):
        return _constant(0, boolean)
    unordered = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), int(arith.CmpFPredicate.UNO))
    return Apply("arith.cmpf", boolean, (value, value), (("predicate", unordered),))


def _replaced(expr: Expr, parts: Mapping[Expr, Expr]) -> Expr:
    if expr in parts or not isinstance(expr, Apply):
        return parts.get(expr, expr)
    operands = tuple(_replaced(operand, parts) for operand in expr.operands)
    return Apply(expr.name, expr.type, operands, tuple(expr.attributes.items()))


@dataclass(frozen=True)
class _Search:
    """One step of an argmax or argmin whose comparison is an order on all numbers but NaN."""

    candidate: Expr
    position: Expr
    wins: Expr
    best: Expr

    @staticmethod
    def match(steps: Sequence[Expr], held: Sequence[Expr]) -> _Search | None:
        match steps:
            case [Apply(name="arith.select", operands=(Apply() as wins, position, kept)), best]:
                pass
            case _:
                return None
        others = [operand for operand in wins.operands if operand is not held[1]]
        is_comparison = wins.name in ("arith.cmpf", "arith.cmpi") and len(others) == 1
        if not is_comparison or kept is not held[0] or find(Accumulator, position, *others):
            return None
        predicates = arith.CmpFPredicate if wins.name == "arith.cmpf" else arith.CmpIPredicate
        sign, order, *_ = predicates(wins.attributes["predicate"].value).name.lower()
        if order not in _KEEPS:
            return None
        if wins.operands[0] is held[1]:
            order = "l" if order == "g" else "g"
        keeps = (*_KEEPS[order], f"arith.{'max' if order == 'g' else 'min'}{sign}i")
        is_extreme = isinstance(best, Apply) and best.name in keeps
        if best is not _apply("select", wins, others[0], held[1]) and not (
            is_extreme and set(best.operands) == {others[0], held[1]}
        ):
            return None
        return _Search(others[0], position, wins, best)


@dataclass
class SplitReduction:
    e: CpuEmitter
    stage: Reduction
    combiners: list[str] | None
    """None for a search."""

    @staticmethod
    def match(e: CpuEmitter, stage: Stage) -> SplitReduction | None:
        if not isinstance(stage, Reduction):
            return None
        rows, length = product(stage.rows).constant, product(stage.depth).constant
        if not rows or rows >= e.machine.lanes or (length or _LONG_SEARCH) < _LONG_SEARCH:
            return None
        row, at = tuple(map(loop_index, stage.rows)), tuple(map(loop_index, stage.depth))
        if any(read.tensor not in e.buffers for read in stage_reads(*stage.exprs())):
            return None
        if mergeable(stage.depth, lambda at: stage.step(row, at)) != len(stage.depth):
            return None
        terms = fold_terms(stage, row, at)
        if terms is not None:
            is_worth_it = rows < e.machine.threads and (length or 0) >= _LONG_FOLD
            return SplitReduction(e, stage, [name for name, _ in terms]) if is_worth_it else None
        search = _Search.match(stage.step(row, at), stage.accumulators(row))
        return SplitReduction(e, stage, None) if search and length != 0 else None

    def emit(self, buffers: Sequence[Tensor]) -> None:
        """Leave the reduction's results in `buffers`."""
        e, stage = self.e, self.stage
        self.segments = Index.of(e.machine.lanes * max(2, e.machine.threads))
        total = product(stage.depth)
        self.length = total // self.segments
        done = self.length * self.segments
        if self.combiners is not None:
            inits = self._fold_segments(self.combiners)
        else:
            inits, done = self._search_segments(done)

        def rest(row: Indices, at: Indices, held: Sequence[Expr]) -> Sequence[Expr]:
            return self._step(row, done + at[0], held)

        last = Reduction.with_results(stage.rows, (total - done,), stage.placements, inits, rest)
        for result, buffer in zip(last.results, buffers):
            store_rows(e, [result], [buffer])

    def _step(self, row: Indices, position: Index, held: Sequence[Expr]) -> Sequence[Expr]:
        return self.stage.body(row, delinearize(position, self.stage.depth), held)

    def _stored(self, rows: Indices, depth: Indices, starts: Starts, body: Step) -> list[Buffer]:
        """The results of a reduction that has one dimension for each parallel loop."""
        inits: list[Tensor] = [
            Computed(rows, start.type, lambda row, n=n: starts(row)[n])  # type: ignore[misc]
            for n, start in enumerate(starts(tuple(map(loop_index, rows))))
        ]
        placement: tuple[int | None, ...] = tuple(range(len(rows)))
        stage = Reduction.with_results(rows, depth, [placement] * len(inits), inits, body)
        buffers = [self.e.new_buffer(rows, init.element) for init in inits]
        store_rows(self.e, stage.results, buffers)
        return buffers

    def _as_inits(self, values: Starts) -> list[Tensor]:
        """Tensors shaped like the results, from a function of the row."""
        stage = self.stage

        def init(number: int) -> Tensor:
            result = stage.results[number]
            row_of = lambda at: stage.row_of(Element(result, at))  # noqa: E731
            return Computed(result.shape, result.element, lambda at: values(row_of(at))[number])

        return [init(number) for number in range(len(stage.results))]

    def _fold_segments(self, combiners: list[str]) -> list[Tensor]:
        stage = self.stage
        units = [
            _constant(identity(c, r.element), r.element) for c, r in zip(combiners, stage.results)
        ]
        parts = self._stored(
            (*stage.rows, self.segments),
            (self.length,),
            lambda row: units,
            lambda row, at, held: self._step(row[:-1], row[-1] * self.length + at[0], held),
        )

        def combine(row: Indices, at: Indices, held: Sequence[Expr]) -> list[Expr]:
            operands = zip(combiners, parts, held)
            return [Apply(name, old.type, (part.at(row + at), old)) for name, part, old in operands]

        totals = self._stored(stage.rows, (self.segments,), stage.starts, combine)
        return self._as_inits(lambda row: [total.at(row) for total in totals])

    def _search_segments(self, done: Index) -> tuple[list[Tensor], Index]:
        """The state after the segments, and where to go on: from the start, if any held a NaN."""
        e, stage, false = self.e, self.stage, _constant(0, ir.IntegerType.get_signless(1))

        def search(row: Indices, position: Index, held: Sequence[Expr]) -> _Search:
            found = _Search.match(self._step(row, position, held[:2]), held)
            assert found is not None
            return found

        def scan(row: Indices, at: Indices, held: Sequence[Expr]) -> list[Expr]:
            step = search(row[:-1], row[-1] * self.length + at[0], held)
            index = _apply("select", step.wins, step.position, held[0])
            has_nan = _apply("ori", _is_nan(step.candidate), held[3])
            return [index, step.best, _apply("ori", step.wins, held[2]), has_nan]

        def starts(row: Indices) -> list[Expr]:
            index, best = stage.starts(row[:-1])
            return [index, best, false, _is_nan(best)]

        shape = (*stage.rows, self.segments)
        indices, bests, won, nans = self._stored(shape, (self.length,), starts, scan)

        def combine(row: Indices, at: Indices, held: Sequence[Expr]) -> list[Expr]:
            step = search(row, loop_index(product(stage.depth)), held)
            winner = {step.candidate: bests.at(row + at)}
            wins = _apply("andi", _replaced(step.wins, winner), won.at(row + at))
            best = _replaced(step.best, {**winner, step.wins: wins})
            return [_apply("select", wins, indices.at(row + at), held[0]), best]

        totals = self._stored(stage.rows, (self.segments,), stage.starts, combine)
        (any_nan,) = self._stored(
            (),
            (nans.size,),
            lambda row: [false],
            lambda _, at, held: [_apply("ori", Load(nans, at[0]), held[0])],
        )
        again = any_nan.at(())

        def state(row: Indices) -> list[Expr]:
            return [
                _apply("select", again, start, total.at(row))
                for start, total in zip(stage.starts(row), totals)
            ]

        resume = same("arith.select", e.value(again), e.index(ZERO), e.index(done))
        return self._as_inits(state), e.bind(resume)
