"""Say in words what each dispatch holds, and why it ends where it does."""

from collections.abc import Sequence

from mlir import ir

from flowir.analysis.contractions import contraction_roles
from flowir.ir.diagnostics import file_position
from flowir.ir.generics import Generic
from flowir.ir.layers import layer_of
from flowir.ir.remarks import explain
from flowir.passes.flow.fusion_graph import Group, Node
from flowir.support.graphs import post_order

_MOST_NAMED = 4


def _some(names: Sequence[str], separator: str = ", ") -> str:
    rest = [f"{len(names) - _MOST_NAMED} more"] if len(names) > _MOST_NAMED else []
    return separator.join([*names[:_MOST_NAMED], *rest])


def describe(op: ir.Operation) -> str:
    """An op on tensors by what it does, since most are called `linalg.generic`."""
    if op.name != "linalg.generic":
        return op.name.partition(".")[2]
    generic = Generic(op)
    if contraction_roles(generic):
        return "convolution" if None in generic.loops[0] else "product"
    names = [name.partition(".")[2] for name in dict.fromkeys(generic.names)]
    if generic.reduced:
        return f"reduction({_some(names)})"
    if "tensor.extract" in generic.names:
        return "gather"
    if names:
        return names[0] if len(names) == 1 else f"map({_some(names)})"
    return "copy" if any(isinstance(x.type, ir.ShapedType) for x in generic.inputs) else "fill"


def summary(ops: Sequence[ir.Operation]) -> str:
    """The ops of a dispatch that compute something, or else those that move its data."""
    is_structured = [op for op in ops if op.name.startswith("linalg")]
    names = list(map(describe, is_structured or [op for op in ops if op.name != "tensor.empty"]))
    return _some([name for name in names if name not in ("copy", "fill")] or names, " + ")


def explain_groups(groups: Sequence[Group]) -> None:
    for group in groups:
        root, held = group.root, summary([member.op for member in group.members])
        reached = post_order((user for user, _ in root.readers), _readers_of_view)
        readers = [_with_place(node.op) for node in reached if not _is_passed(node)]
        causes = [node.reason for node in reached if node.reason and not node.needs_kernel]
        reason = ", since ".join(dict.fromkeys([str(root.reason), *causes[:1]]))
        outcome = f"is not fused with {_some(readers)}" if readers else "is stored"
        explain("fusion", root.op, f"the dispatch of {held} {outcome}: {reason}")


def _is_passed(node: Node) -> bool:
    """Whether it only changes the indices of what its own readers read."""
    return not node.needs_kernel or (node.is_light and node.reason is None)


def _readers_of_view(node: Node) -> list[Node]:
    return [user for user, _ in node.readers] if _is_passed(node) else []


def _with_place(op: ir.Operation) -> str:
    place = layer_of(op) or file_position(op.location)
    return f"{describe(op)} at {place}" if place else describe(op)
