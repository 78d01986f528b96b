"""Order a function so that its state is changed in place, and only after its checks."""

from dataclasses import dataclass
from itertools import product, takewhile

from mlir import ir

from flowir.analysis.control import (
    blocks_of,
    dependents_until,
    in_block_order,
    operations,
    users_in,
)
from flowir.ir import Pass, ancestors, defining_op, is_pure, symbols, users, walk
from flowir.ir.functions import callee_name
from flowir.ir.queries import used_values
from flowir.ir.slices import ANY_RESHAPES
from flowir.ir.state import is_counter, tied_results
from flowir.ir.values import is_tensor
from flowir.passes.buffers.order import is_movable
from flowir.passes.buffers.structure import BRANCHES, DISPATCHES, INSERTS, LOOPS, outputs_of
from flowir.support.graphs import post_order

_VIEWS = (*ANY_RESHAPES, "tensor.extract_slice")
_NO_READS = (*_VIEWS, "tensor.dim")
_UPDATES = (*DISPATCHES, *INSERTS, *LOOPS, "func.call")


@dataclass(frozen=True)
class OrderStateUpdates(Pass, flag="order-state-updates", needs="executables"):
    """In functions that change state, move checks before updates, and updates after reads.

    An assertion goes up as far as what it depends on allows, so that a call that would overflow a
    cache fails before it has changed anything. An update in place waits for the other readers of
    the old value, which would otherwise cost a copy of all of it.
    """

    def run(self, op: ir.Operation) -> None:
        named = symbols(op)
        for function in named.values():
            if function.name == "func.func" and tied_results(function):
                _hoist_checks(blocks_of(function)[0])
                for update in reversed(walk(function, _UPDATES)):
                    branches = takewhile(lambda outer: outer.name in BRANCHES, ancestors(update))
                    for each, old in product([update, *branches], _overwritten(update, named)):
                        _wait_for_readers(each, old)


def _overwritten(op: ir.Operation, named: dict[str, ir.Operation]) -> list[ir.Value]:
    """The operands that `op` would change in place."""
    if op.name in LOOPS:
        return list(filter(is_tensor, op.operands))
    if op.name == "func.call":
        return [op.operands[number] for number in tied_results(named[callee_name(op)]).values()]
    return [op.operands[each.tied] for each in outputs_of(op, named) or () if each.keeps]


def is_harmless(op: ir.Operation) -> bool:
    """Whether `op` may run earlier, and is sure to write no state when it does."""
    if op.name in (*_VIEWS, "arith.constant", "tensor.empty"):
        return True
    return is_movable(op) and all(is_counter(r.type) for r in op.results if is_tensor(r))


def _hoist_checks(block: ir.Block) -> None:
    """Checks keep their order, since one may be what makes the next safe to evaluate."""
    waiting: dict[ir.Operation, None] = {}

    def sources(op: ir.Operation) -> list[ir.Operation]:
        return [each for each in map(defining_op, used_values(op)) if each in waiting]

    for op in operations(block):
        if op.name != "cf.assert":
            waiting[op] = None
            if not is_movable(op) and not is_pure(op):
                waiting.clear()
            continue
        needed = set(post_order([op], sources))
        passed = list(waiting)
        fixed = [n for n, each in enumerate(passed) if each in needed and not is_harmless(each)]
        passed = passed[max(fixed, default=-1) + 1 :]
        waiting = {each: None for each in passed if each not in needed}
        if waiting:
            first = next(iter(waiting))
            for each in passed[passed.index(first) :]:
                if each in needed:
                    each.move_before(first)
            op.move_before(first)


def _wait_for_readers(update: ir.Operation, old: ir.Value) -> None:
    while (view := defining_op(old)) is not None and view.name in ANY_RESHAPES:
        old = view.operands[0]
    aliases = post_order([old], lambda v: [u.result for u in users(v) if u.name in _VIEWS])
    readers = {user for alias in aliases for user in users_in(update.block, alias)}
    later = [op for op in readers if op.name not in _NO_READS and update.is_before_in_block(op)]
    if not later:
        return
    last, ops = in_block_order(later)[-1], operations(update.block)
    moved = [update, *dependents_until(update, last)]
    passed = moved if is_movable(update) else ops[ops.index(update) + 1 : ops.index(last) + 1]
    needs_new_value = not set(moved).isdisjoint(map(defining_op, used_values(last)))
    if last != ops[-1] and all(map(is_movable, passed)):
        if not needs_new_value and set(moved).isdisjoint(later):
            for op in reversed(moved):
                op.move_after(last)
