"""Replace each executable by a function on buffers that holds its vector code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from mlir import ir

from flowir.ir import Pass
from flowir.kernel.ext_loops import emit_loops
from flowir.kernel.functions import replace_executables
from flowir.kernel.reasons import explain_kernel
from flowir.kernel.regions import Region
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.scan import emit_scan
from flowir.targets.cpu.kernels.scatter import emit_scatter
from flowir.targets.cpu.kernels.steps import emit_steps
from flowir.targets.cpu.kernels.top_k import emit_top_k
from flowir.targets.host.machine import Machine

_EXT_KERNELS = {
    "linalg_ext.scan": emit_scan,
    "linalg_ext.scatter": emit_scatter,
    "linalg_ext.topk": emit_top_k,
}


@dataclass(frozen=True)
class GenerateCpuKernels(Pass, flag="cpu-generate-kernels", needs="buffers"):
    """Turn executables into vectorized, threaded functions, and their launches into calls.

    Tile sizes follow the module's `flowir.cpu_features`, and scratch its `flowir.threads`.
    """

    portable: bool = field(
        default=False, metadata={"help": "spell out dot products in ops that every CPU has"}
    )

    def run(self, op: ir.Operation) -> None:
        machine = Machine.of(op)
        emitter = partial(CpuEmitter, machine=machine, portable=self.portable)
        ext = partial(_emit_ext, machine)
        replace_executables(op, emitter, emit_steps, in_steps=True, ext=ext)


def _emit_ext(
    machine: Machine, op: ir.Operation, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]
) -> None:
    e = CpuEmitter(ir.InsertionPoint.current.block, machine)
    if (region := Region.of(e, op)) is None or any(0 in x.type.shape for x in inputs):
        cause = "its region is not plain arithmetic" if region is None else "an operand is empty"
        explain_kernel(f"scalar loops; the vector kernel of '{op.name}' declined: {cause}")
        emit_loops(op, inputs, outputs)
    else:
        explain_kernel(f"the vector kernel of '{op.name}'")
        _EXT_KERNELS[op.name](e, op.opview, region, *inputs, *outputs)
        e.free_scratch()
