"""What a function needs from its callers, and how that shows in its signature and at its calls."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, cf, func, memref

from flowir.dialects import mem
from flowir.ir import build, replace, walk
from flowir.ir.functions import callee_name, has_body, is_public
from flowir.passes.workspace.arithmetic import affine_results
from flowir.passes.workspace.contract import (
    ALIGNMENT,
    SIZE_FUNCTION,
    WORKSPACE,
    Workspace,
    bytes_type,
    workspace_of,
)
from flowir.passes.workspace.shapes import argument_facts, is_ranked
from flowir.passes.workspace.size_code import INDEX_MAX, SizeCode, input_value
from flowir.symbolic.evaluation import inputs_of
from flowir.symbolic.sizes import Size, as_size, maximum

NEED = "mem.need"


@dataclass(frozen=True)
class Need:
    """Bytes of workspace, in terms of the function's own arguments."""

    size: Size
    lower_bound: Size
    alignment: int = ALIGNMENT


def take_declared_need(function: ir.Operation) -> Need:
    """Remove the attribute `mem.need`, and return what it says."""
    fields = function.attributes[NEED]
    del function.attributes[NEED]
    alignment = max(fields["alignment"].value if "alignment" in fields else 1, ALIGNMENT)
    declared = fields["bytes"].value
    if isinstance(declared, int):
        return Need(as_size(declared), as_size(declared), alignment)
    inputs = [
        size
        for number, type in enumerate(function.attributes["function_type"].value.inputs)
        if is_ranked(type) or isinstance(type, ir.IndexType)
        for size in argument_facts(number, type)
        if size.constant is None
    ]
    size = maximum(0, *affine_results(declared, inputs))
    return Need(size, size, alignment)


def allocate_scratch(function: ir.Operation, need: Need) -> None:
    """Make a declared need an allocation in the function's body, to be planned like any other."""
    entry = function.regions[0].blocks[0]
    with ir.InsertionPoint.at_block_begin(entry), function.location:
        code = SizeCode(lambda *input: input_value(entry.arguments, *input))
        buffer = memref.alloc(bytes_type(), [code.value(need.size)], [], alignment=need.alignment)
        scratch = mem.WrapOp(buffer).result
    for op in walk(function, ("mem.scratch", "func.return")):
        if op.name == "mem.scratch":
            replace(op, [scratch])
        else:
            memref.DeallocOp(buffer, ip=ir.InsertionPoint(op), loc=function.location)


def add_workspace_argument(function: ir.Operation, need: Need) -> ir.Value | None:
    """Give a function its last argument and the attribute about it. Returns the argument."""
    type = function.attributes["function_type"].value
    extended = ir.FunctionType.get([*type.inputs, mem.workspace_type()], type.results)
    function.attributes["function_type"] = ir.TypeAttr.get(extended)
    _extend_argument_attributes(function)
    function.attributes[WORKSPACE] = _contract(function, need).attribute()
    if not has_body(function):
        return None
    return function.regions[0].blocks[0].add_argument(mem.workspace_type(), function.location)


def check_size(function: ir.Operation, workspace: ir.Value) -> None:
    """Build the assertion that a function was given enough."""
    needed = needed_bytes(function, list(function.regions[0].blocks[0].arguments))
    # Unsigned, so that the -1 of an overflow is never enough.
    enough = arith.cmpi(arith.CmpIPredicate.uge, mem.SizeOp(workspace).result, needed)
    cf.AssertOp(enough, f"the workspace of @{function.attributes['sym_name'].value} is too small")


def needed_bytes(function: ir.Operation, arguments: list[ir.Value]) -> ir.Value:
    """Build the size of the workspace that `function` needs for `arguments`."""
    contract = workspace_of(function) or Workspace(0)
    if contract.bytes is not None:
        return build.index(contract.bytes)
    inputs = [input_value(arguments, *input) for input in contract.inputs]
    return func.CallOp([ir.IndexType.get()], contract.size_function, inputs).result


def pass_workspace(call: ir.Operation, workspace: ir.Value) -> ir.Operation:
    """Replace a call by one that also passes `workspace`, and return that."""
    types = list(call.results.types)
    with ir.InsertionPoint(call), call.location:
        extended = func.CallOp(types, callee_name(call), [*call.operands, workspace]).operation
    for name in call.attributes:
        extended.attributes[name] = call.attributes[name]
    _extend_argument_attributes(extended)
    replace(call, list(extended.results))
    return extended


def unused_name(module: ir.Operation, wanted: str) -> str:
    taken, name, number = ir.SymbolTable(module), wanted, 0
    while name in taken:
        number += 1
        name = f"{wanted}.{number}"
    return name


def _extend_argument_attributes(op: ir.Operation) -> None:
    if "arg_attrs" in op.attributes:
        op.attributes["arg_attrs"] = ir.ArrayAttr.get(
            [*op.attributes["arg_attrs"], ir.DictAttr.get({})]
        )


def _contract(function: ir.Operation, need: Need) -> Workspace:
    constant = need.size.constant
    if constant is not None and constant <= INDEX_MAX:
        return Workspace(constant, alignment=need.alignment, lower_bound=need.lower_bound.constant)
    inputs = tuple((atom.label[0], atom.label[1]) for atom in inputs_of([need.size]))
    name = unused_name(function.parent, f"{function.attributes['sym_name'].value}.workspace_size")
    index = ir.IndexType.get()
    with (
        ir.InsertionPoint(function),
        function.location,
        build.function(
            name,
            [index] * len(inputs),
            [index],
            public=is_public(function),
            attributes={SIZE_FUNCTION: ir.UnitAttr.get()},
        ) as sizer,
    ):
        code = SizeCode(lambda *input: sizer.arguments[inputs.index(input)], checked=True)
        func.ReturnOp([code.value(need.size)])
    return Workspace(None, name, inputs, need.alignment)
