"""Rename a program's symbols, so that none can be mistaken for one of C's or the runtime's."""

import re
from dataclasses import dataclass

from mlir import ir

from flowir.ir import Pass, symbols, walk
from flowir.passes.workspace.contract import SIZE_FUNCTION

SOURCE_NAME = "flowir.name"
REFERENCES = {"func.call": "callee", "func.constant": "value", "memref.get_global": "name"}
# Other attributes refer to old names and arguments, or would reach LLVM and change the ABI.
_KEPT = ("sym_", "function_type", "flow.", SOURCE_NAME, SIZE_FUNCTION)


def source_name(op: ir.Operation) -> str:
    """The name that a function or a global had in the program."""
    return op.attributes[SOURCE_NAME if SOURCE_NAME in op.attributes else "sym_name"].value


def is_c_declaration(op: ir.Operation) -> bool:
    """Whether `op` names a C function that is called as it is declared."""
    is_function = op.name in ("func.func", "llvm.func")
    return is_function and not len(op.regions[0].blocks) and "flow.external" not in op.attributes


@dataclass(frozen=True)
class AssignLinkNames(Pass, flag="host-assign-link-names"):
    """Give functions and globals unique names that are C identifiers.

    Otherwise a function called `exp` or `memcpy` would receive the calls that LLVM makes to C's.
    """

    def run(self, op: ir.Operation) -> None:
        names = {}
        for number, (name, symbol) in enumerate(symbols(op).items()):
            is_ours = symbol.name in ("func.func", "memref.global") and not is_c_declaration(symbol)
            if is_ours and "flowir.entry_point" not in symbol.attributes:
                names[name] = f"flowir{number}_{re.sub('[^A-Za-z0-9_]', '_', name[:80])}"
                symbol.attributes[SOURCE_NAME] = ir.StringAttr.get(source_name(symbol))
                symbol.attributes["sym_name"] = ir.StringAttr.get(names[name])
                if symbol.name == "func.func":
                    _keep_attributes(symbol, _KEPT)
        _keep_attributes(op, ("sym_", "flowir.", "flow.", "gpu."))
        for user in walk(op, REFERENCES):
            key = REFERENCES[user.name]
            if (name := user.attributes[key].value) in names:
                user.attributes[key] = ir.FlatSymbolRefAttr.get(names[name])


def _keep_attributes(op: ir.Operation, prefixes: tuple[str, ...]) -> None:
    for name in list(op.attributes):
        if not name.startswith(prefixes):
            del op.attributes[name]
