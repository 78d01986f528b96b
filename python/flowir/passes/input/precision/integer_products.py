"""Multiply the bytes of two quantized factors, and make up for their zero points afterwards.

The sum of `(a - za) * (b - zb)` is that of `a * b`, less `za` times the sum of `b - zb`, and less
`zb` times the sum of `a`. For constant weights, the first of these corrections is a constant.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import arith

from flowir.analysis.contractions import depthwise_channel, factor_parts
from flowir.interpreter import Array
from flowir.ir import build, defining_op, replace
from flowir.ir.generics import Access, Generic, uniform_value
from flowir.ir.tensor_ops import Operand, cast, empty, empty_like, filled, generic, pointwise, whole
from flowir.kernel.arithmetic import converted
from flowir.kernel.register_tile import RUN
from flowir.passes.input.fold.constants import repeated_constant, tensor_constant
from flowir.passes.input.fold.evaluate import NotConstant, constant_along_loops
from flowir.passes.input.precision.codes import Coded, Decoder, Form, is_byte, known_zero
from flowir.passes.input.precision.stored import Stored
from flowir.support.dtypes import numpy_dtype

LONGEST_DEPTH = 1 << 15
"""The most products of two differences of bytes whose sum is sure to fit 32 bits."""

_LOW_ZERO, _SHORTEST_CENTRED, _LARGE_IMAGE = 16, 4 * RUN, 400

_Along = tuple[ir.Value, Access]
"""A tensor, and for each of its axes the product's loop."""


@dataclass(frozen=True)
class _Side:
    numbers: ir.Value
    is_unsigned: bool
    zero: _Along | None
    scale: _Along | None
    centered_sums: _Along | None = None

    def widened(self, number: ir.Value) -> ir.Value:
        extend = arith.extui if self.is_unsigned else arith.extsi
        return extend(ir.IntegerType.get_signless(32), number)


