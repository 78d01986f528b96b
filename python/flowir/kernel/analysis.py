"""Recognize what a reduction is: a plain fold, a contraction, or neither."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from flowir.analysis.contractions import factors_of, roles_of
from flowir.kernel.expr import Accumulator, Apply, Checked, Element, Expr, Tensor, find
from flowir.kernel.index import ZERO, Index, Indices, delinearize, product
from flowir.kernel.tensors import Computed, Reduction, StageResult

INTEGER_EXTREMES = frozenset(f"arith.{name}" for name in ("maxsi", "minsi", "maxui", "minui"))
ASSOCIATIVE = INTEGER_EXTREMES | frozenset(
    f"arith.{name}"
    for name in "addf mulf maximumf minimumf maxnumf minnumf addi muli andi ori xori".split()
)


def identity(combiner: str, type: ir.Type) -> float:
    """The value that an associative op leaves others unchanged by."""
    name = combiner.removeprefix("arith.")
    if name in ("maxsi", "minsi"):
        limit = 1 << (getattr(type, "width", 64) - 1)
        return -limit if name == "maxsi" else limit - 1
    infinity, nan = float("inf"), float("nan")
    floats = {"addf": -0.0, "mulf": 1.0, "maximumf": -infinity, "minimumf": infinity}
    return {**floats, "maxnumf": nan, "minnumf": nan, "muli": 1, "andi": -1, "minui": -1}.get(
        name, 0
    )


def fold_terms(stage: Reduction, row: Indices, at: Indices) -> list[tuple[str, Expr]] | None:
    """For each result, an associative op and the term that it folds in. None if order matters."""
    terms = []
    for accumulator, step in zip(stage.accumulators(row), stage.step(row, at)):
        if not isinstance(step, Apply) or step.name not in ASSOCIATIVE:
            return None
        others = [operand for operand in step.operands if operand is not accumulator]
        if len(others) != 1 or find(Accumulator, others[0]):
            return None
        terms.append((step.name, others[0]))
    return terms


def stage_reads(*roots: Expr) -> list[Element]:
    """The elements of stages' results that expressions read."""
    return [read for read in find(Element, *roots) if isinstance(read.tensor, StageResult)]


def carried_indices(tensor: Tensor, source: Tensor, indices: Indices) -> Indices | None:
    """Where an element of `source` ends up in `tensor`, if they correspond one to one."""
    if tensor is source:
        return indices
    for operand, forward in tensor.carries if isinstance(tensor, Computed) else ():
        inner = carried_indices(operand, source, indices)
        if inner is not None:
            return forward(inner)
    return None


def placed_in(tensor: Tensor, source: Tensor, indices: Indices) -> Indices:
    """`carried_indices`, where they are known to exist."""
    carried = carried_indices(tensor, source, indices)
    assert carried is not None
    return carried


def is_epilogue(tensor: Tensor, result: StageResult) -> bool:
    """Whether each element of `tensor` needs just its own element of `result`."""
    indices = result.probe()
    carried = carried_indices(tensor, result, indices)
    if carried is None:
        return False
    if all(read.indices == indices for read in _reads_of(result, tensor.at(carried))):
        return True
    # The algebra may not cancel a chain of reshapes, though it cancels each of them.
    for operand, forward in tensor.carries if isinstance(tensor, Computed) else ():
        at = operand.probe()
        if carried_indices(operand, result, indices) is not None:
            reads = _reads_of(result, tensor.at(forward(at)))
            return reads <= _reads_of(result, operand.at(at)) and is_epilogue(operand, result)
    return False


def _reads_of(result: StageResult, expr: Expr) -> set[Element]:
    return {read for read in stage_reads(expr) if read.tensor is result}


@dataclass(frozen=True)
class Contraction:
    """`init + sum over k of left(b, m, k) * right(b, k, n)`. Convolutions are contractions too.

    `batch`, `m` and `n` list the stage's parallel loops. Each group is addressed by one flat index.
    """

    stage: Reduction
    batch: tuple[int, ...]
    m: tuple[int, ...]
    n: tuple[int, ...]
    swapped: bool = False

    @staticmethod
    def match(stage: Reduction) -> Contraction | None:
        row, at = stage.probe()
        factors = summed_factors(stage, row, at)
        if not factors or any(find(kind, *factors) for kind in (Accumulator, Checked)):
            return None
        left, right = (
            [loop for loop, index in enumerate(row) if index.variable in factor.variables]
            for factor in factors
        )
        roles = roles_of(range(len(row)), left, right)
        return None if roles is None else Contraction(stage, *roles)

    def transposed(self) -> Contraction:
        """The same product with its factors exchanged."""
        return Contraction(self.stage, self.batch, self.n, self.m, not self.swapped)

    def extent(self, loops: Sequence[int]) -> Index:
        return product(self.stage.rows[loop] for loop in loops)

    def row(self, b: Index, m: Index, n: Index) -> Indices:
        """The stage's parallel loops at three flat indices."""
        row = [ZERO] * len(self.stage.rows)
        for loops, flat in ((self.batch, b), (self.m, m), (self.n, n)):
            for loop, index in zip(loops, delinearize(flat, [self.stage.rows[i] for i in loops])):
                row[loop] = index
        return tuple(row)

    def left(self, b: Index, m: Index, k: Indices) -> Expr:
        """`k` has one index for each of `stage.depth`."""
        return summed_factors(self.stage, self.row(b, m, ZERO), k)[int(self.swapped)]

    def right(self, b: Index, k: Indices, n: Index) -> Expr:
        return summed_factors(self.stage, self.row(b, ZERO, n), k)[int(not self.swapped)]


def summed_factors(stage: Reduction, row: Indices, at: Indices) -> Sequence[Expr]:
    step, *others = stage.step(row, at)
    return () if others else factors_of(step, stage.accumulators(row)[0], definition)


def definition(expr: Expr) -> tuple[str | None, Sequence[Expr]]:
    return (expr.name if isinstance(expr, Apply) else None), expr.operands
