"""Erasing ops without the risk of aborting the process.

MLIR aborts when an op that still has uses is destroyed, and the bindings let Python touch an op
after it is freed. So importing this module makes the bindings' own `erase` check for uses, and
while a pass runs, an erased op is only moved to a graveyard that is freed afterwards.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import c_bool, c_void_p, py_object, pythonapi

from mlir import ir

from flowir.ir import bridge
from flowir.ir.diagnostics import error_at
from flowir.ir.queries import AnyOp, defining_op, is_within, users

_outside_user = bridge.function("flowirOutsideUser", c_void_p, bridge.Handle)
_is_in_block = bridge.function("flowirIsInBlock", c_bool, bridge.Handle)
_bury = bridge.function("flowirBury", None, bridge.Handle, bridge.Handle)
previous_address = bridge.function("flowirPreviousOp", c_void_p, bridge.Handle)

_OperationBase = ir.Operation.__base__
_destroy = _OperationBase.erase
_detach = _OperationBase.detach_from_parent
_destroy_argument = ir.Block.erase_argument


class Edits:
    """The erasures made so far inside `root`, the op that a pass or some patterns run on."""

    def __init__(self, root: ir.Operation, by_patterns: bool) -> None:
        self.root = root
        self.by_patterns = by_patterns
        self.graveyard = ir.Module.create(ir.Location.unknown(root.context))
        self.buried: list[ir.Operation] = []
        self.touched: list[ir.Operation] = []
        """For patterns: ops that lost a use or got a new operand, and may match now."""
        self.fence: int | None = None
        """For patterns: the address of the last old op before the matched one."""

    def check_unused(self, start: int = 0) -> None:
        """Refuse to go on if the program has come to use an op of `buried[start:]`."""
        for op in self.buried[start:]:
            if address := _outside_user(op):
                user = bridge.operation_at(address)
                raise error_at(user, f"'{user.name}' uses a value of an op that was erased")


_edits: ContextVar[Edits | None] = ContextVar("edits", default=None)


@contextmanager
def editing(root: ir.Operation, by_patterns: bool = False) -> Iterator[Edits]:
    """Keep the ops that are erased inside the block in memory until it ends."""
    check_no_pattern_runs_on(root)
    edits = Edits(root, by_patterns)
    token = _edits.set(edits)
    try:
        yield edits
        edits.check_unused()
    finally:
        _edits.reset(token)
        if _outside_user(edits.graveyard.operation):
            pythonapi.Py_IncRef(py_object(edits.graveyard))  # Freeing it would abort.
        else:
            del edits.graveyard  # Now, and not when a traceback lets go of it.


def check_no_pattern_runs_on(op: ir.Operation) -> None:
    """Refuse to start passes on IR that a rewrite driver is holding pointers into."""
    edits = _edits.get()
    if edits and edits.by_patterns and (is_within(op, edits.root) or is_within(edits.root, op)):
        raise error_at(op, "a pattern cannot run passes or patterns on the IR that it rewrites")


def note_new_operand(value: ir.Value) -> None:
    """Tell the rewrite driver, if one is running, that the users of `value` are about to change."""
    if (edits := _edits.get()) and edits.by_patterns:
        edits.touched.extend(users(value))


def erase(op: AnyOp) -> None:
    """Erase `op`, unless something that it defines is still used."""
    op, edits = op.operation, _edits.get()
    if address := _outside_user(op):
        user = bridge.operation_at(address).name
        raise error_at(op, f"cannot erase '{op.name}': '{user}' still uses it")
    if edits is None or op.context is not edits.root.context:
        return _destroy(op)
    if is_within(edits.root, op):
        raise error_at(op, f"cannot erase '{op.name}', which the pass is running on")
    if not _is_in_block(op):
        return _destroy(op)
    if is_within(op, edits.graveyard.operation):
        raise error_at(op, f"cannot erase '{op.name}' twice")
    if edits.by_patterns:
        edits.touched.extend(filter(None, map(defining_op, op.operands)))
        if bridge.pointer(op) == edits.fence:
            edits.fence = previous_address(op)
    _bury(op, edits.graveyard.body)
    edits.buried.append(op)


def _detach_from_parent(op: AnyOp) -> ir.OpView:
    # Python owns a detached op, and would free it behind the back of the rewrite driver.
    if (edits := _edits.get()) and edits.by_patterns and is_within(op, edits.root):
        raise error_at(op, "a pattern cannot detach an op; use move_before, move_after or erase")
    return _detach(op)


def _erase_argument(block: ir.Block, index: int) -> None:
    if not 0 <= index < len(block.arguments):
        raise IndexError(f"the block has no argument {index}")
    for user in users(block.arguments[index]):
        raise error_at(user, f"cannot erase block argument {index}: '{user.name}' still uses it")
    _destroy_argument(block, index)


_OperationBase.erase = erase
_OperationBase.detach_from_parent = _detach_from_parent
ir.Block.erase_argument = _erase_argument