class IntegerProduct:
    """With `centres`, activations lose their zero point first, which keeps most of them small."""

    def __init__(self, view: Generic, decoder: Decoder, is_signed: bool, centres: bool) -> None:
        self.view, self.decoder, self.is_signed, self.centres = view, decoder, is_signed, centres
        self.word, self.element = ir.IntegerType.get_signless(32), view.op.result.type.element_type

    def rewrite(self) -> ir.Operation | None:
        """The new product, or None if a factor has no bytes or has scales along the depth."""
        view = self.view
        if self.element != self.word and not self._fits_a_word():
            return None
        if view.loops[2] != tuple(range(len(view.loops[2]))):
            return None
        stored = [self._stored(number) for number in (0, 1)]
        sides = [None if w else self._activation(n, stored[1 - n]) for n, w in enumerate(stored)]
        if not any(sides) or not all(side or weights for side, weights in zip(sides, stored)):
            return None
        # Weights are signed, unless they meet centred numbers.
        is_centred = any(side and not is_byte(side.numbers.type.element_type) for side in sides)
        lowest = 0 if is_centred else -128
        sides = [side or self._weights(n, stored[n], lowest) for n, side in enumerate(sides)]
        if sides[0] is None or sides[1] is None:
            return None
        sums = self._multiplied(sides[0], sides[1])
        replace(view.op, [cast(self._corrected(sums, sides[0], sides[1]), view.op.result.type)])
        return defining_op(sums)

    def _fits_a_word(self) -> bool:
        sizes = [self._size(loop) for loop in self.view.reduced]
        is_static = all(isinstance(size, int) for size in sizes)
        is_single = isinstance(self.element, ir.F32Type)
        return is_single and is_static and bool(np.prod(sizes) <= LONGEST_DEPTH)

    def _size(self, loop: int) -> build.Size:
        places = [(n, at.index(loop)) for n, at in enumerate(self.view.loops) if loop in at]
        number, axis = max(places, key=lambda place: self.view.shapes[place[0]][place[1]])
        return build.dim(self.view.operands[number], axis)

    def _stored(self, number: int) -> Stored | None:
        value = self.view.inputs[number]
        with suppress(NotConstant):
            if self.view.spanned(number) is None or 0 in value.type.shape:
                return None
            if is_byte(value.type.element_type):
                return Stored.of_bytes(value, factor_parts(self.view, number).is_unsigned)
            return Stored.decoded(value)
        return None

    def _form(self, number: int, weights: Stored | None) -> Form:
        """One factor is unsigned, unless both must be signed, or it would saturate too often."""
        view = self.view
        if self.is_signed or (number and weights is None):
            return "signed"
        value, zero = view.inputs[number], known_zero(view.inputs[number])
        if is_byte(value.type.element_type):
            zero = 0 if factor_parts(view, number).is_unsigned else 128
        if not self.centres or weights is None or depthwise_channel(view) is not None:
            return "unsigned"
        # Weights of seven bits cannot saturate, whatever they meet.
        if (zero is not None and zero < _LOW_ZERO) or np.ptp(weights.numbers) <= 128:
            return "unsigned"
        sizes = dict(zip(view.loops[number], view.shapes[number]))
        depth = max(sizes.get(loop, 0) for loop in view.reduced)
        taps = [self._size(loop) for loop in view.reduced if loop not in sizes]
        rows = (n for loop, n in enumerate(view.shapes[2]) if loop not in view.loops[1 - number])
        suits_winograd = taps == [3, 3] and math.prod(max(n, 1) for n in rows) >= _LARGE_IMAGE
        is_in_runs = depth >= _SHORTEST_CENTRED and depth % RUN == 0
        return "centred" if is_in_runs and not suits_winograd else "signed"

    def _activation(self, number: int, weights: Stored | None) -> _Side | None:
        value, form, coded = self.view.inputs[number], self._form(number, weights), None
        if not is_byte(value.type.element_type):
            coded = self.decoder.coded(value, form)
            if coded is None and form == "centred":  # Its zero point may not fit a short.
                coded = self.decoder.coded(value, "signed")
        elif self.element == self.word:
            is_unsigned = factor_parts(self.view, number).is_unsigned
            coded = self.decoder.recoded(Coded(value, is_unsigned), form)
        return None if coded is None else self._along_loops(number, coded)

    def _along_loops(self, number: int, coded: Coded) -> _Side | None:
        loops, moved = self.view.loops[number], list[_Along | None]()
        for operand in (coded.zero, coded.scale):
            axes = operand[1] if operand else ()
            if any(axis is not None and loops[axis] not in self.view.loops[2] for axis in axes):
                return None
            moved.append(
                operand and (operand[0], tuple(n if n is None else loops[n] for n in axes))
            )
        return _Side(coded.numbers, coded.is_unsigned, moved[0], moved[1])

    def _weights(self, number: int, stored: Stored | None, lowest: int) -> _Side | None:
        view, weights = self.view, stored and stored.recentred(lowest, 256)
        if weights is None or (weights.zero != np.rint(weights.zero)).any():
            return None
        numbers, zero, scale = (
            constant_along_loops(array, view.accesses[number], view.loop_count)
            for array in (weights.numbers, weights.zero, weights.scale)
        )
        if any(array.shape[loop] > 1 for array in (zero, scale) for loop in view.reduced):
            return None
        depth = int(np.prod([self._size(loop) for loop in view.reduced]))
        sums = numbers.sum(tuple(view.reduced), np.int64, keepdims=True)
        sums *= depth // int(np.prod([numbers.shape[loop] for loop in view.reduced]))

        def constant(array: Array, element: ir.Type) -> _Along:
            value, loops = repeated_constant(array.astype(numpy_dtype(element)), element)
            return value, tuple(loops)

        return _Side(
            tensor_constant(weights.numbers.astype(np.int8), ir.IntegerType.get_signless(8)),
            lowest == 0,
            constant(zero, self.word) if zero.any() else None,
            None if self.element == self.word else constant(scale, self.element),
            constant(sums - depth * zero.astype(np.int64), self.word),
        )

    def _multiplied(self, left: _Side, right: _Side) -> ir.Value:
        view = self.view

        def add(a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
            return arith.addi(total, arith.muli(left.widened(a), right.widened(b)))

        factors = [(left.numbers, view.maps[0]), (right.numbers, view.maps[1])]
        zeros = filled(empty_like(view.inits[0], self.word), 0)
        return generic(factors, [(zeros, view.maps[2])], add)[0]

    def _corrected(self, products: ir.Value, left: _Side, right: _Side) -> ir.Value:
        view, init = self.view, self.view.inits[0]
        total: _Along = products, view.loops[2]
        # Of the two sums, the one that is less its zero point is that of the weights.
        first, second = (1, 0) if left.centered_sums else (0, 1)
        sides = left, right
        for number, other in ((first, second), (second, first)):
            if zero := sides[number].zero:
                side = sides[other]
                sums = side.centered_sums or self._sums(other, side, other == second)
                excess = self._map(arith.muli, self.word, zero, sums)
                total = self._map(arith.subi, self.word, total, excess)
        if self.element != self.word:
            total = self._map(self._scaled, self.element, total, self._scale(left, right))
        if uniform_value(init) != 0:
            combine = arith.addi if self.element == self.word else arith.addf
            total = self._map(combine, self.element, total, (init, view.loops[2]))
        return total[0]

    def _scale(self, *sides: _Side) -> _Along:
        def product(*scales: ir.Value) -> ir.Value:
            wide = [converted(scale, self.element) for scale in scales]
            return arith.mulf(*wide, *[build.constant(1, self.element)] * (2 - len(wide)))

        scales = [side.scale for side in sides if side.scale]
        if not scales:
            return filled(empty([], self.element), 1), ()
        return self._map(product, self.element, *scales)

    def _scaled(self, total: ir.Value, scale: ir.Value) -> ir.Value:
        return arith.mulf(arith.sitofp(self.element, total), scale)

    def _map(self, body: Callable[..., ir.Value], element: ir.Type, *inputs: _Along) -> _Along:
        """An elementwise op, whose result has the loops that its inputs have."""
        loops = sorted({loop for _, access in inputs for loop in access if loop is not None})
        operands: Sequence[Operand] = [
            (value, tuple(n if n is None else loops.index(n) for n in access))
            for value, access in inputs
        ]
        output = empty([self._size(loop) for loop in loops], element)
        return pointwise(operands, output, body), tuple(loops)

    def _sums(self, number: int, side: _Side, is_centered: bool) -> _Along:
        """The sums of one factor along the depth."""
        view, read = self.view, self.view.loops_read(number)
        kept = [loop for loop in view.parallel if loop in read]
        order = [*kept, *view.reduced]
        renamed = [
            ir.AffineDimExpr.get(order.index(loop))
            if loop in order
            else ir.AffineConstantExpr.get(0)
            for loop in range(view.loop_count)
        ]

        def access(indices: Sequence[ir.AffineExpr]) -> ir.AffineMap:
            renaming = ir.AffineMap.get(len(order), 0, renamed)
            return ir.AffineMap.get(len(order), 0, [index.compose(renaming) for index in indices])

        # A window's loops have no axis of their own to take their sizes from.
        extent = empty([self._size(loop) for loop in view.reduced], self.word)
        inputs: list[Operand] = [
            (extent, tuple(range(len(kept), len(order)))),
            (side.numbers, access(view.subscripts[number])),
        ]
        if is_centered and side.zero:
            value, loops = side.zero
            inputs.append((value, tuple(order.index(n) if n in order else None for n in loops)))

        def add(_: ir.Value, number: ir.Value, *rest: ir.Value) -> ir.Value:
            term = side.widened(number)
            return arith.addi(rest[-1], arith.subi(term, rest[0]) if rest[1:] else term)

        zeros = filled(empty([self._size(loop) for loop in kept], self.word), 0)
        return generic(inputs, [whole(zeros)], add)[0], tuple(kept)
