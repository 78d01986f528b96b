"""The run-time sizes of tensors, in terms of what exists before they are computed."""

from __future__ import annotations

from functools import reduce

from mlir import ir
from mlir.dialects import arith

from flowir.ir import build, defining_op
from flowir.ir.values import DYNAMIC, with_values


def _mixed(static: list[int], dynamic: list[ir.Value], axis: int) -> ir.Value:
    return build.index(with_values(static, dynamic)[axis])


def size_of(value: ir.Value, axis: int) -> ir.Value:
    """Build the size of a tensor along `axis`, without using the results of linalg ops."""
    while (op := defining_op(value)) is not None and value.type.is_dynamic_dim(axis):
        view = op.opview
        if op.name.startswith(("linalg.", "linalg_ext.")):
            value = init_of(op, ir.OpResult(value).result_number)
        elif op.name == "tensor.cast":
            value = view.source
        elif op.name == "tensor.empty":
            return _mixed(value.type.shape, list(op.operands), axis)
        elif op.name == "tensor.expand_shape":
            return _mixed(list(view.static_output_shape), list(view.output_shape), axis)
        elif op.name == "tensor.extract_slice":
            return view.sizes[value.type.shape[:axis].count(DYNAMIC)]
        elif op.name == "tensor.collapse_shape":
            group = [size_of(view.src, inner.value) for inner in view.reassociation[axis]]
            return reduce(arith.muli, group)
        elif op.name == "tensor.pad":
            low = _mixed(list(view.static_low), list(view.low), axis)
            high = _mixed(list(view.static_high), list(view.high), axis)
            return arith.addi(arith.addi(size_of(view.source, axis), low), high)
        elif op.name == "tensor.concat":
            parts = op.operands if axis == view.dim.value else op.operands[:1]
            return reduce(arith.addi, (size_of(part, axis) for part in parts))
        else:
            break
    return build.index(build.dim(value, axis))


def dynamic_sizes(value: ir.Value) -> list[ir.Value]:
    shape = value.type.shape
    return [size_of(value, axis) for axis, extent in enumerate(shape) if extent == DYNAMIC]


def init_of(op: ir.Operation, result: int) -> ir.Value:
    """The destination operand that goes with a result."""
    if op.name == "linalg_ext.arg_compare":
        return op.operands[2 - result]
    return op.operands[len(op.operands) - len(op.results) + result]
