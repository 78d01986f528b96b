"""Sum long rows in blocks, since one f32 accumulator drifts and then stops growing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from flowir.kernel.arithmetic import Values, converted, element_of, same
from flowir.kernel.index import ZERO, Index, Indices, product
from flowir.kernel.loops import fold, fold_nest
from flowir.targets.cpu.kernels.emitter import CpuEmitter

# The most terms that are added in f32. The blocks' sums are added in f64.
BLOCK = 1024

Run = Callable[[Indices, Index, Index, Values], Values]
"""Folds a run of the innermost loop: from the outer indices, its first step and its length."""


def fold_in_blocks(
    e: CpuEmitter, counts: Sequence[Index], combiners: Sequence[str], initial: Values, run: Run
) -> Values:
    """Fold over nested loops. `combiners` names the op of each value, if it has just one."""
    is_sum = [
        name == "arith.addf" and isinstance(element_of(value.type), ir.F32Type)
        for name, value in zip(combiners, initial)
    ]

    def whole(outer: Indices, held: Values) -> Values:
        """The loops inside those of `outer`."""
        rest = counts[len(outer) : -1]
        return fold_nest(e, rest, held, lambda at, held: run(outer + at, ZERO, counts[-1], held))

    if not any(is_sum) or _fits(counts):
        return whole((), initial)
    cut = next(loop for loop in range(len(counts)) if _fits(counts[loop + 1 :]))
    length = BLOCK // max(1, product(counts[cut + 1 :]).constant or 0)

    def block(at: Indices, totals: Values) -> Values:
        outer, first = at[:-1], at[-1] * length
        count = e.minimum(counts[cut] - first, length, Index.of(length + 1))
        count = Index.of(length) if counts[cut] % length == 0 else count
        held = [
            e.constant(-0.0, start.type) if adds else total
            for adds, start, total in zip(is_sum, initial, totals)
        ]
        if cut == len(counts) - 1:
            parts = run(outer, first, count, held)
        else:
            parts = fold(e, count, held, lambda step, held: whole((*outer, first + step), held))
        return [
            same("arith.addf", total, wide) if adds else wide
            for adds, total, wide in zip(is_sum, totals, in_type(parts, ir.F64Type.get()))
        ]

    def in_type(values: Values, type: ir.Type) -> Values:
        return [converted(value, type) if adds else value for adds, value in zip(is_sum, values)]

    blocks = [*counts[:cut], counts[cut].ceildiv(length)]
    totals = fold_nest(e, blocks, in_type(initial, ir.F64Type.get()), block)
    return in_type(totals, ir.F32Type.get())


def _fits(counts: Sequence[Index]) -> bool:
    steps = product(counts).constant
    return steps is not None and steps <= BLOCK
