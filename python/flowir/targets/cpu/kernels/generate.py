"""Replace each executable by a function on buffers that holds its vector code."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from mlir import ir

from flowir.ir import Pass
from flowir.kernel.functions import replace_executables
from flowir.kernel.tensors import Kernel
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.stages import store_values
from flowir.targets.host.machine import Machine


@dataclass(frozen=True)
class GenerateCpuKernels(Pass, flag="cpu-generate-kernels"):
    """Turn executables into vectorized, threaded functions, and their launches into calls.

    Tile sizes follow the module's `flowir.cpu_features`, and scratch its `flowir.threads`.
    """

    def run(self, op: ir.Operation) -> None:
        def emit(e: CpuEmitter, kernel: Kernel) -> None:
            store_values(e, kernel.values, kernel.outputs)

        replace_executables(op, partial(CpuEmitter, machine=Machine.of(op)), emit)
