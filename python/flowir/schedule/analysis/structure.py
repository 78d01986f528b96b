"""Where ops and values sit in a loop nest."""

from collections.abc import Iterable

from mlir import ir
from mlir.dialects import scf

from flowir.ir import ancestors, constant_value, defining_op, terminator, walk
from flowir.ir.queries import is_within

BLOCK = "sched.block"
ACCESSES, INIT, BODY = range(3)
"""The regions of a `sched.block`."""

KIND = "sched.kind"
"""The attribute that says how a loop is run: parallel, vectorize, unroll, or a GPU axis."""

INTRINSIC = "sched.intrinsic"
"""The attribute of a function that is an intrinsic's implementation."""

DISJOINT = "sched.disjoint_arguments"
"""The attribute of a function whose schedule holds only if its buffers do not overlap."""


def statements(block: ir.Block) -> list[ir.Operation]:
    """The ops of a block without its terminator."""
    return [op.operation for op in block.operations][:-1]


def body_of(op: ir.Operation) -> ir.Block:
    """The body of a loop, a function or a `sched.block`, or the first branch of an `scf.if`."""
    return op.regions[BODY if op.name == BLOCK else 0].blocks[0]


def init_of(block: ir.Operation) -> ir.Block | None:
    return next(iter(block.regions[INIT].blocks), None)


def has_else(branch: ir.Operation) -> bool:
    return any(statements(block) for block in branch.regions[1].blocks)


def variable_of(loop: ir.Operation) -> ir.Value:
    return body_of(loop).arguments[0]


def loop_of(value: ir.Value) -> ir.Operation | None:
    """The `scf.for` whose induction variable `value` is."""
    owner = value.owner
    if not isinstance(owner, ir.Block) or owner.owner.operation.name != "scf.for":
        return None
    return owner.owner.operation if owner.arguments[0] == value else None


def kind_of(loop: ir.Operation) -> str | None:
    kind = loop.attributes[KIND] if KIND in loop.attributes else None
    return kind.value if isinstance(kind, ir.StringAttr) else None if kind is None else str(kind)


def enclosing(op: ir.Operation, name: str) -> list[ir.Operation]:
    """The ops called `name` around `op`, outermost first."""
    return [parent for parent in ancestors(op) if parent.name == name][::-1]


def defined_in(value: ir.Value, op: ir.Operation) -> bool:
    """Whether `value` is defined in a region of `op`."""
    owner = value.owner
    home = owner if isinstance(owner, ir.Block) else owner.operation.block
    return is_within(home.owner.operation, op)


def executed_ops(op: ir.Operation) -> list[ir.Operation]:
    """The ops inside `op` in order, less the blocks' declarations, which never run."""
    found = []
    for number, region in enumerate(op.regions):
        if op.name == BLOCK and number == ACCESSES:
            continue
        for inner in (child.operation for block in region.blocks for child in block.operations):
            found += [inner, *executed_ops(inner)] if len(inner.regions) else [inner]
    return found


def is_speculatable(op: ir.Operation) -> bool:
    """Whether `op` may run where the program would not have run it."""
    if op.name.startswith("arith.") and ("div" in op.name or "rem" in op.name):
        return op.name.endswith("f") or (constant_value(op.operands[1]) or 0) > 0
    return op.name.startswith(("arith.", "math.")) or op.name in ("memref.dim", "tensor.dim")


def backward_slice(values: Iterable[ir.Value], scope: ir.Operation) -> set[ir.Operation]:
    """The ops in `scope` that `values` are computed by. A loop computes its own variable."""
    found: set[ir.Operation] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        op = defining_op(value) or value.owner.owner.operation
        if op not in found and is_within(op, scope):
            found.add(op)
            if defining_op(value):
                pending += [operand for inner in (op, *walk(op)) for operand in inner.operands]
    return found


def move_to_end(ops: Iterable[ir.Operation], block: ir.Block) -> None:
    """Move `ops` in front of the terminator of `block`."""
    end = terminator(block)
    for op in ops:
        op.move_before(end)


def at_end(block: ir.Block) -> ir.InsertionPoint:
    return ir.InsertionPoint.at_block_terminator(block)


def guarded(condition: ir.Value, holds: bool = True) -> ir.Block:
    """Build an empty `scf.if`, and give the block that runs if `condition` is `holds`."""
    branch = scf.IfOp(condition, has_else=not holds)
    parts = [block for region in branch.regions for block in region.blocks]
    for part in parts:
        scf.YieldOp([], ip=ir.InsertionPoint(part))
    return parts[-1]
