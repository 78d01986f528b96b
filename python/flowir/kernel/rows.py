"""Find the reductions that a loop nest can compute on its way, one row at a time."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from flowir.kernel.analysis import stage_reads
from flowir.kernel.expr import Element, Expr, Guarded, Load, Tensor, find
from flowir.kernel.index import Indices, product
from flowir.kernel.tensors import Reduction, Stage, StageResult
from flowir.support.graphs import post_order

Row = tuple[Reduction, Indices]


def stage_of(read: Element) -> Stage:
    assert isinstance(read.tensor, StageResult)
    return read.tensor.stage


def needed_rows(exprs: Sequence[Expr], stored: Container[Tensor]) -> list[Row]:
    """The rows of reductions that `exprs` need and that are not `stored`, producers first."""

    def read_by(exprs: Sequence[Expr]) -> Iterator[Row]:
        for read in stage_reads(*exprs):
            stage = stage_of(read)
            if isinstance(stage, Reduction) and read.tensor not in stored:
                yield stage, stage.row_of(read)

    return post_order(read_by(exprs), lambda row: read_by(Reduction.exprs(*row)))


@dataclass(frozen=True)
class RowPlan:
    """How to compute tensors of one shape: for each point of `axes`, `rows`, then the elements."""

    probe: Indices
    axes: tuple[int, ...]
    rows: list[Row]
    """At the variables of `probe`."""


def plan_rows(values: Sequence[Tensor], stored: Container[Tensor]) -> RowPlan | Stage:
    """The plan, or else a stage that has to be stored first."""
    probe = values[0].probe()
    exprs = [value.at(probe) for value in values]
    rows = needed_rows(exprs, stored)
    groups = [exprs, *(stage.exprs(row) for stage, row in rows)]
    axes: tuple[int, ...] | None = None
    for group in groups:
        # Under a guard, or at an index from data, a row may not exist.
        conditional = stage_reads(*find(Guarded, *group))
        for read in stage_reads(*group):
            stage = stage_of(read)
            if read.tensor in stored:
                continue
            loops = {variable for variable in read.variables if variable.extent is not None}
            own = tuple(axis for axis, index in enumerate(probe) if index.variable in loops)
            axes = own if axes is None else axes
            if read.tensor in values and isinstance(stage, Reduction):
                continue
            if (
                not isinstance(stage, Reduction)
                or read in conditional
                or find(Load, read)
                or (own, len(own)) != (axes, len(loops))
                or product(values[0].shape[axis] for axis in axes) != product(stage.rows)
            ):
                return stage
    return RowPlan(probe, tuple(range(len(probe))) if axes is None else axes, rows)
