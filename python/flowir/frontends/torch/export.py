"""Get an `ExportedProgram` without changes in place from whatever a user has."""

import inspect
import io
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._pytree import tree_map_only

from flowir.errors import CompileError
from flowir.frontends.torch.recurrence import whole_recurrences

NAME = "<PyTorch model>"
WRAPPED = "flowir_model"
"""The attribute in which a module of ours holds a user's. It is no part of any name."""

TRACING = threading.RLock()
"""PyTorch's tracers patch global state, so only one thread at a time may use them."""

_NEEDS_DATA = (
    "Python needs a value there that depends on a tensor's data. Use torch.where or torch.cond, "
    "state what holds with torch._check, or use torch.compile, which splits the model there"
)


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
        with TRACING, torch.no_grad(), whole_recurrences(model), _without_graph_dump():
            return torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    except (GuardOnDataDependentSymNode, DataDependentOutputException) as error:
        raise CompileError(
            f"{NAME}: torch.export failed{_place_of(error)}: {_NEEDS_DATA}"
        ) from error
    except (RuntimeError, AssertionError) as error:
        raise CompileError(f"{NAME}: torch.export failed: {error}") from error


@contextmanager
def _without_graph_dump() -> Iterator[None]:
    """When it fails, torch.export prints all the graph that it has so far."""
    printed, dump = io.StringIO(), ""
    try:
        with redirect_stderr(printed):
            yield
    except RuntimeError as error:
        dump = getattr(error, "partial_fx_graph", "")
        raise
    finally:
        print(printed.getvalue().replace(dump, ""), end="", file=sys.stderr)


def _place_of(error: BaseException) -> str:
    """The innermost frame in the model's own code."""
    ours = torch.__path__[0], str(Path(__file__).parent), "<"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(ours)]
    return f" at {own[-1].filename}:{own[-1].lineno}" if own else ""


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
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # PyTorch warns about its own code.
            return program.run_decompositions({})
    except (RuntimeError, AssertionError) as error:
        raise CompileError(f"{name}: PyTorch cannot undo its changes in place: {error}") from error
