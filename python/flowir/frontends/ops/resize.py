"""Resize a tensor, one axis at a time."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from flowir.frontends import ops
from flowir.frontends.ops import DType, Scalar, Size, Tensor
from flowir.frontends.ops.interpolation import (
    Filter,
    Taps,
    filtered,
    index_or_gap,
    interpolate,
    nearest_index,
    tabulated,
)
from flowir.symbolic.polynomial import exact_quotient


@dataclass(frozen=True)
class Resampling:
    """What becomes of one axis."""

    count: Size
    source: Callable[[Scalar], Scalar]
    """From a position in the result, as a float, to its coordinate in the input."""
    stretch: float | Scalar | None = None
    """To filter out aliases: the input's elements for each one of the result."""

    def coordinates(self, dtype: DType) -> Tensor:
        return ops.generate([self.count], lambda position: self.source(position.to(dtype)))


def ratio(a: Size, b: Size | float | Scalar, dtype: DType = ops.F32) -> float | Scalar:
    """`a / b`, rounded to `dtype`. It is a number if it is known now."""
    if isinstance(a, int) and isinstance(b, int | float):
        return float(dtype.dtype.type(a / b))
    if not isinstance(b, float | Scalar) and isinstance(whole := exact_quotient(a, b), int):
        return float(whole)
    return (ops.scalar(a, ops.F64) / b).to(dtype)


def coordinate_dtype(x: Tensor) -> DType:
    return ops.computed_in(ops.floating(x.dtype))


def repeat_elements(x: Tensor, repeats: Mapping[int, int]) -> Tensor:
    """Nearest-neighbour resizing by whole factors, which is only a view."""
    counts = [repeats.get(axis, 1) for axis in range(x.rank)]
    shape = [size for pair in zip(x.shape, counts) for size in pair]
    spread = ops.compute(shape, [(x, tuple(range(0, 2 * x.rank, 2)))], lambda element: element)
    return ops.reshape(spread, [size * count for size, count in zip(x.shape, counts)])


def resize_nearest(x: Tensor, axes: Mapping[int, Resampling], dtype: DType = ops.F32) -> Tensor:
    """Each `source` must give a whole number. It is computed in `dtype`."""

    def table(axis: int) -> ops.Operand:
        size, places = x.shape[axis], axes[axis].coordinates(dtype)
        return ops.elementwise(lambda at: nearest_index(at, size).to(ops.I32), places), (axis,)

    def element(*indices: Scalar) -> Scalar:
        found = dict(zip(axes, indices))
        return x.at(*(found[a] if a in found else ops.position(a) for a in range(x.rank)))

    shape = [axes[axis].count if axis in axes else size for axis, size in enumerate(x.shape)]
    return ops.compute(shape, [table(axis) for axis in axes], element) if axes else x


def resize(
    x: Tensor, axes: Mapping[int, Resampling], filter: Filter, exclude_outside: bool = False
) -> Tensor:
    """The result is a float, and is not rounded.

    Beyond its ends an axis repeats its edge. With `exclude_outside`, the other taps make up for it.
    """
    dtype = coordinate_dtype(x)

    def shrinks(axis: int) -> bool:
        return ops.at_most(axes[axis].count, x.shape[axis])

    # Only along the last axis are elements gathered one by one, so do that while they are fewest.
    for axis in sorted(axes, key=lambda axis: (0, axis) if shrinks(axis) else (1, -axis)):
        x = _along(x, axis, _resize_taps(axes[axis], x.shape[axis], filter, exclude_outside, dtype))
    return x


def resize_gradient(
    gradient: Tensor,
    shape: Sequence[Size],
    axes: Mapping[int, Resampling],
    filter: Filter | None,
    exclude_outside: bool = False,
) -> Tensor:
    """For an input of `shape`, of `resize`, or of `resize_nearest` if there is no filter."""
    dtype = coordinate_dtype(gradient)
    for axis, resampling in axes.items():
        taps = _resize_taps(resampling, shape[axis], filter, exclude_outside, dtype)
        rows = ops.move_axis(gradient, axis, 0)
        weights = ops.reshape(taps.weights, [*taps.weights.shape, *[1] * (rows.rank - 1)])
        zeros = ops.full(ops.replaced(gradient.shape, axis, shape[axis]), 0, dtype)
        places = {axis: ops.maximum(taps.indices, 0)}
        gradient = ops.scatter(zeros, places, weights * rows, ops.add, wrap=False)
    return gradient


def _along(x: Tensor, axis: int, taps: Taps) -> Tensor:
    shape = ops.replaced(x.shape, axis, taps.indices.shape[1])
    return interpolate(
        shape, [(taps, [axis])], lambda at, index: x.at(*at[:axis], index, *at[axis + 1 :])
    )


def _resize_taps(
    axis: Resampling, size: Size, filter: Filter | None, exclude_outside: bool, dtype: DType
) -> Taps:
    coordinates = axis.coordinates(dtype)
    if filter is None:
        return tabulated(
            1, [coordinates], lambda _, at: (nearest_index(at, size), ops.scalar(1, dtype)), False
        )
    if axis.stretch is None and not exclude_outside:
        return filtered(coordinates, filter, lambda place: nearest_index(place, size), False)
    if isinstance(axis.stretch, Scalar):
        stretch: float | Scalar = ops.clamp(axis.stretch, 1, None)
        radius = ops.size_max(ops.as_size(ops.ceil(stretch * filter.radius).to(ops.I64)), 1)
    else:
        stretch = max(axis.stretch or 1.0, 1.0)
        radius = math.ceil(stretch * filter.radius)

    def tap(number: Scalar, coordinate: Scalar) -> tuple[Scalar, Scalar]:
        place = ops.floor(coordinate) + (number - (radius - 1))
        weight = filter.weight(ops.absolute(coordinate - place) / stretch)
        if exclude_outside:
            weight = ops.where(index_or_gap(place, size) < 0, 0, weight)
        return ops.where(ops.equal(weight, 0), -1, nearest_index(place, size)), weight

    taps = tabulated(2 * radius, [coordinates], tap, has_gaps=True)
    return Taps(taps.indices, taps.weights / ops.reduce_sum(taps.weights, [0], True), True)
