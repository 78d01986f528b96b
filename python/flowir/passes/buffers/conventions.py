"""Choose how each result leaves its function, and write that into the signature."""

from dataclasses import dataclass
from enum import Enum

from mlir import ir

from flowir.ir import defining_op, error_at
from flowir.ir.diagnostics import file_position
from flowir.ir.functions import is_public
from flowir.ir.slices import ANY_RESHAPES
from flowir.passes.buffers.buffers import buffer_type
from flowir.passes.buffers.origins import Origins
from flowir.passes.buffers.program import Function
from flowir.passes.buffers.shape_functions import ShapeFunctions
from flowir.passes.buffers.structure import dynamic_axes, is_memref_type, is_tensor_type


class Leaves(Enum):
    """How a result leaves a function. The values are the entries of `flowir.results`."""

    SCALAR = "scalar"
    MEMREF = "memref"
    OUT_PARAM = "out-param"
    ESCAPE = "escape"
    REFCOUNT = "refcount"
    TIED = "tied"


@dataclass(frozen=True)
class Convention:
    """What a function and its callers agree on."""

    results: tuple[Leaves, ...]
    returned_arguments: frozenset[int]
    """The arguments that a counted result may refer to after the call."""
    counts: bool
    """Whether the body shares buffers by counting where it would otherwise copy."""
    shape_function: str | None

    @property
    def out_params(self) -> list[int]:
        return [number for number, each in enumerate(self.results) if each is Leaves.OUT_PARAM]


def choose(function: Function, mode: str, origins: Origins, shapes: ShapeFunctions) -> Convention:
    """The convention of `function` under `mode`. Generates its shape function if it needs one."""
    types = function.type.results
    results = tuple(_leaves(function, n, mode, origins, shapes) for n in range(len(types)))
    counted = [origins.results[function][n] for n, r in enumerate(results) if r is Leaves.REFCOUNT]
    dynamic = [n for n, r in enumerate(results) if r is Leaves.OUT_PARAM and dynamic_axes(types[n])]
    return Convention(
        results,
        frozenset(number for origin in counted for number in origin.arguments),
        mode == "refcount" or any(origin.fresh for origin in counted),
        shapes.define(function, dynamic) if dynamic else None,
    )


def _leaves(
    function: Function, number: int, mode: str, origins: Origins, shapes: ShapeFunctions
) -> Leaves:
    type, origin = function.type.results[number], origins.results[function][number]
    if not is_tensor_type(type):
        return Leaves.MEMREF if is_memref_type(type) else Leaves.SCALAR
    if number in function.ties:
        return Leaves.TIED
    if mode in ("escape", "refcount"):
        return Leaves(mode)
    if mode == "auto" and origin.may_be_borrowed and not origin.fresh:
        return Leaves.REFCOUNT  # It needs no memory and no copy.
    for axis in dynamic_axes(type):
        if (data := shapes.slices.of((function, number, axis)).data) is None:
            continue
        if mode == "out-params":
            raise _unknown_size(function, number, axis, data)
        shared = origin.may_be_borrowed or _is_returned_twice(function, number)
        return Leaves.REFCOUNT if shared and function.blocks else Leaves.ESCAPE
    return Leaves.OUT_PARAM


def _is_returned_twice(function: Function, number: int) -> bool:
    def source(value: ir.Value) -> ir.Value:
        while (op := defining_op(value)) is not None and op.name in ANY_RESHAPES:
            value = op.operands[0]
        return value

    returned = [list(map(source, op.operands)) for op in function.returns]
    return any(values.count(values[number]) > 1 for values in returned)


def _unknown_size(function: Function, number: int, axis: int, data: ir.Operation) -> Exception:
    if data.name == "func.func":
        cause = f"is decided by @{data.attributes['sym_name'].value}, which has no body here"
    else:
        position = file_position(data.location)
        cause = f"depends on data, through '{data.name}'" + (f" at {position}" if position else "")
    return error_at(
        function.op,
        f"result {number} of @{function.name} ({function.type.results[number]}) cannot be an"
        f" out-parameter: its dimension {axis} {cause}; use results=escape, refcount or auto",
    )


def rewrite_signature(function: Function, convention: Convention) -> None:
    """Give `function` its type on buffers, and the attributes that describe the source's."""
    source, attributes = function.type, function.op.attributes
    changes = any(map(is_tensor_type, [*source.inputs, *source.results]))
    if "flowir.signature" in attributes or not (is_public(function.op) or changes):
        return
    attributes["flowir.signature"] = ir.TypeAttr.get(source)
    names = [ir.StringAttr.get(each.value) for each in convention.results]
    attributes["flowir.results"] = ir.ArrayAttr.get(names)
    if convention.shape_function is not None:
        attributes["flowir.shape_function"] = ir.FlatSymbolRefAttr.get(convention.shape_function)

    def notes(name: str, count: int) -> list[dict[str, ir.Attribute]]:
        given = attributes.get(name, [()] * count)
        return [{each[n].name: each[n].attr for n in range(len(each))} for each in given]

    inputs, input_notes = list(source.inputs), notes("arg_attrs", len(source.inputs))
    results, result_notes = [], []
    for number, note in enumerate(notes("res_attrs", len(source.results))):
        if convention.results[number] is Leaves.OUT_PARAM:
            marker = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), number)
            inputs.append(source.results[number])
            input_notes.append(note | {"flowir.out_param": marker})
        elif convention.results[number] is not Leaves.TIED:
            results.append(source.results[number])
            result_notes.append(note)
    type = ir.FunctionType.get(list(map(buffer_type, inputs)), list(map(buffer_type, results)))
    attributes["function_type"] = ir.TypeAttr.get(type)
    for name, kept in (("arg_attrs", input_notes), ("res_attrs", result_notes)):
        if any(kept):
            attributes[name] = ir.ArrayAttr.get([ir.DictAttr.get(note) for note in kept])
        elif name in attributes:
            del attributes[name]
