"""The constant weights of a quantized model, as arrays of integers, zero points and scales."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import arith

from flowir.interpreter import Array
from flowir.interpreter.elements import compact, signed, unsigned
from flowir.ir import build, defining_op
from flowir.ir.tensor_ops import empty, pointwise, whole
from flowir.kernel.arithmetic import converted
from flowir.passes.input.fold.constants import repeated_constant, tensor_constant
from flowir.passes.input.fold.evaluate import Folder, NotConstant, constant_along_loops
from flowir.passes.input.precision.codes import decoding, viewed
from flowir.support.dtypes import numpy_dtype

_SHORTEST_GROUP = 8
_LONGEST_CHAIN = 12  # Of ops that unpack weights. An activation's would go back to the arguments.


@dataclass(frozen=True)
class Stored:
    """`(numbers - zero) * scale`. The last two have length 1 on axes along which they repeat."""

    numbers: Array
    zero: Array
    scale: Array

    @staticmethod
    def of_bytes(value: ir.Value, is_unsigned: bool) -> Stored:
        numbers = _integers(_Constants()[value], value.type.element_type, is_unsigned)
        return Stored(numbers, *(np.full([1] * numbers.ndim, n) for n in (0, 1)))

    @staticmethod
    def decoded(value: ir.Value) -> Stored:
        """Raises `NotConstant` unless `value` is a view of bytes that are constant."""
        views, e = list[ir.Operation](), _Constants()
        while (found := decoding(value)) is None:
            views.insert(0, value.owner)
            if (value := viewed(value)) is None:
                raise NotConstant
        view, parts = found
        for number, operand in enumerate(view.inputs):
            if view.reads(number):
                along = constant_along_loops(e[operand], view.accesses[number], view.loop_count)
                e[view.arguments[number]] = along
        arrays = [
            _integers(e[parts.number], parts.number.type, parts.is_unsigned),
            np.array(0) if parts.zero is None else e[parts.zero],
            np.array(1) if parts.scale is None else e[parts.scale],
        ]
        if not value.type.has_static_shape:
            raise NotConstant
        numbers, zero, scale = (e.through(views, value, array) for array in arrays)
        return Stored(numbers, _without_repeats(zero), _without_repeats(scale))

    def in_groups(self, axis: int) -> Stored | None:
        """With `axis` last, and split in the runs that share a scale and a zero point."""
        numbers, zero, scale = (np.moveaxis(x, axis, -1) for x in self._arrays)
        length, others = numbers.shape[-1], tuple(range(numbers.ndim - 1))
        starts = [np.flatnonzero((x[..., 1:] != x[..., :-1]).any(others)) for x in (zero, scale)]
        size = int(np.gcd.reduce(np.concatenate(starts) + 1)) or length
        if size < min(length, _SHORTEST_GROUP):
            return None
        numbers = np.pad(numbers, [*[(0, 0)] * len(others), (0, -length % size)], "edge")
        groups = numbers.reshape(*numbers.shape[:-1], -1, size)
        return Stored(groups, zero[..., ::size, None], scale[..., ::size, None])

    def recentred(self, lowest: int, levels: int) -> Stored | None:
        """The same weights with numbers from `lowest` on, if so many levels hold them."""
        least, most = int(self.numbers.min()), int(self.numbers.max())
        for shift in (0, -levels // 2, levels // 2):
            if lowest <= least + shift and most + shift < lowest + levels:
                zero = self.zero.astype(np.float32) + shift
                return Stored(self.numbers + shift if shift else self.numbers, zero, self.scale)
        return None

    def dequantized(self) -> ir.Value:
        """As f32, from the narrowest constants that hold it, in the form that kernels read."""
        bits, weights = next((n, w) for n in (2, 4, 8) if (w := self.recentred(0, 1 << n)))
        element, single = ir.IntegerType.get_signless(bits), ir.F32Type.get()
        bytes = weights.numbers.astype(np.uint8).view(numpy_dtype(element))
        operands = [whole(tensor_constant(bytes, element))]
        for array in (weights.zero, weights.scale):
            operands += [repeated_constant(*_narrowest(array))] if array.size > 1 else []

        def weight(number: ir.Value, *given: ir.Value) -> ir.Value:
            elements = iter(map(_as_single, given))
            zero, scale = (
                next(elements) if array.size > 1 else build.constant(array.item(), single)
                for array in (weights.zero, weights.scale)
            )
            return arith.mulf(arith.subf(arith.uitofp(single, number), zero), scale)

        return pointwise(operands, empty(bytes.shape, single), weight)

    @property
    def _arrays(self) -> tuple[Array, Array, Array]:
        return self.numbers, self.zero, self.scale


class _Constants(Folder):
    """Computes whatever depends only on constants when it is asked for, however large it is."""

    def __init__(self) -> None:
        super().__init__(sys.maxsize, keeps_narrow=False)
        self._depth = 0

    def unknown(self, value: ir.Value) -> Array:
        op = defining_op(value)
        if op is None or op.name == "arith.constant":
            return super().unknown(value)
        self.assume(self._depth < _LONGEST_CHAIN)
        self._depth += 1
        self.run(op)
        self._depth -= 1
        return self[value]

    def through(self, views: Sequence[ir.Operation], source: ir.Value, array: Array) -> Array:
        """What `views` make of `array` in the place of `source`."""
        shape = (views[-1].result if views else source).type.shape
        if array.size > 1 and views:
            with self.scope([source], [np.broadcast_to(array, source.type.shape)]):
                array = self[views[-1].result].astype(array.dtype, copy=False)
        return np.broadcast_to(array if array.size > 1 else array.reshape(()), shape)


def _integers(array: Array, type: ir.Type, is_unsigned: bool) -> Array:
    return (unsigned(array, type.width) if is_unsigned else signed(array)).astype(np.int16)


def _without_repeats(array: Array) -> Array:
    array = compact(array)
    for axis in range(array.ndim):
        if (array == (first := array.take([0], axis))).all():
            array = first
    return array


def _narrowest(array: Array) -> tuple[Array, ir.Type]:
    with np.errstate(all="ignore"):
        if np.array_equal(bytes := array.astype(np.uint8), array):
            return bytes.view(np.int8), ir.IntegerType.get_signless(8)
        for type in (ir.BF16Type.get(), ir.F16Type.get()):
            if np.array_equal(halves := array.astype(numpy_dtype(type)), array):
                return halves, type
    return array.astype(np.float32), ir.F32Type.get()


def _as_single(x: ir.Value) -> ir.Value:
    single = ir.F32Type.get()
    return converted(x, single) if isinstance(x.type, ir.FloatType) else arith.uitofp(single, x)
