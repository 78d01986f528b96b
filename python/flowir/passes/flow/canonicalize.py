"""Shrink dispatches to the operands and results that matter.

Each rule looks at a body together with all its calls, so one rule serves both a dispatch region
and an executable. A rule stops at the first call that speaks against it, which keeps an executable
with many calls cheap.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps

from mlir import ir

from flowir.dialects import flow
from flowir.ir import (
    NoMatch,
    Pass,
    Rewrite,
    apply_patterns,
    clone,
    constant_value,
    erase,
    has_uses,
    pattern,
)
from flowir.ir.patterns import Pattern
from flowir.passes.flow.canonicalize_signature import Call, Dispatch, Shrink
from flowir.passes.flow.dead_results import DropDeadResults, needed_values, ops_with_effects

Rule = Callable[[Dispatch], Shrink | NoMatch]


def drop_unused_results(dispatch: Dispatch) -> Shrink | NoMatch:
    """Stop returning what no call reads."""
    returned, calls = dispatch.returned, dispatch.calls.values()
    unused = [n for n in range(len(returned)) if not any(has_uses(c.results[n]) for c in calls)]
    if not unused:
        return NoMatch("every result is used")
    # Kernels are generated from their results, so an op that asserts must still lead to one.
    kept = [number for number in range(len(returned)) if number not in unused]
    for op in ops_with_effects(dispatch.block):
        for number in kept + unused:
            if needed_values(dispatch.block, [returned[number]]).intersection(op.results):
                kept.append(number)
                break
    if dropped := frozenset(unused).difference(kept):
        return Shrink(dropped_results=dropped)
    return NoMatch("the unused results carry assertions")


def forward_operands(dispatch: Dispatch) -> Shrink | NoMatch:
    """Replace a result that is only an argument by the operand itself."""
    forwarded = {
        number: value.arg_number
        for number, value in enumerate(dispatch.returned)
        if isinstance(value, ir.BlockArgument)
    }
    return Shrink(forwarded_results=forwarded) if forwarded else NoMatch("all are computed")


def merge_duplicate_results(dispatch: Dispatch) -> Shrink | NoMatch:
    """Return each value once. Of equal results a tied one stays, since it needs no buffer."""
    returned = dispatch.returned
    ties = next(iter(dispatch.calls)).opview.tied_operands
    first: dict[ir.Value, int] = {}
    for number in sorted(range(len(returned)), key=lambda n: ties[n] == flow.UNTIED):
        first.setdefault(returned[number], number)
    merged = {n: first[value] for n, value in enumerate(returned) if first[value] != n}
    return Shrink(merged_results=merged) if merged else NoMatch("the results are distinct")


def drop_unused_operands(dispatch: Dispatch) -> Shrink | NoMatch:
    """Stop passing what the body does not read. A tied operand is storage, and stays."""
    unused = frozenset(
        number
        for number, argument in enumerate(dispatch.block.arguments)
        if not has_uses(argument) and not dispatch.is_tied(number)
    )
    return Shrink(dropped_arguments=unused) if unused else NoMatch("every operand is used")


def merge_duplicate_operands(dispatch: Dispatch) -> Shrink | NoMatch:
    """Pass a value once. A tied operand is overwritten, so it cannot stand in for another."""
    calls, arguments = dispatch.calls.values(), dispatch.block.arguments
    seen: dict[ir.Value, list[int]] = {}
    merged = {}
    for number, operand in enumerate(next(iter(calls)).arguments):
        for earlier in seen.setdefault(operand, []):
            always_equal = all(call.operands[earlier] == call.operands[number] for call in calls)
            if always_equal and not dispatch.is_tied(earlier) and not dispatch.is_tied(number):
                merged[number] = earlier
                break
        else:
            seen[operand].append(number)
    if not merged:
        return NoMatch("the operands are distinct")
    for gone, kept in merged.items():
        arguments[gone].replace_all_uses_with(arguments[kept])
        # The buffer is now read in both ways, so it may be overwritten only if both allowed that.
        dispatch.set_reusable([r if gone in r else r - {kept} for r in dispatch.reusable()])
    return Shrink(dropped_arguments=frozenset(merged))


def _is_small_constant(value: ir.Value, like: ir.Value) -> bool:
    """Whether `value` is a scalar or splat constant with the same bits as `like`."""
    if constant_value(like) is None or constant_value(value) is None:
        return False
    return value.owner.attributes["value"] == like.owner.attributes["value"]


def inline_constants(dispatch: Dispatch) -> Shrink | NoMatch:
    """Move a scalar or splat constant into the body, if every call passes the same bits."""
    calls, block = dispatch.calls.values(), dispatch.block
    inlined = set()
    for number, operand in enumerate(next(iter(calls)).arguments):
        is_constant = all(_is_small_constant(call.operands[number], operand) for call in calls)
        if is_constant and not dispatch.is_tied(number):
            with ir.InsertionPoint.at_block_begin(block):
                block.arguments[number].replace_all_uses_with(clone(operand.owner, {}).result)
            inlined.add(number)
    return Shrink(dropped_arguments=frozenset(inlined)) if inlined else NoMatch("no constants")


_RULES = (
    drop_unused_results,
    forward_operands,
    merge_duplicate_results,
    drop_unused_operands,
    merge_duplicate_operands,
    inline_constants,
)


def _executables(root: ir.Operation) -> dict[str, Dispatch]:
    """The executables of a module that are only called on tensors, with those calls."""
    found = {op.opview.sym_name.value: Dispatch(op.opview, {}) for op in flow.executables(root)}
    for op in flow.calls(root):
        name = op.attributes["callee"].value
        if op.name == flow.LaunchOp.OPERATION_NAME:
            found.pop(name, None)
        elif name in found:
            found[name].calls[op] = op.opview
    return found


def _patterns(executables: dict[str, Dispatch]) -> list[Pattern]:
    def dispatch_of(call: Call) -> Dispatch | None:
        if isinstance(call, flow.DispatchRegionOp):
            return Dispatch(call, {call.operation: call})
        dispatch = executables.get(call.callee.value)
        return dispatch if dispatch and call.operation in dispatch.calls else None

    def erase_dead_dispatch(call: flow.DispatchOp) -> Rewrite:
        """Erase a call that nobody reads, unless it asserts. A dead region is plain dead code."""
        if any(map(has_uses, call.results)):
            return NoMatch("a result is used")
        dispatch = dispatch_of(call)
        if dispatch is None or ops_with_effects(dispatch.block):
            return NoMatch("it may assert")
        del dispatch.calls[call.operation]
        return [None] * len(call.results)

    def from_rule(rule: Rule) -> Pattern:
        @wraps(rule)
        def rewrite(call: Call) -> Rewrite:
            dispatch = dispatch_of(call)
            if dispatch is None:
                return NoMatch("not all calls of the executable are in sight")
            change = rule(dispatch)
            return change if isinstance(change, NoMatch) else dispatch.shrink(change, call)

        return pattern(flow.DispatchRegionOp, flow.DispatchOp)(rewrite)

    return [pattern(flow.DispatchOp)(erase_dead_dispatch), *map(from_rule, _RULES)]


@dataclass(frozen=True)
class CanonicalizeDispatches(Pass, flag="flow-canonicalize-dispatches", needs="regions"):
    """Shrink each dispatch to the operands and results that matter.

    Works before and after outlining. It drops unused results with their dynamic dimensions and
    their computation, and unused operands; merges duplicate results and operands; forwards a result
    that is only an operand; inlines scalar and splat constants; and erases dead dispatches and
    executables. An executable keeps whatever any of its calls needs. A tied operand always stays,
    and so does an assertion, with one result that depends on it.
    """

    def run(self, op: ir.Operation) -> None:
        # First, as it also erases unreachable blocks, whose calls must not be counted.
        DropDeadResults().run(op)
        executables = _executables(op)
        apply_patterns(op, _patterns(executables))
        for dispatch in executables.values():
            if not dispatch.calls:
                erase(dispatch.owner)
