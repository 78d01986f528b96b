"""Ops that move elements and compute nothing. Axes may be negative."""

from collections.abc import Sequence
from typing import Literal

from mlir import ir
from mlir.dialects import tensor

from flowir.frontends.ops import sizes
from flowir.frontends.ops.arithmetic import Scalar, scalar, where
from flowir.frontends.ops.dtypes import promoted
from flowir.frontends.ops.functions import absolute, clamp
from flowir.frontends.ops.refusals import Unsupported
from flowir.frontends.ops.scalars import Number
from flowir.frontends.ops.sizes import axis_of, mixed, require_at_most, require_equal, same_size
from flowir.frontends.ops.tensors import Tensor, broadcast_operand, compute, empty, full, generate
from flowir.ir import slices
from flowir.ir.reshapes import finest_grouping, regrouped
from flowir.ir.slices import dynamic_part, static_part, tensor_type
from flowir.ir.tensor_ops import cast
from flowir.symbolic.polynomial import Size, product


def with_shape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`x` under other names for its sizes. The caller knows that they are equal."""
    type = tensor_type(shape, x.value.type.element_type)
    return Tensor(cast(x.value, type), tuple(shape), x.dtype, x.known)


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """One size may be the int -1, for what is left."""
    shape = [sizes.simplified(size) for size in shape]
    if -1 in shape:
        axis = shape.index(-1)
        shape[axis] = sizes.size_div(x.count, product(shape[:axis] + shape[axis + 1 :]))
    if tuple(shape) == x.shape:
        return x
    for size in shape:
        require_at_most(0, size, "a reshape asks for a negative size")
    require_equal(x.count, product(shape), "a reshape would change the number of elements")
    x = with_shape(x, [sizes.simplified(size) for size in x.shape])
    shape = [sizes.simplified(size) for size in shape]
    if 0 in shape or 0 in x.shape:
        return empty(shape, x.dtype)
    value = regrouped(x.value, mixed(shape), finest_grouping(x.shape, shape))
    known = None if x.known is None else x.known.reshape(static_part(shape))
    return with_shape(Tensor(value, (), x.dtype, known), shape)


def unsqueeze(x: Tensor, axis: int) -> Tensor:
    axis = axis_of(axis, x.rank + 1)
    return reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])


def squeeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    dropped = {axis_of(axis, x.rank) for axis in axes}
    for axis in dropped:
        require_equal(x.shape[axis], 1, f"axis {axis} must have size 1 to be dropped")
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    """Axis `i` of the result is axis `order[i]` of `x`."""
    order = [axis_of(axis, x.rank) for axis in order]
    if sorted(order) != list(range(x.rank)):
        raise Unsupported(f"{order} is not an order of {x.rank} axes")
    if order == sorted(order):
        return x
    access = tuple(order.index(axis) for axis in range(x.rank))
    return compute([x.shape[axis] for axis in order], [(x, access)], lambda element: element)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(axis_of(destination, x.rank), order.pop(axis_of(source, x.rank)))
    return permute(x, order)


def expand(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`x` broadcast to exactly `shape`."""
    if len(shape) < x.rank:
        raise Unsupported(f"a tensor of rank {x.rank} does not broadcast to rank {len(shape)}")
    x, access = broadcast_operand(x, shape)
    for size, loop in zip(x.shape, access):
        if loop is not None:
            require_equal(size, shape[loop], "shapes do not agree, and do not broadcast")
    if None not in access and all(size == 1 for size in shape[: len(shape) - x.rank]):
        return reshape(x, shape)
    return compute(shape, [(x, access)], lambda element: element)


