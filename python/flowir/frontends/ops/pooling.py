"""Pools over the last axes of a tensor."""

import operator
from collections.abc import Sequence
from functools import reduce

from flowir.frontends import ops
from flowir.frontends.ops import DType, Operation, Scalar, Size, Tensor
from flowir.frontends.ops.windows import (
    Window,
    counts_of,
    fold_taps,
    overlap_add,
    padded_for,
    sliding,
)
from flowir.symbolic.polynomial import product


def _pool(x: Tensor, windows: Sequence[Window], combine: Operation, initial: ops.Number) -> Tensor:
    """Fold `combine(element, total)` over each window. 16-bit floats are left in f32."""
    first, wide = x.rank - len(windows), ops.computed_in(x.dtype)
    init = ops.full([*x.shape[:first], *counts_of(x, windows)], initial, wide)
    if 0 not in init.shape:
        windows = [window.without_overhang(n) for window, n in zip(windows, x.shape[first:])]
    image = padded_for(x, windows, initial), sliding(range(first), windows, first, x.rank)
    taps = [window.taps for window in windows]
    return fold_taps([init], taps, lambda at, tap, a, b: combine(a.to(wide), b), [image])[0]


def max_pool(x: Tensor, windows: Sequence[Window]) -> Tensor:
    """NaN wins."""
    return _pool(x, windows, ops.maximum, ops.limits(x.dtype)[0]).to(x.dtype)


def max_pool_indices(x: Tensor, windows: Sequence[Window]) -> Tensor:
    """Where each maximum is in the flattened last axes: the first of equals, or the last NaN."""
    first, lowest = x.rank - len(windows), ops.limits(x.dtype)[0]
    sizes = x.shape[first:]

    def step(at: list[Scalar], taps: list[Scalar], element: Scalar, *best: Scalar) -> list[Scalar]:
        sources = list(map(Window.source, windows, at[first:], taps))
        inside = reduce(operator.and_, [(i >= 0) & (i < n) for i, n in zip(sources, sizes)])
        return _better(element, _flattened(sources, sizes), inside, *best)

    image = padded_for(x, windows, lowest), sliding(range(first), windows, first, x.rank)
    shape = [*x.shape[:first], *counts_of(x, windows)]
    inits = [ops.full(shape, lowest, x.dtype), ops.full(shape, -1, ops.I64)]
    return fold_taps(inits, [window.taps for window in windows], step, [image])[1]


def _flattened(indices: Sequence[Scalar], sizes: Sequence[Size]) -> Scalar:
    flat = indices[0]
    for index, size in zip(indices[1:], sizes[1:]):
        flat = flat * size + index
    return flat.to(ops.I64)


def _better(
    element: Scalar, here: Scalar, inside: Scalar, best: Scalar, index: Scalar
) -> list[Scalar]:
    wins = inside & ((element > best) | ops.is_nan(element) | (index < 0))
    return [ops.where(wins, element, best), ops.where(wins, here, index)]


def average_pool(
    x: Tensor, windows: Sequence[Window], counts_padding: bool, divisor: int | None = None
) -> Tensor:
    """What overhangs the padding never counts. The mean of integers is cut towards zero."""
    sums = _pool(x, windows, ops.add, 0)
    return _averaged(sums, x.shape, windows, counts_padding, divisor, x.dtype)


def average_pool_gradient(
    gradient: Tensor,
    shape: Sequence[Size],
    windows: Sequence[Window],
    counts_padding: bool,
    divisor: int | None = None,
) -> Tensor:
    """For an input of `shape`. It is not rounded."""
    wide, first = gradient.to(ops.computed_in(gradient.dtype)), len(shape) - len(windows)
    shares = _averaged(wide, shape, windows, counts_padding, divisor, wide.dtype)
    spread = [*shape[:first], *(window.taps for window in windows), *shares.shape[first:]]
    access = (*range(first), *range(len(shape), len(spread)))
    columns = ops.compute(spread, [(shares, access)], lambda share: share)
    return overlap_add(columns, windows, shape[first:])


