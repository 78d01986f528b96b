"""Calls from generated code into the C runtime and libm."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func, llvm

from flowir.ir import build, error_at, symbols
from flowir.targets.host.native_types import array_type, pointer


def llvm_attributes(*names: str) -> dict[str, ir.Attribute]:
    """The attributes of a `func.func` that give its LLVM function those named."""
    return {"passthrough": ir.ArrayAttr.get([ir.StringAttr.get(name) for name in names])}


def internal_linkage() -> ir.Attribute:
    return ir.Attribute.parse("#llvm.linkage<internal>")


def enclosing_function(op: ir.Operation) -> ir.Operation:
    while op.name != "func.func":
        op = op.parent
    return op


class Runtime:
    """Declares each function and each string of a module once."""

    def __init__(self, module: ir.Operation) -> None:
        self._body = module.regions[0].blocks[0]
        self._symbols = symbols(module)
        self._strings: dict[str, str] = {}

    def fresh_name(self, stem: str) -> str:
        """A name that no symbol has, for the caller to define."""
        number = len(self._symbols)
        while (name := f"{stem}_{number}") in self._symbols:
            number += 1
        self._symbols[name] = None
        return name

    def call(
        self,
        name: str,
        arguments: Sequence[ir.Value] = (),
        result: ir.Type | None = None,
        attributes: Sequence[str] = (),
    ) -> ir.Value:
        """Call a C function. Its result, if it has one, is the value."""
        inputs, results = [value.type for value in arguments], [result] if result else []
        declared = self._symbols.get(name)
        if declared is None:
            with ir.InsertionPoint.at_block_begin(self._body):
                extra = llvm_attributes("nounwind", *attributes)
                function = build.declare_function(name, inputs, results, attributes=extra)
            self._symbols[name] = function.operation
        elif declared.attributes["function_type"].value != ir.FunctionType.get(inputs, results):
            raise error_at(declared, f"@{name} is declared with another type than C gives it")
        call = func.CallOp(results, name, list(arguments))
        return call.results[0] if results else None

    def fail(self, message: ir.Value) -> None:
        """End the whole call, from any thread."""
        self.call("flowir_fail", [message], attributes=("noreturn", "cold"))

    def string(self, text: str) -> ir.Value:
        """The address of a C string."""
        if text not in self._strings:
            name = self._strings[text] = self.fresh_name("message")
            data = text.replace("\0", " ").encode(errors="replace") + b"\0"
            type = array_type(len(data), ir.IntegerType.get_signless(8))
            with ir.InsertionPoint.at_block_begin(self._body):
                value = ir.StringAttr.get(data)
                llvm.GlobalOp(type, name, internal_linkage(), constant=True, value=value)
        return llvm.AddressOfOp(pointer(), self._strings[text]).result
