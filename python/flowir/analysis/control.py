"""How control, and values with it, move through structured ops and between blocks."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cmp_to_key

from mlir import ir

from flowir.ir import ancestors, terminator, users
from flowir.support.graphs import post_order

BRANCHES = frozenset({"scf.if", "scf.index_switch", "affine.if"})
"""Ops that run at most one of their regions, once."""
SCOPES = frozenset({"scf.execute_region", "memref.alloca_scope", "sched.block"})
"""Ops that run their regions once, in order."""
LOOPS = frozenset({"scf.for", "scf.while", "affine.for"})
PARALLEL_LOOPS = frozenset({"scf.forall", "scf.parallel"})
JUMPS = frozenset({"cf.br", "cf.cond_br", "cf.switch"})
YIELDS = frozenset({"scf.yield", "affine.yield", "memref.alloca_scope.return"})


def operations(block: ir.Block) -> list[ir.Operation]:
    return [op.operation for op in block.operations]


def blocks_of(op: ir.Operation) -> list[ir.Block]:
    return [block for region in op.regions for block in region.blocks]


def in_block_order(ops: Iterable[ir.Operation]) -> list[ir.Operation]:
    """Ops of one block, in the order in which they run."""

    def compare(first: ir.Operation, second: ir.Operation) -> int:
        return -1 if first.is_before_in_block(second) else 1

    return sorted(ops, key=cmp_to_key(compare))


def users_in(block: ir.Block, value: ir.Value) -> list[ir.Operation]:
    """The ops of `block` that use `value`, themselves or in a region."""
    outer = (op for user in users(value) for op in (user, *ancestors(user)) if op.parent)
    return list(dict.fromkeys(op for op in outer if op.block == block))


def dependents_until(op: ir.Operation, end: ir.Operation) -> list[ir.Operation]:
    """The ops between two of one block that need a result of the first, even indirectly."""

    def followers(source: ir.Operation) -> list[ir.Operation]:
        found = (user for result in source.results for user in users_in(op.block, result))
        return [user for user in found if user.is_before_in_block(end)]

    return in_block_order(post_order([op], followers))[1:]


def successors(op: ir.Operation) -> list[ir.Block]:
    """The blocks that `op` may branch to. Those of `op.successors` take `op` for their owner."""
    return [terminator(block).block for block in op.successors]


def blocks_after(block: ir.Block) -> list[ir.Block]:
    return successors(terminator(block))


def ordered_blocks(region: ir.Region) -> list[ir.Block]:
    """The blocks of a region, each after those that dominate it; unreachable ones come last."""
    blocks = list(region.blocks)
    if len(blocks) < 2:
        return blocks
    seen: set[ir.Block] = set()
    return [block for root in blocks for block in reversed(post_order([root], blocks_after, seen))]


def received(block: ir.Block) -> list[ir.Value]:
    """The arguments of a block that some op passes to it: all but an induction variable."""
    return list(block.arguments)[block.owner.operation.name in ("scf.for", "affine.for") :]


def exits(loop: ir.Operation) -> list[tuple[ir.Value, ir.Value]]:
    """Each result of a loop, with the block argument that gets the same value if it goes on."""
    return list(zip(loop.results, received(blocks_of(loop)[-1]), strict=True))


@dataclass(frozen=True)
class Handoff:
    """The operands of a control-flow op: those that steer it, and those it passes on."""

    control: list[ir.Value]
    passed: list[ir.Value]
    receivers: list[ir.Value]


def handoff(op: ir.Operation) -> Handoff | None:
    """What `op` passes to which block arguments or results; None if it is not control flow."""
    name = op.name
    if name in BRANCHES:
        receivers = []
    elif name in LOOPS:
        receivers = received(blocks_of(op)[0])
    elif name in JUMPS:
        receivers = [argument for block in successors(op) for argument in block.arguments]
    elif name == "scf.condition":
        receivers = received(blocks_of(op.parent)[1])
    elif name in YIELDS and op.parent.name in LOOPS:
        receivers = received(blocks_of(op.parent)[0])
    elif name in YIELDS and op.parent.name in BRANCHES | SCOPES:
        receivers = list(op.parent.results)
    else:
        return None
    operands = list(op.operands)
    steering = len(operands) - len(receivers)
    return Handoff(operands[:steering], operands[steering:], receivers)


def handed_over(op: ir.Operation) -> list[tuple[ir.Value, ir.Value]]:
    """Each operand that `op` passes on, with the block argument or result that it becomes."""
    edge = handoff(op)
    return [] if edge is None else list(zip(edge.passed, edge.receivers, strict=True))


def receivers(op: ir.Operation, operand: int) -> list[ir.Value] | None:
    """The values that an operand of a control-flow op may become; None for any other op."""
    if (edge := handoff(op)) is None:
        return None
    if operand < len(edge.control):
        return []
    receiver = edge.receivers[operand - len(edge.control)]
    loop = op if op.name in LOOPS else op.parent
    pairs = exits(loop) if loop.name in LOOPS else ()
    return [receiver, *(result for result, argument in pairs if argument == receiver)]
