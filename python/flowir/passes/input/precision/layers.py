"""The ops that `precision` applies to: products and lookups in tables, each with its rewrite."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import arith, tensor

from flowir.analysis.contractions import contraction_roles, depthwise_channel, dequantization_of
from flowir.interpreter import Array
from flowir.ir import build, producer, replace, walk
from flowir.ir.generics import Generic, loops_in
from flowir.ir.slices import extract_slice, tensor_type
from flowir.ir.tensor_ops import Operand, empty_like, generic, pointwise, whole
from flowir.ir.values import DYNAMIC, is_tensor
from flowir.kernel.arithmetic import converted
from flowir.passes.input.fold.constants import tensor_constant
from flowir.passes.input.fold.evaluate import NotConstant, constant_of
from flowir.passes.input.precision import quantizing
from flowir.passes.input.precision.codes import padding, same_view
from flowir.passes.input.precision.weights import GROUP, group_sums

_FLOATS = ir.F32Type | ir.F16Type | ir.BF16Type
# A shorter depth would be mostly padding.
_SHORTEST = GROUP // 2
_MOST_CENTRED = 8
MANY_ROWS = 16
"""With fewer, the weights' bytes set a product's time."""


@dataclass(frozen=True)
class Lookup:
    """A `tensor.extract` that copies rows of a constant table."""

    op: ir.Operation
    weights: Array

    @property
    def can_group(self) -> bool:
        return bool(self.weights.shape[-1] >= _SHORTEST)

    def rewrite(self, numbers: ir.Value, scales: ir.Value | None, is_signed: bool) -> None:
        _, row, column = self.op.operands
        if scales is None:
            element = tensor.extract(numbers, [row, column])
        else:
            size = build.index(numbers.type.shape[-1])
            group, place = arith.divui(column, size), arith.remui(column, size)
            parts = (
                tensor.extract(numbers, [row, group, place]),
                tensor.extract(scales, [row, group]),
            )
            element = quantizing.weight(*parts, is_signed)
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

    @property
    def rows(self) -> int | None:
        """How many products each weight is in. None if that depends on the arguments."""
        view = Generic(self.op)
        own = view.loops_read(self.side)
        sizes = [size for loop, size in zip(view.loops[2], view.shapes[2]) if loop not in own]
        return None if DYNAMIC in sizes else math.prod(sizes)

    def rewrite(self, numbers: ir.Value | None, scales: ir.Value | None, is_signed: bool) -> None:
        if numbers is not None and scales is not None:
            weights = quantizing.dequantized_weights(numbers, scales, is_signed)
            if self.can_centre(numbers.type.shape[-1]):
                sums = group_sums(constant_of(numbers), constant_of(scales), is_signed)
                return self._multiply_centred(weights, sums, is_signed)
            return self.multiply_groups(weights, True)
        view, other = Generic(self.op), 1 - self.side
        if numbers is None:
            self._replace(view, *((_rounded(view.inputs[n]), view.subscripts[n]) for n in (0, 1)))
        else:
            left = _rounded(view.inputs[other]), view.subscripts[other]
            self._replace(view, left, (numbers, self._with_loop_last(view, self.side)))

    def multiply_groups(self, weights: ir.Value, quantizes: bool) -> None:
        """Take `weights` whose last two axes split `loop`, and split the other factor alike."""
        view, other, size = Generic(self.op), 1 - self.side, weights.type.shape[-1]
        axis, place = view.loops[other].index(self.loop), ir.AffineDimExpr.get(view.loop_count)
        if quantizes:
            left = quantizing.requantized(view.inputs[other], axis, size)
            indices = [*self._with_loop_last(view, other), place]
        else:
            left = quantizing.in_groups(view.inputs[other], axis, size)
            indices = list(view.subscripts[other])
            indices.insert(axis + 1, place)
        right = weights, [*self._with_loop_last(view, self.side), place]
        self._replace(view, (left, indices), right, new_loops=1)

    def can_centre(self, size: int) -> bool:
        """Each group costs the epilogue a multiply-add, which only a few long ones are worth."""
        view = Generic(self.op)
        is_plain = view.reductions == [self.loop] and None not in view.accesses
        is_plain = is_plain and view.loops[2] == tuple(range(view.loop_count - 1))
        depth = 0 if self.weights is None else self.weights.shape[-1]
        return is_plain and size > GROUP and depth <= _MOST_CENTRED * size

    def _multiply_centred(self, weights: ir.Value, sums: Array, is_signed: bool) -> None:
        """Add each group's midpoint times the sum of its weights to the product of what is left."""
        view, other, single = Generic(self.op), 1 - self.side, ir.F32Type.get()
        axis, place = view.loops[other].index(self.loop), ir.AffineDimExpr.get(view.loop_count)
        # The instructions want one factor signed, and the other not.
        size = weights.type.shape[-1]
        left, middles = quantizing.centred(view.inputs[other], axis, size, is_unsigned=is_signed)
        rows, columns = (
            tuple(n for n in view.loops[x] if n != self.loop) for x in (other, self.side)
        )
        sizes, operands = build.dims(middles)[:-1], [whole(view.inits[0])]
        for group in range(sums.shape[-1]):
            place_in_middles = [0] * len(sizes) + [group], [*sizes, 1], [1] * (len(sizes) + 1)
            middle = extract_slice(middles, *place_in_middles, tensor_type([*sizes, 1], single))
            operands += [
                (middle, (*rows, None)),
                (tensor_constant(sums[..., group], single), columns),
            ]

        def start(total: ir.Value, *factors: ir.Value) -> ir.Value:
            total, may_fuse = converted(total, single), arith.FastMathFlags.contract
            for pair in zip(factors[::2], factors[1::2]):
                total = arith.addf(total, arith.mulf(*pair, fastmath=may_fuse), fastmath=may_fuse)
            return total

        init = pointwise(operands, empty_like(view.inits[0], single), start)
        factors = [
            (value, [*self._with_loop_last(view, number), place])
            for value, number in ((left, other), (weights, self.side))
        ]
        self._replace(view, *factors, new_loops=1, init=init)

    def _with_loop_last(self, view: Generic, number: int) -> list[ir.AffineExpr]:
        pairs = zip(view.subscripts[number], view.loops[number])
        ordered = sorted(pairs, key=lambda pair: pair[1] == self.loop and self.loop is not None)
        return [index for index, _ in ordered]

    def _replace(
        self,
        view: Generic,
        *factors: tuple[ir.Value, list[ir.AffineExpr]],
        new_loops: int = 0,
        init: ir.Value | None = None,
    ) -> None:
        count, element = view.loop_count + new_loops, view.inits[0].type.element_type
        operands = [(value, ir.AffineMap.get(count, 0, at)) for value, at in factors]
        result = ir.AffineMap.get(count, 0, view.subscripts[2])
        replace(self.op, [_converted(_summed(operands, init or view.inits[0], result), element)])


