"""Questions about the nodes of AOTAutograd's graphs."""

import operator
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint, statically_known_true

from flowir.frontends import ops
from flowir.frontends.torch.registry import aten, dtype_from_torch
from flowir.frontends.torch.symbols import SYMBOLIC

_NUMBERS = (*SYMBOLIC, int, float, bool)
# How Dynamo reached the model: `L['self'].`, `L['args'][0].` or `G['model'].`
_ROOT = re.compile(r"^[LG]\[[^.]*\.?")


def example(node: Node) -> Any:
    """The fake value that tracing gave a node."""
    return node.meta.get("val")


def is_item(node: Node) -> bool:
    return node.target is operator.getitem


def is_view(node: Node) -> bool:
    source = node.all_input_nodes[0] if is_item(node) else node
    return isinstance(source.target, torch._ops.OpOverload) and source.target.is_view


def is_light(node: Node) -> bool:
    """Whether a node costs next to nothing, so that each side computes it where it needs it."""
    if node.op != "call_function":
        return node.op == "get_attr"
    if node.target in (aten.sym_size.int, aten.sym_numel.default) or is_view(node):
        return True
    return all(isinstance(example(each), _NUMBERS) for each in (node, *node.all_input_nodes))


def can_cross(node: Node) -> bool:
    """Whether a node's value can be an argument or a result of FlowIR's."""
    fake = example(node)
    if not isinstance(fake, torch.Tensor):
        return isinstance(fake, _NUMBERS)
    try:
        dtype_from_torch(fake.dtype)
    except ops.Unsupported:
        return False
    return fake.layout == torch.strided and fake.device.type == "cpu" and not fake.is_complex()


def fills_its_storage(fake: Any) -> bool:
    """Whether a value is laid out as some permutation of a new, contiguous tensor is."""
    if not isinstance(fake, torch.Tensor):
        return True
    starts_at_zero = statically_known_true(fake.storage_offset() == 0)
    return starts_at_zero and is_non_overlapping_and_dense_or_false(fake)


def storage_order(fake: Any) -> list[int] | None:
    """The permutation that makes a tensor contiguous, if it needs one and there is one."""
    if not isinstance(fake, torch.Tensor) or not is_non_overlapping_and_dense_or_false(fake):
        return None
    strides, sizes = (list(map(optimization_hint, each)) for each in (fake.stride(), fake.shape))
    order = sorted(range(fake.dim()), key=lambda axis: (-strides[axis], sizes[axis] == 1))
    return None if order == sorted(order) else order


def attributes_of(module: GraphModule) -> dict[str, Any]:
    """The constants and the subgraphs that a graph names."""
    names = [str(node.target) for node in module.graph.find_nodes(op="get_attr")]
    return {name: operator.attrgetter(name)(module) for name in names}


def nodes_within(node: Node) -> Iterator[Node]:
    """A node, and those of its branches and loop bodies."""
    yield node
    for source in node.all_input_nodes:
        if source.op == "get_attr":
            part = operator.attrgetter(str(source.target))(node.graph.owning_module)
            for inner in part.graph.nodes if isinstance(part, GraphModule) else ():
                yield from nodes_within(inner)


def shorten_layer_names(module: GraphModule) -> None:
    """Name layers as `named_modules` does, which is what profiles and `full_precision` go by."""
    for node in module.graph.nodes:
        stack = node.meta.get("nn_module_stack") or {}
        node.meta["nn_module_stack"] = {
            key: (_ROOT.sub("", path), kind) for key, (path, kind) in stack.items()
        }
