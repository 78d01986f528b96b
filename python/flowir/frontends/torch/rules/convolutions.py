"""Convolutions and their gradients, and images as columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from flowir.frontends import ops
from flowir.frontends.ops import Size, Tensor
from flowir.frontends.ops.convolution import convolution, transposed_convolution, weight_gradient
from flowir.frontends.ops.windows import Window, counts_of, fold_columns, unfold
from flowir.frontends.torch.registry import aten, rule
from flowir.symbolic.polynomial import product

Ints = Any
"""An int for each axis, or one for all of them."""


def for_each_axis(values: Ints, rank: int) -> list[Any]:
    values = list(values) if isinstance(values, Sequence) else [values]
    return values * rank if len(values) == 1 else values


def windows_of(
    taps: Sequence[Size], stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool = False
) -> list[Window]:
    """`padding` may also be "valid" or "same"."""
    amounts = 0 if isinstance(padding, str) else padding
    lists = (for_each_axis(each, len(taps)) for each in (stride, dilation, amounts))
    windows = [
        Window(count, step, spacing, amount, amount, ceil_mode)
        for count, step, spacing, amount in zip(taps, *lists, strict=True)
    ]
    if padding != "same":
        return windows
    return [
        replace(w, before=ops.size_div(w.reach - 1, 2), after=ops.size_div(w.reach, 2))
        for w in windows
    ]


def _cropping(windows: Sequence[Window], output_padding: Ints) -> list[Window]:
    extras = for_each_axis(output_padding, len(windows))
    return [replace(w, after=w.after - extra) for w, extra in zip(windows, extras)]


@rule(aten.convolution.default, aten._convolution.default)
def any_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    *_for_cudnn: bool,
) -> Tensor:
    if not isinstance(groups, int):
        raise ops.Unsupported("the number of groups must be a constant")
    windows = windows_of(weight.shape[2:], stride, padding, dilation)
    batch = x if x.rank == weight.rank else ops.unsqueeze(x, 0)
    if transposed:
        y = transposed_convolution(batch, weight, bias, _cropping(windows, output_padding), groups)
    else:
        y = convolution(batch, weight, bias, windows, groups)
    return y if x.rank == weight.rank else ops.squeeze(y, [0])


@rule(aten.conv1d, aten.conv2d, aten.conv3d)
def conv(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, dilation, groups = options
    return any_convolution(x, weight, bias, stride, padding, dilation, False, 0, groups)


@rule(aten.conv_transpose1d, aten.conv_transpose2d, aten.conv_transpose3d)
def conv_transpose(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, extra, groups, dilation = options
    return any_convolution(x, weight, bias, stride, padding, dilation, True, extra, groups)


@rule(aten.convolution_backward.default)
def convolution_backward(
    gradient: Tensor, x: Tensor, weight: Tensor, _bias_shape: Any, *options: Any
) -> list[Tensor | None]:
    stride, padding, dilation, transposed, extra, groups, wanted = options
    windows = windows_of(weight.shape[2:], stride, padding, dilation)
    if transposed:
        windows = _cropping(windows, extra)

    def of_input() -> Tensor:
        if transposed:
            return convolution(gradient, weight, None, windows, groups)
        covering = list(map(Window.covering, windows, gradient.shape[2:], x.shape[2:]))
        return transposed_convolution(gradient, weight, None, covering, groups)

    def of_weight() -> Tensor:
        wide, narrow = (gradient, x) if transposed else (x, gradient)
        return weight_gradient(wide, narrow, windows, groups)

    def of_bias() -> Tensor:
        return ops.reduce_sum(gradient, [0, *range(2, gradient.rank)])

    parts = of_input, of_weight, of_bias
    return [part() if is_wanted else None for part, is_wanted in zip(parts, wanted)]


@rule(aten.im2col.default)
def im2col(x: Tensor, taps: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Tensor:
    windows = windows_of(for_each_axis(taps, 2), stride, padding, dilation)
    rows = x.shape[-3] * product(window.taps for window in windows)
    return ops.reshape(unfold(x, windows), [*x.shape[:-3], rows, product(counts_of(x, windows))])


@rule(aten.col2im.default)
def col2im(
    columns: Tensor, sizes: Ints, taps: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Tensor:
    windows = windows_of(for_each_axis(taps, 2), stride, padding, dilation)
    return fold_columns(columns, windows, for_each_axis(sizes, 2))
