"""The quantized ops of the default domain. Integers of 2 and 4 bits are held in bytes."""

from typing import Any

import ml_dtypes
import numpy as np

from flowir.frontends import ops
from flowir.frontends.onnx.model import numpy_type
from flowir.frontends.onnx.registry import MICROSOFT, apply, rule
from flowir.frontends.onnx.rules.elementwise import widened_to_bytes
from flowir.frontends.onnx.values import Array, Known, element_type
from flowir.frontends.ops import Tensor, Unsupported, quantized
from flowir.frontends.ops.quantized import Zero, spread


def _zero(zero: Array | None, x: Tensor, axis: int, block: int = 0) -> Zero:
    return 0 if zero is None else spread(widened_to_bytes(zero), x, axis, block)


@rule("QuantizeLinear")
@rule("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`saturate` only applies to the 8-bit floats, which are refused."""
    type = numpy_type(output_dtype) if output_dtype else np.dtype(np.uint8)
    if zero is not None:
        type = zero.numpy_type if isinstance(zero, Known) else zero.dtype.dtype
    if "int" not in type.name:
        raise Unsupported(f"FlowIR does not quantize to {type.name}")
    within = None
    if type.kind not in "iu":
        within = int(ml_dtypes.iinfo(type).min), int(ml_dtypes.iinfo(type).max)
        type = np.dtype(np.int8 if within[0] else np.uint8)
    if precision:
        x, scale = x.to(element_type(precision)), scale.to(element_type(precision))
    scales, zeros = spread(scale, x, axis, block_size), _zero(zero, x, axis, block_size)
    return quantized.quantize(x, scales, zeros, element_type(type), within)


@rule("DequantizeLinear")
@rule("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(
    x: Array,
    scale: Tensor,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    codes, dtype = widened_to_bytes(x), element_type(output_dtype) if output_dtype else scale.dtype
    scales, zeros = spread(scale, codes, axis, block_size), _zero(zero, codes, axis, block_size)
    return quantized.dequantize(codes, scales, zeros, dtype)


@rule("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return quantized.quantize_dynamically(x)


def _by_row(parameter: Tensor) -> Tensor:
    """A vector for the left factor has an entry for each row."""
    if parameter.count == 1:
        return ops.reshape(parameter, [])
    return ops.unsqueeze(parameter, 1) if parameter.rank == 1 else parameter


def by_column(parameter: Tensor) -> Tensor:
    return ops.reshape(parameter, []) if parameter.count == 1 else parameter


@rule("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    left: Zero = 0 if a_zero is None else _by_row(a_zero)
    return quantized.integer_matmul(a, b, left, 0 if b_zero is None else by_column(b_zero))


def requantized(sums: Tensor, factor: Tensor, zero: Tensor) -> Tensor:
    """The integers for `sums * factor`."""
    scaled = quantized.dequantize(sums, factor, 0, ops.F32)
    return quantized.quantize(scaled, 1.0, by_column(zero), zero.dtype)


def _factor(a_scale: Tensor, b_scale: Tensor, y_scale: Tensor) -> Tensor:
    return ops.elementwise(lambda a, b, y: a.to(ops.F32) * b / y, a_scale, b_scale, y_scale)


@rule("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    factor = _factor(_by_row(a_scale), by_column(b_scale), _by_row(y_scale))
    return requantized(matmul_integer(a, b, a_zero, b_zero), factor, _by_row(y_zero))


@rule("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: str | None = None,
    dilations: list[int] | None = None,
    group: int | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    image, filters = (
        quantized.centered(x, _zero(x_zero, x, 1)),
        quantized.centered(w, _zero(w_zero, w, 0)),
    )
    windows: Any = dict(auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides)
    return apply("Conv", image, filters, group=group, kernel_shape=kernel_shape, **windows)


@rule("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str | None = None,
    dilations: list[int] | None = None,
    group: int | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    windows: Any = dict(auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides)
    sums = conv_integer(x, w, x_zero, w_zero, group=group, kernel_shape=kernel_shape, **windows)
    if bias is not None:
        sums = sums + spread(bias, sums, 1)
    factor = _factor(by_column(x_scale), spread(w_scale, sums, 1), by_column(y_scale))
    return requantized(sums, factor, y_zero)
