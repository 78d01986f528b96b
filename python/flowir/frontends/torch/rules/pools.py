"""Pools and their gradients. Each rule is told how many axes it pools."""

from functools import partial
from typing import Any

from flowir.frontends import ops
from flowir.frontends.ops import Tensor, pooling
from flowir.frontends.ops.windows import Window
from flowir.frontends.torch.registry import aten, rule
from flowir.frontends.torch.rules.convolutions import Ints, for_each_axis, windows_of


def _windows(
    rank: int, taps: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> list[Window]:
    return windows_of(for_each_axis(taps, rank), stride or taps, padding, dilation, ceil_mode)


def max_pool(rank: int, x: Tensor, *options: Any) -> Tensor:
    return pooling.max_pool(x, _windows(rank, *options))


def max_pool_with_indices(rank: int, x: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    windows = _windows(rank, *options)
    return pooling.max_pool(x, windows), pooling.max_pool_indices(x, windows)


def max_pool_backward(rank: int, gradient: Tensor, x: Tensor, *options: Any) -> Tensor:
    """The last of the options is where the maxima were."""
    return pooling.unpool(gradient, options[-1], x.shape[-rank:], ops.add)


def max_unpool(rank: int, x: Tensor, indices: Tensor, sizes: Ints, *_checked: Ints) -> Tensor:
    return pooling.unpool(x, indices, for_each_axis(sizes, rank))


def _averaging(
    rank: int, taps: Ints, stride: Ints, padding: Ints, ceil_mode: bool, *counting: Any
) -> tuple[Any, ...]:
    return _windows(rank, taps, stride, padding, 1, ceil_mode), *counting


def avg_pool(rank: int, x: Tensor, *options: Any) -> Tensor:
    return pooling.average_pool(x, *_averaging(rank, *options))


def avg_pool_backward(rank: int, gradient: Tensor, x: Tensor, *options: Any) -> Tensor:
    return pooling.average_pool_gradient(gradient, x.shape, *_averaging(rank, *options))


def adaptive_avg_pool(rank: int, x: Tensor, counts: Ints) -> Tensor:
    return pooling.adaptive_average_pool(x, for_each_axis(counts, rank))


def adaptive_avg_pool_backward(rank: int, gradient: Tensor, x: Tensor) -> Tensor:
    return pooling.adaptive_average_pool_gradient(gradient, x.shape[-rank:])


def adaptive_max_pool(rank: int, x: Tensor, counts: Ints) -> tuple[Tensor, Tensor]:
    return pooling.adaptive_max_pool(x, for_each_axis(counts, rank))


def fractional_max_pool(
    rank: int, x: Tensor, taps: Ints, counts: Ints, samples: Tensor
) -> tuple[Tensor, Tensor]:
    samples = ops.narrow(samples, 0, 0, x.shape[0] if x.rank == rank + 2 else 1)
    samples = ops.reshape(samples, [*x.shape[:-rank], rank])
    # For two axes, PyTorch has the last one's sample first.
    by_axis = [ops.select(samples, -1, axis) for axis in ((1, 0) if rank == 2 else range(rank))]
    taps, counts = for_each_axis(taps, rank), for_each_axis(counts, rank)
    return pooling.fractional_max_pool(x, taps, counts, by_axis)


_RULES: dict[str, Any] = {
    "max_pool{}d": max_pool,
    "max_pool{}d_with_indices": max_pool_with_indices,
    "max_pool{}d_with_indices_backward": max_pool_backward,
    "max_unpool{}d": max_unpool,
    "avg_pool{}d": avg_pool,
    "avg_pool{}d_backward": avg_pool_backward,
    "adaptive_avg_pool{}d": adaptive_avg_pool,
    "_adaptive_avg_pool{}d": adaptive_avg_pool,
    "_adaptive_avg_pool{}d_backward": adaptive_avg_pool_backward,
    "adaptive_max_pool{}d": adaptive_max_pool,
    "adaptive_max_pool{}d_backward": max_pool_backward,
    "fractional_max_pool{}d": fractional_max_pool,
    "fractional_max_pool{}d_backward": max_pool_backward,
}

for _name, _rule in _RULES.items():
    for _rank in (1, 2, 3):
        if hasattr(aten, _name.format(_rank)):  # Most gradients have no form for one axis.
            rule(getattr(aten, _name.format(_rank)).default)(partial(_rule, _rank))
