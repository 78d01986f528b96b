"""Schedules: checked loop transformations on blocks, down to intrinsics."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowir.schedule.intrinsics.definition import Intrinsic
    from flowir.schedule.intrinsics.registry import register_intrinsic
    from flowir.schedule.schedule import Schedule
    from flowir.schedule.trace import Trace

__all__ = ["Intrinsic", "Schedule", "Trace", "check_intrinsic", "register_intrinsic"]

# Every compilation imports `lowering`, and few need the rest.
_HOMES = {
    "Intrinsic": "schedule.intrinsics.definition",
    "Schedule": "schedule.schedule",
    "Trace": "schedule.trace",
    "check_intrinsic": "debug.intrinsics",
    "register_intrinsic": "schedule.intrinsics.registry",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"flowir.{_HOMES[name]}"), name)
