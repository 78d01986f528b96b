"""Get an `ExportedProgram` without changes in place from whatever a user has."""

import inspect
import threading
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_map_only

from flowir.errors import CompileError
from flowir.frontends.torch.recurrence import WholeRecurrences

NAME = "<PyTorch model>"
WRAPPED = "flowir_model"
"""The attribute in which a module of ours holds a user's. It is no part of any name."""

TRACING = threading.RLock()
"""PyTorch's tracers patch global state, so only one thread at a time may use them."""


class _Function(torch.nn.Module):
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.forward = function


def export(model: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> ExportedProgram:
    if not callable(model):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if isinstance(args, Mapping):
        args, kwargs = (), {**args, **(kwargs or {})}
    elif isinstance(args, torch.Tensor):
        args = (args,)
    if not isinstance(args, tuple | list):
        raise TypeError(f"example_args must be a tuple of tensors, not {type(args).__name__}")
    if inspect.isbuiltin(builtin := model):  # torch.export needs a signature.
        model = _Function(lambda *tensors: builtin(*tensors))
        dynamic_shapes = dynamic_shapes and (tuple(dynamic_shapes),)
    elif not isinstance(model, torch.nn.Module):
        model = _Function(model)
    # One tensor given twice would be traced as one argument.
    examples = tuple(args), dict(kwargs or {})
    args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), examples)
    try:
        with TRACING, torch.no_grad(), WholeRecurrences():
            return torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    except (RuntimeError, AssertionError) as error:
        raise CompileError(f"{NAME}: torch.export failed: {error}") from error


def export_methods(
    model: Any, entries: Mapping[str, Any], dynamic_shapes: Any
) -> dict[str, ExportedProgram]:
    """A program for each method that `entries` has arguments for."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if not isinstance(entries, Mapping) or not entries:
        raise TypeError("entries must map the names of some methods to their example arguments")
    shapes = dynamic_shapes or {}
    if not isinstance(shapes, Mapping) or not shapes.keys() <= entries.keys():
        raise ValueError(f"with entries, the keys of dynamic_shapes are among {list(entries)}")
    programs = {}
    for name, args in entries.items():
        if not isinstance(name, str) or not callable(method := getattr(model, name, None)):
            raise ValueError(f"{type(model).__name__} has no method {name!r}")
        wrapper = _Function(method.forward if isinstance(method, torch.nn.Module) else method)
        wrapper.add_module(WRAPPED, model)
        programs[name] = export(wrapper, args, None, shapes.get(name))
    return programs


def load(path: Any, name: str) -> ExportedProgram:
    """A `.pt2` file."""
    try:
        with TRACING:
            return torch.export.load(path)
    except Exception as error:  # Its readers raise many kinds.
        raise CompileError(f"{name}: PyTorch cannot load it: {error}") from error


def functionalized(program: ExportedProgram, name: str) -> ExportedProgram:
    """Trace again, so that each change in place is a new value. This is slow."""
    try:
        with torch.no_grad():
            return program.run_decompositions({})
    except (RuntimeError, AssertionError) as error:
        raise CompileError(f"{name}: PyTorch cannot undo its changes in place: {error}") from error
