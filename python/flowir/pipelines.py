"""The phases from a source to the LLVM dialect, for each target."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from mlir import ir

from flowir import backends
from flowir.ir import Pass, Pipeline, PipelinePass
from flowir.kernel.limit_stack import LimitStack
from flowir.options import STACK_LIMIT, CompileOptions, Effort, Precision, Results
from flowir.passes import flow
from flowir.passes import input as input_phase
from flowir.passes.added import added_passes
from flowir.passes.buffers.order import OrderDispatches
from flowir.passes.buffers.order_state import OrderStateUpdates
from flowir.passes.buffers.place import PlaceBuffers
from flowir.passes.contracts import CheckPhase
from flowir.passes.fitting.limit import CheckMemoryLimit, fit
from flowir.passes.workspace.allocate import AllocateWorkspace
from flowir.runtime.cpu import thread_count
from flowir.schedule import lowering as schedule_lowering
from flowir.targets import host
from flowir.targets.host.configure import Configure
from flowir.targets.host.machine import Machine

Phase = Literal["input", "flow", "buffers", "kernels", "memory", "host"]


class _Target(NamedTuple):
    """What differs between targets."""

    flow: Pipeline
    kernels: Pipeline
    device: Pipeline = ()
    small_pairs: bool = False


# Each target is imported when it is used, so that neither adds to the other's compile time.
def _cpu(options: CompileOptions) -> _Target:
    from flowir.targets import cpu

    return _Target(
        flow.pipeline(cpu.layout_passes(), cpu.graph_passes(), cpu.fusion()),
        [cpu.GenerateCpuKernels(), LimitStack(options.stack_limit)],
        small_pairs=cpu.wants_small_pairs(Machine.named(options.cpu)),
    )


def _cuda(options: CompileOptions) -> _Target:
    from flowir.targets import cuda

    return _Target(
        flow.pipeline(cuda.layout_passes(), cuda.graph_passes(), cuda.fusion()),
        [
            cuda.GenerateCudaKernels(tf32=options.tf32),
            LimitStack(options.stack_limit, threads_have_stacks=True),
        ],
        cuda.lowering_passes(options.arch or "sm_80"),
    )


def _placement(results: Results) -> Pipeline:
    return [OrderStateUpdates(), PlaceBuffers(results=results)]


@dataclass(frozen=True)
class FitMemoryLimit(Pass, flag="fit-memory-limit", needs="executables"):
    """Change as little as it takes for each workspace to fit the module's `flowir.memory_limit`.

    It runs `--recompute-values`, `--feed-in-pieces` and `--slice-dispatches` with a budget, takes a
    copy of the module through the next phases to see the real workspace, and lowers the budget
    until that fits. The options are those of the next phases. With no limit, it only slices where
    that is faster.
    """

    gpu: bool = field(default=False, metadata={"help": "whether the kernels are for CUDA"})
    tf32: bool = field(default=False, metadata={"help": "let f32 products use tensor cores"})
    results: Results = field(default="auto", metadata={"help": "how buffers leave functions"})
    stack_limit: int = field(default=STACK_LIMIT, metadata={"help": "stack bytes for a kernel"})
    effort: Effort = field(default="fast", metadata={"help": "of the search for a plan"})

    def run(self, op: ir.Operation) -> None:
        options = CompileOptions(
            "cuda" if self.gpu else "cpu", tf32=self.tf32, stack_limit=self.stack_limit
        )
        kernels = (_cuda if self.gpu else _cpu)(options).kernels
        machine = host.Machine.of(op)
        cache_bytes = 0 if self.gpu else machine.l2_bytes * machine.threads
        fit(op, cache_bytes, [_placement(self.results), kernels, AllocateWorkspace(self.effort)])


def phases(options: CompileOptions) -> dict[str, Pipeline]:
    """The passes of each phase, in order. Any phase's output can be printed and carried on."""
    is_gpu = options.target != "cpu"
    target = _cuda(options) if is_gpu else _cpu(options)
    signed_bytes = is_gpu or Machine.named(options.cpu).architecture == "aarch64"
    built_in: dict[str, Pipeline] = {
        "input": [
            Configure(
                options.cpu,
                options.threads and thread_count(options.threads),
                options.memory_limit_bytes(),
            ),
            schedule_lowering.pipeline(gpu=is_gpu),
            input_phase.pipeline(
                options.precision, options.full_precision, signed_bytes, target.small_pairs
            ),
        ],
        "flow": [backends.pipeline(options.offload), target.flow, CheckPhase("flow")],
        "buffers": [
            OrderDispatches(),
            FitMemoryLimit(
                is_gpu, options.tf32, options.results, options.stack_limit, options.effort
            ),
            _placement(options.results),
            CheckPhase("buffers"),
        ],
        "kernels": [target.kernels, CheckPhase("kernels")],
        "memory": [AllocateWorkspace(effort=options.effort), CheckMemoryLimit()],
        "device": target.device,
        "host": host.pipeline(),
    }
    for phase, pipeline in (options.passes or {}).items():
        if not (added := added_passes(pipeline)):
            continue
        if phase == "source":
            built_in["input"] = [added, built_in["input"]]
        else:
            built_in[phase] = [built_in[phase], added, _after_added(phase)]
    return built_in


