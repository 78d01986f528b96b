"""Which nests of loops that are bound to GPU axes can be one kernel.

A kernel is a perfect nest of loops on block axes around code that all threads of a block run
together. In that code, each nest of loops on thread axes is followed by a barrier.
"""

from collections.abc import Iterator
from itertools import pairwise
from math import prod

from mlir import ir

from flowir.errors import ScheduleError
from flowir.schedule.analysis.accesses import trip_count
from flowir.schedule.analysis.effects import ALLOCATIONS, Writes, callee_of, effects_in
from flowir.schedule.analysis.lifting import Lifter
from flowir.schedule.analysis.names import loop_name
from flowir.schedule.analysis.structure import (
    BLOCK,
    INTRINSIC,
    backward_slice,
    body_of,
    enclosing,
    executed_ops,
    init_of,
    is_speculatable,
    kind_of,
    statements,
)
from flowir.schedule.primitives.nests import perfect_nest

BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
AXES = (*BLOCK_AXES, *THREAD_AXES)

_MAX_THREADS = 1024
_MAX_THREADS_Z = 64


def is_kernel(loop: ir.Operation) -> bool:
    """Whether `loop` is bound, and inside no other bound loop."""
    around = enclosing(loop, "scf.for")
    return kind_of(loop) in AXES and not any(kind_of(outer) in AXES for outer in around)


def bound_loops(op: ir.Operation, axes: tuple[str, ...]) -> list[ir.Operation]:
    """The loops on `axes` in `op`, which counts too, and in the intrinsics that it calls."""
    found = []
    for inner in (op, *executed_ops(op)):
        if inner.name == "scf.for" and kind_of(inner) in axes:
            found.append(inner)
        elif inner.name == "func.call" and INTRINSIC in callee_of(inner).attributes:
            found += bound_loops(callee_of(inner), axes)
    return found


def writes_memory(op: ir.Operation) -> bool:
    return any(effect.writes and effect.op.name != "memref.dealloc" for effect in effects_in(op))


def block_size(kernel: ir.Operation) -> list[int]:
    """The threads of a block along x, y and z."""
    sizes = dict.fromkeys(THREAD_AXES, 1)
    for loop in bound_loops(kernel, THREAD_AXES):
        axis, count = str(kind_of(loop)), trip_count(loop, Lifter()).constant
        if count is None:
            raise ScheduleError(
                f"{loop_name(loop)} on {axis} needs a constant number of iterations; split it first"
            )
        sizes[axis] = max(sizes[axis], count)
    if prod(sizes.values()) > _MAX_THREADS or sizes["threadIdx.z"] > _MAX_THREADS_Z:
        raise ScheduleError(
            f"a block would have {' x '.join(map(str, sizes.values()))} threads; the most is "
            f"{_MAX_THREADS} in all and {_MAX_THREADS_Z} along z"
        )
    return list(sizes.values())


def check_kernel(kernel: ir.Operation) -> None:
    """Refuse unless the nest under the outermost bound loop `kernel` has a kernel's shape."""
    block_size(kernel)
    for loop in bound_loops(kernel, AXES):
        axis = kind_of(loop)
        for inner in bound_loops(loop, AXES)[1:]:
            if kind_of(inner) == axis or (axis in THREAD_AXES and kind_of(inner) in BLOCK_AXES):
                raise ScheduleError(
                    f"{loop_name(inner)} on {kind_of(inner)} cannot be inside "
                    f"{loop_name(loop)} on {axis}"
                )
        if axis in THREAD_AXES and len(bound_loops(loop, THREAD_AXES)) > 1:
            _check_no_barrier(loop, body_of(loop), Writes(loop))
    for outer, inner in pairwise(bound_loops(kernel, BLOCK_AXES)):
        is_next = sum(op.name == "scf.for" for op in perfect_nest(outer, inner)) == 2
        if not is_next or not all(map(is_speculatable, backward_slice(inner.operands, kernel))):
            raise ScheduleError(
                f"{loop_name(outer)} and {loop_name(inner)} do not make a grid: they must be "
                "next to each other, with bounds that are known before the launch"
            )
    if bound_loops(kernel, THREAD_AXES):
        for op in _shared_ops(kernel):
            if op.name in ALLOCATIONS:
                raise ScheduleError("a cache in a kernel must be inside the loops on thread axes")
            if len(op.results) and writes_memory(op):
                raise ScheduleError(f"'{op.name}' both writes memory and gives all threads a value")


def _shared_ops(op: ir.Operation) -> Iterator[ir.Operation]:
    """The ops that more than one thread runs in the same iteration."""
    if len(bound_loops(op, THREAD_AXES)) > (kind_of(op) in THREAD_AXES):
        for block in (block for region in op.regions for block in region.blocks):
            for inner in statements(block):
                yield inner
                yield from _shared_ops(inner)


def _check_no_barrier(loop: ir.Operation, block: ir.Block, writes: Writes) -> None:
    """Only part of a block runs an iteration of `loop`, so nothing in it may need a barrier."""
    steps = [op for op in statements(block) if not writes.is_movable(op) and op.name != "cf.assert"]
    threaded = [op for op in steps if bound_loops(op, THREAD_AXES)]
    if not threaded or (steps == threaded[:1] and kind_of(steps[0]) in THREAD_AXES):
        return
    step = threaded[0]
    if len(steps) == 1 and step.name == "scf.if":
        parts = [block for region in step.regions for block in region.blocks]
    elif len(steps) == 1 and step.name == BLOCK and init_of(step) is None:
        parts = [body_of(step)]
    elif len(steps) == 1 and step.name == "func.call":
        parts = [body_of(callee_of(step))]
    else:
        inner = bound_loops(step, THREAD_AXES)[0]
        raise ScheduleError(
            f"{loop_name(loop)} and {loop_name(inner)} are both on thread axes, "
            "so they must be perfectly nested"
        )
    for part in parts:
        _check_no_barrier(loop, part, writes)
