"""The run-time sizes of tensors, in terms of what exists before they are computed."""

from mlir import ir
from mlir.dialects import arith

from flowir.analysis.shapes import Axis, evaluate, shape_formulas
from flowir.ir import build
from flowir.ir.values import DYNAMIC


def size_of(value: ir.Value, axis: int) -> ir.Value:
    """Build the size of a tensor along `axis`, without using the results of linalg ops."""
    while value.type.is_dynamic_dim(axis) and (formulas := shape_formulas(value)) is not None:
        formula = formulas[axis]
        if not isinstance(formula, Axis):
            return evaluate(formula, size_of, build.index, arith.addi, arith.muli)
        value, axis = formula  # In a loop, since a chain of ops can be deeper than Python's stack.
    return build.index(build.dim(value, axis))


def dynamic_sizes(value: ir.Value) -> list[ir.Value]:
    shape = value.type.shape
    return [size_of(value, axis) for axis, extent in enumerate(shape) if extent == DYNAMIC]
