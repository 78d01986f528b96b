"""Cut a few very long rows into pieces, so that more than a few blocks work on them."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from flowir.kernel.analysis import fold_terms, identity, stage_reads
from flowir.kernel.arithmetic import widened
from flowir.kernel.expr import Apply, Constant, Expr, guarded
from flowir.kernel.index import Index, Indices, delinearize, linearize, loop_index, product
from flowir.kernel.tensors import Computed, Reduction, Stage, StageResult

_FEW_ROWS = 64
_PIECE = 8192
_LONG = 8 * _PIECE


def split_long_reductions(stages: Sequence[Stage]) -> tuple[list[Stage], list[Stage]]:
    """New stages that reduce pieces of rows, and `stages`, changed to reduce those results."""
    early = [_split(stage) for stage in stages if isinstance(stage, Reduction)]
    return [stage for stage in early if stage], list(stages)


def _split(stage: Reduction) -> Reduction | None:
    rows, depth = product(stage.rows).constant, product(stage.depth)
    is_long = depth.constant >= _LONG if depth.constant is not None else rows == 1
    terms = fold_terms(
        stage, *(tuple(map(loop_index, loops)) for loops in (stage.rows, stage.depth))
    )
    if not rows or rows > _FEW_ROWS or not is_long or not terms:
        return None
    # A partial sum in a narrow type would lose what the whole one keeps.
    is_rounded = any(name == "arith.addf" and widened(t.type) != t.type for name, t in terms)
    if is_rounded or stage_reads(*(term for _, term in terms)):
        return None
    combiners = [name for name, _ in terms]
    neutrals = [_constant(identity(name, term.type), term.type) for name, term in terms]
    whole = Reduction(stage.rows, stage.depth, stage.placements, stage.inits, stage.body)
    whole.results = stage.results

    def combine(held: Sequence[Expr], values: Sequence[Expr]) -> list[Expr]:
        return [Apply(name, a.type, (a, b)) for name, a, b in zip(combiners, held, values)]

    def reduce_piece(row: Indices, at: Indices, held: Sequence[Expr]) -> list[Expr]:
        position = linearize((row[-1], *at), (shape[-1], Index.of(_PIECE)))
        found = fold_terms(whole, row[:-1], delinearize(position, whole.depth)) or []
        margin = [depth - 1 - position]
        return combine(held, [guarded(margin, t, n) for (_, t), n in zip(found, neutrals)])

    shape = (*stage.rows, depth.ceildiv(_PIECE))
    inits = [Computed(shape, n.type, lambda _, n=n: n) for n in neutrals]  # type: ignore[misc]
    placement: tuple[int | None, ...] = tuple(range(len(shape)))
    pieces = Reduction(
        shape, (Index.of(_PIECE),), [placement] * len(inits), list(inits), reduce_piece
    )
    pieces.results = [StageResult(pieces, shape, init.element) for init in inits]
    stage.depth = shape[-1:]
    stage.body = lambda row, at, held: combine(held, [r.at(row + at) for r in pieces.results])
    return pieces


def _constant(value: float, type: ir.Type) -> Expr:
    kind = ir.FloatAttr if isinstance(type, ir.FloatType) else ir.IntegerAttr
    return Constant(kind.get(type, value))
