"""Values between a tensor's elements, from tables of indices and weights for each axis.

Tables are small, and are folded to constants where the sizes are static.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from flowir.frontends import ops
from flowir.frontends.ops import Operation, Scalar, Size, Tensor
from flowir.frontends.ops.windows import fold_taps

_MOST_UNROLLED_TAPS = 16


@dataclass(frozen=True)
class Filter:
    radius: int
    weight: Callable[[Scalar], Scalar]
    """Of an element at a distance that is not negative."""


LINEAR = Filter(1, lambda distance: ops.relu(1 - distance))


def _lanczos(distance: Scalar) -> Scalar:
    angle = distance * math.pi
    weight = ops.sin(angle) * ops.sin(angle / 3) * 3 / (angle * angle)
    return ops.where(distance < 1e-6, 1, ops.where(distance < 3, weight, 0))


LANCZOS = Filter(3, _lanczos)


def cubic(a: float) -> Filter:
    """Keys' cubic convolution, whose slope at distance 1 is `a`."""

    def weight(d: Scalar) -> Scalar:
        near = ((a + 2) * d - (a + 3)) * d * d + 1
        far = ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
        return ops.where(d <= 1, near, ops.where(d >= 2, 0, far))

    return Filter(2, weight)


@dataclass(frozen=True)
class Taps:
    """Which elements along one axis make each value. Both tables have the taps as first axis."""

    indices: Tensor
    weights: Tensor
    has_gaps: bool
    """Whether an index may be -1, which stands for an element of zero."""


def tabulated(
    count: Size,
    coordinates: Sequence[Tensor],
    tap: Callable[..., tuple[Scalar, Scalar]],
    has_gaps: bool,
) -> Taps:
    """The tables of `tap(number, *coordinates)`, which gives an index and a weight."""
    shape = [count, *ops.broadcast_shape(*(each.shape for each in coordinates))]
    inputs = [ops.broadcast_operand(each, shape) for each in coordinates]
    indices = ops.compute(shape, inputs, lambda *at: tap(ops.position(0), *at)[0].to(ops.I32))
    weights = ops.compute(shape, inputs, lambda *at: tap(ops.position(0), *at)[1])
    return Taps(indices, weights, has_gaps)


def index_or_gap(place: Scalar, size: Size) -> Scalar:
    """A whole float as an index, or -1 if it is outside an axis of `size`, or NaN."""
    return ops.where((place >= 0) & (place < size), place, -1)


def nearest_index(place: Scalar, size: Size) -> Scalar:
    """A whole float as the nearest index on an axis of `size`. NaN gives 0."""
    return ops.where(place > 0, ops.where(place < size, place, size - 1), 0)


def filtered(
    coordinates: Tensor, filter: Filter, index: Callable[[Scalar], Scalar], has_gaps: bool
) -> Taps:
    """The taps of `filter` around each coordinate. `index` says where a tap's place is read."""

    def tap(number: Scalar, coordinate: Scalar) -> tuple[Scalar, Scalar]:
        place = ops.floor(coordinate) + (number - (filter.radius - 1))
        return index(place), filter.weight(ops.absolute(coordinate - place))

    return tabulated(2 * filter.radius, [coordinates], tap, has_gaps)


def interpolate(
    shape: Sequence[Size],
    axes: Sequence[tuple[Taps, Sequence[int]]],
    read: Callable[..., Scalar],
    combine: Operation = ops.add,
    initial: float = 0,
) -> Tensor:
    """Combine the weighted elements of each choice of a tap for every axis.

    An axis comes with the loops of `shape` that index its tables. `read(position, *indices)`
    gives an element. The result has the type of the weights.
    """
    dtype, counts = axes[0][0].weights.dtype, [taps.indices.shape[0] for taps, _ in axes]

    def term(at: Sequence[Scalar], entries: Sequence[Scalar]) -> Scalar:
        indices, weight = entries[::2], reduce(operator.mul, entries[1::2])
        gaps = [index < 0 for index, (taps, _) in zip(indices, axes) if taps.has_gaps]
        if not gaps:
            return read(at, *indices).to(dtype) * weight
        element = read(at, *(ops.maximum(index, 0) for index in indices)).to(dtype)
        return ops.where(reduce(operator.or_, gaps), 0, element * weight)

    static = [count for count in counts if isinstance(count, int)]
    if static != counts or not 0 < math.prod(static) <= _MOST_UNROLLED_TAPS:
        tables: list[ops.Operand] = [
            (table, (loop, *loops))
            for loop, (taps, loops) in enumerate(axes, len(shape))
            for table in (taps.indices, taps.weights)
        ]

        def step(at: list[Scalar], _: list[Scalar], *entries: Scalar) -> Scalar:
            return combine(entries[-1], term(at, entries[:-1]))

        return fold_taps([ops.full(shape, initial, dtype)], counts, step, tables)[0]

    rows: list[ops.Operand] = [
        (ops.select(table, 0, number), tuple(loops))
        for (taps, loops), count in zip(axes, static)
        for number in range(count)
        for table in (taps.indices, taps.weights)
    ]

    def unrolled(*entries: Scalar) -> Scalar:
        at = [ops.position(loop) for loop in range(len(shape))]
        pairs = zip(entries[::2], entries[1::2])
        by_axis = [list(itertools.islice(pairs, count)) for count in static]
        choices = itertools.product(*by_axis)
        return reduce(combine, [term(at, list(itertools.chain(*each))) for each in choices])

    return ops.compute(shape, rows, unrolled)
