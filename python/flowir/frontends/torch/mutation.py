"""Tell the changes in place that nothing else can see from those that need functionalizing."""

from functools import cache
from typing import Any

import torch

from flowir.frontends.torch.registry import aten, higher_order

# A composite operator may return its argument though its schema does not say so. These never do.
_FRESH = {aten.linear, aten.matmul, aten.conv1d, aten.conv2d, aten.conv3d}
_FRESH |= {aten.batch_norm, aten.layer_norm, aten.group_norm}
# These update their running statistics though their schemas do not say so.
_STATISTICS = {aten.batch_norm: 3, aten.native_batch_norm: 3, aten.instance_norm: 3}


@cache
def functional_form(operator: Any) -> Any:
    """`add` for `add_`. None for an operator that does more than overwrite its first argument."""
    name = operator.overloadpacket.__name__
    plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    if operator.namespace != "aten" or plain == name or not hasattr(aten, plain):
        return None
    if torch.Tag.inplace_view in operator.tags and plain != "detach":
        return None
    wanted = _parameters(operator)
    forms = (
        getattr(getattr(aten, plain), overload) for overload in getattr(aten, plain).overloads()
    )
    return next((form for form in forms if _parameters(form) == wanted), None)


def _parameters(operator: Any) -> list[tuple[str, str]]:
    return [(argument.name, str(argument.type)) for argument in operator._schema.arguments]


def is_mutable(operator: Any) -> bool:
    return isinstance(operator, torch._ops.OpOverload) and operator._schema.is_mutable


def needs_functionalizing(module: torch.fx.GraphModule) -> bool:
    graphs = [inner.graph for inner in module.modules() if isinstance(inner, torch.fx.GraphModule)]
    return any(_has_hidden_effect(node) for graph in graphs for node in graph.nodes)


def _has_hidden_effect(node: torch.fx.Node) -> bool:
    if node.target is higher_order.wrap_with_autocast:
        return bool(node.args[2])  # Only a new trace has its casts.
    if (place := _STATISTICS.get(getattr(node.target, "overloadpacket", None))) is not None:
        return node.args[place] is not None and bool(node.args[place + 2])
    if not is_mutable(node.target):
        return False
    changed = node.args[0]
    if functional_form(node.target) is None or not isinstance(changed, torch.fx.Node):
        return True
    return len(changed.users) > 1 or not _has_own_memory(changed) or _computes_wider(node)


def _computes_wider(node: torch.fx.Node) -> bool:
    """A rule computes in its result's type, which in place need not be the operands' common one."""
    values = [source.meta.get("val") for source in node.all_input_nodes]
    first, *others = [value.dtype for value in values if isinstance(value, torch.Tensor)] or [None]
    is_pointwise = torch.Tag.pointwise in functional_form(node.target).tags
    return is_pointwise and any(torch.promote_types(first, other) != first for other in others)


def _has_own_memory(node: torch.fx.Node) -> bool:
    operator = node.target
    if not isinstance(operator, torch._ops.OpOverload):
        return False
    if operator._schema.is_mutable or operator is aten.lift_fresh_copy.default:
        return True  # What it changed is checked for itself.
    if operator._can_decompose():
        return operator.overloadpacket in _FRESH
    return not operator.is_view and operator is not aten._unsafe_view.default
