"""Assert the ranges that `torch.export` assumed of dynamic sizes, which torch-mlir drops."""

import sys
from typing import Any

import torch
from mlir import ir
from mlir.dialects import arith, cf

from flowir.ir import build, symbols

# PyTorch assumes that no size is 0 or 1, and yet lets those through.
_ASSUMED_LEAST = 2


def assert_ranges(module: ir.Module, program: Any) -> None:
    """A size outside its range might have taken another path through the model."""
    inputs = [
        node.meta["val"]
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in program.graph_signature.user_inputs
    ]
    tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
    function = symbols(module)["main"]
    entry = function.regions[0].blocks[0]
    arguments = [a for a in entry.arguments if isinstance(a.type, ir.RankedTensorType)]
    with module.context, function.location, ir.InsertionPoint.at_block_begin(entry):
        for argument, tensor in zip(arguments, tensors, strict=True):
            for axis, size in enumerate(tensor.shape):
                if (
                    argument.type.is_dynamic_dim(axis)
                    and size.node.expr in program.range_constraints
                ):
                    _assert_range(argument, axis, program.range_constraints[size.node.expr])


def _assert_range(argument: ir.BlockArgument, axis: int, allowed: Any) -> None:
    limits = []
    if allowed.lower > _ASSUMED_LEAST:
        limits.append((arith.CmpIPredicate.sge, "least", int(allowed.lower)))
    if allowed.upper < sys.maxsize:
        limits.append((arith.CmpIPredicate.sle, "most", int(allowed.upper)))
    for predicate, word, limit in limits:
        holds = arith.cmpi(predicate, build.dim(argument, axis), build.index(limit))
        where = f"dimension {axis} of argument {argument.arg_number}"
        cf.AssertOp(holds, f"the model was exported for at {word} {limit} in {where}")
