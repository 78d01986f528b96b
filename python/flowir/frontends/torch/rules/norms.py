"""Softmax and normalizations. Those that update running statistics are decomposed."""

from typing import Any

import numpy as np

from flowir.frontends import ops
from flowir.frontends.ops import DType, Size, Tensor, normalization
from flowir.frontends.torch.registry import aten, result_dtype, result_shape, rule
from flowir.frontends.torch.rules.reductions import along

Optional = Tensor | None


@rule(aten.softmax.int, aten._softmax.default, aten.special_softmax)
def softmax(x: Tensor, dim: int, _dtype: DType | bool | None) -> Tensor:
    return along(lambda x, axis: normalization.softmax(x, [axis]), x.to(result_dtype()), dim)


@rule(aten._safe_softmax)
def safe_softmax(x: Tensor, dim: int, _dtype: DType | None) -> Tensor:
    x = x.to(result_dtype())
    return along(lambda x, axis: normalization.softmax(x, [axis], zero_masked_rows=True), x, dim)


@rule(aten.log_softmax.int, aten._log_softmax.default)
def log_softmax(x: Tensor, dim: int, _dtype: DType | bool | None) -> Tensor:
    return along(lambda x, axis: normalization.log_softmax(x, [axis]), x.to(result_dtype()), dim)


@rule(aten.native_layer_norm.default)
def native_layer_norm(
    x: Tensor, shape: list[Size], weight: Optional, bias: Optional, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    return normalization.layer_norm(x, range(-len(shape), 0), weight, bias, eps)


@rule(aten.layer_norm)
def layer_norm(
    x: Tensor, shape: list[Size], weight: Optional, bias: Optional, eps: float, _for_cudnn: bool
) -> Tensor:
    return normalization.layer_norm(x, range(-len(shape), 0), weight, bias, eps)[0]


@rule(aten._fused_rms_norm)
def fused_rms_norm(
    x: Tensor, shape: list[Size], weight: Optional, eps: float | None
) -> tuple[Tensor, Tensor]:
    eps = float(np.finfo(ops.computed_in(x.dtype).dtype).eps) if eps is None else eps
    return normalization.rms_norm(x, range(-len(shape), 0), weight, eps)


@rule(aten.rms_norm)
def rms_norm(*arguments: Any) -> Tensor:
    return fused_rms_norm(*arguments)[0]


@rule(aten.native_group_norm.default)
def native_group_norm(
    x: Tensor, weight: Optional, bias: Optional, *options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    *_sizes, groups, eps = options
    return normalization.group_norm(x, groups, weight, bias, eps)


@rule(aten.group_norm)
def group_norm(
    x: Tensor, groups: Size, weight: Optional, bias: Optional, eps: float, _for_cudnn: bool
) -> Tensor:
    return normalization.group_norm(x, groups, weight, bias, eps)[0]


@rule(aten.instance_norm)
def instance_norm(
    x: Tensor, weight: Optional, bias: Optional, mean: Optional, variance: Optional, *options: Any
) -> Tensor:
    uses_input, _momentum, eps, _for_cudnn = options
    if uses_input or mean is None or variance is None:
        return normalization.group_norm(x, x.shape[1], weight, bias, eps)[0]
    return normalization.batch_norm(x, mean, variance, weight, bias, eps)


@rule(aten.batch_norm)
def batch_norm(
    x: Tensor, weight: Optional, bias: Optional, mean: Optional, variance: Optional, *options: Any
) -> Tensor:
    training, _momentum, eps, _for_cudnn = options
    if training or mean is None or variance is None:
        mean, variance = normalization.batch_moments(x)
    return normalization.batch_norm(x, mean, variance, weight, bias, eps)


@rule(aten._native_batch_norm_legit_no_training.default)
def batch_norm_no_training(
    x: Tensor, weight: Optional, bias: Optional, mean: Tensor, variance: Tensor, *options: Any
) -> list[Tensor]:
    _momentum, eps = options
    saved = [mean, normalization.inverse_deviation(variance, eps)]
    if 0 in result_shape(1):
        saved = [ops.empty([0], x.dtype)] * 2
    return [normalization.batch_norm(x, mean, variance, weight, bias, eps), *saved]
