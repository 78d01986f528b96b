"""The benchmark's results as Markdown."""

import statistics
from collections.abc import Iterable
from typing import Any

from catalog import EXTRA_MODELS, KINDS, MODELS
from engines import Facts

TITLES = {
    "flowir": "FlowIR",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "pytorch": "PyTorch",
    "iree": "IREE",
}
MEGABYTE = 1e6


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _number(value: float | None, unit: float = 1, digits: int = 2) -> str:
    return "-" if value is None else f"{value / unit:.{digits}f}"


def _ratio(ours: float | None, theirs: float | None) -> float | None:
    return ours / theirs if ours is not None and theirs else None


def speed_ratio(engines: dict[str, Facts]) -> float | None:
    """FlowIR's time over the fastest peer's. An engine with a wrong result has no time."""
    times = {name: facts["seconds"] for name, facts in engines.items() if "seconds" in facts}
    return _ratio(times.pop("flowir", None), min(times.values(), default=None))


def _speed(workloads: dict[str, Any], names: list[str]) -> str:
    def row(name: str, engines: dict[str, Facts]) -> list[str]:
        times = [_number(engines[engine].get("seconds"), 1e-3) for engine in names]
        error = engines.get("flowir", {}).get("error")
        return [
            name,
            *times,
            _number(speed_ratio(engines)),
            "-" if error is None else f"{error:.0e}",
        ]

    header = ["work", *(f"{TITLES[name]}, ms" for name in names), "over fastest peer", "error"]
    return table(header, (row(name, result["engines"]) for name, result in workloads.items()))


def _compilation(workloads: dict[str, Any]) -> str:
    def row(name: str, result: dict[str, Any]) -> list[str]:
        ours, iree = (result["engines"].get(engine, {}) for engine in ("flowir", "iree"))
        runs = ours, result["flowir_from_mlir"], iree
        seconds = [facts.get("compile_seconds") for facts in runs]
        peaks = [facts.get("compile_peak_bytes") for facts in (ours, iree)]
        return [
            name,
            *(_number(value, digits=1) for value in seconds),
            _number(_ratio(*seconds[1:])),
            *(_number(value, MEGABYTE, 0) for value in (*peaks, ours.get("source_bytes"))),
        ]

    header = ["work", "FlowIR, s", "FlowIR from MLIR, s", "IREE from MLIR, s", "ratio"]
    header += ["FlowIR peak, MB", "IREE peak, MB", "source, MB"]
    return table(header, (row(*item) for item in workloads.items()))


def _memory(workloads: dict[str, Any]) -> str:
    def row(name: str, engines: dict[str, Facts]) -> list[str]:
        ours = engines["flowir"]
        size, bound = ours.get("workspace_bytes"), ours.get("workspace_lower_bound_bytes")
        return [
            name,
            _number(size, MEGABYTE),
            _number(_ratio(size, bound), digits=3),
            *(_number(ours.get(key), digits=0) for key in ("dispatches", "warm_allocations")),
        ]

    header = ["work", "workspace, MB", "over lower bound", "dispatches"]
    rows = (row(name, result["engines"]) for name, result in workloads.items())
    return table([*header, "allocations of a warm call"], rows)


def _summary(results: dict[str, Any]) -> Iterable[str]:
    workloads = {name: result["engines"] for name, result in results["workloads"].items()}
    for models in (MODELS, MODELS + EXTRA_MODELS + KINDS):
        ratios = [ratio for name in models if (ratio := speed_ratio(workloads.get(name, {})))]
        if len(ratios) == len(models):
            mean = statistics.geometric_mean(ratios)
            yield f"Geometric mean over the fastest peer, {', '.join(models)}: {mean:.2f}"
    if slowdown := results.get("dynamic_over_static"):
        yield f"MiniLM with a dynamic length over the static one: {slowdown:.2f}"
    if "call_seconds" in results:
        yield f"A call of a tiny function: {results['call_seconds'] * 1e6:.1f} microseconds"
    for name, engines in workloads.items():
        for engine, facts in engines.items():
            if "failure" in facts:
                yield f"{TITLES[engine]} failed on {name}: {' '.join(facts['failure'].split())}"
            if facts.get("compiled_earlier"):
                yield f"{TITLES[engine]}'s compile figures for {name} are from an earlier run"


def as_markdown(results: dict[str, Any]) -> str:
    workloads = results["workloads"]
    versions = ", ".join(f"{TITLES[name]} {value}" for name, value in results["versions"].items())
    sections = [
        f"{results['cpu']}, {results['threads']} threads. {versions}.",
        f"FlowIR reads each workload from {results['source']}.",
        _speed(workloads, list(results["versions"])),
        _compilation(workloads),
        _memory(workloads),
        "\n".join(f"- {line}" for line in _summary(results)),
    ]
    return "\n\n".join(sections)