def extract_slice(
    x: Tensor, starts: Sequence[Size], shape: Sequence[Size], steps: Sequence[Size] | None = None
) -> Tensor:
    """A box with positive steps. One that is out of range is an error at run time."""
    steps = steps or [1] * x.rank
    if 0 in shape:
        return empty(shape, x.dtype)
    if all(map(same_size, [*starts, *shape], [*[0] * x.rank, *x.shape])) and set(steps) <= {1}:
        return x
    for start, count, step, size in zip(starts, shape, steps, x.shape, strict=True):
        if all(isinstance(n, int) for n in (start, count, step, size)):
            require_at_most(0, start, "a slice is out of range")
            require_at_most(start + (count - 1) * step + 1, size, "a slice is out of range")
        elif sizes.at_most(size, start):  # MLIR refuses to start there, even for no elements.
            require_equal(count, 0, "a slice is out of range")
            return empty(shape, x.dtype)
    lists = [mixed(starts), mixed(shape), mixed(steps)]
    type = tensor_type(shape, x.value.type.element_type)
    value = tensor.extract_slice(type, x.value, *map(dynamic_part, lists), *map(static_part, lists))
    return Tensor(value, tuple(shape), x.dtype)


def insert_slice(
    x: Tensor, part: Tensor, starts: Sequence[Size], steps: Sequence[Size] | None = None
) -> Tensor:
    """`x` with a box replaced by `part`, which has the same rank."""
    if 0 in part.shape:
        return x
    box = mixed(starts), mixed(part.shape), mixed(steps or [1] * x.rank)
    return Tensor(slices.insert_slice(part.to(x.dtype).value, x.value, *box), x.shape, x.dtype)


def replaced(items: Sequence[Size], axis: int, item: Size) -> list[Size]:
    """A shape or a position, with another entry for one axis."""
    result = list(items)
    result[axis] = item
    return result


def narrow(x: Tensor, axis: int, start: Size, count: Size, step: Size = 1) -> Tensor:
    axis = axis_of(axis, x.rank)
    starts, steps = replaced([0] * x.rank, axis, start), replaced([1] * x.rank, axis, step)
    return extract_slice(x, starts, replaced(x.shape, axis, count), steps)


def slice_range(size: Size, start: Size | None, stop: Size | None, step: Size) -> tuple[Size, Size]:
    """The first position and the count of Python's `[start:stop:step]`, for a positive step."""

    def bound(position: Size) -> Size:
        if sizes.at_most(size, position):
            return size
        return sizes.size_min(sizes.size_max(sizes.from_end(position, size), 0), size)

    first = 0 if start is None else bound(start)
    length = sizes.size_max((size if stop is None else bound(stop)) - first, 0)
    return first, sizes.size_ceil_div(length, sizes.size_min(step, 2**62))


def slice_axis(
    x: Tensor, axis: int, start: Size | None, stop: Size | None, step: Size = 1
) -> Tensor:
    """Python's `[start:stop:step]` along one axis. A step that is not an int must be positive."""
    if isinstance(step, int) and step < 0:
        start, stop = (None if end is None else -1 - end for end in (start, stop))
        return slice_axis(flip(x, [axis]), axis, start, stop, -step)
    require_at_most(1, step, "a slice's step must be positive")
    first, count = slice_range(x.shape[axis_of(axis, x.rank)], start, stop, step)
    return narrow(x, axis, first, count, 1 if count == 1 else step)


def select(x: Tensor, axis: int, index: Size) -> Tensor:
    """`x` at one index of an axis, without that axis."""
    size = x.shape[axis_of(axis, x.rank)]
    index = sizes.from_end(index, size)
    require_at_most(0, index, "an index is out of range")
    require_at_most(index + 1, size, "an index is out of range")
    return squeeze(narrow(x, axis, index, 1), [axis])


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    flipped = {axis_of(axis, x.rank) for axis in axes}

    def element(*at: Scalar) -> Scalar:
        return x.at(*(-i + (x.shape[a] - 1) if a in flipped else i for a, i in enumerate(at)))

    return generate(x.shape, element) if flipped else x


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first, dtype = parts[0], promoted(*(part.dtype for part in parts))
    axis = axis_of(axis, first.rank)
    for part in parts:
        if part.rank != first.rank:
            raise Unsupported("the tensors to join differ in rank")
        for a, b in zip(replaced(part.shape, axis, 0), replaced(first.shape, axis, 0)):
            require_equal(a, b, "shapes do not agree in the axes that are not joined")
    total = sum(part.shape[axis] for part in parts)
    shape = [sizes.simplified(size) for size in replaced(first.shape, axis, total)]
    if 0 in shape:
        return empty(shape, dtype)
    parts = [part.to(dtype) for part in parts if part.shape[axis] != 0]
    if len(parts) == 1:
        return parts[0]
    type = tensor_type(shape, parts[0].value.type.element_type)
    return Tensor(tensor.concat(type, axis, [part.value for part in parts]), tuple(shape), dtype)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def tile(x: Tensor, repeats: Sequence[Size]) -> Tensor:
    """`x` repeated along each axis."""
    shape = [size for pair in zip(repeats, x.shape, strict=True) for size in pair]
    spread = compute(shape, [(x, tuple(range(1, 2 * x.rank, 2)))], lambda element: element)
    return reshape(spread, [count * size for count, size in zip(repeats, x.shape)])


