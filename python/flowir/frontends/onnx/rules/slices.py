"""Slices, splits and padding."""

from collections.abc import Sequence
from itertools import accumulate

from flowir.frontends import ops
from flowir.frontends.onnx.axes import by_axis, marked, static
from flowir.frontends.onnx.registry import Node, chosen, rule
from flowir.frontends.onnx.rules.constants import checked_shape
from flowir.frontends.onnx.values import Array, Known, Sizes, as_tensor
from flowir.frontends.ops import Size, Tensor, Unsupported

_LONGEST_STEP = 2**62


def slice_bounds(
    shape: Sequence[Size], starts: Sizes, ends: Sizes, axes: Sizes | None, steps: Sizes | None
) -> list[tuple[Size, Size, Size]]:
    """For every axis, the first position, the count and the step."""
    rank = len(shape)
    axes = list(range(len(starts))) if axes is None else axes
    marked(axes, rank)
    starts, ends = by_axis(axes, starts, [0] * rank), by_axis(axes, ends, [2**63 - 1] * rank)
    steps = by_axis(axes, [1] * len(axes) if steps is None else steps, [1] * rank)
    return list(map(_bounds, shape, starts, ends, steps))


def _bounds(size: Size, start: Size, end: Size, step: Size) -> tuple[Size, Size, Size]:
    step = ops.size_min(ops.size_max(step, -_LONGEST_STEP), _LONGEST_STEP)
    stride = ops.size_if_less(step, 0, -step, step)
    ops.require_at_most(1, stride, "a slice's step is zero")
    if ops.at_most(0, step):
        return *ops.slice_range(size, start, end, step), step
    # Unlike Python's, a backward slice that starts before the first element includes it.
    first = ops.size_min(ops.size_max(ops.from_end(start, size), 0), size - 1)
    last = ops.size_min(ops.size_max(ops.from_end(end, size), -1), size - 1)
    count = ops.size_ceil_div(ops.size_max(first - last, 0), stride)
    if ops.at_most(step, 0):
        return first, count, step
    forward = ops.slice_range(size, start, end, stride)
    first, count = (ops.size_if_less(step, 0, a, b) for a, b in zip((first, count), forward))
    return first, count, step


@rule("Slice")
def slice_(
    x: Tensor, starts: Sizes, ends: Sizes, axes: Sizes | None = None, steps: Sizes | None = None
) -> Tensor:
    if not (bounds := slice_bounds(x.shape, starts, ends, axes, steps)):
        return x
    firsts, counts, strides = zip(*bounds)
    strides = tuple(1 if count == 1 else step for count, step in zip(counts, strides))
    if all(isinstance(step, int) and step > 0 for step in strides):
        return ops.extract_slice(x, firsts, counts, strides)
    return ops.generate(
        counts, lambda *at: x.at(*(i * step + first for i, first, step in zip(at, firsts, strides)))
    )


def pieces(x: Array, axis: int, lengths: Sizes) -> list[Array]:
    axis = ops.axis_of(axis, x.rank)
    for length in lengths:
        ops.require_at_most(0, length, "the size of a part is negative")
    ops.require_equal(
        sum(lengths), x.shape[axis], "the parts do not add up to the size of the axis"
    )
    starts = list(accumulate(lengths, initial=0))
    if isinstance(x, Known) and (cuts := static(starts)):
        before = (slice(None),) * axis
        return [
            Known(x.array[(*before, slice(a, b))], x.numpy_type) for a, b in zip(cuts, cuts[1:])
        ]
    return [ops.narrow(as_tensor(x), axis, start, n) for start, n in zip(starts, lengths)]


@rule("Split")
def split(
    x: Array,
    split: Sizes | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    node: Node,
) -> list[Array]:
    size, count = x.shape[ops.axis_of(axis, x.rank)], len(node.outputs)
    if not split:
        each = ops.size_div(size, count) if num_outputs is None else ops.size_ceil_div(size, count)
        split = [each] * (count - 1) + [each if num_outputs is None else size - each * (count - 1)]
    if len(split) != count or num_outputs not in (None, count):
        raise Unsupported(f"it has {count} results for another number of parts")
    return pieces(x, axis, split)


@rule("Pad")
def pad(
    x: Tensor,
    pads: Sizes,
    value: Tensor | None = None,
    axes: Sizes | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    axes = list(range(x.rank)) if axes is None else axes
    marked(axes, x.rank)
    low, high = (
        by_axis(axes, side, [0] * x.rank) for side in (pads[: len(axes)], pads[len(axes) :])
    )
    checked_shape([size + a + b for size, a, b in zip(x.shape, low, high)])
    if mode == "constant":
        return ops.pad(x, low, high, 0 if value is None or value.count == 0 else ops.item(value))
    inside = chosen("mode", mode, {name: name for name in ("edge", "reflect", "wrap")})
    # What is cut off is not there to be repeated.
    x = ops.pad(x, [ops.size_min(n, 0) for n in low], [ops.size_min(n, 0) for n in high])
    low, high = ([ops.size_max(amount, 0) for amount in side] for side in (low, high))
    return ops.pad_from_inside(x, low, high, inside)


@rule("Trilu")
def trilu(x: Tensor, k: Size = 0, *, upper: int = 1) -> Tensor:
    if x.rank < 2:
        raise Unsupported("it needs at least two axes")

    def element(value: ops.Scalar) -> ops.Scalar:
        diagonal = ops.position(x.rank - 1) - ops.position(x.rank - 2)
        return ops.where(diagonal >= k if upper else diagonal <= k, value, 0).to(x.dtype)

    return ops.compute(x.shape, [ops.whole(x)], element)


@rule("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    if {batch_axis, time_axis} != {0, 1} or x.rank < 2 or lengths.rank != 1:
        raise Unsupported("time and batch must be the first two axes, with a length for each batch")
    ops.require_equal(lengths.shape[0], x.shape[batch_axis], "each sequence must have one length")

    def element(*at: ops.Scalar) -> ops.Scalar:
        length, time = lengths.at(at[batch_axis]), at[time_axis]
        ops.check((length >= 0) & (length <= x.shape[time_axis]), "a length is out of range")
        source = ops.where(time < length, length - 1 - time, time)
        return x.at(*at[:time_axis], source, *at[time_axis + 1 :])

    return ops.generate(x.shape, element)
