"""The emitter for CPU kernels: polynomials for libm, and strided lanes without gathers."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from mlir import ir
from mlir.dialects import memref, vector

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
from flowir.kernel.expr import Tensor, has_data
from flowir.kernel.index import Index
from flowir.targets.cpu.kernels import polynomials, wide_polynomials
from flowir.targets.host.machine import CACHE_LINE, Machine

_POLYNOMIALS: dict[str, Callable[..., ir.Value]] = {
    "math.exp": polynomials.exp,
    "math.log": polynomials.log,
    "math.log1p": polynomials.log1p,
    "math.expm1": wide_polynomials.expm1,
    "math.sin": wide_polynomials.sin,
    "math.cos": wide_polynomials.cos,
    "math.powf": wide_polynomials.power,
    "math.erf": polynomials.erf,
    "math.tanh": polynomials.tanh,
}
_WIDEST_SHUFFLE = 4  # In vectors.


class CpuEmitter(Emitter):
    scratch_alignment = CACHE_LINE

    def __init__(self, entry: ir.Block, machine: Machine, portable: bool = False) -> None:
        super().__init__(entry, machine.has_fma)
        self.machine, self.portable = machine, portable
        self.watchers: dict[ir.Value, Callable[[ir.Value], None]] = {}
        """By memref, who is to see each value that is stored in it."""

    def create(
        self, name: str, type: ir.Type, operands: Values, attributes: Mapping[str, ir.Attribute]
    ) -> ir.Value:
        element = element_of(type)
        if name in ("math.powf", "math.fpowi"):
            spread = producer(operands[1], "vector.broadcast")
            exponent = constant_value(spread.source if spread else operands[1])
            if exponent in (2, 3):
                square = same("arith.mulf", operands[0], operands[0])
                return square if exponent == 2 else same("arith.mulf", square, operands[0])
        if name in _POLYNOMIALS and isinstance(widened(element), ir.F32Type):
            wide = [converted(operand, widened(element)) for operand in operands]
            return converted(_POLYNOMIALS[name](self, *wide), element)
        if name == "arith.fptosi" and (rounding := producer(operands[0], "math.roundeven")):
            if element.width == 32 and isinstance(element_of(operands[0].type), ir.F32Type):
                return create("llvm.intr.lrint", type, rounding.operand)  # One instruction.
        return super().create(name, type, operands, attributes)

    def _lane_offsets(self, offset: Index) -> list[Index] | None:
        """Each lane's offset, where scalar accesses beat a vector of addresses."""
        if self.lane is None or self.mask is not None:
            return None
        stride = offset.stride(self.lane)
        if stride == 0 or stride == 1:
            return None
        if stride is not None:
            first = offset - stride * Index.of(self.lane)
            return [first + stride * lane for lane in range(self.width)]
        # Where nothing else is divided with the lane, as in `lane // 2`, the pattern is fixed.
        moving = [atom for atom in offset.atoms() if self.lane in atom.variables]
        if any(atom.variables != {self.lane} for atom in moving) or has_data(offset):
            return None
        return [offset.substitute({self.lane: Index.of(lane)}) for lane in range(self.width)]

    def _shuffled(self, tensor: Tensor, offsets: list[Index]) -> ir.Value | None:
        """Lanes that lie close together, picked from two vectors that just cover them."""
        steps = [(offset - offsets[0]).constant for offset in offsets]
        known = [step for step in steps if step is not None]
        low, span = min(known), max(known) - min(known) + 1
        if known != steps or not 1 < span <= _WIDEST_SHUFFLE * self.width:
            return None
        size = 1 << (span.bit_length() - 1)
        with self.lanes(size) as lane:
            halves = [self.load(tensor, offsets[0] + low + at + lane) for at in (0, span - size)]
        places = [step - low for step in known]
        return vector.shuffle(*halves, [n if n < size else n - span + 2 * size for n in places])

    def load(self, tensor: Tensor, offset: Index) -> ir.Value:
        offsets = self._lane_offsets(offset)
        if offsets is None:
            return super().load(tensor, offset)
        if (shuffled := self._shuffled(tensor, offsets)) is not None:
            return shuffled
        elements = [self.load(tensor, each) for each in offsets]
        return create("vector.from_elements", self.vector_of(tensor.element), *elements)

    def store(self, tensor: Tensor, offset: Index, value: ir.Value) -> None:
        if watcher := self.watchers.get(self.buffers[tensor]):
            watcher(value)
        self.store_unseen(tensor, offset, value)

    def store_unseen(self, tensor: Tensor, offset: Index, value: ir.Value) -> None:
        """For a value that a result's buffer only holds on the way."""
        offsets = self._lane_offsets(offset)
        if offsets is None:
            return super().store(tensor, offset, value)
        for lane, each in enumerate(offsets):
            self.store_unseen(tensor, each, lane_of(value, lane))

    def prefetch(self, tensor: Tensor, offset: Index, level: int, to_write: bool = False) -> None:
        """Ask for a line in cache `level`. The offset may lie outside the tensor."""
        memref.PrefetchOp(self.buffers[tensor], [self.index(offset)], to_write, 4 - level, True)
