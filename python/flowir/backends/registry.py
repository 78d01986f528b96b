"""Find back ends by name, and give them their options."""

import dataclasses
import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from flowir.backends.backend import Backend, Pattern
from flowir.errors import CompileError
from flowir.ir.options import options_of

ENTRY_POINT_GROUP = "flowir.backends"
_BUILT_IN = {
    "blas": "flowir.backends.blas:Blas",
    "c": "flowir.backends.c:C",
    "python": "flowir.backends.python:Python",
}
_registered: dict[str, type[Backend]] = {}
_Kind = TypeVar("_Kind", bound=type[Backend])


def register(backend: _Kind) -> _Kind:
    """Make a back end known by its name. It works as a class decorator."""
    if not (isinstance(backend, type) and issubclass(backend, Backend)):
        raise TypeError(f"a back end must be a subclass of Backend, not {backend!r}")
    name = getattr(backend, "name", None)
    if not isinstance(name, str) or not re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise ValueError(f"a back end's name is made of letters, digits and dashes, not {name!r}")
    # The same class may come again, from a notebook cell or a file that is loaded twice.
    if name in _BUILT_IN or _registered.get(name, backend).__qualname__ != backend.__qualname__:
        raise ValueError(f"there is already a back end called '{name}'")
    _registered[name] = backend
    return backend


def backend_class(name: str) -> type[Backend]:
    if name in _registered:
        return _registered[name]
    if name in _BUILT_IN:
        return EntryPoint(name, _BUILT_IN[name], ENTRY_POINT_GROUP).load()
    installed = {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}
    if name not in installed:
        known = ", ".join(sorted({*_BUILT_IN, *_registered, *installed}))
        raise ValueError(f"unknown back end '{name}'; the known ones are {known}")
    try:
        backend = register(installed[name].load())
    except Exception as error:
        raise CompileError(f"the back end '{name}' cannot be imported: {error}") from error
    if backend.name != name:
        raise CompileError(f"the entry point '{name}' gives a back end called '{backend.name}'")
    return backend


def _check_option_names(kind: type[Backend], names: Iterable[str]) -> None:
    fields: Any = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    known = [field.name for field in fields]
    for name in names:
        if name not in known:
            listing = f"its options are {', '.join(known)}" if known else "it has no options"
            if hasattr(kind, name):
                listing += ", since only the annotated fields of a dataclass are options"
            raise ValueError(f"unknown option '{name}' of the back end '{kind.name}'; {listing}")


def _checked(backend: Backend, must_compile: bool = False) -> Backend:
    """A class of the wrong shape would otherwise fail late, or be left out without a word."""
    kind, patterns, cause = type(backend), backend.patterns, None
    if not isinstance(patterns, Sequence) or not all(isinstance(p, Pattern) for p in patterns):
        cause = f"`patterns` must be a list of flowir.backends.Pattern, not {patterns!r:.80}"
    elif not all(isinstance(p.name, str) and _takes_one(p.match) for p in patterns):
        cause = "a Pattern takes a name, and then a function of one op"
    elif not all(p.check is None or _takes_one(p.check) for p in patterns):
        cause = "a Pattern's check is a function of the ops that were matched"
    elif (must_compile and kind.compile is Backend.compile) or not _takes_one(backend.compile):
        cause = "it must define compile(self, functions)"
    if cause:
        raise TypeError(f"the back end '{kind.name}' ({kind.__qualname__}) is ill-formed: {cause}")
    return backend


def _takes_one(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:
        pass  # A function in C does not say.
    return True


def configure(offload: object, must_compile: bool = False) -> list[Backend]:
    """The back ends that `flowir.compile`'s `offload` names, with their options."""
    if isinstance(offload, list | tuple) and all(isinstance(name, str) for name in offload):
        offload = dict.fromkeys(offload)
    if not isinstance(offload, Mapping):
        raise TypeError(f"offload must be a list of names or a dict of options, not {offload!r}")
    backends = []
    for name, options in offload.items():
        if not isinstance(options, Mapping | None):
            raise TypeError(f"the options of the back end '{name}' must be a dict, not {options!r}")
        kind = backend_class(name)
        _check_option_names(kind, options or {})
        backends.append(_checked(kind(**options or {}), must_compile))
    return backends


def parse_options(texts: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The `offload` value for texts like `c.compiler=clang`, as a command line gives them."""
    offload: dict[str, dict[str, Any]] = {}
    for text in texts:
        parts = re.fullmatch(r"([\w-]+)\.([\w-]+)=(.*)", text)
        if parts is None:
            raise ValueError(f"a back end's option reads BACKEND.OPTION=VALUE, not '{text}'")
        kind, field = backend_class(parts[1]), parts[2].replace("-", "_")
        _check_option_names(kind, [field])
        option = next((option for option in options_of(kind) if option.field == field), None)
        if option is None:
            raise ValueError(f"option '{field}' of the back end '{kind.name}' is set from Python")
        offload.setdefault(kind.name, {})[field] = option.parse(parts[3])
    return offload


def select(names: Iterable[str], texts: Sequence[str], ready: Sequence[Backend]) -> list[Backend]:
    """The named back ends for a pass: those that are `ready`, or new ones with these options."""
    options = parse_options(texts)
    known = {backend.name: backend for backend in [*configure(options), *ready]}
    return [known.get(name) or _checked(backend_class(name)()) for name in names]
