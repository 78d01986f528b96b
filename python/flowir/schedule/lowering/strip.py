"""Inlines blocks and intrinsics."""

from dataclasses import dataclass

from mlir import ir

from flowir.ir import Pass, ancestors, erase, error_at, walk
from flowir.ir.editing import inline
from flowir.ir.layers import layer_of
from flowir.schedule.analysis.effects import callee_of
from flowir.schedule.analysis.expressions import expr
from flowir.schedule.analysis.lifting import Emitter, all_of
from flowir.schedule.analysis.structure import (
    BLOCK,
    INTRINSIC,
    body_of,
    guarded,
    init_of,
    move_to_end,
    statements,
)
from flowir.schedule.blocks import block_name


@dataclass(frozen=True)
class StripBlocks(Pass, flag="sched-strip-blocks", needs="blocks"):
    """Replace each `sched.block` by its body, and each call of an intrinsic by its implementation.

    An init becomes an `scf.if` on the reduction axes. The declared regions are dropped.
    """

    def run(self, op: ir.Operation) -> None:
        for block in reversed(walk(op, BLOCK)):
            _name_loops(block)
            _inline_block(block)
        intrinsics = [x for x in walk(op, "func.func") if INTRINSIC in x.attributes]
        for function in intrinsics:
            is_simple = len(function.regions[0].blocks) == 1 and not function.opview.type.results
            if not is_simple or walk(function, "func.call"):
                raise error_at(function, "an intrinsic has one block, no results and no calls")
        for call in walk(op, "func.call") if intrinsics else []:
            if (callee := callee_of(call)) in intrinsics:
                inline(call, callee, call.operands)
        for function in intrinsics:
            erase(function)


def _name_loops(block: ir.Operation) -> None:
    """The profile shows a nest by the name in its location."""
    for loop in ancestors(block):
        if loop.name == "scf.for" and not layer_of(loop):
            loop.location = ir.Location.name(block_name(block), loop.location)


def _inline_block(block: ir.Operation) -> None:
    if init := init_of(block):
        emit = Emitter()
        with ir.InsertionPoint(block), block.location:
            is_first = all_of(emit.compare("eq", expr(x), 0) for x in block.opview.reduction)
            move_to_end(statements(init), guarded(is_first))
    for op in statements(body_of(block)):
        op.move_before(block)
    erase(block)
