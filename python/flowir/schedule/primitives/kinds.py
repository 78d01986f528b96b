"""Marks that say how a loop runs. Lowering acts on them, so other primitives still see loops."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod

from mlir import ir

from flowir.errors import ScheduleError
from flowir.ir import error_at, walk
from flowir.ir.values import is_buffer
from flowir.schedule.analysis.accesses import trip_count
from flowir.schedule.analysis.dependences import check_independent
from flowir.schedule.analysis.lifting import Lifter
from flowir.schedule.analysis.names import loop_name, show
from flowir.schedule.analysis.structure import KIND, enclosing, executed_ops, kind_of
from flowir.schedule.primitives.binding import AXES, check_kernel, is_kernel
from flowir.schedule.primitives.nests import check_plain, check_serial

PARALLEL, VECTORIZE, UNROLL = "parallel", "vectorize", "unroll"
MAX_LANES = 256
MAX_COPIES = 1024


def mark(loop: ir.Operation, kind: str) -> None:
    """Mark a loop. Whether that is legal is for `check_marked` to say."""
    check_serial(loop)
    loop.attributes[KIND] = ir.StringAttr.get(kind)


def marked_loops(op: ir.Operation) -> list[ir.Operation]:
    return [loop for loop in walk(op, "scf.for") if kind_of(loop) is not None]


def check_marked(loop: ir.Operation) -> None:
    """Refuse unless `loop` may run as it is marked."""
    kind = kind_of(loop)
    if kind not in (PARALLEL, VECTORIZE, UNROLL, *AXES):
        valid = ", ".join((PARALLEL, VECTORIZE, UNROLL, *AXES))
        raise ScheduleError(f"'{KIND}' must be one of {valid}, not '{kind}'")
    check_plain(loop)
    if kind == UNROLL:
        around = [outer for outer in enclosing(loop, "scf.for") if kind_of(outer) == UNROLL]
        copies = prod(map(_constant_count, [loop, *around]))
        if copies > MAX_COPIES:
            raise ScheduleError(
                f"{loop_name(loop)} would be {copies} copies of its body, and the most is "
                f"{MAX_COPIES}; split it first"
            )
        return
    check_independent(loop)
    if kind == VECTORIZE:
        check_lanes(loop)
    elif is_kernel(loop):
        check_kernel(loop)


def _constant_count(loop: ir.Operation) -> int:
    count = trip_count(loop, Lifter())
    if count.constant is None:
        raise ScheduleError(
            f"{loop_name(loop)} has {show(count)} iterations, which is not a constant; "
            "split it first"
        )
    return count.constant


def check_lanes(loop: ir.Operation) -> None:
    if (lanes := _constant_count(loop)) > MAX_LANES:
        raise ScheduleError(
            f"{loop_name(loop)} has {lanes} iterations, and a vector at most {MAX_LANES} lanes; "
            "split it first"
        )
    for op in executed_ops(loop):
        if op.name == "scf.for" and kind_of(op) not in (None, UNROLL):
            raise ScheduleError(f"{loop_name(op)}, inside the vector, is marked '{kind_of(op)}'")
        for result in op.results:
            if is_buffer(result) or isinstance(result.type, ir.ShapedType | ir.ComplexType):
                raise ScheduleError(
                    f"'{op.name}' in {loop_name(loop)} gives a {result.type}, "
                    "which cannot be a lane of a vector"
                )


@contextmanager
def refusing_at(loop: ir.Operation) -> Iterator[None]:
    """Turn a refusal inside the block into a compile error at `loop`, which may be gone by then."""
    location = loop.location
    try:
        yield
    except ScheduleError as error:
        raise error_at(location, f"this loop cannot run as marked: {error}") from None
