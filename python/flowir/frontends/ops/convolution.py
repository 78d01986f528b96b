"""Convolutions of `batch x channels x ...` tensors, in any number of dimensions."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from flowir.frontends import ops
from flowir.frontends.ops import DType, Size, Tensor
from flowir.frontends.ops.windows import Window, counts_of, padded_for, sliding


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    windows: Sequence[Window],
    groups: int = 1,
    dtype: DType | None = None,
) -> Tensor:
    """`weight` is `features x channels / groups x taps`. The result has `dtype`, if it is given."""
    _check_ranks(x, weight, windows, groups)
    dtype = dtype or ops.promoted(x.dtype, weight.dtype)
    return _with_bias(_sums(x, weight, windows, groups, dtype), bias, dtype)


def _check_ranks(x: Tensor, weight: Tensor, windows: Sequence[Window], groups: int) -> None:
    if not x.rank == weight.rank == len(windows) + 2:
        raise ops.Unsupported("the input, the weights and the strides differ in rank")
    if groups < 1:
        raise ops.Unsupported("the number of groups must be positive")


def _sums(
    x: Tensor, weight: Tensor, windows: Sequence[Window], groups: int, dtype: DType
) -> Tensor:
    (batch, channels, *_), (features, depth, *taps) = x.shape, weight.shape
    ops.require_equal(channels, depth * groups, "the input and the weights differ in channels")
    counts, rank = counts_of(x, windows), x.rank
    shape = [batch, features, *counts]

    def loops_from(first: int) -> range:
        return range(first, first + len(windows))

    x = padded_for(x, windows, 0)
    if groups == 1:
        image = sliding([0, rank], windows, 2, rank + 1)
        return ops.contract((x, image), (weight, (1, rank, *loops_from(rank + 1))), shape, dtype)
    if depth == 1 and features == groups:
        image, filters = sliding([0, 1], windows, 2, rank), ops.squeeze(weight, [1])
        return ops.contract((x, image), (filters, (1, *loops_from(rank))), shape, dtype)
    width = ops.size_div(features, groups)
    x = ops.reshape(x, [batch, groups, depth, *x.shape[2:]])
    weight = ops.reshape(weight, [groups, width, depth, *taps])
    image = sliding([0, 1, rank + 1], windows, 3, rank + 2)
    factor = weight, (1, 2, rank + 1, *loops_from(rank + 2))
    sums = ops.contract((x, image), factor, [batch, groups, width, *counts], dtype)
    return ops.reshape(sums, shape)


def _with_bias(sums: Tensor, bias: Tensor | None, dtype: DType) -> Tensor:
    if bias is None:
        return sums.to(dtype)
    ops.require_equal(bias.count, sums.shape[1], "the bias must have an element for each channel")
    inputs = [ops.whole(sums), (ops.reshape(bias, [sums.shape[1]]), (1,))]
    return ops.compute(sums.shape, inputs, lambda total, shift: (total + shift).to(dtype))


def weight_gradient(x: Tensor, gradient: Tensor, windows: Sequence[Window], groups: int) -> Tensor:
    """For the weights of a convolution of `x`, from the gradient of its result. Not rounded."""
    (batch, features, *counts), taps = gradient.shape, [window.taps for window in windows]
    depth, width = ops.size_div(x.shape[1], groups), ops.size_div(features, groups)
    x = padded_for(x, list(map(Window.covering, windows, counts, x.shape[2:])), 0)
    x = ops.reshape(x, [batch, groups, depth, *x.shape[2:]])
    gradient = ops.reshape(gradient, [batch, groups, width, *counts])
    sample = 3 + len(windows)
    image = sliding([sample, 0, 2], windows, sample + 1, 3)
    factor = gradient, (sample, 0, 1, *range(sample + 1, sample + 1 + len(windows)))
    sums = ops.contract((x, image), factor, [groups, width, depth, *taps])
    return ops.reshape(sums, [features, depth, *taps])


@dataclass(frozen=True)
class _Phase:
    """The outputs along one axis whose positions are equal modulo the stride."""

    taps: range
    """The taps that reach them."""
    window: Window | None
    """Over the input. It meets those taps last to first."""


def transposed_convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, windows: Sequence[Window], groups: int = 1
) -> Tensor:
    """The transpose of `convolution`, with `weight` as `channels x features / groups x taps`.

    The windows' padding is cut off the result, and may be negative. Each phase of the result is a
    convolution with some of the taps, so no zeros are put between the input's elements.
    """
    _check_ranks(x, weight, windows, groups)
    ops.require_equal(x.shape[1], weight.shape[0], "the input and the weights differ in channels")
    dtype, taps = ops.promoted(x.dtype, weight.dtype), weight.shape[2:]
    depth, width = ops.size_div(x.shape[1], groups), weight.shape[1]
    weight = ops.move_axis(ops.reshape(weight, [groups, depth, width, *taps]), 1, 2)
    weight = ops.reshape(weight, [groups * width, depth, *taps])

    whole = [(size - 1) * w.stride + w.reach for w, size in zip(windows, x.shape[2:])]
    counts = [ops.size_ceil_div(size, w.stride) for w, size in zip(windows, whole)]
    phases = list(itertools.product(*map(_phases, windows, x.shape[2:], counts)))
    sums = _phase_sums(x, weight, phases, counts, groups, dtype)

    strides, batch, features = [w.stride for w in windows], x.shape[0], groups * width
    sums = ops.reshape(sums, [batch, groups, *strides, width, *counts])
    first_count = len(windows) + 3
    pairs = [(first_count + axis, 2 + axis) for axis in range(len(windows))]
    sums = ops.permute(sums, [0, 1, first_count - 1, *itertools.chain(*pairs)])
    woven = [count * stride for count, stride in zip(counts, strides)]
    sums = ops.reshape(sums, [batch, features, *woven])
    after = [size - w.after - have for w, size, have in zip(windows, whole, woven)]
    sums = ops.pad(sums, [0, 0, *(-w.before for w in windows)], [0, 0, *after])
    return _with_bias(sums, bias, dtype)


def _phases(window: Window, size: Size, count: Size) -> list[_Phase]:
    if not isinstance(window.taps, int):
        raise ops.Unsupported("a transposed convolution needs a filter of constant size")
    stride, dilation = window.stride, window.dilation
    common = math.gcd(stride, dilation)
    phases = [_Phase(range(0), None)] * stride
    for first in range(min(stride // common, window.taps)):
        taps = range(first, window.taps, stride // common)
        before = taps[-1] * dilation // stride
        after = count - size - first * dilation // stride
        moving = Window(len(taps), 1, dilation // common, before, after)
        phases[first * dilation % stride] = _Phase(taps, moving)
    return phases


def _phase_sums(
    x: Tensor,
    weight: Tensor,
    phases: Sequence[Sequence[_Phase]],
    counts: Sequence[Size],
    groups: int,
    dtype: DType,
) -> Tensor:
    """`batch x groups x phases x features / groups x counts`."""
    batch, width = x.shape[0], ops.size_div(weight.shape[0], groups)

    def filters(phase: Sequence[_Phase]) -> Tensor:
        starts = [0, 0, *(axis.taps.start for axis in phase)]
        shape = [*weight.shape[:2], *(len(axis.taps) for axis in phase)]
        part = ops.extract_slice(weight, starts, shape, [1, 1, *(axis.taps.step for axis in phase)])
        part = ops.flip(part, [axis for axis in range(2, part.rank) if part.shape[axis] != 1])
        return ops.reshape(part, [groups, 1, width, *shape[1:]])

    def sums(alike: Sequence[Sequence[_Phase]]) -> Tensor:
        shape = [batch, groups, len(alike), width, *counts]
        windows = [axis.window for axis in alike[0] if axis.window]
        if len(windows) < len(counts):
            return ops.full(shape, 0, ops.computed_in(dtype))
        joined = ops.concat([filters(phase) for phase in alike], 1)
        joined = ops.reshape(joined, [groups * len(alike) * width, *joined.shape[3:]])
        return ops.reshape(_sums(x, joined, windows, groups, dtype), shape)

    # Phases that read the input alike are one product. All do if the stride divides the filter.
    runs = itertools.groupby(phases, lambda phase: [axis.window for axis in phase])
    return ops.concat([sums(list(alike)) for _, alike in runs], 2)
