"""Finds the op that stands for a layer of a model, to make a block of it."""

import re
from collections import defaultdict
from difflib import get_close_matches

from mlir import ir

from flowir.analysis.contractions import contraction_roles
from flowir.errors import ScheduleError
from flowir.ir import walk
from flowir.ir.generics import Generic
from flowir.ir.layers import layer_of
from flowir.passes.flow.reasons import describe
from flowir.schedule.linalg_loops import is_structured


def layers_in(root: ir.Operation) -> dict[str, list[ir.Operation]]:
    """The linalg ops of each layer that compute something, in order."""
    layers = defaultdict(list)
    for op in walk(root):
        is_on_tensors = is_structured(op) and len(op.results)
        if is_on_tensors and (layer := layer_of(op)) and not Generic(op).is_copy:
            layers[layer].append(op)
    return dict(layers)


def op_of_layer(layers: dict[str, list[ir.Operation]], name: str) -> ir.Operation | None:
    """The one product of a layer, else its one reduction, else its one op. `name#1` counts them."""
    numbered = None if name in layers else re.fullmatch(r"(.+)#(\d{1,9})", name)
    ops = layers.get(numbered[1] if numbered else name)
    if ops is None:
        return None
    reductions = [op for op in ops if Generic(op).reduced]
    choices = [op for op in reductions if contraction_roles(Generic(op))] or reductions or ops
    if numbered and int(numbered[2]) < len(choices):
        return choices[int(numbered[2])]
    if not numbered and len(choices) == 1:
        return choices[0]
    layer = numbered[1] if numbered else name
    listed = ", ".join(f"'{layer}#{n}' ({describe(op)})" for n, op in enumerate(choices))
    raise ScheduleError(f"choose one op of the layer {layer!r}: {listed}")


def similar_layers(layers: dict[str, list[ir.Operation]], name: str) -> list[str]:
    inside = [layer for layer in layers if layer.startswith((f"{name}.", f"{name}/"))]
    return inside[:5] or get_close_matches(name, layers, 5, cutoff=0)
