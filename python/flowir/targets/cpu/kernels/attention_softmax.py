"""The softmax of an attention, over one row of scores in scratch."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from flowir.kernel.arithmetic import same
from flowir.kernel.index import Index, Indices
from flowir.kernel.tensors import Attention, Buffer
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.polynomials import larger, softmax_weight
from flowir.targets.cpu.kernels.vectors import fold_vectors, reduce_lanes


def add(left: ir.Value, right: ir.Value) -> ir.Value:
    return same("arith.addf", left, right)


def zero_if_hidden(e: CpuEmitter, top: ir.Value) -> ir.Value:
    """With this for its maximum, a row of `-inf` gets weights of zero and not NaN."""
    is_hidden = arith.cmpf(arith.CmpFPredicate.OEQ, top, e.constant(-math.inf, top.type))
    return same("arith.select", is_hidden, e.constant(0, top.type), top)


def reciprocal_or_zero(e: CpuEmitter, total: ir.Value) -> ir.Value:
    zero = e.constant(0, total.type)
    inverse = same("arith.divf", e.constant(1, total.type), total)
    return same("arith.select", arith.cmpf(arith.CmpFPredicate.OEQ, total, zero), zero, inverse)


def weight(e: CpuEmitter, score: ir.Value, top: ir.Value) -> ir.Value:
    shifted = same("arith.subf", score, e.spread(top))
    is_single = isinstance(top.type, ir.F32Type)
    return softmax_weight(e, shifted, False) if is_single else same("math.exp", shifted)


@dataclass(frozen=True)
class ScoreRow:
    """`count` scores of the keys from `first` on, at `scores[*slot]`, padded to whole vectors."""

    e: CpuEmitter
    stage: Attention
    scores: Buffer
    slot: Indices
    first: Index
    count: Index
    width: int

    def bias(self, query: Indices) -> ir.Value:
        """Apply the scale, the cap and the mask. Gives the maximum, which loses a NaN."""
        e, stage, element = self.e, self.stage, self.scores.element

        def step(key: Index, score: ir.Value) -> ir.Value:
            scale = e.spread(e.value_as(stage.scale, element))
            if stage.mask is None:
                return e.capped(same("arith.mulf", score, scale), stage.softcap)
            mask = e.spread(e.value_as(stage.mask.at((*query, self.first + key)), element))
            if stage.softcap is None:
                return e.multiply_add(score, scale, mask)
            return add(e.capped(same("arith.mulf", score, scale), stage.softcap), mask)

        return self._update(-math.inf, step, larger)

    def weigh(self, top: ir.Value) -> ir.Value:
        """Turn scores into weights. Gives their sum, in which a NaN shows again."""
        return self._update(0, lambda _, score: weight(self.e, score, top), add)

    def _update(
        self,
        start: float,
        step: Callable[[Index, ir.Value], ir.Value],
        combine: Callable[[ir.Value, ir.Value], ir.Value],
    ) -> ir.Value:
        e, scores = self.e, self.scores

        def update(key: Index) -> ir.Value:
            offset = scores.offset((*self.slot, key))
            value = step(key, e.load(scores, offset))
            with e.scope():
                e.mask = None  # The padding spares the last vector a masked store.
                e.store(scores, offset, value)
            return value

        initial = [e.constant(start, ir.VectorType.get([self.width], scores.element))]
        (lanes,) = fold_vectors(
            e, self.count, self.width, initial, lambda key, held: [combine(update(key), held[0])]
        )
        return reduce_lanes(lanes, combine)
