"""From a host program on buffers to an artifact."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Literal

from mlir import ir
from mlir.dialects import llvm

from flowir.ir import Pipeline, error_at, reporting_errors, run_pipeline, symbols
from flowir.ir.diagnostics import file_position, verifying_once
from flowir.ir.layers import describe_layers
from flowir.ir.state import state_layout
from flowir.runtime.artifact import Artifact
from flowir.runtime.cpu import thread_count
from flowir.targets.host import llvm_api
from flowir.targets.host.calls import externals_of, kernels_of
from flowir.targets.host.link_names import source_name
from flowir.targets.host.lowering import body_passes, interface_passes
from flowir.targets.host.machine import Machine
from flowir.targets.host.parts import Part, split
from flowir.targets.host.signatures import signatures_of
from flowir.targets.host.timed_loops import timed_loops
from flowir.targets.host.weights import take_weights

Output = Literal["object", "assembly", "text"]

# Vectorized kernels only need their addressing cleaned up; LLVM's full pipeline doubles LLVM's
# time on them, and they run no faster.
_CLEAN_UP = (
    "function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(loop-rotate,licm),loop(indvars,loop-deletion),early-cse<memssa>,simplifycfg,"
    "instcombine<no-verify-fixpoint>,adce)"
)
_MOST_THREADS = 8


def build_artifact(
    module: ir.Operation,
    output: Output = "object",
    *,
    last_passes: Pipeline = (),
    is_whole: bool = False,
    **fields: Any,
) -> Artifact:
    """Compile `module`, which is used up. `fields` go into the artifact as they are.

    With another `output` than "object", the artifact's objects are LLVM IR or assembly, to read.
    `last_passes` run on the LLVM dialect. With `is_whole`, passes see one module and not its parts.
    """
    machine, entries = Machine.chosen(module), signatures_of(module)
    layout = state_layout(module)
    llvm_api.initialize(machine.architecture)
    with verifying_once(module):
        run_pipeline(module, interface_passes())
    kernels = [_describe_kernel(kernel) for kernel in kernels_of(module).values()]
    kernels += [_describe(name, place) for name, place in timed_loops(module)]
    externals = {name: source_name(op) for name, op in externals_of(module).items()}
    if externals and not fields.get("attachments"):
        first = next(iter(externals_of(module).values()))
        raise error_at(first, f"no back end provides the external function @{source_name(first)}")
    weights = take_weights(module)
    initial = {
        source_name(op): name for name, op in symbols(module).items() if name in weights.offsets
    }
    state = [replace(tensor, initial=initial.get(tensor.name)) for tensor in layout]
    parts = split(module) if output == "object" and not is_whole else [Part(module, False)]
    passes = [body_passes(), last_passes]

    # LLVM works on the earlier parts, without the GIL, while this thread lowers the later ones.
    pool = ThreadPoolExecutor(min(thread_count(None), _MOST_THREADS), "flowir-llvm")
    try:
        filled = pool.submit(weights.fill)
        jobs = [
            pool.submit(
                _generate, _llvm_ir(part.module, passes), part.is_vectorized, machine, output
            )
            for part in parts
        ]
        objects = [job.result() for job in jobs]
        filled.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return Artifact(
        architecture=machine.architecture,
        features=list(machine.features),
        objects=objects,
        weights=weights.data,
        globals=weights.offsets,
        mutable_bytes=weights.mutable_bytes,
        entries=entries,
        externals=externals,
        kernels=kernels,
        state=state,
        **fields,
    )


def _describe_kernel(kernel: ir.Operation) -> dict[str, Any]:
    def count(key: str) -> int | None:
        attribute = kernel.attributes[key] if key in kernel.attributes else None  # noqa: SIM401
        is_known = isinstance(attribute, ir.IntegerAttr) and attribute.value >= 0
        return attribute.value if is_known else None  # type: ignore[union-attr]

    counts = {"flops": count("flow.flops"), "bytes": count("flow.bytes")}
    return _describe(source_name(kernel), kernel.location) | counts


def _describe(name: str, place: ir.Location) -> dict[str, Any]:
    position, layers = file_position(place), describe_layers(place)
    return {"name": name, "location": position, "layers": layers, "flops": None, "bytes": None}


def _llvm_ir(module: ir.Operation, passes: Pipeline) -> str:
    with verifying_once(module):
        run_pipeline(module, passes)
    with reporting_errors(module.context):
        return llvm.translate_module_to_llvmir(module)


def _generate(text: str, is_vectorized: bool, machine: Machine, output: Output) -> bytes:
    # Without this hint, LLVM splits `vpdpwssd` in two to shorten chains that tiles keep apart.
    hint = ",+fast-dpwssd" * (machine.architecture == "x86_64")
    # With this feature, LLVM rounds subnormals to zero, and aborts on some vectors of bf16.
    features = machine.feature_string.replace("+avx512bf16", "-avx512bf16")
    target = (machine.triple, machine.baseline, features + hint)
    with llvm_api.parse_module(text, *target) as module:
        module.prepare_functions({"tune-cpu": machine.cpu})
        module.optimize(_CLEAN_UP if is_vectorized else "default<O2>")
        return getattr(module, output)()
