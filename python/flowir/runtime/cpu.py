"""The CPU features that generated code may use, and those that this machine has."""

import os
import platform
from functools import cache
from pathlib import Path

from flowir.runtime.quota import quota_cores

# LLVM's name for each feature, with Linux's. Code never uses a feature that is not here, so an
# artifact runs on any vendor's CPU that has those it lists.
FEATURES: dict[str, dict[str, str]] = {
    "x86_64": {
        **{name: name for name in ("sse", "sse2", "ssse3", "popcnt", "cx16")},
        **{"sse3": "pni", "sse4.1": "sse4_1", "sse4.2": "sse4_2"},
        **{name: name for name in ("avx", "avx2", "fma", "f16c", "bmi2", "movbe")},
        **{"bmi": "bmi1", "lzcnt": "abm", "avxvnni": "avx_vnni"},
        **{f"avx512{name}": f"avx512{name}" for name in ("f", "bw", "cd", "dq", "vl", "vbmi")},
        **{"avx512vnni": "avx512_vnni", "avx512fp16": "avx512_fp16"},
        **{"avx512bf16": "avx512_bf16"},
    },
    "aarch64": {"fp-armv8": "fp", "neon": "asimd", "fullfp16": "asimdhp", "dotprod": "asimddp"},
}


def host_architecture() -> str:
    """`x86_64` or `aarch64` on the machines that FlowIR supports."""
    return platform.machine()


@cache
def host_features() -> tuple[str, ...]:
    """The features of this machine, by LLVM's names."""
    flags: set[str] = set()
    with Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            key, _, value = line.partition(":")
            if key.strip() in ("flags", "Features"):
                flags = set(value.split())
                break
    known = FEATURES.get(host_architecture(), {})
    return tuple(name for name, flag in known.items() if flag in flags)


@cache
def host_l2_bytes() -> int | None:
    """The size of a core's second-level cache, if Linux tells it."""
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(size.strip().removesuffix("K")) * 1024
    except (OSError, ValueError):
        return None


def thread_count(threads: object) -> int:
    """The value of a `threads` option. None stands for the cores that this process may use."""
    if threads is None:
        return _usable_cores()
    if isinstance(threads, bool) or not hasattr(threads, "__index__"):
        raise TypeError(f"threads must be an integer or None, not {threads!r}")
    count = threads.__index__()
    if not 1 <= count <= 512:
        raise ValueError(f"threads must be from 1 to 512, not {count}")
    return count


def _usable_cores() -> int:
    cores = min(len(os.sched_getaffinity(0)), 512)
    return min(cores, quota_cores() or cores)
