"""Views, slices, joins and padding."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from flowir.frontends import ops
from flowir.frontends.ops import Scalar, Size, Tensor
from flowir.frontends.torch.registry import (
    active_call,
    aten,
    prims,
    result_dtype,
    rule,
)
from flowir.frontends.torch.symbols import expression_of
from flowir.symbolic.polynomial import product


@rule(aten.view.default, aten.view_copy.default, aten.reshape, aten._unsafe_view, prims.reshape)
@rule(aten._reshape_alias, aten._reshape_copy)
def reshape(x: Tensor, shape: list[Size], *_: Any) -> Tensor:
    return ops.reshape(x, shape)


@rule(aten.view_as, aten.reshape_as)
def reshape_as(x: Tensor, other: Tensor) -> Tensor:
    return ops.reshape(x, other.shape)


@rule(aten.flatten.using_ints, prims.collapse, prims.collapse_view)
def flatten(x: Tensor, first: int, last: int) -> Tensor:
    first, last = (ops.axis_of(axis, x.rank or 1) for axis in (first, last))
    return ops.reshape(
        x, [*x.shape[:first], product(x.shape[first : last + 1]), *x.shape[last + 1 :]]
    )


@rule(aten.unflatten.int)
def unflatten(x: Tensor, dim: int, sizes: list[Size]) -> Tensor:
    dim = ops.axis_of(dim, x.rank)
    rest = product(size for size in sizes if size != -1)
    sizes = [ops.size_div(x.shape[dim], rest) if size == -1 else size for size in sizes]
    return ops.reshape(x, [*x.shape[:dim], *sizes, *x.shape[dim + 1 :]])


@rule(prims.split_dim)
def split_dim(x: Tensor, dim: int, outer: Size) -> Tensor:
    return unflatten(x, dim, [outer, -1])


@rule(aten.squeeze, aten.squeeze_copy, prims.squeeze)
def squeeze(x: Tensor, dims: int | list[int] | None = None) -> Tensor:
    """A dynamic size is kept, as in the trace. Where it is 1, eager mode would drop it."""
    axes = ops.axes_of([dims] if isinstance(dims, int) else dims, x.rank) if x.rank else []
    sizes = list(map(expression_of, active_call.get().arguments[0].shape))
    for axis in axes:
        if not isinstance(sizes[axis], int):
            message = "squeeze would drop a dimension that the export took to be larger than 1"
            ops.check(ops.not_equal(x.shape[axis], 1), message)
    return ops.squeeze(x, [axis for axis in axes if sizes[axis] == 1])


rule(aten.unsqueeze, aten.unsqueeze_copy)(ops.unsqueeze)
rule(aten.permute, aten.permute_copy, prims.transpose)(ops.permute)
rule(aten.select.int, aten.select_copy.int)(ops.select)
rule(aten.slice.Tensor, aten.slice_copy.Tensor)(ops.slice_axis)
rule(aten.stack)(ops.stack)


@rule(aten.transpose.int, aten.transpose_copy.int)
def transpose(x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return ops.permute(x, order)


@rule(aten.t, aten.t_copy, aten.numpy_T)
def reverse_axes(x: Tensor) -> Tensor:
    return ops.permute(x, range(x.rank)[::-1])


@rule(aten.expand, aten.expand_copy, aten.broadcast_to)
def expand(x: Tensor, shape: list[Size]) -> Tensor:
    given = enumerate(shape, x.rank - len(shape))
    return ops.expand(x, [x.shape[axis] if size == -1 else size for axis, size in given])


@rule(aten.expand_as)
def expand_as(x: Tensor, other: Tensor) -> Tensor:
    return ops.expand(x, other.shape)


@rule(prims.broadcast_in_dim)
def broadcast_in_dim(x: Tensor, shape: list[Size], dims: list[int]) -> Tensor:
    sizes = dict(zip(dims, x.shape))
    return ops.expand(ops.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))]), shape)


@rule(aten.repeat)
def repeat(x: Tensor, repeats: list[Size]) -> Tensor:
    return ops.tile(ops.reshape(x, [*[1] * (len(repeats) - x.rank), *x.shape]), repeats)


@rule(aten.flip, prims.rev)
def flip(x: Tensor, dims: list[int]) -> Tensor:
    return ops.flip(x, dims) if x.rank else x


@rule(aten.roll)
def roll(x: Tensor, shifts: list[Size], dims: list[int]) -> Tensor:
    if not dims:
        return ops.reshape(roll(ops.reshape(x, [x.count]), shifts, [0]), x.shape)
    for shift, dim in zip(shifts, dims):
        size = x.shape[dim]
        cut = ops.size_mod(-shift, ops.size_max(size, 1))
        x = ops.with_shape(
            ops.concat([ops.narrow(x, dim, cut, size - cut), ops.narrow(x, dim, 0, cut)], dim),
            x.shape,
        )
    return x


@rule(aten.narrow.default, aten.narrow_copy)
def narrow(x: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    return ops.narrow(x, dim, ops.from_end(start, x.shape[dim]), length)


@rule(aten.split_with_sizes, aten.split_with_sizes_copy, aten.unsafe_split_with_sizes)
@rule(aten.split.sizes)
def split_with_sizes(x: Tensor, sizes: list[Size], dim: int) -> list[Tensor]:
    ops.require_equal(sum(sizes), x.shape[dim], "the parts of a split do not add up to the whole")
    return [ops.narrow(x, dim, *part) for part in zip(accumulate(sizes, initial=0), sizes)]


@rule(aten.split.Tensor, aten.split_copy.Tensor, aten.unsafe_split.Tensor)
def split(x: Tensor, size: Size, dim: int) -> list[Tensor]:
    whole = [size] * (len(active_call.get().result) - 1)
    last = x.shape[dim] - sum(whole)
    ops.require_at_most(last, size, "a split has more parts than it had in the export")
    return split_with_sizes(x, [*whole, last], dim)


@rule(aten.chunk, aten.unsafe_chunk)
def chunk(x: Tensor, chunks: int, dim: int) -> list[Tensor]:
    return split(x, ops.size_ceil_div(x.shape[dim], chunks), dim)


@rule(aten.unbind.int, aten.unbind_copy.int)
def unbind(x: Tensor, dim: int) -> list[Tensor]:
    return [ops.select(x, dim, index) for index in range(len(active_call.get().result))]


@rule(aten.cat.default, aten.concat.default, aten.concatenate.default, prims.cat)
def cat(parts: list[Tensor], dim: int) -> Tensor:
    # An empty vector joins with anything.
    kept = [part.to(result_dtype()) for part in parts if part.shape != (0,)]
    return ops.concat(kept, dim) if kept else parts[0]


@rule(aten.slice_scatter)
def slice_scatter(x: Tensor, part: Tensor, dim: int, start: Any, stop: Any, step: Size) -> Tensor:
    first, count = ops.slice_range(x.shape[dim], start, stop, step)
    part = ops.expand(part, ops.replaced(x.shape, dim, count))
    starts, steps = ops.replaced([0] * x.rank, dim, first), ops.replaced([1] * x.rank, dim, step)
    return ops.insert_slice(x, part, starts, steps)


@rule(aten.select_scatter)
def select_scatter(x: Tensor, part: Tensor, dim: int, index: Size) -> Tensor:
    starts = ops.replaced([0] * x.rank, dim, ops.from_end(index, x.shape[dim]))
    return ops.insert_slice(x, ops.unsqueeze(part, dim), starts)


def _sides(x: Tensor, amounts: Sequence[Size]) -> tuple[list[Size], list[Size]]:
    """PyTorch lists the amounts in pairs, from the last axis."""
    padded = [*amounts, *[0] * (2 * x.rank - len(amounts))]
    return padded[0::2][::-1], padded[1::2][::-1]


@rule(aten.constant_pad_nd)
def constant_pad(x: Tensor, amounts: list[Size], fill: Any) -> Tensor:
    return ops.pad(x, *_sides(x, amounts), fill)


@rule(aten.reflection_pad1d, aten.reflection_pad2d, aten.reflection_pad3d)
def reflection_pad(x: Tensor, amounts: list[Size]) -> Tensor:
    low, high = _sides(x, amounts)
    for size, *sides in zip(x.shape, low, high):
        for amount in (amount for amount in sides if amount != 0):
            ops.require_at_most(amount, size - 1, "reflected padding must be less than the size")
    return ops.pad_from_inside(x, low, high, "reflect")


@rule(aten.replication_pad1d, aten.replication_pad2d, aten.replication_pad3d)
def replication_pad(x: Tensor, amounts: list[Size]) -> Tensor:
    return ops.pad_from_inside(x, *_sides(x, amounts), "edge")


@rule(aten.pad)
def pad(x: Tensor, amounts: list[Size], mode: str, fill: Any) -> Tensor:
    if mode == "constant":
        return constant_pad(x, amounts, 0 if fill is None else fill)
    if mode != "circular":
        return (reflection_pad if mode == "reflect" else replication_pad)(x, amounts)
    x = constant_pad(x, [ops.size_min(amount, 0) for amount in amounts], 0)
    return ops.pad_from_inside(x, *_sides(x, [ops.size_max(n, 0) for n in amounts]), "wrap")


@rule(aten.unfold, aten.unfold_copy)
def unfold(x: Tensor, dim: int, size: Size, step: Size) -> Tensor:
    if not x.rank:
        return ops.expand(x, [size])
    dim = ops.axis_of(dim, x.rank)
    ops.require_at_most(size, x.shape[dim], "a window is longer than its dimension")
    shape = [*ops.replaced(x.shape, dim, ops.size_div(x.shape[dim] - size, step) + 1), size]
    return ops.generate(
        shape, lambda *at: x.at(*at[:dim], at[dim] * step + at[-1], *at[dim + 1 : -1])
    )


def _diagonal(x: Tensor, offset: int, dims: Sequence[int]) -> tuple[dict[int, int], Size]:
    """Where a diagonal starts along its two axes, and its length."""
    starts = {ops.axis_of(dim, x.rank): max(n, 0) for dim, n in zip(dims, (-offset, offset))}
    first, second = (x.shape[axis] - start for axis, start in starts.items())
    return starts, ops.size_max(ops.size_min(first, second), 0)


@rule(aten.diagonal.default, aten.diagonal_copy)
def diagonal(x: Tensor, offset: int, *dims: int) -> Tensor:
    starts, length = _diagonal(x, offset, dims)

    def element(*at: Scalar) -> Scalar:
        rest = iter(at)
        return x.at(*(at[-1] + starts[a] if a in starts else next(rest) for a in range(x.rank)))

    return ops.generate([*(n for a, n in enumerate(x.shape) if a not in starts), length], element)


@rule(aten.diagonal_scatter)
def diagonal_scatter(x: Tensor, part: Tensor, offset: int, *dims: int) -> Tensor:
    starts, length = _diagonal(x, offset, dims)
    indices = {axis: ops.iota([length], 0, ops.I64) + start for axis, start in starts.items()}
    return ops.scatter(x, indices, ops.move_axis(part, -1, 0), wrap=False)


def _triangle(x: Tensor, keeps: ops.Operation) -> Tensor:
    def element(value: Scalar) -> Scalar:
        above = ops.position(x.rank - 1) - ops.position(x.rank - 2)
        return ops.where(keeps(above), value, ops.scalar(0, x.dtype))

    return ops.compute(x.shape, [ops.whole(x)], element)


@rule(aten.tril)
def tril(x: Tensor, diagonal: Size) -> Tensor:
    return _triangle(x, lambda above: above <= diagonal)


@rule(aten.triu)
def triu(x: Tensor, diagonal: Size) -> Tensor:
    return _triangle(x, lambda above: above >= diagonal)
