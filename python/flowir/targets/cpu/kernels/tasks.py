"""Split a kernel's loops into tasks for the thread pool."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mlir import ir

from flowir.dialects import flow
from flowir.ir import build
from flowir.kernel.index import ZERO, Index
from flowir.kernel.loops import branch, loop
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.vectors import for_remainder, for_vectors
from flowir.targets.host.parallel import ALTERNATES

# Scalar operations in a task: a few microseconds, well above the cost of handing it out.
GRAIN = 1 << 17


@contextmanager
def tasks(
    e: CpuEmitter, count: Index, with_scratch: bool = False, alternates: bool = False
) -> Iterator[tuple[Index, Index]]:
    """Yield a task's number and, `with_scratch`, its worker's, which is below the thread count."""
    if count == 1:
        with e.scope():
            yield ZERO, ZERO
        return
    threads = e.machine.threads
    limit = {"flow.max_workers": ir.IntegerAttr.get(ir.IntegerType.get_signless(64), threads)}
    size = e.index(count) if count.constant is None else count.constant
    order = {ALTERNATES: ir.UnitAttr.get()} if alternates else {}
    with build.forall(size, (limit if with_scratch else {}) | order) as number, e.scope():
        worker = e.bind(flow.WorkerIdOp().result, Index.of(threads)) if with_scratch else ZERO
        yield e.bind(number, count), worker


@contextmanager
def parallel_loop(e: CpuEmitter, count: Index, cost: Index) -> Iterator[Index]:
    """A loop whose iterations, of `cost` operations each, are shared among the threads."""
    per_task = Index.of(GRAIN) // (cost + 1) + 1
    if per_task.constant is None:
        per_task = e.bind(e.index(per_task))
    task_count = count.ceildiv(per_task)
    if task_count.constant is not None and task_count.constant > 1:
        task_count += -task_count.constant % e.machine.threads
    with tasks(e, task_count) as (task, _), share(e, count, task, task_count) as index:
        yield index


@contextmanager
def share(e: CpuEmitter, count: Index, part: Index, parts: Index) -> Iterator[Index]:
    """A loop over one of `parts` nearly equal runs of `count`."""
    first = part * count // parts
    with loop(e, (part + 1) * count // parts - first, count) as step:
        index = first + step
        yield index if index.variable or index == 0 else e.bind(e.index(index), count)


def for_all_vectors(
    e: CpuEmitter,
    rows: Index,
    count: Index,
    width: int,
    cost: Index,
    body: Callable[[Index, Index], None],
    masks: bool = False,
) -> None:
    """Call `body(row, column)` for `rows` by `count` elements, in vectors and in parallel."""
    per_block = max(1, GRAIN // (width * max(1, cost.constant or GRAIN // 1024)))
    blocks = count.ceildiv(per_block * width)
    if blocks == 1:
        with parallel_loop(e, rows, count * cost) as row:
            for_vectors(e, count, width, lambda column: body(row, column), masks)
        return
    with parallel_loop(e, rows * blocks, e.minimum(count, per_block * width) * cost) as unit:
        row = e.bind(e.index(unit // blocks), rows) if rows != 1 else ZERO
        block = unit - row * blocks
        with share(e, count // width, block, blocks) as step, e.lanes(width) as lane:
            body(row, step * width + lane)
        if count % width != 0:
            branch(
                e,
                e.compare("eq", block, blocks - 1),
                lambda: for_remainder(e, count, width, lambda column: body(row, column), masks),
            )
