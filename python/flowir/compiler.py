"""`flowir.compile`: from a source to an executable.

MLIR and the passes are imported only when there is something to compile, since that takes longer
than loading an artifact from the cache.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from flowir.cache import through_cache
from flowir.options import (
    STACK_LIMIT,
    Bounds,
    CompileOptions,
    Effort,
    Offload,
    Precision,
    Results,
    Topic,
)
from flowir.runtime.artifact import Artifact
from flowir.runtime.executable import Executable, link_compiled
from flowir.support.collector import collector_paused
from flowir.support.progress import Progress

if TYPE_CHECKING:
    from mlir import ir

    from flowir.ir import Pipeline


def compile(
    source: Any,
    target: str = "cpu",
    threads: int | None = None,
    results: Results = "auto",
    offload: Offload = (),
    bounds: Bounds | None = None,
    *,
    cpu: str | None = None,
    arch: str | None = None,
    tf32: bool = False,
    stack_limit: int = STACK_LIMIT,
    effort: Effort = "fast",
    precision: Precision = "f32",
    full_precision: Sequence[str] = (),
    memory_limit: int | str | None = None,
    passes: Mapping[str, Pipeline] | None = None,
    dump: str | os.PathLike[str] | None = None,
    explain: bool | Sequence[Topic] = False,
    cache: bool | str | os.PathLike[str] = False,
) -> Executable:
    """Compile a program. Anything wrong with it is a `CompileError`.

    source: a path, MLIR text, bytes, an `mlir.ir.Module` (left unchanged) or a torch-mlir module.
    target: "cpu", "cuda", or "cuda-sim" for the CUDA kernels simulated on the CPU.
    threads: None is the cores that this process may use; code for a named `cpu` is planned for 8.
    results: how buffers leave functions: "out-params", "escape", "refcount" or "auto".
    offload: external back ends, the first with priority: `["blas"]` or `{"blas": {options}}`.
    bounds: `{"batch": 8}` by name, or `{"main": {0: {1: 512}}}` for dimension 1 of argument 0.
    cpu: another CPU than this one, such as "x86-64-v3" or "aarch64".
    arch: the GPU, "sm_80" or "sm_90".
    tf32: whether `f32` products on a GPU may round their operands to use tensor cores.
    stack_limit: the most stack bytes of one kernel; larger tiles move to the workspace.
    effort: "best" searches longer for a small workspace.
    precision: "bf16", "int8" or "int4" lets products use that precision.
    full_precision: glob patterns of the layers that `precision` leaves alone.
    memory_limit: the most bytes of workspace for any entry function, such as 4000000 or "4MiB".
    passes: a pipeline to run after a phase, or on the "source": `{"input": [MyPass(), "cse"]}`.
    dump: a folder that gets a file of IR after each pass, without the weights.
    explain: True, or topics such as `["fusion"]`, writes the reasons for decisions to stderr.
    cache: True, or a folder, reuses an earlier compilation of the same source and options.
    """
    options = CompileOptions(
        target,
        threads,
        results,
        offload,
        bounds,
        cpu,
        arch,
        tf32,
        stack_limit,
        effort,
        precision=precision,
        full_precision=full_precision,
        memory_limit=memory_limit,
        passes=passes,
        dump=dump,
        explain=explain,
        cache=cache,
    )
    with Progress() as progress:
        return link_compiled(make_artifact(source, options, progress), threads)


def make_artifact(source: Any, options: CompileOptions, progress: Progress) -> Artifact:
    def anew(source: Any) -> Artifact:
        with collector_paused():
            from flowir.compilation import Compilation
            from flowir.ir.interrupts import interruptible

        with interruptible():
            return Compilation(source, options, progress).artifact()

    return through_cache(source, options, anew)


def build(module: ir.Module, options: CompileOptions, start: str = "input") -> Executable:
    """Carry on with a module whose phases before `start` have run. The module is used up."""
    from flowir.compilation import Compilation

    return Compilation(module, options, Progress(), start=start).executable()
