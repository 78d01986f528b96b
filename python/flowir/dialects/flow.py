"""The `flow` dialect: dispatch regions, outlined executables and their calls."""

from collections.abc import Sequence
from itertools import islice

from mlir import ir

from flowir.dialects._flow_ops_gen import *  # noqa: F403
from flowir.ir import walk

UNTIED = -1
"""The entry of `tied_operands` for a result that gets a buffer of its own."""


def dispatch_region(  # type: ignore[no-redef]  # It replaces the generated builder.
    result_types: Sequence[ir.Type],
    arguments: Sequence[ir.Value],
    result_dims: Sequence[ir.Value] = (),
    tied_operands: Sequence[int] | None = None,
) -> DispatchRegionOp:
    """A dispatch region with an empty block that mirrors `arguments`."""
    tied = [UNTIED] * len(result_types) if tied_operands is None else list(tied_operands)
    op = DispatchRegionOp(list(result_types), list(arguments), list(result_dims), tied)
    op.body.blocks.append(*(argument.type for argument in arguments))
    return op


def dims_by_result(op: DispatchRegionOp | DispatchOp | ExternalCallOp) -> list[list[ir.Value]]:
    """The `result_dims` of `op`, split into the dynamic dimensions of each result."""
    dims = iter(op.result_dims)
    dynamic = ir.ShapedType.get_dynamic_size()
    return [list(islice(dims, result.type.shape.count(dynamic))) for result in op.results]


def executables(module: ir.Operation) -> list[ir.Operation]:
    """The executables directly inside `module`."""
    return [op for op in _children(module) if op.name == ExecutableOp.OPERATION_NAME]


def calls(module: ir.Operation) -> list[ir.Operation]:
    """The dispatches and launches that refer to the executables of `module`."""
    names = (DispatchOp.OPERATION_NAME, LaunchOp.OPERATION_NAME)
    scopes = [op for op in _children(module) if op.name != "builtin.module"]
    return [op for scope in scopes for op in (scope, *walk(scope, names)) if op.name in names]


def _children(op: ir.Operation) -> list[ir.Operation]:
    return [child.operation for region in op.regions for block in region for child in block]
