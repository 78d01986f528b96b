"""Inline calls of straight-line functions."""

from mlir import ir

from flowir.backends.marks import COMPOSITE, mark
from flowir.ir import walk
from flowir.ir.custom import copy_marks
from flowir.ir.editing import inline
from flowir.ir.functions import callee_name


def can_inline(function: ir.Operation) -> bool:
    return len(function.regions[0].blocks) == 1


def inline_calls(function: ir.Operation, functions: dict[str, ir.Operation]) -> list[str]:
    """Inline all that `function` calls, short of recursion. Gives the composites' patterns."""
    patterns = []

    def visit(calls: list[ir.Operation], active: set[str]) -> None:
        for call in calls:
            name = callee_name(call)
            callee = functions[name]
            copy_marks(callee, call)
            if name in active or not can_inline(callee):
                continue
            if composite := mark(callee, COMPOSITE):
                patterns.append(composite.partition(".")[2])
            copies = inline(call, callee, call.operands)
            copied = [inner for op in copies for inner in [op, *walk(op)]]
            visit([op for op in copied if op.name == "func.call"], active | {name})

    visit(walk(function, "func.call"), {function.attributes["sym_name"].value})
    return patterns
