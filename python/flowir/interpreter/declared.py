"""Ops that users declare run by their class's `evaluate`."""

import numpy as np
from mlir import ir

from flowir.interpreter.elements import dtype_of
from flowir.interpreter.evaluator import ANY_DECLARED, Array, Evaluator, rule
from flowir.ir import error_at
from flowir.ir.diagnostics import describe_exception


@rule(ANY_DECLARED)
def _evaluate_declared(e: Evaluator, op: ir.Operation) -> list[Array]:
    try:
        given = op.opview.evaluate(*(array.copy() for array in e.all(op.operands)))
        pairs = zip(given if isinstance(given, tuple) else [given], op.results, strict=True)
        arrays = [np.asarray(array, dtype_of(result)) for array, result in pairs]
    except Exception as error:
        raise error_at(op, f"evaluate of '{op.name}' raised {describe_exception(error)}") from error
    for array, result in zip(arrays, op.results):
        shape = result.type.shape if isinstance(result.type, ir.ShapedType) else array.shape
        if len(shape) != array.ndim or any(0 <= a != b for a, b in zip(shape, array.shape)):
            raise error_at(op, f"evaluate of '{op.name}' gave the shape {array.shape}")
    return arrays
