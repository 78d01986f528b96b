"""Tensors, and the ops that compute each element of one from a function of scalars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import arith, linalg, tensor

from flowir.frontends.ops import sizes
from flowir.frontends.ops.arithmetic import (
    Operation,
    Operators,
    Scalar,
    check,
    equal,
    scalar,
    where,
)
from flowir.frontends.ops.context import current
from flowir.frontends.ops.dtypes import BOOL, INDEX, DType, dtype_of, ir_type
from flowir.frontends.ops.refusals import Unsupported
from flowir.frontends.ops.scalars import Number
from flowir.frontends.ops.sizes import Shape
from flowir.ir import array_attribute, tensor_ops
from flowir.ir.generics import Access
from flowir.ir.slices import tensor_type
from flowir.symbolic.facts import ANY
from flowir.symbolic.polynomial import Size, product


@dataclass(frozen=True, eq=False)
class Tensor(Operators):
    value: ir.Value
    shape: Shape
    """An int exactly where the value's type is static."""
    dtype: DType
    known: np.ndarray | None = None
    """The elements, if it is a constant."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Size:
        return product(self.shape)

    def map(self, body: Operation, *operands: Any) -> Tensor:
        return elementwise(body, *operands)

    def at(self, *indices: Scalar | Size) -> Scalar:
        """One element. An index that is out of range is an error at run time."""
        if len(indices) != self.rank:
            raise Unsupported(f"a tensor must have rank {len(indices)} here, not {self.rank}")
        position = [scalar(index, INDEX).value for index in indices]
        return Scalar(tensor.extract(self.value, position), self.dtype)


Operand = tuple[Tensor, Access | ir.AffineMap]
"""A tensor with, for each axis, the loop that indexes it or None for the index 0."""


def whole(x: Tensor) -> Operand:
    return x, tuple(range(x.rank))


def from_value(value: ir.Value, dtype: DType) -> Tensor:
    """A tensor whose dynamic sizes nothing is known of."""
    return Tensor(value, sizes.shape_of(value), dtype)


def constant(array: np.ndarray) -> Tensor:
    """A large contiguous array is referred to, not copied, so do not change it afterwards."""
    dtype = dtype_of(array.dtype)
    type = tensor_type(array.shape, ir_type(dtype))
    signless = array.view(f"i{dtype.bytes}") if dtype.kind == "unsigned" else array
    value = arith.ConstantOp(type, array_attribute(signless, type)).result
    return Tensor(value, array.shape, dtype, array)


def empty(shape: Sequence[Size], dtype: DType) -> Tensor:
    """A tensor whose elements mean nothing."""
    return Tensor(tensor_ops.empty(sizes.mixed(shape), ir_type(dtype)), tuple(shape), dtype)


def full(shape: Sequence[Size], fill: Scalar | Number, dtype: DType) -> Tensor:
    element = Scalar(scalar(fill, dtype).stored, dtype)
    return compute(shape, [], lambda: element)


def iota(shape: Sequence[Size], axis: int, dtype: DType) -> Tensor:
    """Each element is its position along `axis`."""
    return compute(shape, [], lambda: position(axis).to(dtype))


def position(loop: int) -> Scalar:
    """Inside a body, the index of one of its loops."""
    return Scalar(linalg.IndexOp(loop).result, INDEX)


def generate(shape: Sequence[Size], element: Callable[..., Scalar]) -> Tensor:
    """The tensor of `element(i, j, ...)`, which may read any tensors with `Tensor.at`."""
    return compute(shape, [], lambda: element(*map(position, range(len(shape)))))


def compute(shape: Sequence[Size], inputs: Sequence[Operand], body: Operation) -> Tensor:
    """One loop for each axis of `shape`. `body` takes an element of each input, and gives one."""
    output = empty(shape, BOOL)
    dtypes = []

    def element(*values: ir.Value) -> ir.Value:
        with current().scalar_body():
            result = scalar(body(*(Scalar(v, x.dtype) for v, (x, _) in zip(values, inputs))))
            dtypes.append(result.dtype)
            return result.stored

    value = tensor_ops.pointwise([(x.value, at) for x, at in inputs], output.value, element)
    # Only the body tells the type of the elements.
    op, type = value.owner, tensor_type(shape, ir_type(dtypes[0]))
    op.regions[0].blocks[0].arguments[len(inputs)].set_type(type.element_type)
    output.value.set_type(type)
    value.set_type(type)
    return empty(shape, dtypes[0]) if 0 in shape else Tensor(value, output.shape, dtypes[0])


def accumulate(
    inputs: Sequence[Operand], inits: Sequence[Operand], body: Operation
) -> list[Tensor]:
    """Loops that the first init lacks are reductions.

    `body` takes an element of each input and of each init, and gives the inits' next elements.
    """
    operands = [*inputs, *inits]

    def step(*values: ir.Value) -> list[ir.Value]:
        with current().scalar_body():
            results = body(*(Scalar(v, x.dtype) for v, (x, _) in zip(values, operands)))
            results = [results] if isinstance(results, Scalar) else results
            return [scalar(r, x.dtype).stored for r, (x, _) in zip(results, inits, strict=True)]

    if any(0 in x.shape for x, _ in operands):
        return [x for x, _ in inits]
    raw = [(x.value, at) for x, at in operands]
    values = tensor_ops.generic(raw[: len(inputs)], raw[len(inputs) :], step)
    return [Tensor(value, x.shape, x.dtype) for value, (x, _) in zip(values, inits)]


def elementwise(body: Operation, *operands: Any) -> Tensor:
    """Broadcast the tensors among `operands`, and give `body` their elements in their place."""
    shape = broadcast_shape(*(x.shape for x in operands if isinstance(x, Tensor)))
    read = list(dict.fromkeys(x for x in operands if isinstance(x, Tensor) and not _is_number(x)))

    def element(*elements: Scalar) -> Scalar:
        given = dict(zip(read, elements))

        def element_of(x: Tensor) -> Scalar:
            return given[x] if x in given or x.known is None else scalar(x.known.item(), x.dtype)

        return body(*(element_of(x) if isinstance(x, Tensor) else x for x in operands))

    return compute(shape, [broadcast_operand(x, shape) for x in read], element)


def _is_number(x: Tensor) -> bool:
    return x.known is not None and x.known.size == 1


def broadcast_shape(*shapes: Sequence[Size]) -> Shape:
    rank = max(map(len, shapes), default=0)
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            result[axis] = _broadcast_size(result[axis], size)
    return tuple(result)


def _broadcast_size(a: Size, b: Size) -> Size:
    if a == 1 or b == 1:
        return b if a == 1 else a
    a, b = (b, a) if isinstance(b, int) else (a, b)
    if sizes.same_size(a, b):
        return a
    message = "shapes do not agree, and do not broadcast"
    first, second = (sizes.simplified(current().clamped_from.get(n, n)) for n in (a, b))
    if first == second or not (_may_be_one(a) or _may_be_one(b)):
        sizes.require_equal(a, b, message)
        return a if isinstance(a, int) or first != second else first
    check(equal(a, b) | equal(a, 1) | equal(b, 1), message)
    if not _may_be_one(a) or not _may_be_one(b):
        return b if _may_be_one(a) else a
    return sizes.size_if_less(a * b, 1, 0, sizes.size_max(a, b))


def _may_be_one(size: Size) -> bool:
    return (
        not isinstance(size, int)
        and current().dynamic_ones_broadcast
        and not sizes.at_most(2, size)
    )


def broadcast_operand(x: Tensor, shape: Sequence[Size]) -> Operand:
    """`x` as an operand of loops over `shape`, which it broadcasts to."""
    first = len(shape) - x.rank
    stretched = [
        axis
        for axis, size in enumerate(x.shape)
        if _may_be_one(size) and not sizes.same_size(size, shape[first + axis])
    ]
    if stretched:
        x = _stretched(x, stretched, shape[first:])
    return x, tuple(
        None if size == 1 and shape[loop] != 1 else loop for loop, size in enumerate(x.shape, first)
    )


def _stretched(x: Tensor, axes: Sequence[int], shape: Sequence[Size]) -> Tensor:
    def element(*at: Scalar) -> Scalar:
        pairs = enumerate(zip(at, x.shape))
        return x.at(*(where(equal(n, 1), 0, i) if axis in axes else i for axis, (i, n) in pairs))

    return generate([shape[axis] if axis in axes else n for axis, n in enumerate(x.shape)], element)


def item(x: Tensor) -> Scalar:
    """The only element of a tensor."""
    sizes.require_equal(x.count, 1, "the tensor must have one element")
    return x.at(*[0] * x.rank) if x.known is None else scalar(x.known.item(), x.dtype)


def as_size(x: Scalar) -> Size:
    """An integer that the host has, as a size. Nothing is known of it, not even its sign."""
    return current().new_size(lambda: x.to(INDEX).value, ANY)