def _averaged(
    sums: Tensor,
    shape: Sequence[Size],
    windows: Sequence[Window],
    counts_padding: bool,
    divisor: int | None,
    dtype: DType,
) -> Tensor:
    first = len(shape) - len(windows)
    fixed: Size = divisor or 1
    varying: list[ops.Operand] = []
    for axis, window in enumerate([] if divisor else windows, first):
        is_padded = window.before != 0 or window.after != 0
        if window.overhangs or (is_padded and not counts_padding):
            counted = _taps_inside(window, shape[axis], sums.shape[axis], counts_padding)
            varying.append((counted.to(sums.dtype), (axis,)))
        else:
            fixed *= window.taps

    def mean(total: Scalar, *counts: Scalar) -> Scalar:
        return ops.quotient(total, reduce(operator.mul, counts, fixed)).to(dtype)

    return ops.compute(sums.shape, [ops.whole(sums), *varying], mean)


def _taps_inside(window: Window, size: Size, count: Size, counts_padding: bool) -> Tensor:
    low, high = (-window.before, size + window.after) if counts_padding else (0, size)

    def taps(position: Scalar) -> Scalar:
        def taps_below(limit: Size) -> Scalar:
            distance = limit - window.source(position, 0) + (window.dilation - 1)
            return ops.clamp(ops.quotient(distance, window.dilation), 0, window.taps)

        return taps_below(high) - taps_below(low)

    return ops.generate([count], taps)


def lp_pool(x: Tensor, windows: Sequence[Window], p: float) -> Tensor:
    sums = _pool(x, windows, lambda a, total: total + ops.power(ops.absolute(a), p), 0)
    return ops.elementwise(lambda total: ops.power(total, 1 / p).to(x.dtype), sums)


