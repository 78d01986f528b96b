"""Take the data of globals out of a module, so that LLVM never sees or copies it."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from mlir import ir

from flowir.errors import CompileError, ExecutionError
from flowir.ir import constant_array, error_at, symbols
from flowir.runtime.buffers import ALIGNMENT, zeroed_pages
from flowir.support.dtypes import find_record, numpy_dtype

_SAMPLES = 256


class Weights(NamedTuple):
    data: np.ndarray
    offsets: dict[str, int]
    mutable_bytes: int
    values: dict[str, np.ndarray]

    def fill(self) -> None:
        """Copy the values into `data`. Any thread may do this."""
        for name, value in self.values.items():
            np.ndarray(value.shape, value.dtype, self.data[self.offsets[name] :])[...] = value
        self.data.flags.writeable = False


def take_weights(module: ir.Operation) -> Weights:
    """Give every global a place in one array, and leave declarations that are bound at load."""
    found = {name: op for name, op in symbols(module).items() if op.name == "memref.global"}
    end, mutable_bytes = 0, 0
    offsets: dict[str, int] = {}
    values: dict[str, np.ndarray] = {}
    alike: dict[object, list[str]] = defaultdict(list)
    for name, op in sorted(found.items(), key=lambda item: "constant" in item[1].attributes):
        type = op.attributes["type"].value
        if "initial_value" not in op.attributes:
            raise error_at(op, "the global has no data: give it a value, or `uninitialized`")
        if not find_record(type.element_type):
            raise error_at(op, f"a global of type {type} is not supported")
        if not isinstance(op.attributes["initial_value"], ir.UnitAttr):
            values[name] = _value_of(op)
            if "constant" in op.attributes and (twin := _earlier_twin(name, values, alike)):
                offsets[name] = offsets[twin]
                del values[name]
                continue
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
    for op in found.values():
        del op.attributes["initial_value"]
        op.attributes["sym_visibility"] = ir.StringAttr.get("public")
    return Weights(data, offsets, mutable_bytes, values)


def _earlier_twin(
    name: str, values: dict[str, np.ndarray], alike: dict[object, list[str]]
) -> str | None:
    """A constant with the same bytes. Functions that share a weight may each have folded it."""
    value = values[name]
    if not value.size or not value.flags.c_contiguous:  # A splat may be too large to look at.
        return None
    raw = value.reshape(-1).view(np.uint8)
    candidates = alike[raw.size, raw[:: max(1, raw.size // _SAMPLES) | 1].tobytes()]
    for other in candidates:
        if np.array_equal(raw, values[other].reshape(-1).view(np.uint8)):
            return other
    candidates.append(name)
    return None


def _value_of(op: ir.Operation) -> np.ndarray:
    try:
        return constant_array(op.attributes["initial_value"])
    except CompileError as error:
        raise error_at(op, str(error)) from None
