"""Decide which tensor ops share a kernel.

Each dispatch has one root op, whose results go to memory, and holds the producers that are worth
computing on the way. Any grouping is correct, since kernel generators fall back to scratch.
"""

from __future__ import annotations

import enum
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property

from mlir import ir

from flowir.analysis.contractions import contraction_roles, depthwise_channel
from flowir.ir import captured_values, constant_value, defining_op
from flowir.ir.generics import Generic
from flowir.kernel.lift import can_lift
from flowir.kernel.structured import is_liftable

# Bounds the depth of a kernel's expressions, and the time that LLVM takes for it.
_MOST_SCALAR_OPS = 96
_LONG_ROW = 4096
_WINOGRAD = "linalg_ext.winograd_transform"
RESHAPES = ("tensor.cast", "tensor.collapse_shape", "tensor.expand_shape")


class Kind(enum.Enum):
    VIEW = enum.auto()  # Needs no kernel: the host can do it.
    COPY = enum.auto()  # Cheaper to repeat in each consumer than to store.
    MAP = enum.auto()
    REDUCTION = enum.auto()
    HEAVY = enum.auto()  # Has loops of its own, and takes an elementwise epilogue.
    OPAQUE = enum.auto()


@dataclass(eq=False)
class Node:
    op: ir.Operation
    kind: Kind
    order: int
    generic: Generic | None
    inputs: dict[int, Node] = field(default_factory=dict)
    """The producer of each operand."""
    users: list[tuple[Node, int]] = field(default_factory=list)
    escapes: bool = False
    """Whether something other than an operand of a node reads a result."""
    groups: dict[Group, Access] = field(default_factory=dict)
    is_root: bool = False

    @cached_property
    def captured(self) -> list[ir.Value]:
        return captured_values(self.op) if len(self.op.regions) else []

    @property
    def weight(self) -> int:
        return len(self.generic.names) if self.generic else 0

    @property
    def asserts(self) -> bool:
        names = self.generic.names if self.generic else ()
        return "cf.assert" in names or "tensor.extract" in names

    @property
    def is_source(self) -> bool:
        """Whether it is a fill or the like, which reads no memory."""
        light = self.kind in (Kind.VIEW, Kind.COPY) and self.op.name != "tensor.extract_slice"
        tensors = [n for n, v in enumerate(self.op.operands) if isinstance(v.type, ir.ShapedType)]
        return light and all(
            (self.generic is not None and not self.generic.reads(n))
            or (n in self.inputs and self.inputs[n].is_source)
            for n in tensors
        )


class Access(enum.Flag):
    """How a dispatch reads a node."""

    ONCE = 0
    REPEATED = enum.auto()
    PARTIAL = enum.auto()
    FACTOR = enum.auto()  # In the inner loop of a register tile.
    WHOLE = enum.auto()  # By an op that needs it in memory.


@dataclass(eq=False)
class Group:
    root: Node
    members: list[Node] = field(default_factory=list)
    weight: int = 0
    rows: list[int] | None = None
    has_heavy: bool = False


def _classify(op: ir.Operation, order: int) -> Node | None:
    if not op.results or not all(isinstance(r.type, ir.RankedTensorType) for r in op.results):
        return None
    generic = Generic(op) if op.name == "linalg.generic" else None
    if op.name == "arith.constant" and constant_value(op.result) is None:
        return None
    if op.name in (*RESHAPES, "tensor.extract_slice", "tensor.empty", "arith.constant"):
        return Node(op, Kind.VIEW, order, None) if can_lift(op) else None
    if not op.name.startswith(("linalg.", "linalg_ext.", "tensor.pad", "tensor.concat")):
        return None
    if not (is_liftable(generic) if generic else can_lift(op)):
        kind = Kind.OPAQUE
    elif generic is not None and generic.reduced:
        kind = Kind.HEAVY if contraction_roles(generic) else Kind.REDUCTION
    elif generic is not None:
        kind = Kind.COPY if generic.is_copy else Kind.MAP
    elif op.name.startswith("tensor."):
        kind = Kind.COPY if "flow.inline" in op.attributes else Kind.MAP
    else:
        kind = Kind.REDUCTION if op.name == "linalg_ext.arg_compare" else Kind.HEAVY
    return Node(op, kind, order, generic)