def _even_windows(x: Tensor, counts: Sequence[Size]) -> list[Window] | None:
    """The windows of an adaptive pool, if they all have one size."""
    windows = []
    for size, count in zip(x.shape[-len(counts) :], counts):
        ops.require_at_most(1, size, "an adaptive pool needs an input that is not empty")
        if count == 1 or ops.same_size(size, count):
            windows.append(Window(size if count == 1 else 1))
        elif isinstance(size, int) and isinstance(count, int) and count and size % count == 0:
            windows.append(Window(size // count, size // count))
    return windows if len(windows) == len(counts) else None


class _Cells:
    """The windows of an adaptive pool: cell `i` is from `i * size / count`, rounded outwards."""

    def __init__(self, x: Tensor, counts: Sequence[Size]) -> None:
        self.x, self.first = x, x.rank - len(counts)
        self.shape = [*x.shape[: self.first], *counts]
        self.axes = [(n, ops.size_max(c, 1)) for n, c in zip(x.shape[self.first :], counts)]
        self.taps = [ops.size_min(ops.size_ceil_div(n, count) + 1, n) for n, count in self.axes]

    def bounds(self, at: Sequence[Scalar]) -> list[tuple[Scalar, Scalar]]:
        return [
            (ops.quotient(i * size, count), ops.quotient((i + 1) * size + (count - 1), count))
            for i, (size, count) in zip(at[self.first :], self.axes)
        ]

    def read(self, at: list[Scalar], taps: list[Scalar]) -> tuple[Scalar, Scalar, Scalar]:
        """A tap's element, its flattened index, and whether it is in the cell."""
        wanted = [(start + tap, stop) for (start, stop), tap in zip(self.bounds(at), taps)]
        sources = [ops.minimum(index, stop - 1) for index, stop in wanted]
        inside = reduce(operator.and_, [index < stop for index, stop in wanted])
        flat = _flattened(sources, self.x.shape[self.first :])
        return self.x.at(*at[: self.first], *sources), flat, inside

    def sums(self) -> Tensor:
        def step(at: list[Scalar], taps: list[Scalar], total: Scalar) -> Scalar:
            element, _, inside = self.read(at, taps)
            return total + ops.where(inside, element, 0)

        zeros = ops.full(self.shape, 0, ops.computed_in(self.x.dtype))
        return fold_taps([zeros], self.taps, step)[0]

    def averaged(self, sums: Tensor, dtype: DType) -> Tensor:
        def mean(total: Scalar) -> Scalar:
            bounds = self.bounds([ops.position(loop) for loop in range(sums.rank)])
            return (total / reduce(operator.mul, [b - a for a, b in bounds])).to(dtype)

        return ops.compute(sums.shape, [ops.whole(sums)], mean)


def adaptive_average_pool(x: Tensor, counts: Sequence[Size]) -> Tensor:
    if all(count == 1 for count in counts):
        return ops.mean(x, range(-len(counts), 0), keepdims=True)
    if windows := _even_windows(x, counts):
        return average_pool(x, windows, counts_padding=True)
    cells = _Cells(x, counts)
    return cells.averaged(cells.sums(), x.dtype)


def adaptive_max_pool(x: Tensor, counts: Sequence[Size]) -> tuple[Tensor, Tensor]:
    """The maxima, and their indices as `max_pool_indices` gives them."""
    if windows := _even_windows(x, counts):
        return max_pool(x, windows), max_pool_indices(x, windows)
    cells = _Cells(x, counts)
    inits = [ops.full(cells.shape, 0, x.dtype), ops.full(cells.shape, -1, ops.I64)]
    values, indices = fold_taps(
        inits, cells.taps, lambda at, taps, *best: _better(*cells.read(at, taps), *best)
    )
    return values, indices


def adaptive_average_pool_gradient(gradient: Tensor, sizes: Sequence[Size]) -> Tensor:
    """For an input whose pooled axes have `sizes`. It is not rounded."""
    first, wide = gradient.rank - len(sizes), ops.computed_in(gradient.dtype)
    zeros = ops.full([*gradient.shape[:first], *sizes], 0, wide)
    if 0 in gradient.shape:
        return zeros
    # The cells that hold an element are the elements of its cell in the pool the other way.
    shares = _Cells(zeros, gradient.shape[first:]).averaged(gradient.to(wide), wide)
    return _Cells(shares, sizes).sums()


def fractional_max_pool(
    x: Tensor, taps: Sequence[Size], counts: Sequence[Size], samples: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Graham's pool. For each axis, a sample from 0 to 1 for each image shifts its windows."""
    first = x.rank - len(taps)
    sizes, shape = x.shape[first:], [*x.shape[:first], *counts]

    def starts(axis: int) -> ops.Operand:
        slack, last = sizes[axis] - taps[axis], counts[axis] - 1

        def start(sample: Scalar, number: Scalar) -> Scalar:
            step = ops.scalar(slack, sample.dtype) / ops.size_max(last, 1)
            place = ((sample + number) * step).to(ops.I64) - (sample * step).to(ops.I64)
            return ops.where(number < last, place, slack)

        numbers = ops.iota([counts[axis]], 0, ops.I64)
        table = ops.elementwise(start, ops.unsqueeze(samples[axis], -1), numbers)
        return table, (*range(first), first + axis)

    def step(at: list[Scalar], offsets: list[Scalar], *elements: Scalar) -> list[Scalar]:
        sources = [start + offset for start, offset in zip(elements, offsets)]
        here = _flattened(sources, sizes)
        return _better(x.at(*at[:first], *sources), here, ops.scalar(True), *elements[-2:])

    inits = [ops.full(shape, 0, x.dtype), ops.full(shape, -1, ops.I64)]
    values, indices = fold_taps(inits, taps, step, list(map(starts, range(len(taps)))))
    return values, indices


def unpool(
    x: Tensor, indices: Tensor, sizes: Sequence[Size], combine: Operation | None = None
) -> Tensor:
    """Zeros with last axes of `sizes`, and `x` where `max_pool_indices` says."""
    leading = x.shape[: x.rank - len(sizes)]
    rows = [product(leading), product(x.shape[len(leading) :])]
    zeros = ops.full([rows[0], product(sizes)], 0, ops.computed_in(x.dtype))
    places, values = ops.reshape(indices, rows), ops.reshape(x, rows)
    spread = ops.scatter_along_axis(zeros, places, values, 1, combine, wrap=False)
    return ops.reshape(spread, [*leading, *sizes]).to(x.dtype)
