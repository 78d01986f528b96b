"""Decide which nodes of a graph FlowIR compiles, and group those into segments.

Views are PyTorch's wherever they leave a segment. So results alias each other and the inputs, and
have the strides, that they would in eager mode.
"""

from collections.abc import Iterable

import torch
from torch.fx import GraphModule, Node

from flowir.dynamo.nodes import (
    can_cross,
    example,
    fills_its_storage,
    is_item,
    is_light,
    is_view,
    nodes_within,
)
from flowir.dynamo.segments import Segment, sources_of
from flowir.frontends.torch.custom import is_custom
from flowir.frontends.torch.registry import aten

Refusals = dict[Node, str]
"""The nodes that PyTorch runs, each with the reason for a warning. It is empty if by design."""

_SEE_STORAGE = {aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter, aten.resize}
_SEE_STORAGE |= {aten.sym_stride, aten.sym_storage_offset}


def partition(module: GraphModule) -> tuple[list[Segment | Node], Refusals]:
    """The steps in order, down to the output. They leave out the nodes that `is_light`."""
    nodes = [node for node in module.graph.nodes if node.op != "placeholder"]
    refused = {node: why for node in nodes if (why := _why_not_compiled(node)) is not None}
    while True:
        refused |= {node: "" for node in nodes if is_item(node) and node.args[0] in refused}
        steps = _segments(module, _runs(nodes, refused), refused)
        segments = [step for step in steps if isinstance(step, Segment)]
        more = _merged(map(_at_the_edges, segments))
        more = more or _merged(segment.import_or_refuse() for segment in segments)
        if not more:
            return steps, refused
        refused |= {node.all_input_nodes[0] if is_item(node) else node: more[node] for node in more}


def _merged(parts: Iterable[Refusals]) -> Refusals:
    return {node: why for part in parts for node, why in part.items()}


def _why_not_compiled(node: Node) -> str | None:
    if node.op == "output" or any(map(_is_random, nodes_within(node))):
        return ""  # PyTorch's generator then gives the numbers that it gives in eager mode.
    if any(is_custom(inner.target) for inner in nodes_within(node)):
        return "it is a custom op" if is_custom(node.target) else "it calls a custom op"
    if getattr(node.target, "overloadpacket", None) in _SEE_STORAGE:
        base = node.all_input_nodes[0]
        while is_view(base):
            base = base.all_input_nodes[0]
        # FlowIR gets an input's elements, and not the storage around them.
        return "" if base.op == "placeholder" else None
    return None


def _is_random(node: Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = node.normalized_arguments(node.graph.owning_module, normalize_to_only_use_kwargs=True)
    return given is None or given.kwargs.get("dropout_p") != 0  # Attention has the tag too.


def _runs(nodes: list[Node], refused: Refusals) -> list[list[Node] | Node]:
    """A run goes on until PyTorch needs one of its values."""
    steps: list[list[Node] | Node] = []
    run_of: dict[Node, list[Node]] = {}
    run: list[Node] = []
    for node in nodes:
        if node in refused:
            waits = any(run_of.get(source) is run for source in sources_of([node], {}))
            if run and (waits or node.op == "output"):
                steps.append(run)
                run = []
            steps.append(node)
        elif not is_light(node):
            run_of[node] = run_of[node.all_input_nodes[0]] if is_item(node) else run
            run_of[node].append(node)
    return steps


def _segments(
    module: GraphModule, steps: list[list[Node] | Node], refused: Refusals
) -> list[Segment | Node]:
    read: set[Node] = set()
    for step in steps:
        read.update(sources_of(step if isinstance(step, list) else [step], refused))
    return [
        Segment(module, step, [node for node in step if node in read], refused)
        if isinstance(step, list)
        else step
        for step in steps
    ]


def _at_the_edges(segment: Segment) -> Refusals:
    """The nodes that would make a segment take or give what an executable cannot."""
    refused: Refusals = {}
    for node in segment.inputs:
        if not can_cross(node):
            readers = (user for user in node.users if user in segment.members)
            refused |= dict.fromkeys(readers, f"it takes a {_kind(node)} from PyTorch")
    for node in segment.outputs:
        if not can_cross(node):
            refused[node] = f"it gives a {_kind(node)} to PyTorch"
        elif not fills_its_storage(example(node)):
            refused[node] = ""
    return refused


def _kind(node: Node) -> str:
    if not isinstance(fake := example(node), torch.Tensor):
        return type(fake).__name__
    return f"{fake.dtype if fake.layout == torch.strided else fake.layout} tensor on {fake.device}"
