"""The tensor ops of a function as a graph, with the facts about each that fusion asks for."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from functools import cached_property

from mlir import ir

from flowir.analysis.contractions import contraction_roles
from flowir.ir import captured_values, constant_value, defining_op, walk
from flowir.ir.generics import Generic
from flowir.ir.slices import RESHAPES
from flowir.ir.values import is_tensor
from flowir.kernel.lift import can_lift
from flowir.kernel.structured import is_liftable


class Kind(enum.Enum):
    VIEW = enum.auto()  # Needs no kernel: the host can do it.
    COPY = enum.auto()  # Cheaper to repeat in each consumer than to store.
    MAP = enum.auto()
    REDUCTION = enum.auto()
    HEAVY = enum.auto()  # Has loops of its own, and takes an elementwise epilogue.
    OPAQUE = enum.auto()


class Access(enum.Flag):
    """How a dispatch reads a node."""

    ONCE = 0
    REPEATED = enum.auto()
    PARTIAL = enum.auto()
    FACTOR = enum.auto()  # In the inner loop of a register tile.
    WHOLE = enum.auto()  # By an op that needs it in memory.
    GATHERED = enum.auto()  # At indices that a body computes.


@dataclass(eq=False)
class Node:
    op: ir.Operation
    kind: Kind
    order: int
    generic: Generic | None
    inputs: dict[int, Node] = field(default_factory=dict)
    """The producer of each operand. The tensors that a body gathers from are numbered last."""
    users: list[tuple[Node, int]] = field(default_factory=list)
    escapes: bool = False
    """Whether something other than an operand of a node reads a result."""
    epilogue_end: Node | None = None
    """For a heavy op and the consumers that it takes along, the last of them."""
    is_source: bool = False
    """Whether it is a fill or the like, which reads no memory."""
    reason: str | None = None
    """Why its results are in memory. None if its readers compute it."""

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
    def is_light(self) -> bool:
        return self.kind in (Kind.VIEW, Kind.COPY)

    @property
    def is_pinned(self) -> bool:
        """Whether it has loops of its own, yet a target wants it in the kernel of its reader."""
        return self.kind is Kind.HEAVY and "flow.inline" in self.op.attributes

    @property
    def needs_kernel(self) -> bool:
        """Whether it takes a dispatch to have its results in memory."""
        return self.kind is not Kind.VIEW or self.epilogue_end is self

    def gathers(self, operand: int) -> bool:
        return operand >= len(self.op.operands)

    def ignores(self, operand: int) -> bool:
        """Whether an operand only gives a shape."""
        if self.kind is Kind.OPAQUE or self.generic is None or self.gathers(operand):
            return False
        is_init = operand >= self.generic.input_count
        return not self.generic.reads(operand) and not (is_init and self.generic.reduced)

    @cached_property
    def readers(self) -> list[tuple[Node, int]]:
        """The users that need more than its shape."""
        return [(user, operand) for user, operand in self.users if not user.ignores(operand)]


@dataclass(eq=False)
class Group:
    """The ops of one dispatch. `root.reason` says why it is not part of a later one."""

    root: Node
    members: list[Node] = field(default_factory=list)
    weight: int = 0
    size: int = 0
    """Like `weight`, but it counts a member each time that the kernel evaluates it."""
    rows: list[int] | None = None
    has_heavy: bool = False

    def add(self, node: Node, size: int) -> None:
        self.members.append(node)
        self.weight += node.weight
        self.size += size
        self.has_heavy |= node.epilogue_end is node
        if node.kind is Kind.REDUCTION:
            self.rows = extents(node.op.results[0])


def extents(value: ir.Value) -> list[int]:
    return [extent for extent in value.type.shape if extent != 1]


def build_graph(ops: list[ir.Operation]) -> list[Node]:
    """A node for each op that a dispatch may hold, in the same order."""
    nodes: dict[ir.Operation, Node] = {}
    for op in ops:
        if not op.results or not all(map(is_tensor, op.results)):
            continue
        generic = Generic(op) if op.name == "linalg.generic" else None
        kind = _kind_of_generic(generic) if generic else _kind_of(op)
        if kind is None:
            continue
        nodes[op] = node = Node(op, kind, len(nodes), generic)
        for number, operand in enumerate([*op.operands, *_gathered_from(node)]):
            source = nodes.get(defining_op(operand))
            if source is not None:
                node.inputs[number] = source
                source.users.append((node, number))
        node.is_source = _is_source(node)
    for op, node in nodes.items():
        uses = sum(1 for result in op.results for _ in result.uses)
        node.escapes = uses != len(node.users)
    return list(nodes.values())


def _gathered_from(node: Node) -> list[ir.Value]:
    if node.kind is not Kind.MAP or not node.asserts:
        return []
    return [read.operands[0] for read in walk(node.op, "tensor.extract")]


def _is_source(node: Node) -> bool:
    if not node.is_light or node.op.name == "tensor.extract_slice":
        return False
    return all(
        (node.generic is not None and not node.generic.reads(number))
        or (number in node.inputs and node.inputs[number].is_source)
        for number, operand in enumerate(node.op.operands)
        if isinstance(operand.type, ir.ShapedType)
    )


def _kind_of_generic(generic: Generic) -> Kind:
    if not is_liftable(generic):
        return Kind.OPAQUE
    if generic.reduced:
        return Kind.HEAVY if contraction_roles(generic) else Kind.REDUCTION
    return Kind.COPY if generic.is_copy or "flow.inline" in generic.op.attributes else Kind.MAP


def _kind_of(op: ir.Operation) -> Kind | None:
    if op.name == "arith.constant" and constant_value(op.result) is None:
        return None
    if op.name in (*RESHAPES, "tensor.extract_slice", "tensor.empty", "arith.constant"):
        return Kind.VIEW if can_lift(op) else None
    if not op.name.startswith(("linalg.", "linalg_ext.", "tensor.pad", "tensor.concat")):
        return None
    if not can_lift(op):
        return Kind.OPAQUE
    if op.name.startswith("tensor."):
        return Kind.COPY if "flow.inline" in op.attributes else Kind.MAP
    return Kind.REDUCTION if op.name == "linalg_ext.arg_compare" else Kind.HEAVY
