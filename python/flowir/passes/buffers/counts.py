"""Remove retains and releases that cancel."""

from mlir import ir

from flowir.analysis.control import operations
from flowir.ir import erase, walk

# These neither look at a count nor lower one, which could free the buffer without the retain.
_HARMLESS_DIALECTS = frozenset({"arith", "math", "index", "linalg", "flow", "memref", "vector"})
_FREES = ("memref.dealloc", "memref.realloc")


def cancel_pairs(function: ir.Operation) -> None:
    """Erase each retain that is followed by a release of the same value, with no risk between."""
    for block in dict.fromkeys(op.block for op in walk(function, "mem.retain")):
        retains: dict[ir.Value, list[ir.Operation]] = {}
        for op in operations(block):
            if op.name == "mem.retain":
                retains.setdefault(op.operands[0], []).append(op)
            elif op.name == "mem.release" and retains.get(op.operands[0]):
                erase(retains[op.operands[0]].pop())
                erase(op)
            elif op.name in _FREES or op.name.partition(".")[0] not in _HARMLESS_DIALECTS:
                retains.clear()
