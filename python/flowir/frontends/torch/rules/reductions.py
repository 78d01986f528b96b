"""Reductions and running reductions."""

import math
from collections.abc import Callable
from typing import Any

from flowir.frontends import ops
from flowir.frontends.ops import DType, Scalar, Tensor
from flowir.frontends.torch.registry import aten, prims, result_dtype, rule

Dims = int | list[int] | None


def axes_of(x: Tensor, dims: Dims) -> list[int] | None:
    """An empty list is every axis, and a tensor of rank 0 may be said to have the axis 0."""
    if not x.rank or dims is None:
        return None
    return [dims] if isinstance(dims, int) else list(dims) or None


def along(operation: Callable[[Tensor, int], Any], x: Tensor, dim: int) -> Any:
    """Apply an operation along an axis, also to a tensor of rank 0."""
    if x.rank:
        return operation(x, ops.axis_of(dim, x.rank))
    results = operation(ops.reshape(x, [1]), 0)
    if isinstance(results, Tensor):
        return ops.reshape(results, [])
    return [ops.reshape(result, []) for result in results]


def _reducing(operation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduction(x: Tensor, dims: Dims = None, keepdim: bool = False, **_: Any) -> Tensor:
        return operation(x.to(result_dtype()), axes_of(x, dims), keepdim)

    return reduction


def _of_some(operation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduction(x: Tensor, axes: ops.Axes, keepdim: bool) -> Tensor:
        for axis in ops.axes_of(axes, x.rank):
            ops.require_at_most(1, x.shape[axis], "there is no largest or smallest of no elements")
        return operation(x, axes, keepdim)

    return reduction


def _logical(operation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Here an empty list is no axis."""
    return lambda x, dims=None, keep=False: operation(
        x, [] if dims == [] else axes_of(x, dims), keep
    )


def _primitive(operation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, dims, **_: operation(x.to(result_dtype()), dims)


rule(aten.sum)(_reducing(ops.reduce_sum))
rule(aten.prod)(_reducing(ops.reduce_prod))
rule(aten.amax, aten.max.default)(_reducing(_of_some(ops.reduce_max)))
rule(aten.amin, aten.min.default)(_reducing(_of_some(ops.reduce_min)))
rule(aten.any)(_logical(ops.reduce_any))
rule(aten.all)(_logical(ops.reduce_all))
rule(prims.sum)(_primitive(ops.reduce_sum))
rule(prims.prod)(_primitive(ops.reduce_prod))
rule(prims.amax)(_primitive(ops.reduce_max))
rule(prims.amin)(_primitive(ops.reduce_min))


@rule(aten.mean)
def mean(x: Tensor, dims: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Tensor:
    return ops.mean(x, axes_of(x, dims), keepdim, result_dtype())


def _moments(x: Tensor, axes: ops.Axes, correction: Any, keepdim: bool, root: bool) -> list[Tensor]:
    """The variance or its root, and the mean. As in PyTorch, the sums are in f64."""
    wide = ops.F64 if x.dtype is ops.F32 else ops.computed_in(x.dtype)
    center = ops.mean(x, axes, True, wide)
    squares = ops.elementwise(lambda x, center: ops.power(x.to(wide) - center, 2), x, center)
    total, count = ops.reduce_sum(squares, axes, keepdim), ops.reduced_count(x, axes)

    def spread(total: Scalar) -> Scalar:
        variance = total / ops.relu(ops.scalar(count, wide) - correction)
        return (ops.sqrt(variance) if root else variance).to(x.dtype)

    return [ops.elementwise(spread, total), ops.reshape(center, total.shape)]


def _spread(root: bool, with_mean: bool) -> Callable[..., Any]:
    def spread(x: Tensor, dims: Dims, *, correction: Any = None, keepdim: bool = False) -> Any:
        found = _moments(
            x, axes_of(x, dims), 1 if correction is None else correction, keepdim, root
        )
        return found if with_mean else found[0]

    return spread


rule(aten.var.correction)(_spread(root=False, with_mean=False))
rule(aten.std.correction)(_spread(root=True, with_mean=False))
rule(aten.var_mean.correction)(_spread(root=False, with_mean=True))
rule(aten.std_mean.correction)(_spread(root=True, with_mean=True))


@rule(prims.var)
def variance(x: Tensor, dims: list[int], correction: Any, **_: Any) -> Tensor:
    return _moments(x, dims, 1 if correction is None else correction, False, root=False)[0]


def _extreme(largest: bool) -> Callable[..., Any]:
    def extreme(x: Tensor, dim: int, keepdim: bool) -> Any:
        return along(lambda x, axis: ops.arg_extreme(x, axis, largest, keepdim), x, dim)

    return extreme


def _position(largest: bool) -> Callable[..., Tensor]:
    def position(x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
        if dim is not None:
            return _extreme(largest)(x, dim, keepdim)[1]
        found = ops.arg_extreme(ops.reshape(x, [x.count]), 0, largest)[1]
        return ops.reshape(found, [1] * x.rank * keepdim)

    return position


rule(aten.max.dim)(_extreme(largest=True))
rule(aten.min.dim)(_extreme(largest=False))
rule(aten.argmax)(_position(largest=True))
rule(aten.argmin)(_position(largest=False))


@rule(aten.cumsum.default)
def cumsum(x: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    return along(lambda x, axis: ops.scan(x, axis, ops.add), x.to(result_dtype()), dim)


@rule(aten.cumprod.default)
def cumprod(x: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    return along(lambda x, axis: ops.scan(x, axis, ops.multiply, 1), x.to(result_dtype()), dim)


@rule(aten.logcumsumexp.default, aten._logcumsumexp)
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    def log_add_exp(a: Scalar, b: Scalar) -> Scalar:
        low, high = ops.minimum(a, b), ops.maximum(a, b)
        return ops.where(ops.is_inf(high), high, high + ops.log1p(ops.exp(low - high)))

    return along(lambda x, axis: ops.scan(x, axis, log_add_exp, -math.inf), x, dim)


def _running_extreme(largest: bool) -> Callable[..., Any]:
    def running(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        combine = ops.maximum if largest else ops.minimum
        best = ops.scan(x, axis, combine, ops.limits(x.dtype)[not largest])
        # Of equal elements, and of NaNs, the last counts.
        places = ops.where(ops.equal(x, best) | ops.is_nan(x), ops.iota(x.shape, axis, ops.I64), 0)
        return best, ops.scan(places, axis, ops.maximum)

    return lambda x, dim: along(running, x, dim)


rule(aten.cummax.default)(_running_extreme(largest=True))
rule(aten.cummin.default)(_running_extreme(largest=False))


@rule(aten.hash_tensor)
def hash_tensor(x: Tensor, dims: Dims, *, keepdim: bool = False, mode: int = 0) -> Tensor:
    bits = ops.bitcast(x.to(ops.F64 if x.dtype.kind == "float" else ops.I64), ops.U64)
    return ops.reduce(bits, axes_of(x, dims), ops.bitwise_xor, 0, keepdim)
