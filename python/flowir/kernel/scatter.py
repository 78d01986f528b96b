"""The operands of a scatter, and where its slices go."""

from __future__ import annotations

from mlir import ir

from flowir.kernel.emit import Emitter
from flowir.kernel.index import ONE, ZERO, Index, Indices


class Slices:
    """`count` slices of `updates`. Each covers a `box` of `result`, placed along `axes`."""

    def __init__(self, e: Emitter, op: ir.OpView, *buffers: ir.Value) -> None:
        self._e, self.axes = e, list(op.dimension_map)
        self.updates, self._indices, self.result = (
            e.view(buffer, e.shape_of(buffer), operand.type.element_type)
            for buffer, operand in zip(buffers, op.operands, strict=True)
        )
        self.count, *sizes = self.updates.shape
        self.leading = len(self.result.shape) - len(sizes)
        self.box = (*[ONE] * self.leading, *sizes)

    def start(self, number: Index) -> Indices:
        """The corner of a slice, which only means something if it `fits`."""
        e, start = self._e, [ZERO] * len(self.box)
        for column, axis in enumerate(self.axes):
            value = e.value(self._indices.at((number, Index.of(column))))
            if value.type != e.index_type:
                value = e.apply("arith.index_cast", e.index_type, [value])
            start[axis] = e.bind(value)
        return tuple(start)

    def fits(self, start: Indices) -> ir.Value:
        e, tests = self._e, [self._e.compare("eq", ZERO, 0)]
        for offset, extent, size in zip(start, self.box, self.result.shape):
            # As unsigned, a negative offset is too large.
            tests += [e.compare("sle", extent, size), e.compare("ule", offset, size - extent)]
        return e.all_of(tests)
