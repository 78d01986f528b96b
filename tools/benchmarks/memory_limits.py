"""Time models under memory limits, beside the same model with none, and check every result.

The exit status is 1 if a result is wrong.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch
from tables import table
from worker import TOLERANCE, relative_error
from workloads import BUILDERS, build

import flowir
from flowir.options import CompileOptions


def workspace(executable: flowir.Executable) -> int:
    return int(executable.report()["functions"]["main"]["workspace_bytes"])


def limit_of(text: str, whole: int) -> int:
    """A size with its unit, or a share of `whole`."""
    if text.endswith("B"):
        return CompileOptions(memory_limit=text).memory_limit_bytes()
    return int(float(text) * whole)


def medians(executables: list[flowir.Executable], inputs: list[Any], seconds: float) -> list[float]:
    """The calls take turns, so that all see the same drift of the machine."""
    times: list[list[float]] = [[] for _ in executables]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(times[0]) < 5:
        for executable, own in zip(executables, times):
            began = time.perf_counter()
            executable(*inputs)
            own.append(time.perf_counter() - began)
    return list(map(statistics.median, times))


def rows(work: str, options: argparse.Namespace) -> Iterator[tuple[list[str], float]]:
    """Each limit's line of the table, and its error."""
    name, _, shares = work.partition("=")
    name, _, batch = name.partition("*")
    workload = build(name)
    source = flowir.from_torch(workload.module, workload.inputs)
    free = flowir.compile(source, threads=options.threads)
    limits = [limit_of(share, workspace(free)) for share in shares.split(",")]
    inputs = [torch.cat([tensor] * int(batch or 1)) for tensor in workload.inputs]
    if batch:
        name, source = (
            f"{name}, batch of {batch}",
            flowir.from_torch(workload.module, tuple(inputs)),
        )
        free = flowir.compile(source, threads=options.threads)
    fitted = [flowir.compile(source, threads=options.threads, memory_limit=n) for n in limits]
    with torch.no_grad():
        expected = workload.module(*inputs).numpy()
    plain, *times = medians([free, *fitted], inputs, options.seconds)
    for limit, executable, seconds in zip(limits, fitted, times):
        error = relative_error(executable(*inputs), expected)
        sizes = (f"{size / 1e6:.2f}" for size in (workspace(free), limit, workspace(executable)))
        line = [name, *sizes, f"{seconds / plain:.2f}", f"{error:.0e}"]
        print(*line, sep="  ", file=sys.stderr)
        yield line, error


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "works",
        nargs="*",
        metavar="NAME[*BATCH]=SHARE,...",
        default=["resnet50=3.815MB,0.5", "mobilenet_v2=0.5,0.25", "whisper=0.8", "minilm*64=2"],
        help=f"limits, as sizes or as shares of the workspace for one input: {', '.join(BUILDERS)}",
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=5, help="the least time for one model")
    options = parser.parse_args()
    lines, errors = zip(*(row for work in options.works for row in rows(work, options)))
    header = ["work", "no limit, MB", "limit, MB", "workspace, MB", "time over no limit's", "error"]
    print(table(header, lines))
    return not all(error <= TOLERANCE for error in errors)


if __name__ == "__main__":
    sys.exit(main())
