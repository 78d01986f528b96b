"""Intrinsics by name."""

from mlir import ir

from flowir.errors import ScheduleError
from flowir.ir import new_context
from flowir.schedule import sources
from flowir.schedule.intrinsics.definition import Intrinsic, LoadedIntrinsic, text_of
from flowir.schedule.intrinsics.tiles import BUILT_IN_NAMES, built_in

_registered: dict[str, Intrinsic] = {}


def register_intrinsic(name: str, description: object, implementation: object) -> Intrinsic:
    """Make an intrinsic known to `tensorize`, in place of any that was registered by that name.

    Both sources hold one function without results, whose arguments are scalars and memrefs of
    static shape. The description is a nest of loops, or linalg ops. Nothing here checks that
    the two compute the same: `check_intrinsic` does.
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"name must be a string that is not empty, not {name!r}")
    if built_in(name):
        raise ScheduleError(f"'{name}' is the name of a built-in intrinsic")
    with new_context() as context, ir.Location.unknown():
        modules = [sources.load(source, context) for source in (description, implementation)]
        intrinsic = Intrinsic(name, *map(text_of, modules))
        LoadedIntrinsic(intrinsic)
    _registered[name] = intrinsic
    return intrinsic


def find_intrinsic(intrinsic: object) -> Intrinsic:
    """The intrinsic itself, or the one with that name."""
    if isinstance(intrinsic, Intrinsic):
        return intrinsic
    if isinstance(intrinsic, str) and (found := _registered.get(intrinsic) or built_in(intrinsic)):
        return found
    known = ", ".join([*BUILT_IN_NAMES, *_registered])
    raise ScheduleError(f"there is no intrinsic {intrinsic!r}; there are {known}")
