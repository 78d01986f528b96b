"""Making blocks, and keeping their lists of regions true."""

from collections.abc import Sequence
from itertools import takewhile

from mlir import ir

from flowir.analysis.aliases import root_of
from flowir.dialects import sched
from flowir.ir import ancestors, walk
from flowir.ir.values import with_values
from flowir.schedule.analysis.accesses import Box, Scope, Sweep
from flowir.schedule.analysis.expressions import expr
from flowir.schedule.analysis.lifting import Emitter, Lifter
from flowir.schedule.analysis.structure import (
    ACCESSES,
    BLOCK,
    BODY,
    INIT,
    at_end,
    backward_slice,
    enclosing,
    move_to_end,
    statements,
    variable_of,
)

MARK = "sched.block"
"""The attribute that asks for a loop's body, or a linalg op, to become a block."""

Hidden = set[tuple[str, ir.Value]]
"""Hidden regions, each by "read" or "write" and its buffer."""


def block_name(block: ir.Operation) -> str:
    return str(block.attributes["block_name"].value)


def fresh_name(wanted: str, beside: ir.Operation) -> str:
    """A block name like `wanted` that the function around `beside` does not use."""
    taken = set(map(block_name, walk(enclosing(beside, "func.func")[0], BLOCK)))
    names = (wanted if number == 0 else f"{wanted}_{number}" for number in range(len(taken) + 1))
    return next(name for name in names if name not in taken)


def loops_around(op: ir.Operation) -> list[ir.Operation]:
    """The loops between `op` and the block or function that it is in, outermost first."""
    parents = takewhile(lambda parent: parent.name != BLOCK, ancestors(op))
    return [parent for parent in parents if parent.name == "scf.for"][::-1]


def _add_body(region: ir.Region) -> ir.Block:
    with ir.InsertionPoint(region.blocks.append()):
        sched.YieldOp()
    return region.blocks[0]


def wrap(name: str, ops: Sequence[ir.Operation], where: ir.InsertionPoint) -> ir.Operation:
    """Move `ops` into a new block at `where`. It has no axes and declares nothing yet."""
    block = sched.BlockOp(name, [], [], ip=where).operation
    _add_body(block.regions[ACCESSES])
    move_to_end(ops, _add_body(block.regions[BODY]))
    return block


def add_init(block: ir.Operation) -> ir.Block:
    return _add_body(block.regions[INIT])


def rebuild(
    block: ir.Operation,
    spatial: Sequence[ir.Value],
    reduction: Sequence[ir.Value],
    keep_init: bool = True,
) -> ir.Operation:
    """Replace `block` by one with the same contents and the given axes."""
    new = sched.BlockOp(block_name(block), spatial, reduction, ip=ir.InsertionPoint(block))
    for key in block.attributes:
        if key.startswith("sched."):
            new.attributes[key] = block.attributes[key]
    new.operation.location = block.location
    for number in (ACCESSES, INIT, BODY) if keep_init else (ACCESSES, BODY):
        for part in list(block.regions[number].blocks):
            part.append_to(new.regions[number])
    block.erase()
    return new.operation


def classify_axes(
    block: ir.Operation, loops: Sequence[ir.Operation]
) -> tuple[list[ir.Operation], list[ir.Operation]]:
    """The loops that choose what `block` writes, and the others."""
    if not loops:
        return [], []
    boxes = [access.box for access in Scope(block).accesses if access.writes]
    used = [box.buffer for box in boxes]
    used += [value for box in boxes for offset in box.offsets for value in offset.values()]
    feeding = backward_slice(used, loops[0])
    return [x for x in loops if x in feeding], [x for x in loops if x not in feeding]


def with_axes(
    block: ir.Operation, spatial: Sequence[ir.Operation], reduction: Sequence[ir.Operation]
) -> ir.Operation:
    """Give `block` these loops as axes. A reduction axis counts from its loop's start."""
    lift, emit = Lifter(), Emitter()
    with ir.InsertionPoint(block):
        distances = [emit(expr(variable_of(x)) - lift(x.operands[0])) for x in reduction]
    return rebuild(block, list(map(variable_of, spatial)), distances)


def make_block(name: str, ops: Sequence[ir.Operation]) -> ir.Operation:
    """Turn consecutive ops into a block, with the loops around them as its axes."""
    block = wrap(name, ops, ir.InsertionPoint(ops[0]))
    block = with_axes(block, *classify_axes(block, index_loops(loops_around(block))))
    declare(block)
    return block


def index_loops(loops: Sequence[ir.Operation]) -> list[ir.Operation]:
    return [loop for loop in loops if isinstance(variable_of(loop).type, ir.IndexType)]


def declarations(block: ir.Operation, kind: str, hidden: bool = False) -> list[ir.Operation]:
    """The visible, or the hidden, `sched.read` or `sched.write` ops of a block, in order."""
    ops = statements(block.regions[ACCESSES].blocks[0])
    return [op for op in ops if op.name == f"sched.{kind}" and op.opview.hidden == hidden]


def declared_box(declaration: ir.Operation) -> Box:
    view, lift = declaration.opview, Lifter(lambda load: True)
    sizes = map(lift, with_values(view.static_sizes, view.sizes))
    return Box(view.buffer, tuple(map(lift, view.offsets)), tuple(sizes))


def hidden_regions(block: ir.Operation) -> Hidden:
    return {
        (kind, op.operands[0])
        for kind in ("read", "write")
        for op in declarations(block, kind, hidden=True)
    }


def infer_regions(op: ir.Operation) -> list[tuple[str, Box]]:
    """One box for each buffer that `op` reads, and each that it writes, by first access."""
    scope = Scope(op)
    groups: dict[tuple[str, ir.Value], list[Box]] = {}
    for access in scope.accesses:
        box = access.box
        if scope.varies(root := root_of(box.buffer)):
            continue
        if scope.varies(box.buffer):
            box = Box(root, (expr(0),) * root.type.rank, tuple(scope.lift.dims(root)))
        groups.setdefault(("write" if access.writes else "read", box.buffer), []).append(box)
    sweep = Sweep(scope.lift, scope.is_invariant)
    return [(kind, sweep.cover(boxes)) for (kind, _), boxes in groups.items()]


def declare(block: ir.Operation, hidden: Hidden | None = None) -> None:
    """Work out the regions of `block` anew. By default, what was hidden stays so."""
    hidden = hidden_regions(block) if hidden is None else hidden
    listing = block.regions[ACCESSES].blocks[0]
    for op in reversed(statements(listing)):
        op.erase()
    emit = Emitter()
    regions = infer_regions(block)
    with at_end(listing):
        for kind, box in sorted(regions, key=lambda region: region[0]):
            make = sched.ReadOp if kind == "read" else sched.WriteOp
            offsets, sizes = emit.all(box.offsets), emit.mixed(box.sizes)
            make(box.buffer, offsets, *sizes, hidden=(kind, box.buffer) in hidden)
