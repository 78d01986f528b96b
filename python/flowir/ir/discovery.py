"""Find passes by importing the modules that define them, so that no list is kept by hand."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

from flowir.ir.diagnostics import describe_exception
from flowir.ir.passes import PASSES, Pass

ENTRY_POINT_GROUP = "flowir.passes"

_HOMES = (
    "passes/**/*.py",
    "kernel/**/*.py",
    "backends/**/*.py",
    "schedule/**/*.py",
    "targets/**/*.py",
    "pipelines.py",
)


def _failures(loaders: dict[str, Callable[[], object]]) -> list[str]:
    failures: dict[str, str] = {}  # One broken module fails all that import it: name it once.
    for name, load in loaders.items():
        try:
            load()
        except Exception as error:
            failures.setdefault(describe_exception(error), name)
    return [f"cannot load passes from {name}: {cause}" for cause, name in failures.items()]


def import_builtin_passes() -> list[str]:
    """Import each of FlowIR's modules that may define a pass. Gives a message for each failure."""
    package = Path(__file__).parents[1]
    paths = sorted(path.relative_to(package.parent) for h in _HOMES for path in package.glob(h))
    names = [".".join(path.with_suffix("").parts).removesuffix(".__init__") for path in paths]
    return _failures({name: partial(importlib.import_module, name) for name in names})


def builtin_passes() -> dict[str, type[Pass]]:
    """FlowIR's own passes, by the names that `flowir.passes` gives them."""
    if failures := import_builtin_passes():
        raise ImportError("\n".join(failures))
    return {cls.__name__: cls for cls in PASSES.values() if cls.__module__.startswith("flowir.")}


def import_installed_passes() -> list[str]:
    """Import what installed packages name as entry points. Gives a message for each failure."""
    return _failures({entry.value: entry.load for entry in entry_points(group=ENTRY_POINT_GROUP)})


def import_pass_files(paths: list[str]) -> list[str]:
    """Run users' Python files as modules. Gives a message for each failure."""
    return _failures({path: partial(_import_file, Path(path).absolute()) for path in paths})


def _import_file(path: Path) -> None:
    name = f"flowir_passes_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("the name of a Python file ends in .py")
    # Dataclasses look their module up by name, and the file may import its neighbours.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))
    spec.loader.exec_module(module)
