"""Describe the entry functions of a host program to the runtime."""

from typing import Literal

from mlir import ir

from flowir.ir import error_at, symbols
from flowir.ir.boundary import Note, notes_of, source_type
from flowir.ir.functions import is_entry
from flowir.ir.state import state_arguments, tied_results
from flowir.passes.workspace.contract import workspace_of
from flowir.runtime.signature import Signature, Value
from flowir.support.dtypes import DTYPES
from flowir.targets.host.native_types import is_identity, require_default_space, strides_and_offset


def entry_functions(module: ir.Operation) -> dict[str, ir.Operation]:
    """The functions that a user can call, by name."""
    return {name: op for name, op in symbols(module).items() if is_entry(op)}


def check_entry_types(function: ir.Operation) -> None:
    """Refuse an entry function that Python could not call."""
    names = [value.name for value in signature_of(function, 0).inputs if value.name]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise error_at(function, f"two arguments are named {repeated[0]!r}")


def _value(
    function: ir.Operation, role: str, type: ir.Type, note: Note, out: bool = False
) -> Value:
    role += f" ({note.name!r})" if note.name else ""
    label = f"{role} of @{function.attributes['sym_name'].value}"
    is_buffer = isinstance(type, ir.RankedTensorType | ir.MemRefType)
    element = str(type.element_type if is_buffer else type)
    if element not in DTYPES:
        raise error_at(
            function,
            f"{label} has type {type}, which is not supported: an entry function takes and "
            f"returns ranked tensors, memrefs and scalars of {', '.join(DTYPES)}",
        )
    if note.is_unsigned:
        element = "u" + element.removeprefix("u")
    if not is_buffer:
        return Value(label, "scalar", element, name=note.name, is_seed=note.is_seed)
    shape = tuple(None if type.is_dynamic_dim(n) else size for n, size in enumerate(type.shape))
    kind: Literal["tensor", "memref"] = "memref" if isinstance(type, ir.MemRefType) else "tensor"
    strides = None
    if kind == "memref":
        require_default_space(type, function)
        try:
            strides = None if is_identity(type) else tuple(strides_and_offset(type)[0])
        except (RuntimeError, ValueError):
            raise error_at(function, f"{label} has a layout that is not strided") from None
    return Value(label, kind, element, shape, note.bounds, strides, out, note.name, note.dims)


def signature_of(function: ir.Operation, number: int) -> Signature:
    """The signature of the module's entry function `number`, as its source had it."""
    attributes, workspace = function.attributes, workspace_of(function)
    type, (argument_notes, result_notes) = source_type(function), notes_of(function)
    inputs, results = list(type.inputs), list(type.results)
    if "flowir.signature" in attributes:
        modes = [mode.value for mode in attributes["flowir.results"]]
    else:
        inputs, modes = inputs[: -1 if workspace else None], ["memref"] * len(results)
    state = state_arguments(function)
    inputs = inputs[: len(inputs) - len(state)]
    results = results[: len(results) - len(tied_results(function)) - modes.count("tied")]
    symbol = f"flowir_entry_{number}"
    return Signature(
        name=attributes["sym_name"].value,
        symbol=symbol,
        arguments=tuple(
            _value(function, f"argument {n}", type, argument_notes[n])
            for n, type in enumerate(inputs)
        ),
        results=tuple(
            _value(function, f"result {n}", type, result_notes[n], out=mode == "out-param")
            for n, (type, mode) in enumerate(zip(results, modes[: len(results)], strict=True))
        ),
        shape_symbol=f"{symbol}_shapes" if "flowir.shape_function" in attributes else None,
        workspace_bytes=(None if workspace.size_function else workspace.bytes) if workspace else 0,
        workspace_symbol=f"{symbol}_workspace" if workspace and workspace.size_function else None,
        workspace_alignment=max(64, workspace.alignment if workspace else 0),
        takes_state=bool(state),
    )


def signatures_of(module: ir.Operation) -> dict[str, Signature]:
    """The signature of each entry function, by name."""
    functions = entry_functions(module).items()
    return {name: signature_of(op, number) for number, (name, op) in enumerate(functions)}
