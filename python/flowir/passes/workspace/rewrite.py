"""Rewrite a function so that its temporaries and its callees use its workspace."""

import bisect
import functools
from collections.abc import Mapping

from mlir import ir
from mlir.dialects import arith, memref

from flowir.dialects import flow, mem
from flowir.ir import build, erase, error_at, replace
from flowir.ir.functions import callee_name
from flowir.memory.check import PlanError
from flowir.memory.layout import Layout, Request, check_layout, lay_out, live_at_peak, most_live
from flowir.passes.workspace.contract import bytes_type, integer_attribute, workspace_of
from flowir.passes.workspace.needs import (
    Need,
    add_workspace_argument,
    check_size,
    needed_bytes,
    pass_workspace,
)
from flowir.passes.workspace.size_code import INDEX_MAX, SizeCode, input_value
from flowir.passes.workspace.slots import MAX_WORKERS, Slot, SlotFinder

SLOT = "mem.slot"
"""On a view or slice: its place in the plan, for the report."""
HEAP = "mem.heap"
"""On an allocation: why it is not in the workspace."""


def move_to_workspace(function: ir.Operation, found: SlotFinder, effort: str) -> Need:
    """Lay out the slots, check the layout, and apply it. Returns what callers must provide."""
    slots = found.slots
    requests = [slot.request(slot.size) for slot in slots]
    layout = lay_out(requests, effort)
    try:
        check_layout(requests, layout, found.alignment)
    except PlanError as error:
        raise error_at(function, f"internal error: the workspace plan is wrong: {error}") from None
    least = [slot.request(slot.lower_bound) for slot in slots]
    need = Need(layout.size, most_live(least), found.alignment)
    notes = _notes(found, requests, least, layout)

    workspace = add_workspace_argument(function, need)
    entry = function.regions[0].blocks[0]
    with ir.InsertionPoint.at_block_begin(entry), function.location:
        check_size(function, workspace)
        # No offset exceeds the size that was just checked, so none can overflow.
        code = SizeCode(lambda *input: input_value(entry.arguments, *input))
        offsets = [code.value(offset) for offset in layout.offsets]
        sizes = [code.value(slot.size) if _uses_size(slot) else None for slot in slots]

    for free in dict.fromkeys(free for slot in slots for free in slot.fate.frees):
        erase(free)
    for slot, offset, size, note in zip(slots, offsets, sizes, notes, strict=True):
        site = slot.site
        with ir.InsertionPoint(site), site.location:
            start = _copy_offset(slot, workspace, offset, size)
            if site.name == "func.call":
                part = mem.SliceOp(workspace, start, size)
                pass_workspace(site, part.result)
            else:
                part = mem.ViewOp(site.result.type, workspace, start, list(site.operands))
                replace(site, [part.result])
        part.attributes[SLOT] = note
    return need


def leave_on_heap(site: ir.Operation, reason: str, functions: Mapping[str, ir.Operation]) -> None:
    """Record why an allocation stays; or give a call a workspace that lasts for that call."""
    if site.name == "func.call":
        callee = functions[callee_name(site)]
        contract = workspace_of(callee)
        assert contract is not None
        location = site.location
        with ir.InsertionPoint(site), location:
            count = needed_bytes(callee, list(site.operands))
            buffer = memref.alloc(bytes_type(), [count], [], alignment=contract.alignment)
            call = pass_workspace(site, mem.WrapOp(buffer).result)
        memref.DeallocOp(buffer, ip=ir.InsertionPoint.after(call), loc=location)
        site = buffer.owner
    site.attributes[HEAP] = ir.StringAttr.get(reason)


def _uses_size(slot: Slot) -> bool:
    return slot.site.name == "func.call" or slot.workers > 1 or slot.generations > 1


def _copy_offset(slot: Slot, workspace: ir.Value, offset: ir.Value, size: ir.Value) -> ir.Value:
    """Build the offset of the copy that this worker uses in this iteration."""
    if (loop := slot.lifetime.parallel_loop) is not None:
        # An artifact may be loaded with more threads than it was planned for.
        loop.attributes[MAX_WORKERS] = integer_attribute(slot.workers)
    if slot.workers > 1:
        copy = flow.WorkerIdOp().result
        if slot.generations > 1:
            copy = arith.muli(copy, build.index(slot.generations))
        offset = arith.addi(offset, arith.muli(copy, size))
    if slot.generations == 1:
        return offset

    # There is one more copy than the loops can hold on to; take the first that none of them holds.
    origin = mem.ViewOp(bytes_type(0), workspace, offset, [])
    base = memref.extract_aligned_pointer_as_index(origin)
    held = [
        arith.divui(arith.subi(memref.extract_aligned_pointer_as_index(earlier), base), size)
        for earlier in slot.lifetime.predecessors
    ]
    chosen = build.index(len(held))
    for candidate in map(build.index, reversed(range(len(held)))):
        differs = (arith.cmpi(arith.CmpIPredicate.ne, copy, candidate) for copy in held)
        chosen = arith.select(functools.reduce(arith.andi, differs), candidate, chosen)
    return arith.addi(offset, arith.muli(chosen, size))


def _notes(
    found: SlotFinder, requests: list[Request], least: list[Request], layout: Layout
) -> list[ir.DictAttr]:
    """The attribute `mem.slot` of each slot. Its steps count only the ops that access a slot."""
    steps = sorted({found.timeline.step(op) for slot in found.slots for op in slot.fate.accesses})
    is_static = layout.size.high <= INDEX_MAX and all(
        r.size.constant is not None for r in requests + least
    )
    peak = set(live_at_peak(least)) if is_static else set()
    notes = []
    for number, request in enumerate(requests):
        start, end = (bisect.bisect_left(steps, step) for step in (request.start, request.end))
        fields = {"live": ir.DenseI64ArrayAttr.get([start, end])}
        if is_static:
            fields["offset"] = integer_attribute(int(layout.offsets[number].high))
            fields["bytes"] = integer_attribute(int(request.size.high))
        if number in peak:
            fields["peak"] = ir.UnitAttr.get()
        notes.append(ir.DictAttr.get(fields))
    return notes
