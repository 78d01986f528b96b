"""Time quantized models in FlowIR, ONNX Runtime and OpenVINO, with errors against the f32 model.

The peers and FlowIR read the same quantized file. FlowIR also lowers the f32 file's precision.
The exit status is 1 if FlowIR's error on the shared file is over 1.1 times the worst peer's.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from engines import Facts, compile_flowir
from run import cpu_name
from tables import TITLES, table
from worker import Worker

SCHEMES = {
    **dict.fromkeys(("minilm", "bert", "vit"), "dynamic"),
    **dict.fromkeys(("resnet50", "mobilenet_v2"), "qdq"),
}
PEERS = ("onnxruntime", "openvino")
PRECISIONS = ("f32", "bf16", "int8", "int4")
# Roundings flip with the last bits, which moves the error on one input by a tenth.
_INPUTS = 16


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cache", type=Path, required=True, help="a folder for exports and compiled files")
    add("--workloads", nargs="+", choices=SCHEMES, default=list(SCHEMES))
    add("--precisions", nargs="*", choices=PRECISIONS, default=PRECISIONS, help="all by default")
    add("--reuse", action="store_true", help="keep the files that FlowIR compiled earlier")
    add("--threads", type=int, default=2)
    add("--rounds", type=int, default=10, help="turns that each engine gets; 0 only compiles")
    add("--seconds", type=float, default=0.1, help="the least length of a turn")
    add("--json", type=Path, help="also write every figure to this file")
    return parser.parse_args()


def _run_script(name: str, *arguments: object) -> None:
    command = [sys.executable, *map(str, (Path(__file__).with_name(name), *arguments))]
    subprocess.run(command, check=True, stdout=sys.stderr)


def prepare(name: str, variant: str, options: argparse.Namespace) -> Path:
    """The stem of a variant's source, inputs and artifact. Those of the f32 model are linked."""
    original, stem = options.cache / name, options.cache / f"{name}-{variant}"
    if not all(original.with_suffix(suffix).exists() for suffix in (".npz", ".onnx")):
        _run_script("export.py", options.cache, name, "--formats", ".npz", ".onnx")
    source = stem.with_suffix(".onnx")
    if variant not in PRECISIONS and not source.exists():
        _run_script("quantize.py", original, variant)
    for path in (source, stem.with_suffix(".npz")):
        if not path.exists():
            path.hardlink_to(original.with_suffix(path.suffix))
    if not (options.reuse and stem.with_suffix(".flowir").exists()):
        compile_flowir(
            source, options.threads, *[f"--precision={variant}"] * (variant in PRECISIONS)
        )
    return stem


def error_of(actual: np.ndarray, expected: np.ndarray) -> float:
    """The norm of the error over that of the result, or the share of integers that differ."""
    if expected.dtype.kind != "f":
        return float(np.mean(actual != expected))
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def measure(name: str, options: argparse.Namespace) -> list[Facts]:
    scheme = SCHEMES[name]
    stems = {variant: prepare(name, variant, options) for variant in (scheme, *options.precisions)}
    if not options.rounds:
        return []
    entries = [(peer, scheme) for peer in PEERS] + [("flowir", variant) for variant in stems]
    if "bf16" in stems and "_bf16" in Path("/proc/cpuinfo").read_text():
        entries.append(("openvino-bf16", "bf16"))
    workers, times = [Worker(engine) for engine, _ in entries], [list[float]() for _ in entries]
    try:
        for worker, (_, variant) in zip(workers, entries):
            worker.ask("load", stems[variant], options.threads)
        for _ in range(options.rounds):
            for worker, samples in zip(workers, times):
                samples += worker.ask("measure", options.seconds)[0]
        results = [worker.ask("results", _INPUTS) for worker in workers]
        workers[0].ask("load", options.cache / name, options.threads)
        expected = workers[0].ask("results", _INPUTS)
    finally:
        for worker in workers:
            worker.close()
    return [
        {
            "engine": engine,
            "variant": variant,
            "seconds": statistics.median(samples),
            "least_seconds": min(samples),
            "error": error_of(result, expected),
            "bytes": stems[variant].with_suffix(_suffix(engine)).stat().st_size,
        }
        for (engine, variant), samples, result in zip(entries, times, results)
    ]


def _suffix(engine: str) -> str:
    return ".flowir" if engine == "flowir" else ".onnx"


def rows_of(name: str, entries: list[Facts]) -> list[list[str]]:
    """bf16 is set against OpenVINO's bf16, and integers against the peers' quantized file."""

    def row(entry: Facts) -> list[str]:
        rival = "bf16" if entry["variant"] == "bf16" else SCHEMES[name]
        rivals = [
            x["seconds"] for x in entries if x["variant"] == rival and x["engine"] != "flowir"
        ]
        sizes = [x["bytes"] for x in entries if x["variant"] == "f32"]
        is_ours = entry["engine"] == "flowir"
        return [
            f"{name}, {entry['variant']}",
            TITLES[entry["engine"].partition("-")[0]],
            *(f"{entry[key] * 1e3:.2f}" for key in ("seconds", "least_seconds")),
            f"{entry['seconds'] / min(rivals):.2f}" if is_ours and rivals else "-",
            f"{entry['error']:.4f}",
            f"{entry['bytes'] / 1e6:.1f}",
            f"{entry['bytes'] / sizes[0]:.3f}" if is_ours and sizes else "-",
        ]

    return list(map(row, entries))


def main() -> int:
    options = parse_options()
    options.cache.mkdir(parents=True, exist_ok=True)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    results: dict[str, Any] = {}
    for name in options.workloads:
        results[name] = measure(name, options)
        for row in rows_of(name, results[name]):
            print(*row, sep="  ", file=sys.stderr)
    if options.json:
        options.json.write_text(json.dumps({"cpu": cpu_name(), "workloads": results}, indent=1))
    header = ["work", "engine", "ms", "least ms", "over fastest peer", "error", "MB", "over f32"]
    rows = [row for name, entries in results.items() for row in rows_of(name, entries)]
    print(f"{cpu_name()}, {options.threads} threads.\n\n{table(header, rows)}")
    errors = [[entry["error"] for entry in entries] for entries in results.values() if entries]
    return int(any(not each[len(PEERS)] <= 1.1 * max(each[: len(PEERS)]) for each in errors))


if __name__ == "__main__":
    sys.exit(main())
