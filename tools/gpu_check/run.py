"""Step two of the hardware check: check a bundle's results on a GPU, then time them.

It needs Python 3.10, NumPy and a CUDA driver. PyTorch is timed too if it can use the GPU.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np
import reference
from gpu_workloads import Workload, sample, workloads

import flowir
from flowir.runtime.cuda import to_device
from flowir.runtime.cuda.driver import open_driver
from flowir.support.dtypes import DTYPES

BUNDLE = Path(__file__).resolve().parent
PROGRAMS = BUNDLE / "programs"
ROUNDS = 5


def find_torch() -> Any:
    try:
        import torch
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def narrow(array: np.ndarray, dtype: str) -> np.ndarray:
    if dtype == "bfloat16":
        return (array.view(np.uint32) >> np.uint32(16)).astype(np.uint16).view(DTYPES["bf16"])
    return array.astype(dtype)


def widen(array: np.ndarray) -> np.ndarray:
    if array.dtype == DTYPES["bf16"]:
        return (array.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)
    return array


def compare(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    allowed = tolerance * np.abs(expected).max() if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, equal_nan=False)


def check_case(name: str, seeds: tuple[int, ...]) -> None:
    (make_inputs, answer), executable = (
        reference.CASES[name],
        flowir.load(PROGRAMS / f"{name}.flowir"),
    )
    for seed in seeds:
        inputs = make_inputs(seed)
        results = executable(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        for result, expected in zip(results, answer(*inputs), strict=True):
            np.testing.assert_array_equal(result, expected)


def time_torch(torch: Any, workload: Workload, function: Any, repeat: int) -> float:
    """Also checks the whole result, with both directions of DLPack, on a stream of its own."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = workload.tf32
    dtype = getattr(torch, workload.dtype)
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs = [torch.from_numpy(array).cuda().to(dtype) for array in workload.inputs()]
        results = torch.from_dlpack(function(*inputs)), workload.function(torch, *inputs)
        actual, expected = (result.double().cpu().numpy() for result in results)
        compare(actual, expected, 2 * workload.tolerance)
        times = []
        for _ in range(ROUNDS):
            first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            first.record()
            for _ in range(repeat):
                workload.function(torch, *inputs)
            last.record()
            last.synchronize()
            times.append(first.elapsed_time(last) / repeat)
    return statistics.median(times)


def measure(name: str, workload: Workload, torch: Any, repeat: int) -> dict[str, float]:
    function = flowir.load(PROGRAMS / f"{name}.flowir")["main"]
    arrays = [narrow(array, workload.dtype) for array in workload.inputs()]
    # The second call replays a graph.
    for _ in range(2):
        result = function(*arrays)
        compare(sample(widen(result)), np.load(PROGRAMS / f"{name}.npy"), workload.tolerance)
    if not repeat:
        return {}
    inputs = [to_device(array) for array in arrays]
    times = [function.milliseconds(*inputs, repeat=repeat) for _ in range(ROUNDS)]
    figures = {"ms": statistics.median(times)}
    if workload.is_memory_bound:
        figures["GB/s"] = sum(array.nbytes for array in [*arrays, result]) / figures["ms"] / 1e6
    if torch:
        figures["PyTorch ms"] = time_torch(torch, workload, function, repeat)
        figures["% of PyTorch's speed"] = 100 * figures["PyTorch ms"] / figures["ms"]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description="Check and time this bundle on a GPU.")
    parser.add_argument("--repeat", type=int, default=20, help="calls in a timing; 0 only checks")
    parser.add_argument("--json", type=Path, help="a file for the figures")
    options, settings = parser.parse_args(), json.loads((BUNDLE / "bundle.json").read_text())
    try:
        driver = open_driver("cuda")
    except flowir.ExecutionError as error:
        sys.exit(str(error))
    torch = find_torch()
    print(f"{driver.device_name}, CUDA {'.'.join(map(str, driver.version))}, {settings['arch']}")
    print(
        f"PyTorch {torch.__version__}" if torch else "PyTorch with CUDA is missing: no comparison"
    )

    timed = workloads(settings["small"])
    report: dict[str, dict[str, float]] = {}
    failures = []
    for name in [*reference.CASES, *timed]:
        try:
            if name in timed:
                report[name] = measure(name, timed[name], torch, options.repeat)
            else:
                check_case(name, reference.SEEDS[-1:] if settings["small"] else reference.SEEDS)
        except (AssertionError, flowir.ExecutionError) as error:
            failures.append(name)
            print(f"{name:24} FAILED: {' '.join(str(error).split())[:400]}")
            continue
        figures = report.get(name, {})
        if "GB/s" in figures and "copy" in report:
            figures["% of copy bandwidth"] = 100 * figures["GB/s"] / report["copy"]["GB/s"]
        print(f"{name:24} ok", *(f"{value:9.4g} {unit}" for unit, value in figures.items()))
    if options.json:
        summary = {
            "device": driver.device_name,
            **settings,
            "failures": failures,
            "figures": report,
        }
        options.json.write_text(json.dumps(summary, indent=2))
    sys.exit(f"{len(failures)} failed" if failures else 0)


if __name__ == "__main__":
    main()