def _graph(ops: list[ir.Operation]) -> list[Node]:
    nodes: dict[ir.Operation, Node] = {}
    for op in ops:
        node = _classify(op, len(nodes))
        if node is None:
            continue
        nodes[op] = node
        for number, operand in enumerate(op.operands):
            source = nodes.get(defining_op(operand))
            if source is not None:
                node.inputs[number] = source
                source.users.append((node, number))
    for op, node in nodes.items():
        uses = sum(1 for result in op.results for _ in result.uses)
        node.escapes = uses != len(node.users)
    return list(nodes.values())


def _is_ignored(user: Node, operand: int) -> bool:
    """Whether an operand only gives a shape."""
    if user.kind is Kind.OPAQUE or user.generic is None:
        return False
    is_init = operand >= user.generic.input_count
    return not user.generic.reads(operand) and not (is_init and user.generic.reduced)


def _extents(value: ir.Value) -> list[int]:
    return [extent for extent in value.type.shape if extent != 1]


def _continues_epilogue(user: Node, operand: int) -> bool:
    """Whether `user` takes its operand element by element, with the same innermost dimension."""
    if user.op.name in RESHAPES:
        return _extents(user.op.operands[0])[-1:] == _extents(user.op.result)[-1:]
    generic = user.generic
    if generic is None or user.kind not in (Kind.MAP, Kind.COPY) or len(user.op.results) != 1:
        return False
    loops = generic.spanned(operand) or []
    keeps_order = loops[-1:] == generic.parallel[-1:] or user.inputs[operand].op.name == _WINOGRAD
    return generic.is_one_to_one(operand) and keeps_order and not user.asserts


def _reduces_long_rows(user: Node, operands: list[int], heavy: Node) -> bool:
    """Whether `user` reduces the rows of a product that is too wide to be worth storing."""
    if user.kind is not Kind.REDUCTION or heavy.generic is None or operands != [0]:
        return False
    source = user.op.operands[0]
    if user.generic is None:
        is_last = user.op.attributes["dimension"].value == source.type.rank - 1
    else:
        is_last = (
            user.generic.is_one_to_one(0)
            and list(user.generic.loops[0][-1:]) == user.generic.reduced
        )
    return is_last and source.type.shape[-1] >= _LONG_ROW


def _epilogue(heavy: Node, claimed: Container[Node]) -> list[Node]:
    """`heavy` and the longest run of its consumers that ends in a single value."""
    chain, best, weight = [heavy], 1, 0
    waiting = {user for user, _ in heavy.users}
    while waiting and not chain[-1].escapes:
        user = min(waiting, key=lambda node: node.order)
        weight += user.weight
        operands = [number for number, source in user.inputs.items() if source in chain]
        fits = all(_is_ignored(user, n) or _continues_epilogue(user, n) for n in operands)
        if waiting == {user} and user not in claimed and _reduces_long_rows(user, operands, heavy):
            return [*chain, user]
        if user in claimed or not fits or user.kind is Kind.HEAVY or weight > _MOST_SCALAR_OPS:
            break
        if user.kind in (Kind.REDUCTION, Kind.OPAQUE) or len(user.op.results) != 1:
            break
        chain.append(user)
        waiting.remove(user)
        if not waiting and user.kind is not Kind.VIEW:
            best = len(chain)
        waiting.update(later for later, _ in user.users)
    return chain[:best]


def _edge(user: Node, operand: int) -> Access:
    """How `user` reads one of its operands."""
    generic = user.generic
    if user.kind is Kind.OPAQUE:
        return Access.WHOLE
    if user.op.name in ("tensor.extract_slice", "tensor.pad"):
        return Access.PARTIAL
    if user.op.name == _WINOGRAD:
        return Access.REPEATED
    if generic is None or operand >= generic.input_count or generic.is_one_to_one(operand):
        return Access.ONCE
    if generic.spanned(operand) is None:
        is_factor = user.kind is Kind.HEAVY and depthwise_channel(generic) is None
        window = Access.FACTOR if is_factor else Access.ONCE
        return Access.REPEATED | Access.PARTIAL | window
    return Access.REPEATED | (Access.FACTOR if user.kind is Kind.HEAVY else Access.ONCE)


