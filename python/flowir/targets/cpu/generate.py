"""Replace each executable by a function on buffers that holds its vector code."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func, memref

from flowir.dtypes import byte_size
from flowir.ir import Pass, build, walk
from flowir.kernel.index import product
from flowir.kernel.lift import lift
from flowir.kernel.tensors import Attention, Kernel, Reduction
from flowir.targets.cpu.emitter import CpuEmitter
from flowir.targets.cpu.general import emit_general
from flowir.targets.cpu.machine import Machine
from flowir.targets.cpu.stages import store_values


@dataclass(frozen=True)
class GenerateKernels(Pass, flag="cpu-generate-kernels"):
    """Turn executables into vectorized, threaded functions, and their launches into calls.

    Tile sizes follow the module's `flowir.cpu_features`, and scratch its `flowir.threads`.
    """

    def run(self, op: ir.Operation) -> None:
        machine = Machine.of(op)
        ties: dict[str, list[int]] = {}
        for launch in walk(op, "flow.launch"):
            arguments, outputs = list(launch.opview.arguments), list(launch.opview.outputs)
            tied = [arguments.index(out) if out in arguments else -1 for out in outputs]
            callee = launch.attributes["callee"].value
            ties[callee] = [a if a == b else -1 for a, b in zip(tied, ties.get(callee, tied))]
            with ir.InsertionPoint(launch), launch.location:
                func.CallOp([], callee, arguments + outputs)
            launch.erase()
        for executable in walk(op, "flow.executable"):
            name = executable.attributes["sym_name"].value
            with ir.InsertionPoint(executable), executable.location:
                _generate(executable, name, machine, ties.get(name, []))
            executable.erase()


def _as_buffer(type: ir.Type) -> ir.Type:
    is_tensor = isinstance(type, ir.RankedTensorType)
    return ir.MemRefType.get(type.shape, type.element_type) if is_tensor else type


def _generate(executable: ir.Operation, name: str, machine: Machine, tied: list[int]) -> None:
    signature = executable.attributes["function_type"].value
    types = [_as_buffer(type) for type in (*signature.inputs, *signature.results)]
    kernel = lift(executable)
    attributes = {"flow.kernel": ir.UnitAttr.get(), **_estimates(kernel, types)}
    with build.function(name, types, attributes=attributes) as function:
        arguments = list(function.arguments)
        if kernel is None:
            emit_general(executable, arguments, tied)
            return
        e = CpuEmitter(function.entry_block, machine)
        e.bind_arguments(kernel, arguments)
        store_values(e, kernel.values, kernel.outputs)
        for buffer in e.scratch:
            memref.DeallocOp(buffer)


def _estimates(kernel: Kernel | None, types: list[ir.Type]) -> dict[str, ir.Attribute]:
    """The work and traffic of a kernel with static shapes, for profiles."""
    buffers = [type for type in types if isinstance(type, ir.MemRefType)]
    if kernel is None or not all(type.has_static_shape for type in buffers):
        return {}
    flops = sum(output.size.constant or 0 for output in kernel.outputs)
    for stage in kernel.stages:
        if isinstance(stage, Reduction):
            flops += 2 * (product(stage.rows + stage.depth).constant or 0)
        elif isinstance(stage, Attention):
            pairs = product(stage.query.shape[:-1]) * stage.key.shape[-2]
            flops += 2 * ((pairs * (stage.key.shape[-1] + stage.value.shape[-1])).constant or 0)
    size = sum(math.prod(type.shape) * byte_size(type.element_type) for type in buffers)
    integer = ir.IntegerType.get_signless(64)
    counts = {"flow.flops": flops, "flow.bytes": size}
    return {name: ir.IntegerAttr.get(integer, min(n, 2**63 - 1)) for name, n in counts.items()}
