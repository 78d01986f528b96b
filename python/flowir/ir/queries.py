"""Questions about IR. Ops come back as `ir.Operation`; `.opview` gives the generated class."""

from collections.abc import Collection, Iterator
from ctypes import c_bool, c_char_p
from typing import TypeAlias

from mlir import ir

from flowir.ir import bridge

AnyOp: TypeAlias = ir.Operation | ir.OpView

_is_pure = bridge.function("flowirIsMemoryEffectFree", c_bool, bridge.Handle)
_is_removable = bridge.function("flowirWouldBeTriviallyDead", c_bool, bridge.Handle)
_is_within = bridge.function("flowirIsWithin", c_bool, bridge.Handle, bridge.Handle)
_fingerprint = bridge.bytes_function("flowirFingerprint")
_find_ops = bridge.bytes_function("flowirFindOps", c_char_p)


def walk(op: AnyOp | ir.Module, name: str | Collection[str] | None = None) -> list[ir.Operation]:
    """The ops inside `op` in pre-order, or only those with a given name or names."""
    root = op.operation
    if name is not None:
        names = name if isinstance(name, str) else " ".join(name)
        addresses = memoryview(_find_ops(root, names.encode())).cast("P")
        return list(map(bridge.operation_at, addresses))
    found: list[ir.Operation] = []
    advance = ir.WalkResult.ADVANCE

    def visit(inner: ir.Operation) -> ir.WalkResult:
        found.append(inner)
        return advance

    root.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found[1:]


def has_uses(value: ir.Value) -> bool:
    """Whether any op has `value` as an operand."""
    return next(iter(value.uses), None) is not None


def users(value: ir.Value) -> list[ir.Operation]:
    """The ops that have `value` as an operand, each once."""
    return list(dict.fromkeys(use.owner.operation for use in value.uses))


def defining_op(value: ir.Value) -> ir.Operation | None:
    """The op that has `value` as a result, or None for a block argument."""
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner.operation


def producer(value: ir.Value, kind: type[ir.OpView] | str) -> ir.OpView | None:
    """The op that defines `value`, as its generated class, if it is of that class or name."""
    op = defining_op(value)
    name = kind if isinstance(kind, str) else kind.OPERATION_NAME
    return op.opview if op is not None and op.name == name else None


def ancestors(op: AnyOp) -> Iterator[ir.Operation]:
    """The ops around `op`, innermost first."""
    parent = op.operation.parent
    while parent is not None:
        yield parent
        parent = parent.parent


def is_within(op: AnyOp, ancestor: AnyOp) -> bool:
    """Whether `op` is `ancestor`, or at any depth inside it."""
    return _is_within(op, ancestor)


def terminator(block: ir.Block) -> ir.Operation:
    """The last op of a block."""
    return ir.InsertionPoint.at_block_terminator(block).ref_operation.operation


def captured_values(op: AnyOp) -> list[ir.Value]:
    """The values from outside `op` that its regions use, each once."""
    inner = walk(op)
    inside = {op.operation, *inner}

    def is_outside(value: ir.Value) -> bool:
        owner = value.owner
        return (owner.owner if isinstance(owner, ir.Block) else owner).operation not in inside

    used = dict.fromkeys(value for user in inner for value in user.operands)
    return list(filter(is_outside, used))


def used_values(op: AnyOp) -> list[ir.Value]:
    """The operands of `op`, and then the values that it captures."""
    return [*op.operands, *captured_values(op)] if len(op.regions) else list(op.operands)


def symbols(module: AnyOp | ir.Module) -> dict[str, ir.Operation]:
    """The functions, executables and globals of a module, by name."""
    return {
        op.attributes["sym_name"].value: op.operation
        for op in module.operation.regions[0].blocks[0].operations
        if "sym_name" in op.attributes
    }


def is_pure(op: AnyOp) -> bool:
    """Whether `op` and the ops inside it are known to touch no memory and assert nothing."""
    return _is_pure(op)


def has_side_effects(op: AnyOp) -> bool:
    """Whether `op` must stay when its results are unused: it writes, asserts or ends a block."""
    return not _is_removable(op)


def is_dead(op: AnyOp) -> bool:
    """Whether `op` has no used result and no side effect."""
    return not any(map(has_uses, op.results)) and _is_removable(op)


def fingerprint(op: AnyOp) -> bytes:
    """A key that two ops of one context share exactly if they are equal, bit for bit.

    Locations and the op's own symbol name do not count. It costs no time for large constants.
    """
    return _fingerprint(op)
