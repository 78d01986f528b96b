"""Describe the entry functions of a host program to the runtime."""

from typing import Literal

from mlir import ir

from flowir.ir import error_at, symbols
from flowir.ir.functions import is_entry
from flowir.passes.workspace.contract import workspace_of
from flowir.runtime.signature import Signature, Sizes, Value
from flowir.support.dtypes import DTYPES
from flowir.targets.host.native_types import is_identity, require_default_space, strides_and_offset


def entry_functions(module: ir.Operation) -> dict[str, ir.Operation]:
    """The functions that a user can call, by name."""
    return {name: op for name, op in symbols(module).items() if is_entry(op)}


def check_entry_types(function: ir.Operation) -> None:
    """Refuse an entry function that Python could not call."""
    type = function.attributes["function_type"].value
    for side, types in (("argument", type.inputs), ("result", type.results)):
        for number, value_type in enumerate(types):
            _value(function, f"{side} {number}", value_type)


def _value(
    function: ir.Operation, role: str, type: ir.Type, bounds: Sizes | None = None, out: bool = False
) -> Value:
    label = f"{role} of @{function.attributes['sym_name'].value}"
    is_buffer = isinstance(type, ir.RankedTensorType | ir.MemRefType)
    element = str(type.element_type if is_buffer else type)
    if element not in DTYPES:
        raise error_at(
            function,
            f"{label} has type {type}, which is not supported: an entry function takes and "
            f"returns ranked tensors, memrefs and scalars of {', '.join(DTYPES)}",
        )
    if not is_buffer:
        return Value(label, "scalar", element)
    shape = tuple(None if type.is_dynamic_dim(n) else size for n, size in enumerate(type.shape))
    kind: Literal["tensor", "memref"] = "memref" if isinstance(type, ir.MemRefType) else "tensor"
    strides = None
    if kind == "memref":
        require_default_space(type, function)
        try:
            strides = None if is_identity(type) else tuple(strides_and_offset(type)[0])
        except (RuntimeError, ValueError):
            raise error_at(function, f"{label} has a layout that is not strided") from None
    return Value(label, kind, element, shape, bounds, strides, out)


def _bounds(function: ir.Operation, number: int) -> Sizes | None:
    if "arg_attrs" not in function.attributes:
        return None
    attributes = function.attributes["arg_attrs"][number]
    if "flowir.bounds" not in attributes:
        return None
    return tuple(None if bound < 0 else bound for bound in attributes["flowir.bounds"])


def signature_of(function: ir.Operation, number: int) -> Signature:
    """The signature of the module's entry function `number`, as its source had it."""
    attributes, workspace = function.attributes, workspace_of(function)
    if "flowir.signature" in attributes:
        source = attributes["flowir.signature"].value
        inputs, results = list(source.inputs), list(source.results)
        modes = [mode.value for mode in attributes["flowir.results"]]
    else:
        type = attributes["function_type"].value
        inputs, results = list(type.inputs)[: -1 if workspace else None], list(type.results)
        modes = ["memref"] * len(results)
    symbol = f"flowir_entry_{number}"
    return Signature(
        name=attributes["sym_name"].value,
        symbol=symbol,
        arguments=tuple(
            _value(function, f"argument {n}", type, _bounds(function, n))
            for n, type in enumerate(inputs)
        ),
        results=tuple(
            _value(function, f"result {n}", type, out=mode == "out-param")
            for n, (type, mode) in enumerate(zip(results, modes, strict=True))
        ),
        shape_symbol=f"{symbol}_shapes" if "flowir.shape_function" in attributes else None,
        workspace_bytes=(None if workspace.size_function else workspace.bytes) if workspace else 0,
        workspace_symbol=f"{symbol}_workspace" if workspace and workspace.size_function else None,
        workspace_alignment=max(64, workspace.alignment if workspace else 0),
    )


def signatures_of(module: ir.Operation) -> dict[str, Signature]:
    """The signature of each entry function, by name."""
    functions = entry_functions(module).items()
    return {name: signature_of(op, number) for number, (name, op) in enumerate(functions)}
