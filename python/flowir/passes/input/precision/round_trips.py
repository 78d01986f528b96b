"""Let pads, reshapes and max pools work on the bytes that they are decoded from and encoded to."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
from mlir import ir
from mlir.dialects import arith

from flowir.interpreter import Array
from flowir.ir import build, replace
from flowir.ir.generics import Generic, uniform_value
from flowir.ir.tensor_ops import empty_like, filled, generic
from flowir.passes.input.fold.evaluate import Folder, NotConstant
from flowir.passes.input.idioms.matching import reads_in_place
from flowir.passes.input.precision.codes import decoding, padding, same_view, viewed


def skip_round_trip(encoder: Generic) -> None:
    """Remove an op that makes bytes, if it only gives back those of the decoding before it."""
    if encoder.input_count == 1 and reads_in_place(encoder, 0):
        with suppress(NotConstant):
            numbers = _RoundTrip(encoder).numbers(encoder.inputs[0])
            if numbers.type == encoder.op.result.type:
                replace(encoder.op, [numbers])


def _applied(view: Generic, array: Array) -> Array:
    e = Folder()
    e[view.arguments[0]] = array
    for op in view.body:
        if op.name == "linalg.index":
            raise NotConstant
        e.run(op)
    return e[view.yielded[0]]


def max_pool(value: ir.Value) -> tuple[Generic, int] | None:
    """The op that makes `value` by taking maxima, and the number of its image."""
    view = Generic.defining(value)
    if view is None or len(view.inits) != 1 or view.names != ["arith.maximumf"]:
        return None
    read = [number for number in range(view.input_count) if view.reads(number)]
    is_fold = view.reads(view.input_count) and view.yielded[0] == view.body[0].result
    return (view, read[0]) if is_fold and len(read) == 1 else None


class _RoundTrip:
    """Both ends are tried on all 256 bytes, so their form does not matter."""

    def __init__(self, encoder: Generic) -> None:
        self.encoder, self.byte = encoder, ir.IntegerType.get_signless(8)
        self.is_unsigned, self.levels = False, np.zeros(0)

    def numbers(self, value: ir.Value) -> ir.Value:
        if found := decoding(value):
            return self._source(found[0], found[1].is_unsigned)
        if pool := max_pool(value):
            return self._pooled(*pool)
        fill = padding(value)
        source = viewed(value) if fill is None else value.owner.operands[0]
        if source is None:
            raise NotConstant
        numbers = self.numbers(source)
        return same_view(value, numbers, lambda: build.constant(self._code(fill), self.byte))

    def _source(self, decoder: Generic, is_unsigned: bool) -> ir.Value:
        codes = (np.arange(256) - 128 * (not is_unsigned)).astype(np.int8)
        if decoder.arguments[0].type != self.byte:
            raise NotConstant
        self.is_unsigned, self.levels = is_unsigned, _applied(decoder, codes)
        is_rising = (self.levels[1:] > self.levels[:-1]).all()
        if not is_rising or not np.array_equal(_applied(self.encoder, self.levels), codes):
            raise NotConstant
        return decoder.inputs[0]

    def _code(self, number: float | None) -> int:
        """The byte for a constant that is one of the levels, or lies beyond them."""
        if number is None:
            raise NotConstant
        value = np.asarray(number, self.levels.dtype)
        code = int(_applied(self.encoder, value))
        level = self.levels[(code + 128 * (not self.is_unsigned)) % 256]
        if level != np.clip(value, self.levels[0], self.levels[-1]):
            raise NotConstant
        return code

    def _pooled(self, view: Generic, image: int) -> ir.Value:
        inputs = list(zip(view.inputs, view.maps))
        inputs[image] = self.numbers(view.inputs[image]), view.maps[image]
        lowest = self._code(uniform_value(view.inits[0]))
        init = filled(empty_like(view.inits[0], self.byte), lowest), view.maps[-1]
        larger = arith.maxui if self.is_unsigned else arith.maxsi
        return generic(inputs, [init], lambda *elements: larger(elements[image], elements[-1]))[0]