def pad(x: Tensor, low: Sequence[Size], high: Sequence[Size], fill: Scalar | Number = 0) -> Tensor:
    """An amount for each axis and side. A negative one cuts elements off."""
    shape = [size + a + b for size, a, b in zip(x.shape, low, high, strict=True)]
    for size in shape:
        require_at_most(0, size, "negative padding cuts off more than there is")
    starts = [sizes.size_min(sizes.size_max(-a, 0), n) for a, n in zip(low, x.shape)]
    stops = [sizes.size_max(n + sizes.size_min(b, 0), s) for b, n, s in zip(high, x.shape, starts)]
    x = extract_slice(x, starts, [stop - start for start, stop in zip(starts, stops)])
    if 0 in x.shape:
        return full(shape, fill, x.dtype)
    before = [sizes.size_min(sizes.size_max(a, 0), n) for a, n in zip(low, shape)]
    after = [total - size - a for total, size, a in zip(shape, x.shape, before)]
    if all(amount == 0 for amount in before + after):
        return x
    sides, element = [mixed(before), mixed(after)], scalar(fill, x.dtype).stored
    type = tensor_type(shape, element.type)
    op = tensor.PadOp(type, x.value, *map(dynamic_part, sides), *map(static_part, sides))
    with ir.InsertionPoint(op.region.blocks.append(*[ir.IndexType.get()] * x.rank)):
        tensor.YieldOp(element)
    return Tensor(op.result, tuple(shape), x.dtype)


def pad_from_inside(
    x: Tensor, low: Sequence[Size], high: Sequence[Size], mode: Literal["edge", "reflect", "wrap"]
) -> Tensor:
    """Pad with elements of `x`, as `numpy.pad` does. A negative amount cuts elements off."""

    def source(i: Scalar, size: Size, before: Size, after: Size) -> Scalar:
        i = i - before
        if sizes.at_most(before, 0) and sizes.at_most(after, 0):
            return i
        if mode == "edge":
            return clamp(i, 0, size - 1)
        if mode == "wrap":
            return i % size
        period = sizes.size_max(2 * size - 2, 1)
        i = absolute(i)
        if not (sizes.at_most(before, size - 1) and sizes.at_most(after, size - 1)):
            i = i % period
        return where(i < size, i, -i + period)

    def columns(count: Size, before: Size, after: Size) -> Tensor:
        lows, highs = [*low[:-1], before], [*high[:-1], after]
        return generate(
            [*shape[:-1], count], lambda *at: x.at(*map(source, at, x.shape, lows, highs))
        )

    shape = [size + a + b for size, a, b in zip(x.shape, low, high, strict=True)]
    if not x.rank:
        return x
    length, before, after = x.shape[-1], low[-1], high[-1]
    if not (isinstance(before, int) and isinstance(after, int) and min(before, after) > 0):
        return columns(shape[-1], before, after)
    # The middle of a row is then copied, where the whole row would be gathered.
    sides = columns(before, before, 0), columns(after, -length, after)
    return concat([sides[0], columns(length, 0, 0), sides[1]], x.rank - 1)
