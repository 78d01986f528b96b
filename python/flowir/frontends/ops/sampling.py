"""Sample `batch x channels x ...` images at coordinates that are data."""

import math
from collections.abc import Sequence
from typing import Literal

from flowir.frontends import ops
from flowir.frontends.ops import Scalar, Size, Tensor
from flowir.frontends.ops.convolution import convolution
from flowir.frontends.ops.interpolation import (
    LINEAR,
    Filter,
    Taps,
    filtered,
    index_or_gap,
    interpolate,
    nearest_index,
    tabulated,
)
from flowir.frontends.ops.windows import Window, counts_of

Outside = Literal["zeros", "border", "reflection"]


def grid_sample(
    x: Tensor, grid: Tensor, filter: Filter | None, outside: Outside, align_corners: bool
) -> Tensor:
    """The grid's last axis has coordinates from -1 to 1, for the image's last axis first.

    With no filter it takes the nearest element. The result is a float, and is not rounded.
    """
    spatial, dtype = x.rank - 2, ops.computed_in(grid.dtype)
    ops.require_equal(grid.shape[-1], spatial, "the grid needs a coordinate for each image axis")
    ops.require_equal(grid.shape[0], x.shape[0], "the grid and the images differ in batch size")

    def taps(axis: int) -> Taps:
        size = x.shape[2 + axis]

        def inside(place: Scalar) -> Scalar:
            if outside == "reflection":
                place = _reflected(place, size, align_corners)
            return place if outside == "zeros" else nearest_index(place, size)

        def coordinate(unit: Scalar) -> Scalar:
            unit = unit.to(dtype) + 1
            place = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
            # A wide filter has each of its taps brought inside, rather than its centre.
            if outside == "zeros" or (filter and filter.radius > 1):
                return place
            return ops.clamp(inside(place), None, size - 1)

        def nearest(_: Scalar, place: Scalar) -> tuple[Scalar, Scalar]:
            return index_or_gap(ops.round_even(place), size), ops.scalar(1, dtype)

        def index(place: Scalar) -> Scalar:
            return index_or_gap(inside(place) if filter and filter.radius > 1 else place, size)

        places = ops.elementwise(coordinate, ops.select(grid, -1, spatial - 1 - axis))
        if filter is None:
            return tabulated(1, [places], nearest, has_gaps=True)
        return filtered(places, filter, index, has_gaps=True)

    loops = [0, *range(2, grid.rank)]
    axes = [(taps(axis), loops) for axis in range(spatial)]
    shape = [*x.shape[:2], *grid.shape[1:-1]]
    return interpolate(shape, axes, lambda at, *indices: x.at(*at[:2], *indices))


def _reflected(place: Scalar, size: Size, align_corners: bool) -> Scalar:
    """The mirrors are at the centres of the end elements, or else at their outer edges."""
    margin, span = (0.0, ops.size_max(size - 1, 1)) if align_corners else (0.5, size)
    distance = ops.fmod(ops.absolute(place + margin), 2 * span)
    return ops.where(distance > span, -distance + 2 * span, distance) - margin


def affine_grid(theta: Tensor, sizes: Sequence[Size], align_corners: bool) -> Tensor:
    """The grid of a batch of affine maps, for results of the spatial `sizes`."""
    spatial, dtype = len(sizes), ops.computed_in(theta.dtype)
    for size, wanted in zip(theta.shape[1:], (spatial, spatial + 1), strict=True):
        ops.require_equal(size, wanted, "the matrices do not fit the number of image axes")

    def unit(position: Scalar, size: Size) -> Scalar:
        span = ops.size_max(size - 1, 1) if align_corners else size
        return (position * 2 - (size - 1)).to(dtype) / span

    def element(batch: Scalar, *at: Scalar) -> Scalar:
        *positions, row = at
        total = theta.at(batch, row, spatial).to(dtype)
        for column, place in enumerate(reversed(list(map(unit, positions, sizes)))):
            total += theta.at(batch, row, column) * place
        return total.to(theta.dtype)

    return ops.generate([theta.shape[0], *sizes, spatial], element)


