"""How control, and values with it, move through structured ops and between blocks."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

from mlir import ir

from flowir.ir import terminator

Node = TypeVar("Node", bound=Hashable)

BRANCHES = frozenset({"scf.if", "scf.index_switch", "affine.if"})
"""Ops that run at most one of their regions, once."""
SCOPES = frozenset({"scf.execute_region", "memref.alloca_scope", "sched.block"})
"""Ops that run their regions once, in order."""
LOOPS = frozenset({"scf.for", "scf.while", "affine.for"})
PARALLEL_LOOPS = frozenset({"scf.forall", "scf.parallel"})
JUMPS = frozenset({"cf.br", "cf.cond_br", "cf.switch"})
YIELDS = frozenset({"scf.yield", "affine.yield", "memref.alloca_scope.return"})


def postorder(root: Node, edges: Mapping[Node, Iterable[Node]], seen: set[Node]) -> list[Node]:
    """The nodes that `root` reaches and `seen` lacks, each after its successors. Extends `seen`."""
    if root in seen:
        return []
    seen.add(root)
    order, stack = [], [(root, iter(edges[root]))]
    while stack:
        successor = next((node for node in stack[-1][1] if node not in seen), None)
        if successor is None:
            order.append(stack.pop()[0])
        else:
            seen.add(successor)
            stack.append((successor, iter(edges[successor])))
    return order


def ordered_blocks(region: ir.Region) -> list[ir.Block]:
    """The blocks of a region, each after those that dominate it; unreachable ones come last."""
    blocks = list(region.blocks)
    if len(blocks) < 2:
        return blocks
    edges = {block: list(terminator(block).successors) for block in blocks}
    seen: set[ir.Block] = set()
    return [block for root in blocks for block in reversed(postorder(root, edges, seen))]


def jump_arguments(jump: ir.Operation) -> list[ir.Value | None]:
    """For each operand of a `cf` branch, the block argument that it becomes, if any."""
    passed = [argument for block in jump.successors for argument in block.arguments]
    return [None] * (len(jump.operands) - len(passed)) + passed


def carried_arguments(loop: ir.Operation) -> list[ir.Value]:
    """The arguments of a loop's first block that its trailing operands initialize."""
    arguments = list(loop.regions[0].blocks[0].arguments)
    return arguments if loop.name == "scf.while" else arguments[1:]


def receivers(op: ir.Operation, operand: int) -> list[ir.Value] | None:
    """The values that an operand of a control-flow op becomes; None for any other op."""
    name = op.name
    if name in JUMPS:
        argument = jump_arguments(op)[operand]
        return [] if argument is None else [argument]
    if name in LOOPS:
        return _loop_receivers(op, operand - len(op.operands))
    if name == "scf.condition":
        after = op.parent.regions[1].blocks[0]
        return [after.arguments[operand - 1], op.parent.results[operand - 1]]
    if name in YIELDS and op.parent.name in LOOPS:
        return _loop_receivers(op.parent, operand - len(op.operands))
    if name in YIELDS and op.parent.name in BRANCHES | SCOPES:
        return [op.parent.results[operand]]
    return None


def _loop_receivers(loop: ir.Operation, from_end: int) -> list[ir.Value]:
    argument = carried_arguments(loop)[from_end]
    return [argument] if loop.name == "scf.while" else [argument, list(loop.results)[from_end]]
