"""Operators that make tensors, convert them, or give them back as they are."""

import math
from typing import Any

from flowir.frontends import ops
from flowir.frontends.ops import DType, Scalar, Size, Tensor
from flowir.frontends.torch.numbers import OPERATIONS, settled
from flowir.frontends.torch.registry import aten, prims, result_dtype, result_shape, rule
from flowir.symbolic.polynomial import Symbolic

AS_IT_IS = (
    *(aten.alias, aten.alias_copy, aten.clone, aten.contiguous, aten.detach, aten.detach_copy),
    *(aten.lift, aten.lift_fresh, aten.lift_fresh_copy, aten.resolve_conj, aten.resolve_neg),
    *(aten.positive, prims.clone, prims.view_of, prims.copy_strided, prims.device_put),
    # Every result is converted to the type that PyTorch gives it.
    *(aten.to, aten._to_copy, aten.type_as, prims.convert_element_type),
)


@rule(*AS_IT_IS, aten.conj, aten._conj, aten.conj_physical, aten._conj_physical, aten.real)
def as_it_is(x: Tensor, *_: Any, **__: Any) -> Tensor:
    return x


@rule(aten._neg_view)
def negated_view(x: Tensor) -> Tensor:
    return -x


@rule(aten.copy)
def copy(destination: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    if not isinstance(source, Tensor):
        return filled(destination.shape, source)
    extra = max(source.rank - destination.rank, 0)
    return ops.expand(ops.squeeze(source.to(destination.dtype), range(extra)), destination.shape)


def filled(shape: Any, fill: Any) -> Tensor:
    if isinstance(fill, Tensor):
        return ops.expand(ops.reshape(fill, []).to(result_dtype()), shape)
    for size in shape:
        ops.require_at_most(0, size, "a tensor would have a negative size")
    return ops.full(shape, fill, result_dtype())


# What `empty` holds is left open, and zeros make it the same in every run.
@rule(aten.zeros, aten.empty, aten.empty_strided, aten.empty_permuted, aten._efficientzerotensor)
@rule(prims.empty, prims.empty_strided, prims.empty_permuted)
def zeros(shape: list[Size], *_: Any, **__: Any) -> Tensor:
    return filled(shape, 0)


@rule(aten.ones)
def ones(shape: list[Size], **_: Any) -> Tensor:
    return filled(shape, 1)


@rule(aten.full, prims.full)
def full(shape: list[Size], fill: Any, **_: Any) -> Tensor:
    return filled(shape, fill)


@rule(aten.scalar_tensor, prims.scalar_tensor)
def scalar_tensor(fill: Any, **_: Any) -> Tensor:
    return filled([], fill)


@rule(aten.zeros_like, aten.empty_like, aten.zero)
def zeros_like(x: Tensor, **_: Any) -> Tensor:
    return filled(x.shape, 0)


@rule(aten.ones_like)
def ones_like(x: Tensor, **_: Any) -> Tensor:
    return filled(x.shape, 1)


@rule(aten.full_like, aten.fill, prims.full_like, prims.fill)
def full_like(x: Tensor, fill: Any, **_: Any) -> Tensor:
    return filled(x.shape, fill)


@rule(aten.new_zeros, aten.new_empty, aten.new_empty_strided)
def new_zeros(x: Tensor, shape: list[Size], *_: Any, **__: Any) -> Tensor:
    return filled(shape, 0)


@rule(aten.new_ones)
def new_ones(x: Tensor, shape: list[Size], **_: Any) -> Tensor:
    return filled(shape, 1)


@rule(aten.new_full)
def new_full(x: Tensor, shape: list[Size], fill: Any, **_: Any) -> Tensor:
    return filled(shape, fill)


@rule(aten.arange)
def arange(*bounds: Any, dtype: DType | None = None) -> Tensor:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if not any(isinstance(bound, Symbolic | Scalar) for bound in bounds):
        (count,) = result_shape()
    elif isinstance(step, int) and all(isinstance(bound, int | Symbolic) for bound in bounds):
        count = ops.size_ceil_div((stop - start) * (1 if step > 0 else -1), abs(step))
    else:
        count = OPERATIONS[math.ceil]((ops.scalar(stop, ops.F64) - start) / step)
    return _steps(count, start, step)


@rule(prims.iota)
def iota(count: Size, *, start: Size, step: Size, dtype: DType) -> Tensor:
    return _steps(count, start, step)


def _steps(count: Size, start: Any, step: Any) -> Tensor:
    dtype = result_dtype()
    wide = ops.F64 if dtype.kind == "float" else ops.I64
    ops.require_at_most(0, count, "the bounds of a range disagree with the sign of its step")

    def element(i: Scalar) -> Scalar:
        return (i.to(wide) * ops.scalar(step, wide) + ops.scalar(start, wide)).to(dtype)

    return ops.generate([count], element)


@rule(aten.linspace)
def linspace(first: Any, last: Any, count: Size, **_: Any) -> Tensor:
    """PyTorch's decomposition lacks that the ends of a row of integers are cut first."""
    dtype = result_dtype()
    if dtype.kind == "float":
        return NotImplemented
    ends = (ops.item(end) if isinstance(end, Tensor) else end for end in (first, last))
    first, last = (ops.scalar(end, dtype).to(ops.F64) for end in ends)
    step, half = (
        (last - first) / ops.size_max(count - 1, 1),
        ops.size_max(ops.size_div(count, 2), 1),
    )

    def element(i: Scalar) -> Scalar:
        return ops.where(i < half, first + step * i, last - step * (count - 1 - i)).to(dtype)

    return ops.generate([count], element)


@rule(aten.view.dtype, aten.view_copy.dtype, prims.view_of_dtype)
def view_as_dtype(x: Tensor, dtype: DType) -> Tensor:
    """Elements are stored with their lowest byte first."""
    if x.dtype.bytes == dtype.bytes:
        return ops.bitcast(x, dtype)
    narrow, wide = (ops.dtype_of(f"u{n}") for n in sorted((x.dtype.bytes, dtype.bytes)))
    ratio = wide.bytes // narrow.bytes
    shifts = ops.iota([ratio], 0, wide) * (8 * narrow.bytes)
    if x.dtype.bytes > dtype.bytes:
        pieces = ops.shift_right(ops.unsqueeze(ops.bitcast(x, wide), -1), shifts).to(narrow)
        return ops.bitcast(ops.reshape(pieces, [*x.shape[:-1], x.shape[-1] * ratio]), dtype)
    shape = [*x.shape[:-1], ops.size_div(x.shape[-1], ratio), ratio]
    pieces = ops.reshape(ops.bitcast(x, narrow), shape).to(wide)
    return ops.bitcast(ops.reduce_sum(ops.shift_left(pieces, shifts), [-1]), dtype)


@rule(aten.item, aten._local_scalar_dense, prims.item)
def item(x: Tensor) -> Any:
    return settled(ops.item(x))


@rule(aten.sym_size.int)
def sym_size(x: Tensor, dim: int) -> Size:
    return x.shape[dim]


@rule(aten.sym_numel)
def sym_numel(x: Tensor) -> Size:
    return x.count


@rule(aten._assert_scalar)
def assert_scalar(condition: Any, message: str) -> None:
    ops.check(condition, message)


@rule(aten._assert_async)
def assert_tensor(condition: Tensor, message: str = "an assertion of the model failed") -> None:
    ops.check(ops.item(condition), message)


@rule(aten.sym_constrain_range, aten.sym_constrain_range_for_size)
def constrain_range(size: Size, *, min: int | None = None, max: int | None = None) -> None:
    if min is not None:
        ops.require_at_most(min, size, f"the model needs a number to be at least {min}")
    if max is not None:
        ops.require_at_most(size, max, f"the model needs a number to be at most {max}")
