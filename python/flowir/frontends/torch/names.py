"""What a model calls its arguments, its results and their dimensions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

_PARAMETER_ITEM = re.compile(r"L\['(\w+)'\]\[(?:(\d+)|'(\w+)')\]")


@dataclass(frozen=True)
class Argument:
    name: str
    source: str
    """As PyTorch's guards write it, such as `L['inputs'][0]`."""


def arguments_of(program: ExportedProgram) -> list[Argument]:
    """One for each leaf of the arguments."""
    spec = program.call_spec.in_spec
    args, kwargs = spec.unflatten(range(spec.num_leaves))
    given = program.module_call_graph[0].signature.forward_arg_names or []
    names = [*(given[n] if n < len(given) else f"args_{n}" for n in range(len(args))), *kwargs]
    guards = " ".join(program._guards_code)

    def source(name: str) -> str:
        """An element of `*inputs` is named `inputs_1`, but a guard has it as `inputs[1]`."""
        stem, _, number = name.rpartition("_")
        element = f"L[{stem!r}][{number}]"
        return element if element in guards and stem not in names else f"L[{name!r}]"

    return [
        Argument("_".join([name, *map(_key_name, path)]), source(name) + pytree.keystr(path))
        for name, value in zip(names, [*args, *kwargs.values()])
        for path, _ in pytree.tree_flatten_with_path(value)[0]
    ]


def guards_of(program: ExportedProgram) -> list[str]:
    """As Python, about the sources of `arguments_of`, also where a model takes `*args`."""
    sources = [argument.source for argument in arguments_of(program)]
    parameters = {source.split("'")[1] for source in sources}

    def source(found: re.Match[str]) -> str:
        parameter, position, keyword = found.groups()
        if parameter in parameters:
            return found[0]
        if parameter == "flat_args" and position:
            return sources[int(position)]
        name = keyword or f"{parameter}_{position}"
        return f"L[{name!r}]"

    return [_PARAMETER_ITEM.sub(source, guard) for guard in program._guards_code]


def _key_name(key: Any) -> str:
    return str(next(getattr(key, field) for field in ("key", "name", "idx") if hasattr(key, field)))


def result_names(program: ExportedProgram) -> list[str | None]:
    """One for each leaf of the results. A plain tuple's have none."""
    paths = _paths(program.call_spec.out_spec)
    return [
        "_".join(map(str, path)) if any(isinstance(k, str) for k in path) else None
        for path in paths
    ]


def _paths(spec: Any) -> list[tuple[str | int, ...]]:
    if spec.is_leaf():
        return [()]
    children = spec.children()
    return [(key, *path) for key, child in zip(_keys(spec), children) for path in _paths(child)]


def _keys(spec: Any) -> Sequence[str | int]:
    """The keys of a dict or a `ModelOutput`, the fields of a named tuple, or else positions."""
    context, count = spec.context, spec.num_children
    of_dataclass = context[0] if isinstance(context, list) and context else None
    fields = getattr(context, "_fields", None), getattr(spec.type, "__match_args__", None)
    for keys in (context, of_dataclass, *fields):
        if isinstance(keys, list | tuple) and len(keys) == count:
            if all(isinstance(key, str) for key in keys):
                return keys
    return range(count)


def dimension_names(shapes: Any) -> dict[sympy.Basic, str]:
    """The names that the `Dim` objects of an export gave the symbols of a `ShapeEnv`."""
    named = shapes.source_name_to_debug_name
    return {
        symbol: named[source.name]
        for symbol, sources in shapes.var_to_sources.items()
        for source in sources
        if named.get(source.name, "").isidentifier()
    }
