"""The options of `flowir.compile`, checked. Importing this does not load MLIR."""

import operator
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, get_args

from flowir.runtime.cpu import thread_count

Results = Literal["auto", "out-params", "escape", "refcount"]
Effort = Literal["fast", "best"]
Topic = Literal["fusion", "kernels", "copies", "memory", "backends", "patterns", "all-patterns"]
Precision = Literal["f32", "bf16", "int8", "int4"]

TARGETS = ("cpu", "cuda", "cuda-sim")
RESULT_MODES = get_args(Results)
GPU_ARCHITECTURES = ("sm_80", "sm_90")
EFFORTS = get_args(Effort)
PRECISIONS = get_args(Precision)
STACK_LIMIT = 16384
TOPICS = get_args(Topic)
PASS_POINTS = ("source", "input", "flow", "buffers", "kernels", "memory", "device", "host")
"""What a user's passes may follow: the reading of the source, or a phase."""
_UNITS = {"": 1, "b": 1} | {
    f"{prefix}{binary}b": base**power
    for power, prefix in enumerate("kmgt", 1)
    for binary, base in (("", 1000), ("i", 1024))
}

Bounds = Mapping[str, int | Mapping[int, Mapping[int, int]]]
Offload = Sequence[str] | Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class CompileOptions:
    """See `flowir.compile`."""

    target: str = "cpu"
    threads: int | None = None
    results: Results = "auto"
    offload: Offload = ()
    bounds: Bounds | None = None
    cpu: str | None = None
    arch: str | None = None
    tf32: bool = False
    stack_limit: int = STACK_LIMIT
    effort: Effort = "fast"
    precision: Precision = "f32"
    full_precision: Sequence[str] = ()
    memory_limit: int | str | None = None
    passes: Mapping[str, Any] | None = None
    dump: str | os.PathLike[str] | None = None
    explain: bool | Sequence[Topic] = False
    cache: bool | str | os.PathLike[str] = False

    def __post_init__(self) -> None:
        _check_choice("target", self.target, TARGETS)
        _check_choice("results", self.results, RESULT_MODES)
        _check_choice("effort", self.effort, EFFORTS)
        _check_choice("precision", self.precision, PRECISIONS)
        patterns = self.full_precision
        if not (isinstance(patterns, list | tuple) and all(isinstance(p, str) for p in patterns)):
            raise TypeError(f"full_precision must be a list of patterns, not {patterns!r:.80}")
        thread_count(self.threads)
        if _integer("stack_limit", self.stack_limit) < 0:
            raise ValueError(f"stack_limit must not be negative, but is {self.stack_limit}")
        if not isinstance(self.cpu, str | None):
            raise TypeError(f"cpu must be a name such as 'x86-64-v3', not {self.cpu!r}")
        if not isinstance(self.tf32, bool):
            raise TypeError(f"tf32 must be True or False, not {self.tf32!r}")
        if self.arch is not None:
            _check_choice("arch", self.arch, GPU_ARCHITECTURES)
        if self.target == "cpu" and (self.arch or self.tf32):
            raise ValueError("arch and tf32 are for the CUDA targets, but target is 'cpu'")
        if self.target != "cpu" and self.offload:
            raise ValueError(f"offload is for the 'cpu' target, but target is {self.target!r}")
        if not isinstance(self.passes, Mapping | None):
            raise TypeError(f"passes must be {{phase: pipeline}}, not {self.passes!r:.80}")
        for phase in self.passes or ():
            _check_choice("a phase in passes", phase, PASS_POINTS)
        if not isinstance(self.dump, str | os.PathLike | None):
            raise TypeError(f"dump must be the path of a folder, not {self.dump!r:.80}")
        if not isinstance(self.cache, bool | str | os.PathLike):
            raise TypeError(f"cache must be True, False or a folder, not {self.cache!r:.80}")
        topics_in(self.explain)
        self.memory_limit_bytes()
        self.named_bounds()
        self.flat_bounds()

    def memory_limit_bytes(self) -> int | None:
        limit = self.memory_limit
        if isinstance(limit, str):
            match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", limit.lower(), re.ASCII)
            if not match or match[2] not in _UNITS:
                raise ValueError(f"memory_limit must be like 4000000, 4MB or 4MiB, not {limit!r}")
            limit = int(Fraction(match[1]) * _UNITS[match[2]])
        if limit is not None and not 0 <= _integer("memory_limit", limit) < 2**63:
            raise ValueError(f"memory_limit must be from 0 to 2**63 - 1 bytes, not {limit}")
        return None if limit is None else int(limit)

    def named_bounds(self) -> dict[str, int]:
        """The bounds that go by the name of a dimension."""
        return {
            name: _integer(f"the size of {name!r} in bounds", size)
            for name, size in _items({} if self.bounds is None else self.bounds)
            if not isinstance(size, Mapping)
        }

    def flat_bounds(self) -> list[tuple[str, int, int, int]]:
        """Each other bound as (function, argument, dimension, size)."""
        return [
            (
                function,
                _integer("an argument in bounds", argument),
                _integer("a dimension in bounds", axis),
                _integer("a size in bounds", size),
            )
            for function, arguments in _items({} if self.bounds is None else self.bounds)
            if isinstance(arguments, Mapping)
            for argument, axes in _items(arguments)
            for axis, size in _items(axes)
        ]


def topics_in(explain: object) -> tuple[str, ...]:
    """What the option `explain` asks for. True leaves out FlowIR's own patterns, which are many."""
    if isinstance(explain, bool):
        return tuple(topic for topic in TOPICS if explain and topic != "all-patterns")
    if not isinstance(explain, list | tuple):
        raise TypeError(f"explain must be True, False or a list of topics, not {explain!r:.80}")
    for topic in explain:
        _check_choice("a topic to explain", topic, TOPICS)
    return (*explain, "patterns") if "all-patterns" in explain else tuple(explain)


def _items(level: object) -> list[tuple[Any, Any]]:
    if not isinstance(level, Mapping):
        raise TypeError(
            "bounds must be {function: {argument: {dimension: size}}} or {name: size}, "
            f"but has {level!r:.80}"
        )
    return list(level.items())


def _integer(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r:.80}")
    return operator.index(value)


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r:.80}")
