"""Set each kernel's time against what this machine can do."""

import ctypes
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from flowir.runtime.buffers import zeroed_pages
from flowir.support.native import library_path

_ROUNDS = 5
_STEPS = 3_000_000
_COPIED_BYTES = 128 << 20  # In all, and then as much again: more than a last-level cache.


class Peak(NamedTuple):
    flops: float
    """Of `f32` multiply-adds in registers, a second."""
    bytes: float
    """Read and written by a copy in main memory, a second."""


def _best_rate(work: Callable[[int], int], threads: int) -> float:
    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_ROUNDS):
            began = time.perf_counter()
            done = sum(pool.map(work, range(threads)))
            rates.append(done / (time.perf_counter() - began))
    return max(rates)


def measure_peak(threads: int) -> Peak:
    """Measure this machine on `threads` threads, which takes a few tenths of a second."""
    multiply_add = ctypes.CDLL(str(library_path("flowir_peak"))).flowir_multiply_add
    multiply_add.restype, multiply_add.argtypes = ctypes.c_int64, [ctypes.c_int64]
    memory = zeroed_pages(2 * _COPIED_BYTES)
    memory[:] = 1
    sources, targets = (np.array_split(half, threads) for half in memory.reshape(2, -1))

    def copy(thread: int) -> int:
        np.copyto(targets[thread], sources[thread])
        return 2 * sources[thread].size

    return Peak(_best_rate(lambda _: multiply_add(_STEPS), threads), _best_rate(copy, threads))


def as_table(
    kernels: Sequence[dict[str, Any]], counters: np.ndarray, times: Sequence[float], peak: Peak
) -> str:
    """A row for each kernel that ran, the slowest first. `times` are those of the whole calls."""
    runs, total = len(times), sum(times)
    rows: list[tuple[str, ...]] = [
        ("ms", "share", "calls", "GFLOP/s", "GB/s", "of peak", "kernel", "location")
    ]
    for number in np.argsort(-counters[:, 1], kind="stable"):
        kernel, calls, seconds = kernels[number], counters[number, 0], counters[number, 1] / 1e9
        if not calls:
            continue
        rates = [kernel[key] and kernel[key] * calls / max(seconds, 1e-9) for key in Peak._fields]
        shares = [rate / most for rate, most in zip(rates, peak, strict=True) if rate]
        flops, bandwidth = ("-" if rate is None else f"{rate / 1e9:.1f}" for rate in rates)
        rows.append(
            (
                f"{1e3 * seconds / runs:.3f}",
                f"{seconds / total:.1%}",
                f"{calls / runs:g}",
                flops,
                bandwidth,
                f"{max(shares):.0%}" if shares else "-",
                _printable(kernel["name"]),
                _printable(_place(kernel)),
            )
        )
    rest = max(total - counters[:, 1].sum() / 1e9, 0)
    rows.append((f"{1e3 * rest / runs:.3f}", f"{rest / total:.1%}", *[""] * 4, "(outside)", ""))
    widths = [max(len(row[column]) for row in rows) for column in range(7)]
    lines = [
        "  ".join([*map(str.rjust, row[:6], widths), row[6].ljust(widths[6]), row[7]]).rstrip()
        for row in rows
    ]
    summary = (
        f"{1e3 * total / runs:.3f} ms a call, the mean of {runs}. Measured peak: "
        f"{peak.flops / 1e9:.0f} GFLOP/s in f32, {peak.bytes / 1e9:.0f} GB/s in main memory."
    )
    return "\n".join([*lines, summary])


def _place(kernel: dict[str, Any]) -> str:
    layers, position = kernel.get("layers"), kernel["location"]
    return f"{layers} ({position})" if layers and position else layers or position or "-"


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
