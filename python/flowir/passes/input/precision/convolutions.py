"""int8 for a convolution: one scale for each image, and one for each filter.

A scale for each pixel would have to be applied at every tap.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import arith, tensor

from flowir.ir import build
from flowir.ir.generics import Generic, uniform_value
from flowir.ir.slices import tensor_type
from flowir.ir.tensor_ops import Operand, empty_like, pointwise, whole
from flowir.passes.input.precision import quantizing
from flowir.passes.input.precision.codes import Decoder, padding, viewed
from flowir.passes.input.precision.integer_products import LONGEST_DEPTH, IntegerProduct
from flowir.passes.input.precision.layers import MANY_ROWS, Product
from flowir.passes.input.precision.requantizing import lower_bound
from flowir.passes.input.precision.round_trips import max_pool
from flowir.passes.input.precision.weights import GROUP

# The fewest filters and channels with which a 1x1 convolution gains from an image of bytes.
_FEWEST, _FEWEST_IF_SATURATING = (16, 16), (48, 64)


@dataclass(frozen=True)
class ThinConvolution(Product):
    """A 1x1 convolution so small that quantizing its image would cost more than it saves."""

    def rewrite(self, numbers: ir.Value | None, scales: ir.Value | None, is_signed: bool) -> None:
        assert numbers is not None and scales is not None
        self.multiply_groups(quantizing.dequantized_weights(numbers, scales, is_signed), False)


@dataclass(frozen=True)
class Convolution(Product):
    """Its `weights` have a row for each filter."""

    is_signed: bool = False
    saturates: bool = False
    """Whether the CPU is only fast with small bytes."""

    @staticmethod
    def of(product: Product, is_signed: bool, saturates: bool) -> Product | None:
        view, weights = Generic(product.op), product.weights
        if weights is None or product.side != 1 or product.loop is None:
            return None
        loops, taps = view.loops[1], set(view.reductions) - {product.loop}
        if not taps or not taps.isdisjoint(view.loops[0]) or view.spanned(1) is None:
            return None
        if loops[0] not in view.parallel or not set(loops[1:]) <= set(view.reductions):
            return None
        if view.loops[2] != tuple(range(len(view.loops[2]))) or view.names[1:-1]:
            return None
        is_pointwise = len(view.reduced) == 1
        if is_pointwise and (product.rows or MANY_ROWS) < MANY_ROWS:
            return None
        fewest_filters, fewest_channels = _FEWEST_IF_SATURATING if saturates else _FEWEST
        if is_pointwise and (len(weights) < fewest_filters or weights[0].size < fewest_channels):
            return ThinConvolution(product.op, 1, weights, product.loop)
        is_single = all(isinstance(x.type, ir.F32Type) for x in view.arguments)
        if not is_single or not min(fewest_channels, GROUP) <= weights[0].size <= LONGEST_DEPTH:
            return None
        filters = np.moveaxis(weights, -1, loops.index(product.loop)).reshape(len(weights), -1)
        return Convolution(product.op, 1, filters, product.loop, is_signed, saturates)

    def rewrite(self, numbers: ir.Value | None, scales: ir.Value | None, is_signed: bool) -> None:
        assert numbers is not None and scales is not None
        view, single = Generic(self.op), ir.F32Type.get()
        shape, filters = view.shapes[1], quantizing.dequantized_weights(numbers, scales, is_signed)
        flat = tensor_type([shape[0], math.prod(shape[1:])], single)
        filters = tensor.collapse_shape(flat, filters, [[0], [1, 2]])
        axes = [[0], list(range(1, len(shape)))]
        self.op.operands[1] = tensor.expand_shape(view.inputs[1].type, filters, axes, [], shape)
        self.op.operands[0] = self._requantized(view)
        IntegerProduct(Generic(self.op), Decoder(), self.is_signed, self.saturates).rewrite()

    def _requantized(self, view: Generic) -> ir.Value:
        image, loops = view.inputs[0], view.loops[0]
        images = [axis for axis, loop in enumerate(loops) if loop in view.loops[2]]
        order = sorted(range(len(loops)), key=lambda axis: axis not in images)
        source = image, tuple(map(order.index, range(len(loops))))
        sizes = [build.dim(image, axis) for axis in images]
        if _is_never_negative(image):
            return _from_zero(image, (quantizing.unsigned_scales(source, sizes), tuple(images)))
        scales, levels = ((x, tuple(images)) for x in quantizing.spans(source, sizes))
        return _about_midpoints(image, scales, levels, 0 if self.is_signed else 128)


def _from_zero(image: ir.Value, scales: Operand) -> ir.Value:
    def dequantize(number: ir.Value, scale: ir.Value) -> ir.Value:
        return arith.mulf(arith.uitofp(scale.type, number), scale)

    bytes = empty_like(image, ir.IntegerType.get_signless(8))
    numbers = pointwise([whole(image), scales], bytes, quantizing.unsigned)
    return pointwise([whole(numbers), scales], empty_like(image), dequantize)


def _about_midpoints(image: ir.Value, scales: Operand, levels: Operand, shift: int) -> ir.Value:
    single, word = ir.F32Type.get(), ir.IntegerType.get_signless(32)

    def quantize(x: ir.Value, level: ir.Value, scale: ir.Value) -> ir.Value:
        number = quantizing.quantized(x, scale, level)
        return arith.addi(number, build.constant(-shift, number.type))

    def zero(level: ir.Value) -> ir.Value:
        byte = arith.subi(build.constant(shift, word), arith.fptosi(word, level))
        return arith.trunci(ir.IntegerType.get_signless(8), byte)

    def dequantize(number: ir.Value, zero: ir.Value, scale: ir.Value) -> ir.Value:
        wide = [(arith.extui if shift else arith.extsi)(word, x) for x in (number, zero)]
        return arith.mulf(arith.sitofp(single, arith.subi(*wide)), scale)

    byte = ir.IntegerType.get_signless(8)
    numbers = pointwise([whole(image), levels, scales], empty_like(image, byte), quantize)
    zeros = pointwise([whole(levels[0])], empty_like(levels[0], byte), zero), levels[1]
    return pointwise([whole(numbers), zeros, scales], empty_like(image), dequantize)


def _is_never_negative(value: ir.Value) -> bool:
    """Whether a tensor comes of a ReLU or a clamp, through views, pads and max pools.

    It may still hold NaN or the `-inf` of a pool's pad, which spoil its scale as they should.
    """
    if (fill := padding(value)) is not None:
        return not -math.inf < fill < 0 and _is_never_negative(value.owner.operands[0])
    if (pool := max_pool(value)) and uniform_value(pool[0].inits[0]) == -math.inf:
        return _is_never_negative(pool[0].inputs[pool[1]])
    source = viewed(value)
    return lower_bound(value) >= 0 if source is None else _is_never_negative(source)
