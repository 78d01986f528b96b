"""Replace each executable by a function on buffers that holds its vector code."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

from mlir import ir

from flowir.ir import Pass
from flowir.kernel.functions import replace_executables
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.steps import emit_steps
from flowir.targets.host.machine import Machine


@dataclass(frozen=True)
class GenerateCpuKernels(Pass, flag="cpu-generate-kernels"):
    """Turn executables into vectorized, threaded functions, and their launches into calls.

    Tile sizes follow the module's `flowir.cpu_features`, and scratch its `flowir.threads`.
    """

    portable: bool = field(
        default=False, metadata={"help": "spell out dot products in ops that every CPU has"}
    )

    def run(self, op: ir.Operation) -> None:
        emitter = partial(CpuEmitter, machine=Machine.of(op), portable=self.portable)
        replace_executables(op, emitter, emit_steps, in_steps=True)