def _converted(value: ir.Value, element: ir.Type) -> ir.Value:
    if value.type.element_type == element:
        return value
    return pointwise([whole(value)], empty_like(value, element), lambda x: converted(x, element))


def _rounded(value: ir.Value) -> ir.Value:
    """A pad is of the rounded numbers, so that the kernel before it can store them."""
    half, fill = ir.BF16Type.get(), padding(value)
    if fill is None:
        return _converted(value, half)
    return same_view(value, _rounded(value.owner.operands[0]), lambda: build.constant(fill, half))


def _summed(factors: Sequence[Operand], init: ir.Value, indices: ir.AffineMap) -> ir.Value:
    """`init` and the sums of products, which are made in f32."""
    single = ir.F32Type.get()

    def add(left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
        return arith.addf(total, arith.mulf(converted(left, single), converted(right, single)))

    return generic(factors, [(_converted(init, single), indices)], add)[0]


def _weights(value: ir.Value) -> Array | None:
    with suppress(NotConstant):
        if isinstance(value.type.element_type, _FLOATS) and (array := constant_of(value)).size:
            return array
    return None


def float_product(view: Generic, side: int) -> Product | None:
    """A product of floats, whose weights would be input `side`."""
    if not view.op.results or not contraction_roles(view) or depthwise_channel(view) is not None:
        return None
    if not all(isinstance(getattr(v.type, "element_type", None), _FLOATS) for v in view.operands):
        return None
    if "arith.truncf" in view.names:
        return None

    def has_own_axis(loop: int, number: int) -> bool:
        axes = [axis for axis, at in enumerate(view.subscripts[number]) if loop in loops_in(at)]
        return (
            len(axes) == 1
            and view.loops[number][axes[0]] == loop
            and view.shapes[number][axes[0]] > 0
        )

    sizes = dict(zip(view.loops[side], view.shapes[side]))
    loops = [loop for loop in view.reduced if has_own_axis(loop, 0) and has_own_axis(loop, 1)]
    return Product(view.op, side, None, max(loops, key=sizes.__getitem__, default=None))


def _product(op: ir.Operation) -> Product | None:
    view = Generic(op)
    if len(view.inputs) != 2 or not view.reduced or any(map(dequantization_of, view.inputs)):
        return None
    side = int(is_tensor(view.inputs[1]) and _weights(view.inputs[1]) is not None)
    product = float_product(view, side)
    if product is None or (weights := _weights(view.inputs[side])) is None:
        return product
    if product.loop is not None:
        weights = np.moveaxis(weights, view.loops[side].index(product.loop), -1)
    return Product(op, side, weights, product.loop)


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
