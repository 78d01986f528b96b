"""Replace each executable by a function on buffers, whose body a target emits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

from mlir import ir
from mlir.dialects import func

from flowir.ir import build, walk
from flowir.kernel.emit import Emitter
from flowir.kernel.ext_loops import emit_loops
from flowir.kernel.general import ExtLoops, emit_general
from flowir.kernel.index import product
from flowir.kernel.lift import lift
from flowir.kernel.reasons import explain_general_path
from flowir.kernel.tensors import Attention, Kernel, Reduction
from flowir.support.dtypes import byte_size

E = TypeVar("E", bound=Emitter)


def replace_executables(
    module: ir.Operation,
    emitter: Callable[[ir.Block], E],
    emit: Callable[[E, Kernel], None],
    in_steps: bool = False,
    ext: ExtLoops = emit_loops,
) -> None:
    """Launches become calls. An executable that cannot be lifted takes the general path."""
    ties: dict[str, list[int]] = {}
    for launch in walk(module, "flow.launch"):
        arguments, outputs = list(launch.opview.arguments), list(launch.opview.outputs)
        tied = [arguments.index(out) if out in arguments else -1 for out in outputs]
        callee = launch.attributes["callee"].value
        ties[callee] = [a if a == b else -1 for a, b in zip(tied, ties.get(callee, tied))]
        with ir.InsertionPoint(launch), launch.location:
            func.CallOp([], callee, arguments + outputs)
        launch.erase()
    for executable in walk(module, "flow.executable"):
        name = executable.attributes["sym_name"].value
        signature = executable.attributes["function_type"].value
        types = [_as_buffer(type) for type in (*signature.inputs, *signature.results)]
        with ir.InsertionPoint(executable), executable.location:
            kernel = lift(executable, in_steps)
            attributes = {"flow.kernel": ir.UnitAttr.get(), **_estimates(kernel, types)}
            with build.function(name, types, attributes=attributes) as function:
                if kernel is None:
                    explain_general_path(executable)
                    emit_general(executable, list(function.arguments), ties.get(name, []), ext)
                else:
                    e = emitter(function.entry_block)
                    with e.kernel(kernel):
                        emit(e, kernel)
        executable.erase()


def _as_buffer(type: ir.Type) -> ir.Type:
    is_tensor = isinstance(type, ir.RankedTensorType)
    return ir.MemRefType.get(type.shape, type.element_type) if is_tensor else type


def _estimates(kernel: Kernel | None, types: list[ir.Type]) -> dict[str, ir.Attribute]:
    """The work and traffic of a kernel with static shapes, for profiles."""
    buffers = [type for type in types if isinstance(type, ir.MemRefType)]
    if not all(type.has_static_shape for type in buffers):
        return {}
    flops = sum(output.size.constant or 0 for output in kernel.outputs) if kernel else 0
    for stage in kernel.stages if kernel else ():
        if isinstance(stage, Reduction):
            flops += 2 * (product(stage.rows + stage.depth).constant or 0)
        elif isinstance(stage, Attention):
            pairs = product(stage.query.shape[:-1]) * stage.key.shape[-2]
            flops += 2 * ((pairs * (stage.key.shape[-1] + stage.value.shape[-1])).constant or 0)
    size = sum(math.prod(type.shape) * byte_size(type.element_type) for type in buffers)
    integer = ir.IntegerType.get_signless(64)
    counts = {"flow.flops": flops, "flow.bytes": size}
    return {name: ir.IntegerAttr.get(integer, min(n, 2**63 - 1)) for name, n in counts.items()}
