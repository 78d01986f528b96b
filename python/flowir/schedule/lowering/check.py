"""Checks what a schedule relies on: at compile time what can be, the rest at each call."""

from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from math import prod

from mlir import ir
from mlir.dialects import arith, cf, memref

from flowir.analysis.aliases import root_of
from flowir.ir import Pass, walk
from flowir.ir.functions import has_body
from flowir.schedule.analysis.effects import effects_in
from flowir.schedule.analysis.expressions import Expr, expr, maximum, minimum
from flowir.schedule.analysis.lifting import Emitter, Lifter
from flowir.schedule.analysis.names import name_of
from flowir.schedule.analysis.structure import DISJOINT, INTRINSIC, body_of, kind_of
from flowir.schedule.intrinsics.matching import strides_of
from flowir.schedule.primitives.kinds import UNROLL, check_marked, marked_loops, refusing_at
from flowir.support.dtypes import byte_size


@dataclass(frozen=True)
class CheckSchedule(Pass, flag="sched-check"):
    """Check that each loop with a `sched.kind` attribute may run that way.

    The dependence analysis takes a function's memref arguments to be disjoint. A function that
    has been scheduled therefore asserts that no argument it writes overlaps another.
    """

    def run(self, op: ir.Operation) -> None:
        for function in walk(op, "func.func"):
            if INTRINSIC in function.attributes:
                continue
            loops = marked_loops(function)
            for loop in loops:
                with refusing_at(loop):
                    check_marked(loop)
            if DISJOINT in function.attributes or any(kind_of(loop) != UNROLL for loop in loops):
                _assert_disjoint(function)
            if DISJOINT in function.attributes:
                del function.attributes[DISJOINT]


def _assert_disjoint(function: ir.Operation) -> None:
    if not has_body(function):
        return
    effects = effects_in(function)
    written = {effect.buffer and root_of(effect.buffer) for effect in effects if effect.writes}
    body = body_of(function)
    buffers = [
        x
        for x in body.arguments
        if isinstance(x.type, ir.MemRefType) and strides_of(x.type) is not None
    ]
    pairs = [pair for pair in combinations(buffers, 2) if written & {None, *pair}]
    emit = Emitter()
    with ir.InsertionPoint.at_block_begin(body), function.location:
        spans = {buffer: _byte_span(buffer) for buffer in buffers if pairs}
        for first, second in pairs:
            (start, stop), (other_start, other_stop) = spans[first], spans[second]
            apart = [emit.compare("ule", stop, other_start), emit.compare("ule", other_stop, start)]
            sizes = [*Lifter().dims(first), *Lifter().dims(second)]
            empty = [emit.compare("eq", size, 0) for size in sizes if not size.constant]
            names = f"{name_of(first)} and {name_of(second)}"
            message = f"the arguments {names} overlap, which their schedule does not allow"
            cf.AssertOp(reduce(arith.ori, apart + empty), message)


def _byte_span(buffer: ir.Value) -> tuple[Expr, Expr]:
    """The address of a buffer's lowest byte, and the one after its highest."""
    element = buffer.type.element_type
    lanes = 1
    if isinstance(element, ir.VectorType):
        lanes, element = prod(element.shape), element.element_type
    size = byte_size(element) * lanes
    address = expr(memref.extract_aligned_pointer_as_index(buffer))
    if not isinstance(buffer.type.layout, ir.StridedLayoutAttr):
        return address, address + prod(Lifter().dims(buffer), start=expr(size))
    metadata = memref.ExtractStridedMetadataOp(buffer)
    steps = zip(metadata.sizes, metadata.strides, strict=True)
    reaches = [(expr(extent) - 1) * expr(stride) for extent, stride in steps]
    first = address + expr(metadata.offset) * size
    low = Expr.total(minimum(reach, 0) for reach in reaches)
    high = Expr.total(maximum(reach, 0) for reach in reaches)
    return first + low * size, first + (high + 1) * size
