"""The steps of a joined dispatch, of which independent ones share a launch of the threads."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith

from flowir.analysis.control import operations
from flowir.ir import build, erase
from flowir.ir.values import with_values
from flowir.kernel.tensors import Kernel
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.stages import store_before, store_values


def emit_steps(e: CpuEmitter, kernel: Kernel) -> None:
    """Store each step's tensors, and then the results that are left."""
    for number in sorted({step.number for step in kernel.steps}):
        launches = []
        for step in (step for step in kernel.steps if step.number == number):
            for buffer in step.buffers:
                if buffer not in e.buffers:
                    e.allocate(buffer)
            before = _last_op()
            store_before(e, step.values, step.buffers, kernel.stages)
            if (last := _last_op()) != before and last.name == "scf.forall":
                launches.append(last)
        if len(launches) > 1:
            _join_launches(launches)
    left = [pair for pair in zip(kernel.values, kernel.outputs) if pair[0] is not pair[1]]
    store_values(e, [value for value, _ in left], [output for _, output in left])


def _last_op() -> ir.Operation:
    return ir.InsertionPoint.current.block.operations[-1].operation


def _join_launches(launches: Sequence[ir.Operation]) -> None:
    """Replace parallel loops by one, whose tasks are all of theirs in a row."""
    bounds, counts = [build.index(0)], []
    attributes: dict[str, ir.Attribute] = {}
    for launch in launches:
        (count,) = with_values(launch.opview.staticUpperBound, launch.opview.dynamicUpperBound)
        counts.append(count)
        bounds.append(arith.addi(bounds[-1], build.index(count)))
        attributes |= {k: v for k, v in launch.attributes.items() if k.startswith("flow.")}
    is_static = all(isinstance(count, int) for count in counts)
    with build.forall(sum(counts) if is_static else bounds[-1], attributes) as task:
        for launch, start, end in zip(launches, bounds, bounds[1:]):
            own = arith.subi(task, start)
            body = launch.regions[0].blocks[0]
            body.arguments[0].replace_all_uses_with(own)
            with build.if_then(arith.cmpi(arith.CmpIPredicate.ult, own, arith.subi(end, start))):
                for op in operations(body)[:-1]:
                    ir.InsertionPoint.current.block.append(op)
            erase(launch)
