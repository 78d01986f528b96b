"""Taking regions out of the lists that `tensorize` matches."""

from collections.abc import Sequence

from mlir import ir

from flowir.errors import ScheduleError
from flowir.ir import is_pure
from flowir.schedule.analysis.accesses import Scope
from flowir.schedule.analysis.effects import LOADS, STORES, may_alias
from flowir.schedule.blocks import block_name, declarations


def visible_region(block: ir.Operation, kind: str, index: int) -> ir.Operation:
    """The declaration at a position in a block's list of reads or of writes."""
    regions = declarations(block, kind)
    if not 0 <= index < len(regions):
        valid = f"0 to {len(regions) - 1}" if len(regions) > 1 else "only 0" if regions else "none"
        raise ScheduleError(
            f"index {index} is out of range: block '{block_name(block)}' has {len(regions)} "
            f"{kind} region{'s' * (len(regions) != 1)} (valid indices: {valid})"
        )
    return regions[index]


def hide(block: ir.Operation, kind: str, indices: Sequence[int]) -> None:
    if kind not in ("read", "write"):
        raise ScheduleError(f"buf_type must be 'read' or 'write', not {kind!r}")
    for region in [visible_region(block, kind, index) for index in indices]:
        region.attributes["hidden"] = ir.UnitAttr.get()


def hide_index_accesses(block: ir.Operation) -> None:
    scope = Scope(block)
    for region in declarations(block, "read"):
        buffer = region.operands[0]
        loads = [access.op for access in scope.accesses if may_alias(access.box.buffer, buffer)]
        if loads and all(_is_constant_address(load, scope) for load in loads):
            region.attributes["hidden"] = ir.UnitAttr.get()


def _is_constant_address(load: ir.Operation, scope: Scope) -> bool:
    if not scope.writes.is_stable(load):
        return False
    return scope.is_invariant(scope.lift(load.result)) and _only_addresses(load.result)


def _only_addresses(loaded: ir.Value) -> bool:
    """Whether everything that is computed from `loaded` ends as an index of some access."""
    pending, seen = [loaded], {loaded}
    while pending:
        for use in pending.pop().uses:
            user, position = use.owner.operation, use.operand_number
            if user.name in LOADS or (user.name in STORES and position > 0):
                continue
            if user.name in ("sched.read", "sched.write"):
                continue
            if user.name == "memref.subview" and position <= len(user.opview.offsets):
                continue
            if not (user.name.startswith("arith.") and is_pure(user)):
                return False
            pending += [result for result in user.results if result not in seen]
            seen.update(user.results)
    return True
