"""PyTorch models as sources. PyTorch itself is imported only when one is given."""

import operator
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlir import ir

from flowir.ir import new_context
from flowir.support.extras import require


def from_torch(
    model: Any,
    example_args: Any = (),
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    stateful: bool = False,
    entries: Mapping[str, Any] | None = None,
) -> ir.Module:
    """Export a model for inference, as a source for `flowir.compile` with a copy of its weights.

    `model` is a `torch.nn.Module` or a function of tensors. `example_args`, `kwargs` and
    `dynamic_shapes` are as in `torch.export.export`, and a mapping as `example_args` is keyword
    arguments. The tensors among the arguments become the arguments of `@main`, and the tensors
    among the results its results, flattened in order and under the model's names for them.

    With `stateful`, the buffers that the model changes become its state. `entries` gives example
    arguments for several methods instead, each of which becomes a function of that name. They share
    weights and state, and `dynamic_shapes` then has an item for each one that needs any.
    """
    require("torch", "flowir.from_torch", "torch")
    from flowir.frontends.torch.export import export, export_methods
    from flowir.frontends.torch.program import import_programs

    if entries is not None:
        if kwargs or not isinstance(example_args, tuple) or example_args:
            raise TypeError("give the example arguments in entries, or else without it")
        programs = export_methods(model, entries, dynamic_shapes)
        return import_programs(programs, new_context(), stateful=True)
    if not is_exported_program(model):
        model = export(model, example_args, kwargs, dynamic_shapes)
    return import_programs({"main": model}, new_context(), stateful=stateful)


def from_causal_lm(model: Any, max_length: int = 2048) -> ir.Module:
    """A transformers decoder as a source for `flowir.compile`, with its cache as state.

    `@main(input_ids)` takes `1 x n` tokens, appends them to the cache, which has room for
    `max_length`, and gives the `1 x vocabulary` logits after the last one.
    """
    require("torch", "flowir.from_causal_lm", "torch")
    if not isinstance(model, getattr(sys.modules.get("transformers"), "GenerationMixin", ())):
        raise TypeError(
            f"model must be a transformers model that generates, not {type(model).__name__}"
        )
    if isinstance(max_length, bool) or operator.index(max_length) < 1:
        raise ValueError(f"max_length must be a positive integer, not {max_length!r}")
    from flowir.frontends.torch.causal_lm import import_causal_lm

    return import_causal_lm(model, int(max_length))


def is_exported_program(source: object) -> bool:
    export = sys.modules.get("torch.export")
    return export is not None and isinstance(source, export.ExportedProgram)


def load_program(source: Any, name: str, context: ir.Context) -> ir.Module:
    """An `ExportedProgram`, or the path of one that was saved."""
    require("torch", "reading a .pt2 file", "torch")
    from flowir.frontends.torch.export import load
    from flowir.frontends.torch.program import import_programs

    program = load(source, name) if isinstance(source, Path) else source
    return import_programs({"main": program}, context, name)
