"""Softmax and norms. Each is reductions of the same rows, which fusion makes one kernel."""

import math
from collections.abc import Sequence

from flowir.frontends import ops
from flowir.frontends.ops import DType, Scalar, Tensor
from flowir.frontends.ops.pooling import average_pool
from flowir.frontends.ops.windows import Window

Epsilon = float | Scalar


def _wide(x: Tensor) -> Tensor:
    return x.to(ops.computed_in(ops.floating(x.dtype)))


def softmax(
    x: Tensor, axes: Sequence[int], dtype: DType | None = None, zero_masked_rows: bool = False
) -> Tensor:
    """A row of nothing but -inf gives NaN, or zeros with `zero_masked_rows`."""
    wide = _wide(x)
    peak = ops.reduce_max(wide, axes, keepdims=True)
    powers = ops.exp(wide - peak)
    weights = powers / ops.reduce_sum(powers, axes, keepdims=True)
    if zero_masked_rows:
        weights = ops.elementwise(
            lambda weight, top: ops.where(ops.equal(top, -math.inf), 0, weight), weights, peak
        )
    return weights.to(dtype or x.dtype)


def log_softmax(x: Tensor, axes: Sequence[int], dtype: DType | None = None) -> Tensor:
    wide = _wide(x)
    shifted = wide - ops.reduce_max(wide, axes, keepdims=True)
    total = ops.reduce_sum(ops.exp(shifted), axes, keepdims=True)
    return (shifted - ops.log(total)).to(dtype or x.dtype)


def log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    """It keeps the axes, and is not rounded."""
    wide = _wide(x)
    peak = ops.reduce_max(wide, axes, keepdims=True)
    peak = ops.elementwise(lambda top: ops.where(ops.is_inf(top), 0, top), peak)
    return ops.log(ops.reduce_sum(ops.exp(wide - peak), axes, keepdims=True)) + peak


def p_norm(x: Tensor, axes: Sequence[int], p: int) -> Tensor:
    """It keeps the axes, and is not rounded."""
    total = ops.reduce_sum(ops.power(ops.absolute(_wide(x)), p), axes, keepdims=True)
    return ops.sqrt(total) if p == 2 else ops.power(total, 1 / p)


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance, in two passes. They keep the axes, and are not rounded."""
    wide = _wide(x)
    mean = ops.mean(wide, axes, keepdims=True)
    squares = ops.elementwise(lambda value, center: ops.power(value - center, 2), wide, mean)
    return mean, ops.mean(squares, axes, keepdims=True)


def _rescaled(
    x: Tensor,
    mean: Tensor | None,
    factor: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    dtype: DType | None = None,
) -> Tensor:
    """`(x - mean) * factor * weight + bias`."""

    def element(
        value: Scalar,
        mean: Scalar | None,
        factor: Scalar,
        weight: Scalar | None,
        bias: Scalar | None,
    ) -> Scalar:
        value = (value if mean is None else value - mean) * factor
        value = value if weight is None else value * weight
        return (value if bias is None else value + bias).to(dtype or x.dtype)

    return ops.elementwise(element, x, mean, factor, weight, bias)


def inverse_deviation(variance: Tensor, epsilon: Epsilon) -> Tensor:
    return ops.elementwise(lambda value: 1 / ops.sqrt(value + epsilon), _wide(variance))


def layer_norm(
    x: Tensor, axes: Sequence[int], weight: Tensor | None, bias: Tensor | None, epsilon: Epsilon
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean and the inverse deviation. `weight` and `bias` broadcast to `x`."""
    mean, variance = moments(x, axes)
    factor = inverse_deviation(variance, epsilon)
    return _rescaled(x, mean, factor, weight, bias), mean, factor


def rms_norm(
    x: Tensor,
    axes: Sequence[int],
    weight: Tensor | None,
    epsilon: Epsilon,
    dtype: DType | None = None,
) -> tuple[Tensor, Tensor]:
    """The result, and the inverse of the root mean square."""
    factor = inverse_deviation(ops.mean(ops.power(_wide(x), 2), axes, keepdims=True), epsilon)
    return _rescaled(x, None, factor, weight, None, dtype), factor


def channels_of(x: Tensor) -> ops.Size:
    if x.rank < 2:
        raise ops.Unsupported("its input has no axis of channels")
    return x.shape[1]


def along_channels(values: Tensor, x: Tensor) -> Tensor:
    """A value for each channel of `x`, in a shape that broadcasts to it."""
    return ops.reshape(values, [channels_of(x), *[1] * (x.rank - 2)])


def group_norm(
    x: Tensor, groups: ops.Size, weight: Tensor | None, bias: Tensor | None, epsilon: Epsilon
) -> tuple[Tensor, Tensor, Tensor]:
    """As `layer_norm`, with a weight and a bias for each channel. Statistics are batch x groups."""
    channels, batch, image = channels_of(x), x.shape[0], x.shape[2:]
    ops.require_equal(ops.size_mod(channels, groups), 0, "the groups must divide the channels")
    split = (
        [groups] if ops.same_size(groups, channels) else [groups, ops.size_div(channels, groups)]
    )
    weight, bias = (
        None if each is None else ops.reshape(each, [*split, *[1] * len(image)])
        for each in (weight, bias)
    )
    grouped = ops.reshape(x, [batch, *split, *image])
    result, mean, factor = layer_norm(grouped, range(2, grouped.rank), weight, bias, epsilon)
    rows = [batch, groups]
    return ops.reshape(result, x.shape), ops.reshape(mean, rows), ops.reshape(factor, rows)


def batch_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance of each channel."""
    mean, variance = moments(x, [0, *range(2, x.rank)])
    return ops.reshape(mean, [x.shape[1]]), ops.reshape(variance, [x.shape[1]])


def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: Epsilon,
) -> Tensor:
    """All but `x` have an element for each channel."""
    factor = inverse_deviation(variance, epsilon)
    factor = along_channels(factor if weight is None else factor * weight, x)
    bias = None if bias is None else along_channels(bias, x)
    return _rescaled(x, along_channels(_wide(mean), x), factor, None, bias)


def local_response_norm(x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    """Divide by `(bias + alpha * m) ** beta`, for the mean square `m` of `size` channels around."""
    channels_of(x)
    across = Window(size, before=(size - 1) // 2, after=size // 2)
    means = average_pool(ops.power(_wide(x), 2), [across, *[Window(1)] * (x.rank - 2)], True)
    return ops.elementwise(
        lambda value, mean: (value / ops.power(mean * alpha + bias, beta)).to(x.dtype), x, means
    )
