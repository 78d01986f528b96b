"""The ops that `precision` applies to: products and lookups in tables, each with its rewrite."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import arith, tensor

from flowir.analysis.contractions import contraction_roles, depthwise_channel
from flowir.interpreter import Array
from flowir.ir import build, producer, replace, walk
from flowir.ir.generics import Generic, loops_in
from flowir.ir.tensor_ops import Operand, empty_like, generic, pointwise, whole
from flowir.kernel.arithmetic import converted
from flowir.passes.input.fold.evaluate import NotConstant, constant_of
from flowir.passes.input.precision import quantizing
from flowir.passes.input.precision.weights import GROUP

_FLOATS = ir.F32Type | ir.F16Type | ir.BF16Type
# A shorter depth would be mostly padding.
_SHORTEST = GROUP // 2


@dataclass(frozen=True)
class Lookup:
    """A `tensor.extract` that copies rows of a constant table."""

    op: ir.Operation
    weights: Array

    @property
    def can_group(self) -> bool:
        return bool(self.weights.shape[-1] >= _SHORTEST)

    def rewrite(self, numbers: ir.Value, scales: ir.Value | None) -> None:
        _, row, column = self.op.operands
        if scales is None:
            element = tensor.extract(numbers, [row, column])
        else:
            size = build.index(GROUP)
            group, place = arith.divui(column, size), arith.remui(column, size)
            parts = (
                tensor.extract(numbers, [row, group, place]),
                tensor.extract(scales, [row, group]),
            )
            element = quantizing.weight(*parts)
        replace(self.op, [converted(element, self.op.result.type)])


@dataclass(frozen=True)
class Product:
    op: ir.Operation
    side: int
    """The factor that is constant, if one is."""
    weights: Array | None
    """With the axis of `loop` last."""
    loop: int | None
    """The longest summed loop that has an axis to itself in both factors."""

    @property
    def can_group(self) -> bool:
        return (
            self.weights is not None
            and self.loop is not None
            and self.weights.shape[-1] >= _SHORTEST
        )

    def rewrite(self, numbers: ir.Value | None, scales: ir.Value | None) -> None:
        product = Generic(self.op)
        other, count = 1 - self.side, product.loop_count + (scales is not None)
        left = product.inputs[other]

        def moved(number: int) -> Sequence[ir.AffineExpr]:
            """The indices with that of `loop` last, and then the place in a group."""
            pairs = zip(product.subscripts[number], product.loops[number])
            ordered = sorted(pairs, key=lambda pair: pair[1] == self.loop and self.loop is not None)
            return [
                *(index for index, _ in ordered),
                *map(ir.AffineDimExpr.get, range(product.loop_count, count)),
            ]

        if numbers is None:
            factors = [(_rounded(product.inputs[n]), product.subscripts[n]) for n in (0, 1)]
        elif scales is None:
            factors = [(_rounded(left), product.subscripts[other]), (numbers, moved(self.side))]
        else:
            left = quantizing.requantized(left, product.loops[other].index(self.loop))
            right = quantizing.dequantized_weights(numbers, scales)
            factors = [(left, moved(other)), (right, moved(self.side))]
        operands = [(value, ir.AffineMap.get(count, 0, list(at))) for value, at in factors]
        result = ir.AffineMap.get(count, 0, product.subscripts[2])
        replace(self.op, [_summed(operands, product.inits[0], result)])


def _converted(value: ir.Value, element: ir.Type) -> ir.Value:
    if value.type.element_type == element:
        return value
    return pointwise([whole(value)], empty_like(value, element), lambda x: converted(x, element))


def _rounded(value: ir.Value) -> ir.Value:
    return _converted(value, ir.BF16Type.get())


def _summed(factors: Sequence[Operand], init: ir.Value, indices: ir.AffineMap) -> ir.Value:
    """`init` and the sums of products, which are made in f32."""
    single, element = ir.F32Type.get(), init.type.element_type

    def add(left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
        return arith.addf(total, arith.mulf(converted(left, single), converted(right, single)))

    return _converted(generic(factors, [(_converted(init, single), indices)], add)[0], element)


def _weights(value: ir.Value) -> Array | None:
    with suppress(NotConstant):
        if isinstance(value.type.element_type, _FLOATS) and (array := constant_of(value)).size:
            return array
    return None


def _product(op: ir.Operation) -> Product | None:
    view = Generic(op)
    if not op.results or not contraction_roles(view) or depthwise_channel(view) is not None:
        return None
    if not all(isinstance(getattr(v.type, "element_type", None), _FLOATS) for v in view.operands):
        return None
    if "arith.truncf" in view.names:
        return None
    side = 0 if _weights(view.inputs[1]) is None else 1
    weights = _weights(view.inputs[side])

    def has_own_axis(loop: int, number: int) -> bool:
        axes = [axis for axis, at in enumerate(view.subscripts[number]) if loop in loops_in(at)]
        return (
            len(axes) == 1
            and view.loops[number][axes[0]] == loop
            and view.shapes[number][axes[0]] > 0
        )

    loops = [loop for loop in view.reduced if has_own_axis(loop, 0) and has_own_axis(loop, 1)]
    if weights is None or not loops:
        return Product(op, side, weights, None)
    axis = max(map(view.loops[side].index, loops), key=weights.shape.__getitem__)
    return Product(op, side, np.moveaxis(weights, axis, -1), view.loops[side][axis])


def _lookup(op: ir.Operation) -> Lookup | None:
    table, *indices = op.operands
    if len(indices) != 2 or not producer(indices[1], "linalg.index"):
        return None
    weights = _weights(table)
    return None if weights is None else Lookup(op, weights)


def find_layers(root: ir.Operation) -> list[Product | Lookup]:
    ops = walk(root, ("linalg.generic", "tensor.extract"))
    found = (_product(op) if op.name == "linalg.generic" else _lookup(op) for op in ops)
    return [layer for layer in found if layer]
