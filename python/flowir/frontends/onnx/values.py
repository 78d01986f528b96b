"""What flows along a graph's edges: tensors, what is known of them, sequences and optionals."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import tensor

from flowir.frontends import ops
from flowir.frontends.onnx.model import numpy_type
from flowir.frontends.ops import DType, Size, Tensor, Unsupported
from flowir.frontends.ops.context import current
from flowir.ir.slices import tensor_type
from flowir.symbolic.facts import ANY

Sizes = list[Size]
MOST_FOLLOWED = 64
"""The most elements of a tensor that is computed while importing."""
_MOST_SIZES = 4096


@dataclass(frozen=True, eq=False)
class Known:
    """A weight, a constant or a shape. It is put into the IR only if an op computes on it."""

    array: np.ndarray
    """It holds objects if some of its elements are symbolic sizes."""
    numpy_type: np.dtype

    @staticmethod
    def of(elements: Any, dtype: Any = None) -> Known:
        """From an array, or from numbers and sizes. Integers wrap around to fit `dtype`."""
        if dtype is None:
            return Known(np.asarray(elements), np.asarray(elements).dtype)
        array, dtype = np.array(elements, object), np.dtype(dtype)
        items: list[Any] = [ops.simplified(size) for size in array.flat]
        if any(not isinstance(size, int) for size in items):
            return Known(np.array(items, object).reshape(array.shape), dtype)
        wrapped = np.array([size % 2**64 for size in items], np.uint64)
        return Known(wrapped.astype(dtype).reshape(array.shape), dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def rank(self) -> int:
        return self.array.ndim

    @property
    def dtype(self) -> DType:
        return element_type(self.numpy_type)

    @property
    def is_symbolic(self) -> bool:
        return self.array.dtype != self.numpy_type

    def built(self) -> Tensor:
        if not self.is_symbolic:
            return self._constant
        if self.array.size == 1:
            return ops.full(self.shape, self.array.item(), self.dtype)
        elements = [ops.scalar(size, self.dtype).value for size in self.array.flat]
        type = tensor_type(self.shape, elements[0].type)
        return Tensor(tensor.from_elements(type, elements), self.shape, self.dtype)

    @cached_property
    def _constant(self) -> Tensor:
        element_type(self.numpy_type)
        # At the top, every branch and loop can share it.
        with ir.InsertionPoint.at_block_begin(current().function.entry_block):
            return ops.constant(self.array)


@dataclass(frozen=True)
class Items:
    """A sequence. Its length is static."""

    items: tuple[Array, ...]


class Absent:
    """An optional without a value. One with a value is that value."""


Array = Tensor | Known
Value = Tensor | Known | Items | Absent


def element_type(type: int | np.dtype) -> DType:
    """For a dtype or one of `TensorProto`'s element types."""
    dtype = numpy_type(type) if isinstance(type, int) else type
    if dtype.kind == "O":
        raise Unsupported("FlowIR has no strings")
    return ops.dtype_of(dtype)


def as_array(value: object) -> Array:
    if not isinstance(value, Array):
        raise Unsupported("a tensor is needed here, not a sequence or an empty optional")
    return value


def as_items(value: object) -> Items:
    if not isinstance(value, Items):
        raise Unsupported("a sequence is needed here")
    return value


def as_tensor(value: object) -> Tensor:
    array = as_array(value)
    return array.built() if isinstance(array, Known) else array


def as_sizes(value: object) -> Sizes:
    """The elements of a tensor of integers. Those that arrive at run time become symbols."""
    x = as_array(value)
    if x.dtype.kind == "float":
        raise Unsupported(f"sizes and axes must be integers, not {x.dtype.numpy_name}")
    if isinstance(x, Known):
        return [ops.simplified(size) for size in x.array.reshape(-1).tolist()]
    if x.known is not None:
        return x.known.reshape(-1).tolist()
    shape: list[Any] = [ops.simplified(size) for size in x.shape]
    if not all(isinstance(size, int) for size in shape) or math.prod(shape) > _MOST_SIZES:
        raise Unsupported("the number of sizes or axes that it is given must be static")
    return [_element_as_size(x, at) for at in np.ndindex(*shape)]


def _element_as_size(x: Tensor, at: tuple[int, ...]) -> Size:
    return current().derived_size((x, at), lambda: x.at(*at).to(ops.INDEX).value, ANY)


def as_size(value: object) -> Size:
    sizes = as_sizes(value)
    if len(sizes) != 1:
        raise Unsupported(f"one number is needed here, not {len(sizes)}")
    return sizes[0]
