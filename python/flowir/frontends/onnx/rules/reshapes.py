"""Ops that give elements another shape or order."""

import math
from collections.abc import Sequence

import numpy as np

from flowir.frontends import ops
from flowir.frontends.onnx.axes import if_equal, marked, static, with_ones, without
from flowir.frontends.onnx.registry import chosen, rule
from flowir.frontends.onnx.rules.constants import checked_shape
from flowir.frontends.onnx.values import MOST_FOLLOWED, Array, Known, Sizes, as_sizes, as_tensor
from flowir.frontends.ops import Size, Tensor, Unsupported
from flowir.symbolic.polynomial import symbol


def reshaped(x: Array, shape: Sequence[Size]) -> Array:
    """What is known stays known."""
    numbers = static(shape)
    if isinstance(x, Known) and numbers is not None and min(numbers, default=0) >= 0:
        if math.prod(numbers) == x.array.size and len(numbers) <= MOST_FOLLOWED:
            return Known(x.array.reshape(numbers), x.numpy_type)
    return ops.reshape(as_tensor(x), shape)


def _is_data(size: Size) -> bool:
    """Whether it comes from a tensor's elements, and not only from the sizes of tensors."""
    return not isinstance(size, int) and not all(ops.at_most(0, symbol(n)) for n in size.atoms())


@rule("Reshape")
def reshape(x: Array, shape: Sizes, *, allowzero: int = 0) -> Array:
    shape, count = list(shape), math.prod(x.shape)
    for axis, (size, old) in enumerate(zip(shape, () if allowzero else x.shape)):
        if isinstance(size, int) or _is_data(size):
            shape[axis] = if_equal(size, 0, old, size)
        elif not ops.same_size(size, old) and not ops.at_most(1, size):
            # Choosing at run time would hide that the size is this one whenever there are elements.
            message = "a size of 0 in a reshape would stand for a size that is not 0"
            ops.check(ops.not_equal(size, 0) | ops.equal(old, 0), message)
    if shape.count(-1) > 1:
        raise Unsupported("more than one size is -1")
    if -1 in shape:
        axis = shape.index(-1)
        others = math.prod(shape[:axis] + shape[axis + 1 :])
        ops.require_at_most(1, others, "a size of -1 cannot be told beside a size of 0")
        shape[axis] = ops.size_div(count, others)
    elif any(map(_is_data, shape)):
        others = math.prod(if_equal(size, -1, 1, size) for size in shape)
        rest = ops.size_div(count, ops.size_max(others, 1))
        shape = [if_equal(size, -1, rest, size) if _is_data(size) else size for size in shape]
    return reshaped(x, checked_shape(shape))


@rule("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    axis = axis if axis == x.rank else ops.axis_of(axis, x.rank)
    return reshaped(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@rule("Squeeze")
def squeeze(x: Array, axes: Sizes | None = None) -> Array:
    if axes is None:
        axes = [axis for axis, size in enumerate(x.shape) if ops.same_size(size, 1)]
        for axis, size in enumerate(x.shape):
            if axis not in axes and not ops.at_most(2, size) and size != 0:
                message = "without axes, Squeeze cannot drop a dynamic size that turns out to be 1"
                ops.check(ops.not_equal(size, 1), message)
    marks = marked(axes, x.rank)
    for size, mark in zip(x.shape, marks):
        ops.require_equal(if_equal(mark, 1, size, 1), 1, "an axis must have size 1 to be dropped")
    return reshaped(x, without(x.shape, marks, len(axes)))


@rule("Unsqueeze")
def unsqueeze(x: Array, axes: Sizes) -> Array:
    return reshaped(x, with_ones(x.shape, marked(axes, x.rank + len(axes))))


@rule("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return ops.permute(x, range(x.rank)[::-1] if perm is None else perm)


@rule("Expand")
def expand(x: Array, shape: Sizes) -> Array:
    target = ops.broadcast_shape(x.shape, checked_shape(shape))
    numbers = static(checked_shape(list(target)))
    if isinstance(x, Known) and numbers is not None and math.prod(numbers) <= MOST_FOLLOWED:
        return Known(np.broadcast_to(x.array, numbers), x.numpy_type)
    return ops.expand(as_tensor(x), target)


@rule("Tile")
def tile(x: Tensor, repeats: Sizes) -> Tensor:
    if len(repeats) != x.rank:
        raise Unsupported(f"there are {len(repeats)} counts for {x.rank} axes")
    checked_shape([*repeats, *x.shape])
    return ops.tile(x, repeats)


@rule("Concat")
def concat(first: Array, *others: Array, axis: int) -> Array:
    parts = [first, *others]
    if len({part.dtype for part in parts}) > 1:
        raise Unsupported("its inputs must have one type")
    lengths = static([math.prod(part.shape) for part in parts])
    known = [part for part in parts if isinstance(part, Known)]
    if known and lengths is not None and sum(lengths) <= MOST_FOLLOWED:
        if first.dtype is ops.I64 and {part.rank for part in parts} == {1} and axis in (0, -1):
            # A shape: its static sizes stay static beside one that arrives at run time.
            return Known.of([size for part in parts for size in as_sizes(part)], np.int64)
        axis = ops.axis_of(axis, first.rank)
        rests = {(part.rank, *part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}
        if len(known) == len(parts) and len(rests) == 1:
            return Known(np.concatenate([part.array for part in known], axis), known[0].numpy_type)
    return ops.concat(list(map(as_tensor, parts)), axis)


def _image(x: Tensor, block: int) -> ops.Shape:
    if x.rank != 4 or block < 1:
        raise Unsupported("it needs four axes and a positive block size")
    return x.shape


@rule("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, depth, height, width = _image(x, blocksize)
    channels, block = ops.size_div(depth, blocksize**2), [blocksize, blocksize]
    forms = {
        "DCR": ([*block, channels], [0, 3, 4, 1, 5, 2]),
        "CRD": ([channels, *block], [0, 1, 4, 2, 5, 3]),
    }
    parts, order = chosen("mode", mode, forms)
    x = ops.permute(ops.reshape(x, [batch, *parts, height, width]), order)
    return ops.reshape(x, [batch, channels, height * blocksize, width * blocksize])


@rule("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, *sides = _image(x, blocksize)
    height, width = (ops.size_div(side, blocksize) for side in sides)
    order = chosen("mode", mode, {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]})
    x = ops.permute(ops.reshape(x, [batch, channels, height, blocksize, width, blocksize]), order)
    return ops.reshape(x, [batch, channels * blocksize**2, height, width])