def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    counts: Sequence[int],
    samples: int,
    least_extent: float = -math.inf,
    largest: bool = False,
) -> Tensor:
    """Pool `samples` by `samples` points in each of a box's cells, or with 0 about one a pixel.

    A row of `boxes` is left, top, right and bottom, and `images` says which image it is in.
    `largest` takes the largest weighted corner of any point, in place of the points' mean.
    """

    def taps(axis: int) -> Taps:
        size = x.shape[2 + axis]
        start, stop = (ops.narrow(boxes, 1, column - axis, 1) for column in (1, 3))
        cell = ops.clamp(stop - start, least_extent, None) / counts[axis]
        points = ops.full(cell.shape, samples, cell.dtype) if samples > 0 else ops.ceil(cell)
        most: Size = samples
        if samples <= 0:
            most = ops.size_max(ops.as_size(ops.item(ops.reduce_max(points.to(ops.I64), None))), 1)

        def tap(
            number: Scalar, origin: Scalar, cell: Scalar, points: Scalar
        ) -> tuple[Scalar, Scalar]:
            point = ops.quotient(number, 2).to(cell.dtype)
            place = origin + (ops.minimum(point, points - 1) + 0.5) * cell / points
            exists = (place >= -1) & (place <= size) & (points > (0 if largest else point))
            place = ops.clamp(place, 0, size - 1)
            corner = ops.floor(place) + (number & 1)
            weight = LINEAR.weight(ops.absolute(place - corner))
            index = ops.where(exists, nearest_index(corner, size), -1)
            return index, weight if largest else weight / points

        origins = start + ops.iota([counts[axis]], 0, cell.dtype) * cell
        return tabulated(2 * most, [origins, cell, points], tap, has_gaps=True)

    def read(at: Sequence[Scalar], *indices: Scalar) -> Scalar:
        return x.at(images.at(at[0]), at[1], *indices)

    shape, axes = [boxes.shape[0], x.shape[1], *counts], [(taps(0), [0, 2]), (taps(1), [0, 3])]
    combine, initial = (ops.maximum, -math.inf) if largest else (ops.add, 0)
    return interpolate(shape, axes, read, combine, initial).to(x.dtype)


def deformable_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    offsets: Tensor,
    mask: Tensor | None,
    windows: Sequence[Window],
    groups: int,
    offset_groups: int,
) -> Tensor:
    """A convolution whose taps are moved by `offsets` and scaled by `mask`, at each position."""
    (batch, channels), counts = x.shape[:2], counts_of(x, windows)
    taps, spatial = [window.taps for window in windows], len(windows)
    width, dtype = ops.size_div(channels, offset_groups), ops.computed_in(x.dtype)
    offsets = ops.reshape(offsets, [batch, offset_groups, *taps, spatial, *counts])

    def moved(axis: int) -> Taps:
        def place(offset: Scalar) -> Scalar:
            position, tap = ops.position(2 + spatial + axis), ops.position(2 + axis)
            return offset.to(dtype) + windows[axis].source(position, tap)

        places = ops.elementwise(place, ops.select(offsets, 2 + spatial, axis))
        return filtered(places, LINEAR, lambda at: index_or_gap(at, x.shape[2 + axis]), True)

    def read(at: Sequence[Scalar], *indices: Scalar) -> Scalar:
        return x.at(at[0], at[1] * width + at[2], *indices)

    shape = [batch, offset_groups, width, *taps, *counts]
    loops = [0, 1, *range(3, len(shape))]
    columns = interpolate(shape, [(moved(axis), loops) for axis in range(spatial)], read)
    if mask is not None:
        columns = columns * ops.reshape(mask, ops.replaced(shape, 2, 1))
    weight = ops.reshape(weight, [weight.shape[0], -1, *[1] * spatial])
    columns = ops.reshape(columns, [batch, weight.shape[1] * groups, *counts])
    return convolution(columns, weight, bias, [Window(1)] * spatial, groups, x.dtype)
