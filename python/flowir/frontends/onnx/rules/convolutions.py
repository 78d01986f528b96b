"""Convolutions, and folding columns back into images."""

from dataclasses import replace

from flowir.frontends import ops
from flowir.frontends.onnx.registry import chosen, rule
from flowir.frontends.onnx.rules.windows import AUTO_PADS, Ints, auto_padded, given_windows, listed
from flowir.frontends.onnx.values import Sizes
from flowir.frontends.ops import Size, Tensor, Unsupported
from flowir.frontends.ops.convolution import convolution, transposed_convolution
from flowir.frontends.ops.sampling import deformable_convolution
from flowir.frontends.ops.windows import Window, fold_columns


def _taps(weight: Tensor, kernel_shape: Ints) -> list[Size]:
    if not kernel_shape:
        return list(weight.shape[2:])
    for size, given in zip(weight.shape[2:], kernel_shape):
        ops.require_equal(size, given, "kernel_shape is not the shape of the weights")
    return list(kernel_shape)


@rule("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    windows = given_windows(_taps(weight, kernel_shape), strides, dilations, pads)
    return convolution(x, weight, bias, auto_padded(x, windows, auto_pad), group)


@rule("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    pads = None if auto_pad == "VALID" else pads
    windows = given_windows(_taps(weight, kernel_shape), strides, dilations, pads)
    extras = listed("output_padding", output_padding, len(windows), 0)
    odd = chosen("auto_pad", auto_pad, AUTO_PADS)
    if output_shape and len(output_shape) == x.rank:
        output_shape = output_shape[2:]
    wanted = listed("output_shape", output_shape, len(windows), 0)

    def cropping(w: Window, size: Size, extra: int, wanted: int) -> Window:
        if not output_shape and odd is None:
            return replace(w, after=w.after - extra)
        total = (size - 1) * w.stride + w.reach + extra - (wanted or size * w.stride)
        before = ops.size_div(ops.size_max(total, 0) + (auto_pad != "SAME_UPPER"), 2)
        return replace(w, before=before, after=total - before - extra)

    windows = list(map(cropping, windows, x.shape[2:], extras, wanted))
    return transposed_convolution(x, weight, bias, windows, group)


@rule("DeformConv")
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    windows = given_windows(_taps(weight, kernel_shape), strides, dilations, pads)
    windows = auto_padded(x, windows, "NOTSET")
    return deformable_convolution(x, weight, bias, offsets, mask, windows, group, offset_group)


@rule("Col2Im")
def col2im(
    columns: Tensor,
    image_shape: Sizes,
    block_shape: Sizes,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    if columns.rank != 3 or len(image_shape) != len(block_shape):
        raise Unsupported("it needs columns of rank 3, and an image and a block of one rank")
    return fold_columns(columns, given_windows(block_shape, strides, dilations, pads), image_shape)