def _after_added(phase: str) -> Pipeline:
    """What restores or checks a phase's promise once a user's passes have run."""
    if phase == "input":
        return input_phase.restoring_pipeline()
    return [CheckPhase(phase)] if phase in ("flow", "buffers", "kernels") else []  # type: ignore[arg-type]


def phases_between(options: CompileOptions, start: str, stop: str) -> dict[str, Pipeline]:
    """The phases from `start` to `stop`, both included."""
    every = list(phases(options).items())
    names = [name for name, _ in every]
    # "device" is the first half of the host phase: the artifact takes its PTX between the two.
    first = names.index("device" if start == "host" else start)
    return dict(every[first : names.index(stop) + 1])


@dataclass(frozen=True)
class _TargetPipeline(PipelinePass):
    start: Phase = field(default="input", metadata={"help": "the first phase to run"})
    stop: Phase = field(default="host", metadata={"help": "the last phase to run"})
    results: Results = field(default="auto", metadata={"help": "how buffers leave functions"})
    cpu: str | None = field(default=None, metadata={"help": "the host, or such as x86-64-v3"})
    precision: Precision = field(
        default="f32", kw_only=True, metadata={"help": "what products may use"}
    )
    full_precision: tuple[str, ...] = field(
        default=(), kw_only=True, metadata={"help": "layers to leave alone"}
    )
    memory_limit: int | None = field(
        default=None, kw_only=True, metadata={"help": "most bytes of workspace"}
    )

    def _passes(self, **options: Any) -> Pipeline:
        options |= {"precision": self.precision, "full_precision": self.full_precision}
        options |= {"memory_limit": self.memory_limit}
        settings = CompileOptions(results=self.results, cpu=self.cpu, **options)
        return list(phases_between(settings, self.start, self.stop).values())


@dataclass(frozen=True)
class CpuPipeline(_TargetPipeline, flag="flowir-cpu-pipeline"):
    """Compile a program for the CPU, down to the LLVM dialect.

    The phases are `input`, `flow`, `buffers`, `kernels`, `memory` and `host`. The output of any of
    them can be printed, parsed again, and carried on from the next.
    """

    threads: int | None = field(default=None, metadata={"help": "workers to plan scratch for"})
    offload: tuple[str, ...] = field(default=(), metadata={"help": "external back ends"})
    stack_limit: int = field(default=STACK_LIMIT, metadata={"help": "stack bytes for a kernel"})

    def passes(self) -> Pipeline:
        return self._passes(
            threads=self.threads, offload=self.offload, stack_limit=self.stack_limit
        )


@dataclass(frozen=True)
class CudaPipeline(_TargetPipeline, flag="flowir-cuda-pipeline"):
    """Compile a program for an NVIDIA GPU: kernels to PTX, and the host to the LLVM dialect.

    It has the phases of `--flowir-cpu-pipeline`.
    """

    arch: Literal["sm_80", "sm_90"] = field(default="sm_80", metadata={"help": "the GPU"})
    tf32: bool = field(default=False, metadata={"help": "let f32 products use tensor cores"})

    def passes(self) -> Pipeline:
        return self._passes(target="cuda", arch=self.arch, tf32=self.tf32)
