"""Axes that may only arrive at run time. The rank of a result never depends on their values."""

from collections.abc import Sequence

from flowir.frontends import ops
from flowir.frontends.onnx.values import Sizes
from flowir.frontends.ops import Size, Unsupported


def static(sizes: Sequence[Size]) -> list[int] | None:
    numbers = [size for size in sizes if isinstance(size, int)]
    return numbers if len(numbers) == len(sizes) else None


def if_equal(a: Size, b: Size, then: Size, otherwise: Size) -> Size:
    if ops.same_size(a, b):
        return then
    return ops.size_if_less(a, b, otherwise, ops.size_if_less(b, a, otherwise, then))


def checked_axis(axis: Size, rank: int) -> Size:
    """An axis in which -1 is the last, as one that counts from the first."""
    if isinstance(axis, int):
        return ops.axis_of(axis, rank)
    ops.require_at_most(-rank, axis, "an axis is out of range")
    ops.require_at_most(axis, rank - 1, "an axis is out of range")
    return ops.from_end(axis, rank)


def by_axis(axes: Sizes, entries: Sizes, defaults: Sequence[Size]) -> Sizes:
    """`defaults`, which has an item for each axis, with `entries` in the places `axes`."""
    if len(axes) != len(entries):
        raise Unsupported(f"there are {len(entries)} entries for {len(axes)} axes")
    result = list(defaults)
    for axis, entry in zip(axes, entries):
        axis = checked_axis(axis, len(result))
        result = [if_equal(axis, place, entry, old) for place, old in enumerate(result)]
    return result


def marked(axes: Sizes, rank: int) -> Sizes:
    """1 for each axis that is among `axes`, and 0 for the others. None may be named twice."""
    marks = by_axis(axes, [1] * len(axes), [0] * rank)
    if len(axes) > 1:
        ops.require_at_most(len(axes), sum(marks), "an axis is named twice")
    return marks


def without(shape: Sequence[Size], marks: Sizes, count: int) -> Sizes:
    """`shape` without the `count` axes that are marked."""
    result: Sizes = [1] * (len(shape) - count)
    for axis, (size, mark) in enumerate(zip(shape, marks)):
        place = if_equal(mark, 1, -1, axis - sum(marks[:axis]))
        result = [if_equal(place, n, size, old) for n, old in enumerate(result)]
    return result


def with_ones(shape: Sequence[Size], marks: Sizes) -> Sizes:
    """`shape` spread over the axes that are not marked."""
    result: Sizes = []
    for axis, mark in enumerate(marks):
        source = if_equal(mark, 1, -1, axis - sum(marks[:axis]))
        result.append(1)
        for n, size in enumerate(shape):
            result[-1] = if_equal(source, n, size, result[-1])
    return result
