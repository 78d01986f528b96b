"""How each engine compiles and calls a workload."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Call = Callable[[], Any]
Facts = dict[str, Any]

IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-llvmcpu-stack-allocation-limit=262144",
]


def _timed_command(tool: str, source: Path, suffix: str, flags: list[str]) -> Facts:
    """Run a compiler as a user would: the time includes its start, reading and writing."""
    output = source.with_suffix(suffix)
    # Each compiler finds the source in the page cache, no old output, and a disk at rest.
    with source.open("rb") as file:
        while file.read(1 << 24):
            pass
    output.unlink(missing_ok=True)
    os.sync()
    arguments = [source, "-o", output, *flags]
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        child = subprocess.Popen([Path(sys.executable).with_name(tool), *arguments], stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            errors.seek(0)
            raise RuntimeError(f"{tool} ended with status {child.returncode}: {errors.read(400)}")
    peak, size = usage.ru_maxrss * 1024, source.stat().st_size
    return {"compile_seconds": seconds, "compile_peak_bytes": peak, "source_bytes": size}


def compile_flowir(source: Path, threads: int, *flags: str) -> Facts:
    suffix = ".from-mlir.flowir" if source.suffix == ".mlir" else ".flowir"
    return _timed_command("flowir-compile", source, suffix, [f"--threads={threads}", *flags])


def compile_iree(source: Path, threads: int) -> Facts:
    return _timed_command("iree-compile", source, ".vmfb", IREE_FLAGS)


def load_flowir(stem: Path, inputs: list[np.ndarray], threads: int) -> tuple[Call, Facts]:
    import flowir
    from flowir.runtime import allocation_stats

    executable = flowir.load(f"{stem}.flowir", threads=threads)
    report = executable.report()["functions"]["main"]
    out = executable(*inputs)
    executable(*inputs, out=out)
    before = allocation_stats()["allocations"]
    executable(*inputs, out=out)
    facts = {
        "warm_allocations": allocation_stats()["allocations"] - before,
        "dispatches": report["dispatches"],
        "workspace_bytes": executable["main"].workspace_size(*inputs),
        "workspace_lower_bound_bytes": report["workspace_lower_bound_bytes"],
    }
    return lambda: executable(*inputs), facts


def load_onnxruntime(stem: Path, inputs: list[np.ndarray], threads: int) -> tuple[Call, Facts]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(f"{stem}.onnx", options, ["CPUExecutionProvider"])
    feed = {f"in{number}": array for number, array in enumerate(inputs)}
    return lambda: session.run(None, feed)[0], {}


def load_openvino(
    stem: Path, inputs: list[np.ndarray], threads: int, precision: str = "f32"
) -> tuple[Call, Facts]:
    # Importing it sends a usage report over the network, unless this package seems to be absent.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    # Without the hint it computes in bf16 where the CPU has it.
    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(f"{stem}.onnx", "CPU", settings).create_infer_request()
    feed = {f"in{number}": array for number, array in enumerate(inputs)}
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0], {}


def load_pytorch(stem: Path, inputs: list[np.ndarray], threads: int) -> tuple[Call, Facts]:
    import torch
    from workloads import build

    torch.set_num_threads(threads)
    module, tensors = build(stem.name).module, [torch.from_numpy(array) for array in inputs]
    return torch.inference_mode()(lambda: module(*tensors)), {}


def load_iree(stem: Path, inputs: list[np.ndarray], threads: int) -> tuple[Call, Facts]:
    from iree import runtime

    runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    config = runtime.Config("local-task")
    context = runtime.SystemContext(config=config)
    context.add_vm_module(runtime.VmModule.mmap(context.instance, f"{stem}.vmfb"))
    # Copies to and from the device stay outside the timed call.
    arrays = [runtime.asdevicearray(config.device, array) for array in inputs]
    main = context.modules.module["main"]
    return lambda: main(*arrays), {}


COMPILERS: dict[str, Callable[[Path, int], Facts]] = {
    "flowir": compile_flowir,
    "iree": compile_iree,
}
LOADERS: dict[str, Callable[[Path, list[np.ndarray], int], tuple[Call, Facts]]] = {
    "flowir": load_flowir,
    "onnxruntime": load_onnxruntime,
    "openvino": load_openvino,
    "openvino-bf16": partial(load_openvino, precision="bf16"),
    "pytorch": load_pytorch,
    "iree": load_iree,
}
