"""Time FlowIR beside ONNX Runtime, OpenVINO, PyTorch and IREE, and check every result.

The exit status is 1 if FlowIR failed or gave a wrong result.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import timeit
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from catalog import GROUPS
from engines import COMPILERS, Facts
from tables import as_markdown
from worker import TOLERANCE, Worker

PACKAGES = {
    "flowir": "flowir",
    "onnxruntime": "onnxruntime",
    "openvino": "openvino",
    "pytorch": "torch",
    "iree": "iree-base-compiler",
}
SOURCES = {"torch": ".pt2", "onnx": ".onnx"}
TINY_FUNCTION = """
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %sum = arith.addf %a, %b : tensor<4xf32>
  return %sum : tensor<4xf32>
}"""


def parse_options() -> argparse.Namespace:
    every = [name for group in GROUPS.values() for name in group]
    peers = list(PACKAGES)[1:]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cache", type=Path, required=True, help="a folder for exports (15 GB) and compiled files")
    add("--workloads", nargs="+", choices=[*GROUPS, *every], default=list(GROUPS), metavar="NAME",
        help=f"any of {', '.join([*GROUPS, *every])}; all by default")  # fmt: skip
    add("--peers", nargs="*", choices=peers, default=peers, help="all by default")
    add("--source", choices=SOURCES, default="torch",
        help="what FlowIR reads: torch.export's program, or the peers' ONNX file")  # fmt: skip
    add("--reuse", nargs="*", choices=COMPILERS, default=[], help="keep these compilers' files")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=10, help="turns that each engine gets on a workload")
    add("--compiles", type=int, default=1, help="how many compilations to take the median of")
    add("--seconds", type=float, default=0.1, help="the least length of a turn")
    add("--json", type=Path, help="also write every figure to this file")
    options = parser.parse_args()
    chosen = [name for item in options.workloads for name in GROUPS.get(item, [item])]
    options.workloads = list(dict.fromkeys(chosen))
    return options


def export_missing(options: argparse.Namespace) -> None:
    reads_onnx = not {"onnxruntime", "openvino"}.isdisjoint(options.peers)
    formats = [".npz", SOURCES[options.source]]
    formats += [".onnx"] * reads_onnx + [".mlir"] * ("iree" in options.peers)
    missing = [
        name
        for name in options.workloads
        if not all((options.cache / f"{name}{suffix}").exists() for suffix in formats)
    ]
    if missing:
        script = Path(__file__).with_name("export.py")
        command = [sys.executable, script, options.cache, *missing, "--formats", *set(formats)]
        subprocess.run(command, check=True, stdout=sys.stderr)


def compile_workload(engine: str, source: Path, options: argparse.Namespace) -> Facts:
    record = Path(f"{source}.{engine}.json")
    if engine in options.reuse and record.exists():
        return json.loads(record.read_text()) | {"compiled_earlier": True}
    for suffix in [source.suffix] if source.suffix == ".mlir" else SOURCES.values():
        source.with_suffix(f"{suffix}.{engine}.json").unlink(missing_ok=True)  # One file for both.
    runs = [COMPILERS[engine](source, options.threads) for _ in range(options.compiles)]
    facts = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    record.write_text(json.dumps(facts))
    return facts


def run_workload(name: str, workers: list[Worker], options: argparse.Namespace) -> dict[str, Any]:
    stem = options.cache / name
    engines: dict[str, Facts] = {worker.name: {} for worker in workers}
    times: dict[Worker, list[float]] = {}
    sources = {"flowir": SOURCES[options.source], "iree": ".mlir"}
    for worker in workers:
        facts = engines[worker.name]
        try:
            if worker.name in COMPILERS:
                facts |= compile_workload(
                    worker.name, stem.with_suffix(sources[worker.name]), options
                )
            facts |= worker.ask("load", stem, options.threads)
            times[worker] = []
        except RuntimeError as error:
            facts["failure"] = str(error)
    from_mlir: Facts = {}
    if "compile_seconds" in engines.get("iree", {}):
        try:
            from_mlir = compile_workload("flowir", stem.with_suffix(".mlir"), options)
        except RuntimeError as error:
            engines["flowir"]["failure"] = f"from IREE's source: {error}"
    os.sync()  # Compiled files would otherwise be written out during the timing.

    # Turns alternate, so that a slow spell of the machine falls on every engine alike.
    for _ in range(options.rounds):
        for worker in list(times):
            facts = engines[worker.name]
            try:
                turn, facts["error"] = worker.ask("measure", options.seconds)
                if not facts["error"] <= TOLERANCE:
                    raise RuntimeError(f"wrong result, error {facts['error']:.1e}")
                times[worker] += turn
            except RuntimeError as error:
                facts["failure"] = str(error)
                del times[worker]
    for worker, samples in times.items():
        engines[worker.name] |= {"seconds": statistics.median(samples), "calls": len(samples)}
    return {"engines": engines, "flowir_from_mlir": from_mlir}


def time_tiny_call(threads: int) -> float:
    import flowir

    add, x = flowir.compile(TINY_FUNCTION, threads=threads), np.arange(4, dtype=np.float32)
    np.testing.assert_array_equal(add(x, x), x + x)
    return statistics.median(timeit.repeat(lambda: add(x, x), number=2000, repeat=15)) / 2000


def time_dynamic_over_static(options: argparse.Namespace) -> float:
    """In alternating calls, since the machine's speed drifts between two workloads."""
    import flowir

    arrays = np.load(options.cache / "minilm.npz")
    inputs = arrays["in0"], arrays["in1"]
    paths = (options.cache / f"{name}.flowir" for name in ("minilm_dynamic", "minilm"))
    models = [partial(flowir.load(path, options.threads), *inputs) for path in paths]
    turns = ([min(timeit.repeat(model, number=1, repeat=2)) for model in models] for _ in range(30))
    return statistics.median(dynamic / static for dynamic, static in turns)


def cpu_name() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    widest = [flag for flag in ("avx512f", "avx2") if flag in fields.get("flags", "").split()]
    return ", ".join([fields.get("model name", platform.machine()), *widest[:1]])


def main() -> int:
    options = parse_options()
    export_missing(options)
    # Compilers take no thread count, so give every engine the same cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    names = ["flowir", *options.peers]
    results: dict[str, Any] = {
        "cpu": cpu_name(),
        "threads": options.threads,
        "source": options.source,
        "versions": {name: version(PACKAGES[name]) for name in names},
        "workloads": {},
    }
    workers = [Worker(name) for name in names]
    try:
        for name in options.workloads:
            result = results["workloads"][name] = run_workload(name, workers, options)
            progress = (
                f"{engine} {facts['seconds'] * 1e3:.2f} ms"
                if "seconds" in facts
                else f"{engine} failed"
                for engine, facts in result["engines"].items()
            )
            print(f"{name}: {', '.join(progress)}", file=sys.stderr)
            if options.json:  # After each workload, so that an interrupted run leaves its figures.
                options.json.write_text(json.dumps(results, indent=1))
    finally:
        for worker in workers:
            worker.close()
    failed = any("failure" in each["engines"]["flowir"] for each in results["workloads"].values())
    if not failed:
        results["call_seconds"] = time_tiny_call(options.threads)
        if {"minilm", "minilm_dynamic"} <= set(options.workloads):
            results["dynamic_over_static"] = time_dynamic_over_static(options)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    print(as_markdown(results))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
