"""int8 for a convolution with windows: one scale for each image, and one for each filter.

A scale for each pixel would have to be applied at every tap.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import arith, tensor

from flowir.ir import build
from flowir.ir.generics import Generic
from flowir.ir.slices import tensor_type
from flowir.ir.tensor_ops import empty_like, pointwise, whole
from flowir.passes.input.precision import quantizing
from flowir.passes.input.precision.codes import Decoder
from flowir.passes.input.precision.integer_products import LONGEST_DEPTH, IntegerProduct
from flowir.passes.input.precision.layers import Product
from flowir.passes.input.precision.weights import GROUP


@dataclass(frozen=True)
class Convolution(Product):
    """Its `weights` have a row for each filter."""

    is_signed: bool = False

    @staticmethod
    def of(product: Product, is_signed: bool) -> Convolution | None:
        view, weights = Generic(product.op), product.weights
        if weights is None or product.side != 1 or product.loop is None:
            return None
        loops, taps = view.loops[1], set(view.reduced) - {product.loop}
        if not taps or not taps.isdisjoint(view.loops[0]) or view.spanned(1) is None:
            return None
        if loops[0] not in view.parallel or not set(loops[1:]) <= set(view.reductions):
            return None
        if view.loops[2] != tuple(range(len(view.loops[2]))) or view.names[1:-1]:
            return None
        is_single = all(isinstance(x.type, ir.F32Type) for x in view.arguments)
        if not is_single or not GROUP <= weights[0].size <= LONGEST_DEPTH:
            return None
        filters = np.moveaxis(weights, -1, loops.index(product.loop)).reshape(len(weights), -1)
        return Convolution(product.op, 1, filters, product.loop, is_signed)

    @property
    def pair_stride(self) -> int | None:
        """How far apart neighbouring channels are in a row of `weights`, if they pair up."""
        view = Generic(self.op)
        channels, *inner = view.shapes[1][view.loops[1].index(self.loop) :]
        return None if channels % 2 else math.prod(inner)

    def rewrite(self, numbers: ir.Value | None, scales: ir.Value | None, is_signed: bool) -> None:
        assert numbers is not None and scales is not None
        view, single = Generic(self.op), ir.F32Type.get()
        shape, filters = view.shapes[1], quantizing.dequantized_weights(numbers, scales, is_signed)
        flat = tensor_type([shape[0], math.prod(shape[1:])], single)
        filters = tensor.collapse_shape(flat, filters, [[0], [1, 2]])
        axes = [[0], list(range(1, len(shape)))]
        self.op.operands[1] = tensor.expand_shape(view.inputs[1].type, filters, axes, [], shape)
        self.op.operands[0] = self._requantized(view)
        IntegerProduct(Generic(self.op), Decoder(), self.is_signed, False).rewrite()

    def _requantized(self, view: Generic) -> ir.Value:
        image, loops = view.inputs[0], view.loops[0]
        single, word = ir.F32Type.get(), ir.IntegerType.get_signless(32)
        images = [axis for axis, loop in enumerate(loops) if loop in view.loops[2]]
        # Many channels will lie innermost.
        last = loops.index(self.loop) if view.shapes[0][loops.index(self.loop)] >= GROUP else None
        order = sorted(range(len(loops)), key=lambda axis: (axis not in images, axis == last))
        source = image, tuple(map(order.index, range(len(loops))))
        scales, levels = quantizing.spans(source, [build.dim(image, axis) for axis in images])
        parameters = [(x, tuple(images)) for x in (levels, scales)]
        shift = 0 if self.is_signed else 128

        def quantize(x: ir.Value, level: ir.Value, scale: ir.Value) -> ir.Value:
            number = quantizing.quantized(x, scale, level)
            return arith.addi(number, build.constant(-shift, number.type))

        def zero(level: ir.Value) -> ir.Value:
            return arith.subi(build.constant(shift, word), arith.fptosi(word, level))

        def dequantize(number: ir.Value, zero: ir.Value, scale: ir.Value) -> ir.Value:
            wide = (arith.extsi if self.is_signed else arith.extui)(word, number)
            return arith.mulf(arith.sitofp(single, arith.subi(wide, zero)), scale)

        bytes = empty_like(image, ir.IntegerType.get_signless(8))
        numbers = pointwise([whole(image), *parameters], bytes, quantize)
        parameters[0] = pointwise([whole(levels)], empty_like(levels, word), zero), tuple(images)
        return pointwise([whole(numbers), *parameters], empty_like(image), dequantize)
