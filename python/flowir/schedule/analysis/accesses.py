"""The boxes of memory that ops touch, and the box that covers several of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from mlir import ir

from flowir.errors import ScheduleError
from flowir.ir import defining_op
from flowir.ir.slices import Slice
from flowir.schedule.analysis.effects import LOADS, STORES, Effect, Writes, effects_in
from flowir.schedule.analysis.expressions import Atom, Call, Expr, Leaf, expr, maximum
from flowir.schedule.analysis.facts import Facts, Prover
from flowir.schedule.analysis.lifting import Lifter
from flowir.schedule.analysis.names import name_of, show
from flowir.schedule.analysis.structure import defined_in, loop_of


@dataclass(frozen=True)
class Box:
    """A part of a buffer, by an offset and a size for each dimension."""

    buffer: ir.Value
    offsets: tuple[Expr, ...]
    sizes: tuple[Expr, ...]

    def __str__(self) -> str:
        """As a Python subscript, such as `B[columns[p] * 16:columns[p] * 16 + 16, j]`."""
        ranges = [
            show(offset) if size == 1 else f"{show(offset)}:{show(offset + size)}"
            for offset, size in zip(self.offsets, self.sizes, strict=True)
        ]
        return f"{name_of(self.buffer)}[{', '.join(ranges)}]"


@dataclass(frozen=True)
class Access:
    op: ir.Operation
    box: Box
    writes: bool


def indices_of(op: ir.Operation) -> list[ir.Value]:
    """The indices of a load or store."""
    return list(op.operands)[2 if op.name in STORES else 1 :]


def subview_parts(op: ir.Operation, lift: Lifter) -> tuple[list[Expr], list[Expr], list[Expr]]:
    """The offsets, sizes and strides of a `memref.subview`."""
    view = Slice(op)
    return [*map(lift, view.offsets)], [*map(lift, view.sizes)], [*map(lift, view.strides)]


def trip_count(loop: ir.Operation, lift: Lifter) -> Expr:
    start, stop, step = map(lift, loop.operands[:3])
    span = stop - start
    if not Prover().proves(span):
        span = maximum(span, 0)
    return (span + step - 1) // step


class Scope:
    """What happens inside one op. It must not outlive a change to the IR."""

    def __init__(self, op: ir.Operation) -> None:
        self.op = op
        self.writes = Writes(op)
        self.lift = Lifter(self.writes.is_stable)
        self.facts = Facts(self.lift)

    def varies(self, value: ir.Value) -> bool:
        return defined_in(value, self.op)

    def is_invariant(self, expression: Expr) -> bool:
        return not any(map(self.varies, expression.values()))

    @cached_property
    def accesses(self) -> list[Access]:
        """Every access in the order of the text, with subviews looked through."""
        return [Access(e.op, self._box_of(e), e.writes) for e in effects_in(self.op)]

    def _box_of(self, effect: Effect) -> Box:
        op, buffer = effect.op, effect.buffer
        if buffer is None or not isinstance(buffer.type, ir.MemRefType):
            raise ScheduleError(f"it is not known what memory '{op.name}' reads and writes")
        if op.name in LOADS or op.name in STORES:
            moved = (op.operands[0] if op.name in STORES else op.result).type
            lanes = [] if moved == buffer.type.element_type else moved.shape
            sizes = ([1] * buffer.type.rank + lanes)[len(lanes) :]
            box = Box(buffer, tuple(map(self.lift, indices_of(op))), tuple(map(expr, sizes)))
        else:
            box = Box(buffer, (expr(0),) * buffer.type.rank, tuple(self.lift.dims(buffer)))
        while wider := self._in_source(box):
            box = wider
        return box

    def _in_source(self, box: Box) -> Box | None:
        """The same box in the buffer that its buffer is a cast or a subview of."""
        op = defining_op(box.buffer)
        if op is None or op.name not in ("memref.cast", "memref.subview"):
            return None
        source = op.operands[0]
        if op.name == "memref.cast":
            is_ranked = isinstance(source.type, ir.MemRefType)
            return Box(source, box.offsets, box.sizes) if is_ranked else None
        offsets, sizes, strides = subview_parts(op, self.lift)
        if any((stride.constant or 0) <= 0 for stride in strides):
            return None
        for axis, offset, size in zip(Slice(op).kept_axes, box.offsets, box.sizes, strict=True):
            offsets[axis] += offset * strides[axis]
            sizes[axis] = (size - 1) * strides[axis] + 1
        return Box(source, tuple(offsets), tuple(sizes))


class Sweep:
    """Bounds on expressions while some values run through their ranges."""

    def __init__(self, lift: Lifter, is_fixed: Callable[[Expr], bool]) -> None:
        self._lift = lift
        self._is_fixed = is_fixed

    def bounds(self, expression: Expr) -> tuple[Expr, Expr] | None:
        """The least and the greatest value, in terms of what is fixed."""
        low = high = expr(expression.constant_term)
        for atom, factor in expression.factors.items():
            ends = self._atom_bounds(atom)
            if ends is None:
                return None
            low += ends[factor < 0] * factor
            high += ends[factor > 0] * factor
        return low, high

    def _atom_bounds(self, atom: Atom) -> tuple[Expr, Expr] | None:
        if self._is_fixed(expr(atom)):
            return expr(atom), expr(atom)
        if isinstance(atom, Leaf) and (loop := loop_of(atom.value)):
            start, stop, step = map(self._lift, loop.operands[:3])
            count = trip_count(loop, self._lift).constant
            first = self.bounds(start)
            last = self.bounds(stop - 1 if count is None else start + step * (count - 1))
            return (first[0], last[1]) if first and last else None
        if isinstance(atom, Call) and atom.name in ("arith.remui", "arith.divui"):
            divisor = atom.arguments[1].constant or 0
            if divisor > 0 and atom.name == "arith.remui":
                return expr(0), expr(divisor - 1)
            ends = self.bounds(atom.arguments[0])
            if divisor > 0 and ends and not (ends[0].factors or ends[1].factors):
                if 0 <= ends[0].constant_term <= ends[1].constant_term:
                    return ends[0] // divisor, ends[1] // divisor
        return None

    def cover(self, boxes: Sequence[Box]) -> Box:
        """A box around boxes of one buffer. It takes the whole of a dimension it cannot bound."""
        buffer = boxes[0].buffer
        ranges = [
            self._range(boxes, axis) or (expr(0), extent)
            for axis, extent in enumerate(self._lift.dims(buffer))
        ]
        return Box(buffer, tuple(start for start, _ in ranges), tuple(size for _, size in ranges))

    def _range(self, boxes: Sequence[Box], axis: int) -> tuple[Expr, Expr] | None:
        starts, stops = [], []
        for box in boxes:
            first = self.bounds(box.offsets[axis])
            end = self.bounds(box.offsets[axis] + box.sizes[axis])
            if first is None or end is None:
                return None
            starts.append(first[0])
            stops.append(end[1])
        if any((other - ends[0]).factors for ends in (starts, stops) for other in ends):
            return None
        start = min(starts, key=lambda end: end.constant_term)
        size = max(stops, key=lambda end: end.constant_term) - start
        return start, size if size.factors else maximum(size, 0)
