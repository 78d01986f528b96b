"""Step two of the hardware check: check a bundle's results on a GPU, then time them.

It needs Python 3.10, NumPy and a CUDA driver. PyTorch is timed too if it can use the GPU.
"""

import argparse
import json
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import reference
from gpu_workloads import SEED, Workload, sample, workloads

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


def check_random_numbers() -> None:
    drawn = flowir.load(PROGRAMS / "random.flowir")(seed=SEED)
    for actual, expected, tolerance in zip(drawn, np.load(PROGRAMS / "random.npy"), (0, 1e-5)):
        compare(actual, expected, tolerance)


def check_decoder() -> dict[str, float]:
    """A prompt, then a token at a time until the cache is full. A fork goes on from the prompt."""
    executable, known = flowir.load(PROGRAMS / "decoder.flowir"), np.load(PROGRAMS / "decoder.npz")
    tokens, logits, state = known["tokens"], known["logits"], executable.new_state()
    prompt, length, times = tokens.shape[1] // 2, tokens.shape[1], []

    def read(start: int, end: int, state: flowir.State) -> None:
        began = time.perf_counter()
        actual = executable(tokens[:, start:end], state=state)
        times.append(time.perf_counter() - began)
        compare(actual, logits[:, end - 1], 1e-4)

    read(0, prompt, state)
    fork = state.copy()
    for at in range(prompt, length):
        read(at, at + 1, state)
    with np.testing.assert_raises_regex(flowir.ExecutionError, "overflow"):
        read(0, length - prompt + 1, fork)
    read(prompt, length, fork)
    return {"ms a token": 1e3 * statistics.median(times[1:-1])}


def time_torch(torch: Any, workload: Workload, function: Any, repeat: int) -> float:
    """Also checks the whole result, with both directions of DLPack, on a stream of its own."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = workload.tf32
    dtype = getattr(torch, workload.dtype)
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs = [torch.from_numpy(array).cuda().to(dtype) for array in workload.inputs()]
        results = (
            torch.from_dlpack(function(*inputs[: workload.argument_count])),
            workload.function(torch, *inputs),
        )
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
    del arrays[workload.argument_count :]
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

    seeds = reference.SEEDS[-1:] if settings["small"] else reference.SEEDS
    checks = {name: partial(check_case, name, seeds) for name in reference.CASES}
    for name, workload in workloads(settings["small"]).items():
        checks[name] = partial(measure, name, workload, torch, options.repeat)
    checks |= {"random": check_random_numbers, "decoder": check_decoder}
    report: dict[str, dict[str, float]] = {}
    failures = []
    for name, check in checks.items():
        try:
            figures = check() or {}
        except (AssertionError, flowir.ExecutionError) as error:
            failures.append(name)
            print(f"{name:24} FAILED: {' '.join(str(error).split())[:400]}")
            continue
        if figures:
            report[name] = figures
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
