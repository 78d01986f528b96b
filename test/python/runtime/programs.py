"""Programs that several test files share."""

from pathlib import Path

import numpy as np
from mlir import ir

from flowir import Executable
from flowir.compiler import build
from flowir.ir import new_context, run_pipeline
from flowir.options import CompileOptions
from flowir.targets.host.configure import Configure


def compile_host(text: str, cpu: str | None = None, threads: int | None = None) -> Executable:
    """Compile a program on buffers as it stands: no earlier phase guards or repairs it."""
    module = ir.Module.parse(text, new_context())
    run_pipeline(module, [Configure(cpu, threads)])
    return build(module, CompileOptions(threads=threads), start="host")


MODEL = Path(__file__).with_name("model.mlir")
EXAMPLES = Path(__file__).parents[3] / "examples"


def model_reference(ids: np.ndarray, scale: float) -> np.ndarray:
    """What model.mlir computes."""
    table = np.array([[1, 2, 3, 4], [0, -1, 0, 1], [2, 0, -2, 0.5]])
    weights = np.array([[1, 0, 0, 0], [1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, -1]])
    return np.exp(scale * table[ids] @ weights)
