"""Take the data of globals out of a module, so that LLVM never sees or copies it."""

import math
from typing import NamedTuple

import numpy as np
from mlir import ir

from flowir.dtypes import DTYPES, numpy_dtype
from flowir.errors import CompileError, ExecutionError
from flowir.ir import constant_array, error_at, symbols
from flowir.runtime.buffers import ALIGNMENT, zeroed_pages


class Weights(NamedTuple):
    data: np.ndarray
    offsets: dict[str, int]
    mutable_bytes: int


def take_weights(module: ir.Operation) -> Weights:
    """Copy every global into one aligned array, and leave declarations that are bound at load."""
    found = {name: op for name, op in symbols(module).items() if op.name == "memref.global"}
    offsets, end, mutable_bytes = {}, 0, 0
    for name, op in sorted(found.items(), key=lambda item: "constant" in item[1].attributes):
        type = op.attributes["type"].value
        if "initial_value" not in op.attributes:
            raise error_at(op, "the global has no data: give it a value, or `uninitialized`")
        if str(type.element_type) not in DTYPES:
            raise error_at(op, f"a global of type {type} is not supported")
        offsets[name] = end
        size = math.prod(type.shape) * numpy_dtype(type.element_type).itemsize
        end += max(size + -size % ALIGNMENT, ALIGNMENT)
        if "constant" not in op.attributes:
            mutable_bytes = end
    try:
        data = zeroed_pages(end)
    except ExecutionError:
        largest = max(found.values(), key=lambda op: math.prod(op.attributes["type"].value.shape))
        raise error_at(largest, f"out of memory: the constants take {end} bytes") from None
    for name, op in found.items():
        if not isinstance(op.attributes["initial_value"], ir.UnitAttr):
            _copy_value(op, data[offsets[name] :])
        del op.attributes["initial_value"]
        op.attributes["sym_visibility"] = ir.StringAttr.get("public")
    data.flags.writeable = False
    return Weights(data, offsets, mutable_bytes)


def _copy_value(op: ir.Operation, target: np.ndarray) -> None:
    try:
        value = constant_array(op.attributes["initial_value"])
    except CompileError as error:
        raise error_at(op, str(error)) from None
    np.ndarray(value.shape, value.dtype, target)[...] = value
