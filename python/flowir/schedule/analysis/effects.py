"""Which buffers ops read and write, and which buffers may share memory."""

from dataclasses import dataclass

from mlir import ir

from flowir.analysis.aliases import root_of
from flowir.ir import defining_op, has_side_effects, is_pure, symbols
from flowir.ir.functions import callee_name, has_body
from flowir.ir.queries import is_within
from flowir.ir.values import is_buffer
from flowir.schedule.analysis.structure import enclosing, executed_ops

LOADS = ("memref.load", "vector.load")
STORES = ("memref.store", "vector.store")
ALLOCATIONS = ("memref.alloc", "memref.alloca")

_HARMLESS = (*ALLOCATIONS, "cf.assert", "func.func", "nvvm.mma.sync")


@dataclass(frozen=True)
class Effect:
    """A read or write by `op`. Without a buffer, the op may do anything."""

    op: ir.Operation
    buffer: ir.Value | None
    writes: bool


def callee_of(call: ir.Operation) -> ir.Operation:
    return symbols(enclosing(call, "builtin.module")[-1])[callee_name(call)]


def effects_in(op: ir.Operation, callers: tuple[ir.Operation, ...] = ()) -> list[Effect]:
    """The effects of `op` and of the ops inside it, in order."""
    return [effect for inner in (op, *executed_ops(op)) for effect in _own_effects(inner, callers)]


def _own_effects(op: ir.Operation, callers: tuple[ir.Operation, ...]) -> list[Effect]:
    name = op.name
    if name in LOADS or name in STORES:
        return [Effect(op, op.operands[int(name in STORES)], name in STORES)]
    if name in _HARMLESS or name.startswith(("scf.", "sched.")) or is_pure(op):
        return []
    if name == "func.call":
        return _call_effects(op, callers)
    if name == "memref.copy":
        return [Effect(op, op.operands[0], False), Effect(op, op.operands[1], True)]
    buffers = list(filter(is_buffer, op.operands))
    reads = [Effect(op, buffer, False) for buffer in buffers]
    if not has_side_effects(op):
        return reads
    if not buffers:
        return [Effect(op, None, True)]
    written = op.opview.outputs if name.startswith("linalg.") else buffers
    return reads + [Effect(op, buffer, True) for buffer in written]


def _call_effects(call: ir.Operation, callers: tuple[ir.Operation, ...]) -> list[Effect]:
    callee = callee_of(call)
    if callee in callers or not has_body(callee):
        return [Effect(call, None, True)]
    passed = dict(zip(callee.regions[0].blocks[0].arguments, call.operands, strict=True))
    effects = []
    for op in executed_ops(callee):
        for effect in _own_effects(op, (*callers, callee)):
            root = None if effect.buffer is None else root_of(effect.buffer)
            if root is None or _origin(root) not in ("fresh", "immutable"):
                effects.append(Effect(call, passed.get(root), effect.writes or root not in passed))
    return list(dict.fromkeys(effects))


def _origin(root: ir.Value) -> str:
    op = defining_op(root)
    if op is None:
        function = root.owner.owner.operation
        is_entry = function.name == "func.func" and function.regions[0].blocks[0] == root.owner
        return "argument" if is_entry else "unknown"
    if op.name == "memref.get_global":
        table = symbols(enclosing(op, "builtin.module")[-1])
        is_constant = "constant" in table[op.attributes["name"].value].attributes
        return "immutable" if is_constant else "global"
    if op.name == "bufferization.to_buffer" and "read_only" in op.attributes:
        return "immutable"
    return "fresh" if op.name in ALLOCATIONS else "unknown"


def may_alias(first: ir.Value, second: ir.Value) -> bool:
    """Whether a write to one buffer may show in the other.

    Different arguments count as disjoint; lowering makes a scheduled function check that.
    """
    first, second = root_of(first), root_of(second)
    origins = {_origin(first), _origin(second)}
    if first == second:
        return True
    if origins == {"global"}:
        return bool(first.owner.attributes["name"] == second.owner.attributes["name"])
    if "immutable" in origins:
        return False
    return "unknown" in origins or origins == {"argument", "global"}


class Writes:
    """The writes inside an op."""

    def __init__(self, scope: ir.Operation) -> None:
        self._scope = scope
        self._buffers = {effect.buffer for effect in effects_in(scope) if effect.writes}

    def may_change(self, buffer: ir.Value) -> bool:
        return any(written is None or may_alias(written, buffer) for written in self._buffers)

    def is_stable(self, op: ir.Operation) -> bool:
        """Whether `op` is a load in the scope that gives the same wherever in there it runs."""
        inside = op.name == "memref.load" and is_within(op, self._scope)
        return inside and not self.may_change(op.operands[0])

    def is_movable(self, op: ir.Operation) -> bool:
        """Whether `op` only computes a value from its operands."""
        return is_pure(op) or self.is_stable(op)
