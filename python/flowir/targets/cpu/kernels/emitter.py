"""The emitter for CPU kernels: polynomials for libm, and strided lanes without gathers."""

from __future__ import annotations

from collections.abc import Mapping

from mlir import ir
from mlir.dialects import memref

from flowir.ir import constant_value, producer
from flowir.kernel.arithmetic import (
    Values,
    converted,
    create,
    element_of,
    lane_of,
    same,
    widened,
)
from flowir.kernel.emit import Emitter
from flowir.kernel.expr import Tensor
from flowir.kernel.index import Index
from flowir.targets.cpu.kernels import polynomials
from flowir.targets.host.machine import CACHE_LINE, Machine

_POLYNOMIALS = {
    "math.exp": polynomials.exp,
    "math.log": polynomials.log,
    "math.erf": polynomials.erf,
    "math.tanh": polynomials.tanh,
}


class CpuEmitter(Emitter):
    scratch_alignment = CACHE_LINE

    def __init__(self, entry: ir.Block, machine: Machine) -> None:
        super().__init__(entry, machine.has_fma)
        self.machine = machine

    def create(
        self, name: str, type: ir.Type, operands: Values, attributes: Mapping[str, ir.Attribute]
    ) -> ir.Value:
        element = element_of(type)
        if name in _POLYNOMIALS and isinstance(widened(element), ir.F32Type):
            wide = converted(operands[0], widened(element))
            return converted(_POLYNOMIALS[name](self, wide), element)
        if name in ("math.powf", "math.fpowi"):
            spread = producer(operands[1], "vector.broadcast")
            exponent = constant_value(spread.source if spread else operands[1])
            if exponent in (2, 3):
                square = same("arith.mulf", operands[0], operands[0])
                return square if exponent == 2 else same("arith.mulf", square, operands[0])
        return super().create(name, type, operands, attributes)

    def _lane_offsets(self, offset: Index) -> list[Index] | None:
        """Each lane's offset, where scalar accesses beat a vector of addresses."""
        if self.lane is None or self.mask is not None:
            return None
        stride = offset.stride(self.lane)
        if stride is None or stride == 0 or stride == 1:
            return None
        first = offset - stride * Index.of(self.lane)
        return [first + stride * lane for lane in range(self.width)]

    def load(self, tensor: Tensor, offset: Index) -> ir.Value:
        offsets = self._lane_offsets(offset)
        if offsets is None:
            return super().load(tensor, offset)
        elements = [self.load(tensor, each) for each in offsets]
        return create("vector.from_elements", self.vector_of(tensor.element), *elements)

    def store(self, tensor: Tensor, offset: Index, value: ir.Value) -> None:
        offsets = self._lane_offsets(offset)
        if offsets is None:
            return super().store(tensor, offset, value)
        for lane, each in enumerate(offsets):
            self.store(tensor, each, lane_of(value, lane))

    def prefetch(self, tensor: Tensor, offset: Index, level: int, to_write: bool = False) -> None:
        """Ask for a line in cache `level`. The offset may lie outside the tensor."""
        memref.PrefetchOp(self.buffers[tensor], [self.index(offset)], to_write, 4 - level, True)
