"""The ops with which PyTorch's export quantizes a model, and its products on narrow weights."""

from typing import Any

import torch
from torch.ao.quantization.fx import _decomposed

from flowir.frontends import ops
from flowir.frontends.ops import DType, Scalar, Tensor, quantized
from flowir.frontends.torch.registry import aten, decomposition, result_dtype, rule

decomposed = torch.ops.quantized_decomposed

for _name in (
    "choose_qparams_per_token",
    "quantize_per_token",
    "dequantize_per_token",
    "quantize_per_channel_group",
):
    decomposition(getattr(decomposed, _name))(getattr(_decomposed, _name))
decomposition(decomposed.choose_qparams_per_token_asymmetric)(
    _decomposed._choose_qparams_per_token_asymmetric_impl
)


def _single(x: Any) -> Any:
    return ops.reshape(x, []) if isinstance(x, Tensor) else x


def _quantize(x: Tensor, inverse: Any, zero: Any, low: int, high: int, dtype: DType) -> Tensor:
    """PyTorch multiplies by the scale's inverse, where ONNX divides."""
    if dtype.kind == "float" or isinstance(low, Tensor):
        raise ops.Unsupported("it must give integers, in a range that is constant")

    def element(x: Scalar, inverse: Any, zero: Any) -> Scalar:
        return quantized.rounded(x.to(ops.computed_in(x.dtype)) * inverse, zero, dtype, (low, high))

    return ops.elementwise(element, x, inverse, zero)


def _dequantize(x: Tensor, scale: Any, zero: Any) -> Tensor:
    dtype = result_dtype()
    if isinstance(zero, Tensor) and zero.dtype.kind != "float":
        zero = zero.to(ops.I32)
    scale = scale.to(ops.computed_in(dtype)) if isinstance(scale, Tensor) else scale
    return quantized.dequantize(x, scale, 0 if zero is None else zero, dtype)


@rule(decomposed.quantize_per_tensor)
def quantize_per_tensor(x: Tensor, scale: Any, zero: Any, *limits: Any) -> Tensor:
    if isinstance(scale, Tensor):
        inverse: Any = (1 / _single(scale).to(ops.F64)).to(ops.F32)
    else:
        inverse = 1 / scale if scale else float("inf")
    return _quantize(x, inverse, _single(zero), *limits)


@rule(decomposed.dequantize_per_tensor)
def dequantize_per_tensor(x: Tensor, scale: Any, zero: Any, *_: Any, **__: Any) -> Tensor:
    return _dequantize(x, _single(scale), _single(zero))


@rule(decomposed.quantize_per_channel)
def quantize_per_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, *limits: Any) -> Tensor:
    inverse, zeros = (quantized.spread(each, x, axis) for each in (1 / scale, zero))
    return _quantize(x, inverse, zeros, *limits)


@rule(decomposed.dequantize_per_channel)
def dequantize_per_channel(
    x: Tensor, scale: Tensor, zero: Tensor | None, axis: int, *_: Any, **__: Any
) -> Tensor:
    zeros = None if zero is None else quantized.spread(zero, x, axis)
    return _dequantize(x, quantized.spread(scale, x, axis), zeros)


@rule(decomposed.dequantize_per_channel_group)
def dequantize_per_channel_group(x: Tensor, scale: Tensor, zero: Tensor | None, *_: Any) -> Tensor:
    groups = ops.reshape(x, [scale.count, ops.size_div(x.count, scale.count)])
    zeros = None if zero is None else ops.reshape(zero, [scale.count, 1])
    return ops.reshape(_dequantize(groups, ops.reshape(scale, [scale.count, 1]), zeros), x.shape)


@decomposition(decomposed.choose_qparams)
def choose_qparams(x: torch.Tensor, low: int, high: int, least: float, _: torch.dtype) -> Any:
    below, above = x.amin().clamp(max=0), x.amax().clamp(min=0)
    scale = ((above - below) / float(high - low)).clamp(min=least).reshape(1)
    return scale.double(), (low - torch.round(below / scale)).clamp(low, high).long()


@decomposition(decomposed.choose_qparams_symmetric)
def choose_symmetric(x: torch.Tensor, low: int, high: int, least: float, dtype: torch.dtype) -> Any:
    scale = (x.abs().amax() / ((high - low) / 2)).clamp(min=least).reshape(1)
    return scale.double(), torch.full([1], 128 * (dtype == torch.uint8))


@rule(aten._weight_int8pack_mm)
def weight_int8_mm(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    weights = quantized.dequantize(weight, quantized.spread(scale, weight, 0), 0, ops.F32)
    return ops.matmul(x, weights, result_dtype(), transpose_b=True)
