"""Questions about functions and calls."""

from mlir import ir


def callee_name(call: ir.Operation) -> str:
    return call.attributes["callee"].value


def has_body(function: ir.Operation) -> bool:
    return len(function.regions[0].blocks) > 0


def is_public(function: ir.Operation) -> bool:
    attributes = function.attributes
    return "sym_visibility" not in attributes or attributes["sym_visibility"].value == "public"


def is_entry(op: ir.Operation) -> bool:
    """Whether a user can call `op`. Functions that give workspace sizes are the runtime's."""
    is_defined = op.name == "func.func" and has_body(op)
    return is_defined and is_public(op) and "mem.size_function" not in op.attributes
