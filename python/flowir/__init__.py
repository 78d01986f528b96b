"""FlowIR: a tensor compiler in Python over MLIR."""

import importlib
from typing import TYPE_CHECKING, Any

from flowir import released, runtime  # noqa: F401  (importing `released` keeps old paths working)
from flowir.errors import CompileError, ExecutionError, LoadError, ScheduleError
from flowir.runtime.executable import Executable, load
from flowir.runtime.state import State

if TYPE_CHECKING:
    from flowir import memory
    from flowir.compiler import compile
    from flowir.debug.interpret import interpret
    from flowir.frontends import from_causal_lm, from_torch
    from flowir.schedule import Schedule

__all__ = [
    "CompileError",
    "Executable",
    "ExecutionError",
    "LoadError",
    "Schedule",
    "ScheduleError",
    "State",
    "compile",
    "from_causal_lm",
    "from_torch",
    "interpret",
    "load",
    "memory",
    "runtime",
]

# These are imported at first use, so that running an artifact never loads MLIR.
_LAZY = {
    "compile": "compiler",
    "from_causal_lm": "frontends",
    "from_torch": "frontends",
    "Schedule": "schedule",
    "interpret": "debug.interpret",
}


def __getattr__(name: str) -> Any:
    if name == "memory":
        return importlib.import_module("flowir.memory")
    if name in _LAZY:
        return getattr(importlib.import_module(f"flowir.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'flowir' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
