"""What stands for a user's passes in a key: their options, and the code that they may run."""

import dataclasses
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterator
from types import ModuleType

from flowir.cache.digests import file_digest
from flowir.ir import Pipeline
from flowir.ir.passes import PASSES, steps_of
from flowir.support.graphs import post_order

_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))


def describe_passes(pipeline: Pipeline) -> list[object] | None:
    """None if something in it cannot be told from another of its kind, as in a notebook."""
    described: list[object] = []
    classes: list[type] = []
    for step in steps_of(pipeline):
        if isinstance(step, str):
            classes += [cls for flag, cls in PASSES.items() if flag in step]
        elif _is_plain(step):
            classes.append(type(step))
        else:
            return None
        described.append(repr(step))
    if any("<locals>" in cls.__qualname__ for cls in classes):
        return None  # It may use the variables of the function that made it.
    homes = [inspect.getmodule(base) for cls in classes for base in cls.__mro__[:-1]]
    if not all(home and os.path.isfile(getattr(home, "__file__", None) or "") for home in homes):
        return None
    modules = post_order([home for home in homes if home], _used_modules)
    files = {getattr(module, "__file__", None) or "" for module in modules}
    return [
        *described,
        *((name, file_digest(name)) for name in sorted(filter(os.path.isfile, files))),
    ]


def _is_plain(value: object) -> bool:
    """Whether `repr` shows all of a value."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = dataclasses.fields(value)
        return all(field.repr and _is_plain(getattr(value, field.name)) for field in fields)
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, bool | int | float | str | None)


def _used_modules(module: ModuleType) -> Iterator[ModuleType]:
    """The modules whose names it holds. An installed one leads only to its own package's."""
    package = module.__name__.partition(".")[0]
    if package == "flowir":
        return
    is_installed = (getattr(module, "__file__", None) or _INSTALLED[0]).startswith(_INSTALLED)
    for value in list(vars(module).values()):
        is_code = inspect.isclass(value) or inspect.isfunction(value)
        used = sys.modules.get(value.__module__) if is_code else value
        if not isinstance(used, ModuleType):
            continue
        if not is_installed or (_has_passes(package) and used.__name__.startswith(f"{package}.")):
            yield used


def _has_passes(package: str) -> bool:
    return any(cls.__module__.partition(".")[0] == package for cls in PASSES.values())