def _follows_reduction(node: Node, depth: int = 8) -> bool:
    """Whether `node` works on the row statistics of a reduction, as a layer norm's rsqrt does."""
    return depth > 0 and any(
        _extents(source.op.results[0]) == _extents(node.op.results[0])
        and (source.kind is Kind.REDUCTION or _follows_reduction(source, depth - 1))
        for source in node.inputs.values()
    )


def _joins(node: Node, group: Group, access: Access) -> bool:
    """Whether `node` is worth computing inside `group`."""
    if Access.WHOLE in access:
        return node.op.name in ("tensor.empty", "arith.constant")
    if node.is_source:
        return True
    if node.kind in (Kind.HEAVY, Kind.OPAQUE):
        return False
    if node.kind in (Kind.VIEW, Kind.COPY):
        return len(group.members) < _MOST_SCALAR_OPS
    if Access.FACTOR in access or group.weight + node.weight > _MOST_SCALAR_OPS:
        return False
    if node.kind is Kind.REDUCTION:
        same_rows = group.rows in (None, _extents(node.op.results[0]))
        return same_rows and not group.has_heavy and Access.PARTIAL not in access
    if node.asserts and Access.PARTIAL in access:
        return False
    if Access.REPEATED not in access or node.op.name == "tensor.pad":
        return True
    return Access.PARTIAL not in access and not group.has_heavy and _follows_reduction(node)


def group_ops(ops: list[ir.Operation]) -> list[Group]:
    """The dispatches for the ops of a function, given in order."""
    nodes = _graph(ops)
    claimed: dict[Node, Node] = {}
    for node in nodes:
        if node.kind is Kind.HEAVY:
            chain = _epilogue(node, claimed)
            if all(member.op.block == node.op.block for member in chain):
                claimed.update(dict.fromkeys(chain, chain[-1]))
    heavy_roots = set(claimed.values())

    groups = []
    for node in reversed(nodes):
        wanted: dict[Group, Access] = {}
        needs_memory = node.escapes or node in heavy_roots
        for user, operand in node.users:
            if _is_ignored(user, operand):
                continue
            needs_memory |= user.is_root and user.kind is Kind.VIEW and user not in heavy_roots
            for group, access in user.groups.items():
                if user.kind in (Kind.REDUCTION, Kind.HEAVY):
                    access = Access.ONCE  # Its own loops decide how it reads.
                wanted[group] = wanted.get(group, Access.ONCE) | access | _edge(user, operand)
        if node in claimed and node not in heavy_roots:
            node.groups = dict.fromkeys(claimed[node].groups, Access.ONCE)
        else:
            is_shared = node.kind in (Kind.VIEW, Kind.COPY)
            fuses = all(_joins(node, group, access) for group, access in wanted.items()) and (
                is_shared
                or (len(wanted) == 1 and next(iter(wanted)).root.op.block == node.op.block)
            )
            is_dead = not wanted and not node.asserts and node.kind is not Kind.OPAQUE
            node.is_root = needs_memory or not (fuses or is_dead)
            keeps_view = node.kind is Kind.VIEW and node not in heavy_roots
            if not node.is_root or (fuses and (keeps_view or node.is_source)):
                node.groups = wanted
            if node.is_root and not keeps_view:
                groups.append(Group(node, has_heavy=node in heavy_roots))
                node.groups = {**node.groups, groups[-1]: Access.ONCE}
        for group in node.groups:
            group.members.append(node)
            group.weight += node.weight
            if node.kind is Kind.REDUCTION:
                group.rows = _extents(node.op.results[0])
    for group in groups:
        group.members = _in_operand_order(group)
    return groups[::-1]


def _in_operand_order(group: Group) -> list[Node]:
    """An order that depends on the wiring alone, so that equal layers make equal dispatches."""
    waiting, ordered = {member.op: member for member in group.members}, []

    def visit(node: Node) -> None:
        del waiting[node.op]
        for source in map(defining_op, [*node.op.operands, *node.captured]):
            if source in waiting:
                visit(waiting[source])
        ordered.append(node)

    visit(group.root)
    return ordered


def ignored_operands(node: Node) -> list[int]:
    """The tensor operands of which `node` needs only the shape."""
    return [
        number
        for number, operand in enumerate(node.op.operands)
        if isinstance(operand.type, ir.ShapedType) and _is_ignored(node, number)
    ]
