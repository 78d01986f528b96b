"""Makes a `gpu.launch` of a nest of bound loops."""

from collections.abc import Mapping

from mlir import ir
from mlir.dialects import gpu

from flowir.ir import terminator
from flowir.schedule.analysis.accesses import trip_count
from flowir.schedule.analysis.expressions import Expr, expr, minimum
from flowir.schedule.analysis.lifting import Emitter, Lifter, all_of
from flowir.schedule.analysis.structure import (
    KIND,
    at_end,
    guarded,
    kind_of,
    move_to_end,
    statements,
)
from flowir.schedule.primitives.binding import (
    AXES,
    BLOCK_AXES,
    THREAD_AXES,
    block_size,
    bound_loops,
    check_kernel,
    writes_memory,
)

_GRID_LIMITS = dict(zip(BLOCK_AXES, (2**31 - 1, 65535, 65535), strict=True))


def launch(kernel: ir.Operation) -> None:
    """Replace the outermost bound loop of a nest by a launch."""
    check_kernel(kernel)
    lift, emit = Lifter(), Emitter()
    threads = dict(zip(THREAD_AXES, map(expr, block_size(kernel)), strict=True))
    sizes = dict.fromkeys(BLOCK_AXES, expr(1)) | threads
    for loop in bound_loops(kernel, BLOCK_AXES):
        axis = str(kind_of(loop))
        sizes[axis] = minimum(trip_count(loop, lift), _GRID_LIMITS[axis])
    if any(size == 0 for size in sizes.values()):
        return kernel.erase()
    where = ir.InsertionPoint(kernel)
    with where:
        values = emit.all(sizes.values())
        if open_sizes := [size for size in sizes.values() if size.factors]:
            where = at_end(guarded(all_of(emit.compare("sgt", size, 0) for size in open_sizes)))
    with where:
        body = gpu.LaunchOp(tuple(values[:3]), tuple(values[3:])).regions[0].blocks[0]
    gpu.TerminatorOp(ip=ir.InsertionPoint(body))
    kernel.move_before(terminator(body))
    ids = dict(zip(AXES, map(expr, body.arguments), strict=False))
    _share(body, {axis: ids[axis] for axis, size in threads.items() if size != 1}, True)

    # Each loop stays, with the stride of its axis, so the launch may have any number of blocks.
    for loop in bound_loops(kernel, AXES):
        axis, emit = str(kind_of(loop)), Emitter()
        start, _, step = map(lift, loop.operands)
        with ir.InsertionPoint(loop):
            loop.operands[0] = emit(start + step * ids[axis])
            loop.operands[2] = emit(step * sizes[axis])
        del loop.attributes[KIND]


def _share(block: ir.Block, idle: Mapping[str, Expr], whole_block: bool) -> None:
    """Make each write in `block` happen once, though threads that differ in `idle` all run it."""
    for op in statements(block) if idle else []:
        inner = bound_loops(op, THREAD_AXES)
        is_threaded = bool(inner) and inner[0] == op
        if not inner and not writes_memory(op):
            continue
        if whole_block and (is_threaded or not inner) and kind_of(op) not in BLOCK_AXES:
            gpu.BarrierOp(ip=ir.InsertionPoint(op))
            gpu.BarrierOp(ip=ir.InsertionPoint.after(op))
        if not inner:
            _on_first_thread(op, idle)
            continue
        rest = {axis: id for axis, id in idle.items() if axis != kind_of(op)}
        if is_threaded and len(inner) == 1:
            _on_first_thread(op, rest)
            continue
        for part in (part for region in op.regions for part in region.blocks):
            _share(part, rest, whole_block and not is_threaded)


def _on_first_thread(op: ir.Operation, idle: Mapping[str, Expr]) -> None:
    if idle:
        emit = Emitter()
        with ir.InsertionPoint(op):
            move_to_end([op], guarded(all_of(emit.compare("eq", id, 0) for id in idle.values())))
