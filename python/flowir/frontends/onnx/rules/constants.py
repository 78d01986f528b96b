"""Ops that make a tensor from nothing, or from another's shape."""

import math

import numpy as np

from flowir.frontends import ops
from flowir.frontends.onnx.axes import static
from flowir.frontends.onnx.registry import rule
from flowir.frontends.onnx.values import (
    MOST_FOLLOWED,
    Array,
    Known,
    Sizes,
    Value,
    as_size,
    as_tensor,
    element_type,
)
from flowir.frontends.ops import Scalar, Size, Tensor, Unsupported
from flowir.frontends.ops.context import current
from flowir.ir.values import MOST_ELEMENTS


@rule("Constant")
def constant(
    *,
    value: np.ndarray | None = None,
    sparse_value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Known:
    forms: list[tuple] = [(value, None), (sparse_value, None)]
    forms += [(value_int, np.int64), (value_ints, np.int64)]
    forms += [(value_float, np.float32), (value_floats, np.float32)]
    given = [np.asarray(data, dtype) for data, dtype in forms if data is not None]
    if len(given) != 1:
        raise Unsupported("it must have exactly one value")
    return Known.of(given[0])


@rule("Identity")
def identity(x: Value) -> Value:
    return x


@rule("Shape")
def shape(x: Array, *, start: int = 0, end: int | None = None) -> Known:
    # Products of these sizes are then known not to overflow, and so not to be negative.
    for count in (math.prod(x.shape), *x.shape):
        current().facts.learn_count(count, MOST_ELEMENTS)
    return Known.of(x.shape[start:end], np.int64)


@rule("Size")
def size(x: Array) -> Known:
    return Known.of(math.prod(x.shape), np.int64)


def checked_shape(shape: Sizes) -> Sizes:
    """Sizes that a model asks for. They are not negative, and no more than a tensor can have."""
    for size in shape:
        ops.require_at_most(0, size, "a size is negative")
    if math.prod(max(size, 1) for size in shape if isinstance(size, int)) > MOST_ELEMENTS:
        raise Unsupported("its result has more than 2^48 elements")
    return shape


@rule("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, value: np.ndarray | None = None) -> Array:
    value = np.zeros((), np.float32) if value is None else value
    if value.size != 1:
        raise Unsupported("its value must have one element")
    numbers = static(checked_shape(shape))
    if numbers is not None and value.dtype.kind in "ib" and math.prod(numbers) <= MOST_FOLLOWED:
        return Known.of(np.full(numbers, value.item(), value.dtype))
    return ops.full(shape, value.item(), element_type(value.dtype))


@rule("EyeLike")
def eye_like(x: Array, *, dtype: int | None = None, k: int = 0) -> Tensor:
    if x.rank != 2:
        raise Unsupported("its input must be a matrix")
    type = x.dtype if dtype is None else element_type(dtype)
    return ops.generate(x.shape, lambda i, j: ops.equal(j - i, k).to(type))


@rule("Range")
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Tensor:
    dtype = start.dtype
    if dtype.kind == "float":
        wide = element_type(stash_type) if dtype.bytes == 2 else dtype
        first, step = (ops.item(as_tensor(x)).to(wide) for x in (start, delta))
        count = _count_of_floats(start, limit, delta)
        return ops.generate([count], lambda i: (first + i.to(wide) * step).to(dtype))
    begin, length, stride = range_of_integers(start, limit, delta)
    return ops.generate([length], lambda i: (i * stride + begin).to(dtype))


def range_of_integers(start: Array, limit: Array, delta: Array) -> tuple[Size, Size, Size]:
    """The first element, the count and the step."""
    begin, end, stride = map(as_size, (start, limit, delta))
    length = ops.size_if_less(stride, 0, begin - end, end - begin)
    forward = ops.size_if_less(stride, 0, -stride, stride)
    ops.require_at_most(1, forward, "the step of a range is zero")
    (count,) = checked_shape([ops.size_ceil_div(ops.size_max(length, 0), forward)])
    return begin, count, stride


def _count_of_floats(*ends: Array) -> Size:
    if all(isinstance(x, Known) for x in ends):
        start, limit, delta = (float(x.array.item()) for x in ends if isinstance(x, Known))
        if not delta or not math.isfinite((limit - start) / delta):
            raise Unsupported("the range has no end")
        return checked_shape([max(math.ceil((limit - start) / delta), 0)])[0]
    first, last, step = (ops.item(as_tensor(x)).to(ops.F64) for x in ends)
    count: Scalar = ops.ceil((last - first) / step)
    ops.check(ops.absolute(count) <= MOST_ELEMENTS, "the range has no end")
    return ops.size_max(ops.as_size(count.to(ops.I64)), 0)
