"""Time many seeded layers beside ONNX Runtime and OpenVINO, and list the worst ratios.

All engines read the same ONNX file. The exit status is 1 if FlowIR failed or gave a wrong result.
"""

import argparse
import math
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tables import TITLES, table
from worker import TOLERANCE, Worker

import flowir
from flowir.compilation import Compilation
from flowir.ir import walk
from flowir.options import CompileOptions
from flowir.support.progress import Progress

PEERS = ("onnxruntime", "openvino")
LARGE_FLOPS, LARGE_BYTES = 20e6, 2e6  # Either takes a core some tenths of a millisecond.


@dataclass
class Result:
    kind: str
    seed: int
    shapes: str = ""
    seconds: dict[str, float] = field(default_factory=dict)
    tasks: list[int] = field(default_factory=list)
    failure: str | None = None

    @property
    def ratio(self) -> float:
        """NaN if either side has no right result."""
        peers = [self.seconds[name] for name in PEERS if name in self.seconds]
        return self.seconds.get("flowir", math.nan) / min(peers, default=math.nan)

    def row(self) -> list[str]:
        times = [f"{self.seconds.get(name, math.nan) * 1e6:.0f}" for name in ("flowir", *PEERS)]
        tasks = ", ".join(map(str, self.tasks)) or "-"
        return [f"{self.kind} {self.seed}", self.shapes, *times, f"{self.ratio:.2f}", tasks]


def tasks_of_large_kernels(source: Path, threads: int) -> list[int]:
    """For each large kernel, the tasks of its widest parallel loop. A serial kernel has one."""
    compilation = Compilation(source, CompileOptions(threads=threads), Progress())
    compilation.run_through("kernels")
    counts = []
    for kernel in walk(compilation.module.operation, "func.func"):
        flops, size = (
            kernel.attributes[name].value if name in kernel.attributes else 0
            for name in ("flow.flops", "flow.bytes")
        )
        if flops >= LARGE_FLOPS or size >= LARGE_BYTES:
            loops = walk(kernel, "scf.forall")
            counts.append(max((loop.opview.staticUpperBound[0] for loop in loops), default=1))
    return counts


def prepare(result: Result, stem: Path, flags: argparse.Namespace) -> None:
    source, artifact = stem.with_suffix(".onnx"), stem.with_suffix(".flowir")
    if not source.exists():
        from export import write
        from layers import build_layer

        workload = build_layer(result.kind, result.seed)
        for suffix in (".npz", ".onnx"):
            write(workload, stem.with_suffix(suffix), suffix)
    with np.load(stem.with_suffix(".npz")) as arrays:
        shapes = (arrays[name].shape for name in arrays if name != "out0")
        result.shapes = ", ".join("x".join(map(str, shape)) for shape in shapes)
    if not (flags.reuse and artifact.exists()):
        flowir.compile(source, threads=flags.threads).save(artifact)
    if flags.cores:
        result.tasks = tasks_of_large_kernels(source, flags.cores)


def measure(result: Result, stem: Path, workers: list[Worker], flags: argparse.Namespace) -> None:
    for turn in range(flags.rounds):
        for worker in workers:
            if turn and worker.name not in result.seconds:
                continue
            try:
                if not turn:
                    worker.ask("load", stem, flags.threads)
                times, error = worker.ask("measure", flags.seconds)
                if not error <= TOLERANCE:
                    raise RuntimeError(f"wrong result, error {error:.1e}")
                result.seconds[worker.name] = min(*times, result.seconds.get(worker.name, math.inf))
            except RuntimeError as failure:
                result.seconds.pop(worker.name, None)
                if worker.name == "flowir":
                    result.failure = str(failure)


def report(results: list[Result], flags: argparse.Namespace) -> str:
    timed = sorted((r for r in results if not math.isnan(r.ratio)), key=lambda r: -r.ratio)
    titles = [f"{TITLES[name]}, us" for name in ("flowir", *PEERS)]
    header = ["layer", "inputs", *titles, "ratio", f"tasks for {flags.cores} cores"]
    kinds = []
    for kind in dict.fromkeys(result.kind for result in timed):
        ratios = [result.ratio for result in timed if result.kind == kind]
        kinds.append([kind, f"{ratios[0]:.2f}", f"{statistics.geometric_mean(ratios):.2f}"])
    notes = [f"- {sum(result.ratio > 1.5 for result in timed)} of {len(timed)} are over 1.5"]
    notes += [f"- {r.kind} {r.seed} has a large serial kernel" for r in results if 1 in r.tasks]
    notes += [f"- {r.kind} {r.seed} failed: {r.failure}" for r in results if r.failure]
    worst = table(header, (result.row() for result in timed[: flags.worst]))
    return "\n\n".join([worst, table(["kind", "worst", "geometric mean"], kinds), "\n".join(notes)])


def main() -> int:
    from layers import LAYERS  # Not at the top, since each worker imports this file again.

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cache", type=Path, required=True, help="a folder for exports and compiled files (2 GB)")
    add("--reuse", action="store_true", help="keep FlowIR's compiled files")
    add("--kinds", nargs="+", choices=LAYERS, default=list(LAYERS), metavar="KIND")
    add("--seeds", nargs="+", type=int, default=range(10), help="one layer of each kind for each")
    add("--threads", type=int, default=2)
    add("--cores", type=int, default=64, help="count tasks for this many cores, unless it is 0")
    add("--rounds", type=int, default=5, help="turns that each engine gets on a layer")
    add("--seconds", type=float, default=0.01, help="the least length of a turn")
    add("--worst", type=int, default=30, help="how many layers to list")
    flags = parser.parse_args()
    results = [Result(kind, seed) for kind in flags.kinds for seed in flags.seeds]
    flags.cache.mkdir(parents=True, exist_ok=True)
    workers = [Worker(name) for name in ("flowir", *PEERS)]
    try:
        for result in results:
            stem = flags.cache / f"{result.kind}_{result.seed}"
            try:
                prepare(result, stem, flags)
                measure(result, stem, workers, flags)
            except flowir.CompileError as error:
                result.failure = str(error).splitlines()[0]
            print(*result.row(), sep="  ", file=sys.stderr)
    finally:
        for worker in workers:
            worker.close()
    print(report(results, flags))
    return int(any(result.failure for result in results))


if __name__ == "__main__":
    sys.exit(main())
