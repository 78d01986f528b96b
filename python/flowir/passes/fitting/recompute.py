"""Compute a cheap value again, rather than keep it across the peak."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from mlir import ir

from flowir.analysis.control import blocks_of
from flowir.dialects import flow
from flowir.ir import Pass, clone, erase, has_uses
from flowir.ir.queries import is_within
from flowir.ir.savings import Saving, record_saving
from flowir.passes.fitting.timeline import Program, Timeline, is_barrier


@dataclass(frozen=True)
class RecomputeValues(Pass, flag="recompute-values", needs="executables"):
    """Repeat a dispatch before its later readers, where its result would wait through a peak.

    A peak is a dispatch at which more than `budget` bytes are live. The repeated dispatch holds no
    product, and its operands are live anyway, or are much smaller than its result.
    """

    budget: int = field(default=0, metadata={"help": "most bytes of live tensors"})

    def run(self, op: ir.Operation) -> None:
        recompute_values(op, self.budget, {})


def recompute_values(module: ir.Operation, budget: int, scratch: Mapping[str, int]) -> None:
    program = Program(module, scratch)
    for function in program.functions():
        pending = [(block, float(budget)) for block in blocks_of(function)]
        while pending:
            block, left = pending.pop()
            timeline = Timeline(program, function, block)
            cheap = [op for op in timeline.ops if _is_cheap(timeline, op)]
            while cheap:  # Last first, since repeating one makes its operands wait in turn.
                if copy := _repeat(timeline, cheap.pop(), left):
                    timeline = Timeline(program, function, block)
                    cheap.append(copy)
            pending += [(inner, left - held) for inner, held in timeline.inner_blocks()]


def _repeat(timeline: Timeline, op: ir.Operation, budget: float) -> ir.Operation | None:
    """Copy `op` to the first reader that it waits for through a peak, if there is one."""
    step = timeline.ops.index(op)
    later = next(
        (
            timeline.ops[reader:]
            for earlier, reader in pairwise([step, *timeline.readers.get(op.result, ())])
            if any(live > budget for live in timeline.live[earlier + 1 : reader])
            if _saves_bytes(timeline, step, reader)
        ),
        None,
    )
    if later is None:
        return None
    with ir.InsertionPoint(later[0]):
        copy = clone(op, {})
    for use in list(op.result.uses):
        if any(is_within(use.owner, each) for each in later):
            use.owner.operands[use.operand_number] = copy.result
    if has_uses(op.result):
        work, text = timeline.program.body(op).work, f"{op.result.type} is computed again"
        counts = (work, 0) if op.result.type.has_static_shape else (None, None)
        record_saving(timeline.function, Saving("recomputed", text, [op], *counts))
    else:
        erase(op)
    return copy


def _is_cheap(timeline: Timeline, op: ir.Operation) -> bool:
    is_plain = op.name == "flow.dispatch" and list(op.opview.tied_operands) == [flow.UNTIED]
    return is_plain and timeline.program.body(op).is_cheap


def _saves_bytes(timeline: Timeline, step: int, reader: int) -> bool:
    """Whether running a step again before `reader` frees most of its result until then."""
    op = timeline.ops[step]
    views = [
        value
        for between in timeline.ops[step + 1 : reader]
        for value in between.results
        if timeline.storage.get(value, -1) == timeline.storage.get(op.result)
    ]
    if views or any(map(is_barrier, timeline.ops[step:reader])):
        return False
    kept = sum(timeline.held(v) for v in set(op.operands) if timeline.last_read(v) < reader)
    return 2 * kept < timeline.held(op.result)
