"""The record of a schedule's calls, which prints as Python, saves as JSON and replays."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from flowir.errors import ScheduleError
from flowir.schedule.intrinsics.definition import Intrinsic
from flowir.schedule.intrinsics.tiles import built_in

_VERSION = 1


@dataclass(frozen=True)
class Variable:
    """A handle that an earlier step gave."""

    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Step:
    """One call. `results` names the handles that it gave: one, a list of them, or none."""

    primitive: str
    arguments: tuple[object, ...]
    results: str | tuple[str, ...] | None

    def __str__(self) -> str:
        shown = (x.name if isinstance(x, Intrinsic) else x for x in self.arguments)
        call = f"sch.{self.primitive}({', '.join(map(repr, shown))})"
        if isinstance(self.results, tuple) and len(self.results) == 1:
            return f"({self.results[0]},) = {call}"
        targets = ", ".join(self.results) if isinstance(self.results, tuple) else self.results
        return f"{targets} = {call}" if targets else call


@dataclass(frozen=True)
class Trace:
    """The calls that made a schedule. `str(trace)` is Python code on a schedule called `sch`."""

    steps: tuple[Step, ...] = ()

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps))

    def to_json(self) -> str:
        """The trace as text. It holds the registered intrinsics that it uses."""
        steps = [
            {
                "primitive": step.primitive,
                "arguments": list(map(_encode, step.arguments)),
                "results": step.results,
            }
            for step in self.steps
        ]
        lines = ",\n".join(f"  {json.dumps(step)}" for step in steps)
        return f'{{"version": {_VERSION}, "steps": [\n{lines}\n]}}\n'

    @staticmethod
    def from_json(text: str | bytes) -> "Trace":
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ScheduleError(f"the trace is not JSON: {error}") from None
        if not isinstance(data, dict) or not isinstance(data.get("steps"), list):
            raise ScheduleError("a trace is an object with a 'version' and a list of 'steps'")
        if data.get("version") != _VERSION:
            raise ScheduleError(f"the trace has version {data.get('version')!r}, not {_VERSION}")
        return Trace(tuple(_decode_step(step, n) for n, step in enumerate(data["steps"], 1)))

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.to_json(), encoding="utf-8")

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Trace":
        try:
            return Trace.from_json(Path(path).read_bytes())
        except OSError as error:
            raise ScheduleError(f"cannot read the trace '{path}': {error.strerror}") from None


def _encode(argument: object) -> object:
    if isinstance(argument, Variable):
        return {"handle": argument.name}
    if isinstance(argument, Intrinsic):
        return argument.name if built_in(argument.name) == argument else asdict(argument)
    return argument


def _decode_step(step: Any, number: int) -> Step:
    match step:
        case {"primitive": str(primitive), "arguments": list(arguments)} if _is_name(primitive):
            results = step.get("results")
            names = results if isinstance(results, list) else [] if results is None else [results]
            if all(map(_is_name, names)):
                results = tuple(results) if isinstance(results, list) else results
                return Step(primitive, tuple(_decode(x, number) for x in arguments), results)
    raise ScheduleError(
        f"step {number} of the trace needs a 'primitive', a list of 'arguments', and "
        "'results' that are names"
    )


def _decode(argument: Any, number: int) -> object:
    match argument:
        case {"handle": str(name)} if _is_name(name):
            return Variable(name)
        case {"name": str(name), "description": str(wanted), "implementation": str(given)}:
            return Intrinsic(name, wanted, given)
        case dict():
            raise ScheduleError(f"step {number} of the trace has the bad argument {argument}")
    return argument


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier()
