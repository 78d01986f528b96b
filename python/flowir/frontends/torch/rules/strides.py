"""Operators that see how a tensor is stored. Ours have no strides, so they go by the example's."""

from typing import Any

from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx.experimental.symbolic_shapes import optimization_hint

from flowir.frontends import ops
from flowir.frontends.ops import Scalar, Size, Tensor
from flowir.frontends.torch.registry import active_call, aten, prims, rule
from flowir.symbolic.polynomial import product


def _storage_order() -> list[int]:
    """The axes of the first argument, from the one whose elements lie farthest apart."""
    fake = active_call.get().arguments[0]
    if not is_non_overlapping_and_dense_or_false(fake):
        raise ops.Unsupported("it reads the storage of a view that has gaps or overlaps")
    return sorted(range(fake.dim()), key=lambda axis: -optimization_hint(fake.stride(axis)))


def _offsets(x: Tensor, shape: list[Size], strides: list[Size], offset: Size | None) -> Tensor:
    call = active_call.get()
    first = 0 if offset is None else offset - call.size_of(call.arguments[0].storage_offset())
    if 0 not in shape:
        last = first + sum((size - 1) * stride for size, stride in zip(shape, strides))
        ops.require_at_most(0, first, "it reads storage outside its argument")
        ops.require_at_most(last + 1, x.count, "it reads storage outside its argument")

    def element(*at: Scalar) -> Scalar:
        return sum((i * stride for i, stride in zip(at, strides)), ops.scalar(first, ops.I64))

    return ops.generate(shape, element)


@rule(aten.as_strided, aten.as_strided_copy, prims.as_strided)
def as_strided(x: Tensor, shape: list[Size], strides: list[Size], offset: Size | None) -> Tensor:
    storage = ops.reshape(ops.permute(x, _storage_order()), [x.count])
    return ops.take(storage, _offsets(x, shape, strides, offset), 0, wrap=False)


@rule(aten.as_strided_scatter, prims.as_strided_scatter)
def as_strided_scatter(x: Tensor, part: Tensor, *view: Any) -> Tensor:
    order = _storage_order()
    stored = ops.permute(x, order)
    storage = ops.scatter(ops.reshape(stored, [x.count]), {0: _offsets(x, *view)}, part, wrap=False)
    return ops.permute(ops.reshape(storage, stored.shape), list(map(order.index, range(x.rank))))


@rule(aten.sym_stride.int, aten.sym_storage_offset)
def stored_at(x: Tensor, *_: Any) -> Size:
    call = active_call.get()
    return call.size_of(call.result)


@rule(aten.resize, prims.resize)
def resize(x: Tensor, shape: list[Size]) -> Tensor:
    count = product(shape)
    flat = ops.reshape(ops.permute(x, _storage_order()), [x.count])
    return ops.reshape(ops.pad(flat, [0], [count - x.count]), shape)


@rule(aten.resize_as)
def resize_as(x: Tensor, other: Tensor) -> Tensor:
    return resize(x, list(other.shape))
