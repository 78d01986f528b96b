"""Pools, and the inverse of the maximum's."""

from flowir.frontends import ops
from flowir.frontends.onnx.registry import Node, chosen, rule
from flowir.frontends.onnx.rules.constants import checked_shape
from flowir.frontends.onnx.rules.windows import Ints, auto_padded, given_windows
from flowir.frontends.onnx.values import Sizes
from flowir.frontends.ops import Scalar, Tensor, Unsupported, pooling
from flowir.frontends.ops.normalization import p_norm
from flowir.symbolic.polynomial import product


@rule("MaxPool")
def max_pool(
    x: Tensor,
    *,
    node: Node,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    kernel_shape: list[int],
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> Tensor | tuple[Tensor, Tensor]:
    windows = given_windows(kernel_shape, strides, dilations, pads, ceil_mode)
    windows = auto_padded(x, windows, auto_pad)
    if not node.wants(1):
        return pooling.max_pool(x, windows)
    by_columns, image = chosen("storage_order", storage_order, {0: False, 1: True}), x.shape[2:]

    def in_whole_tensor(index: Scalar) -> Scalar:
        if by_columns:
            rest, index = index, ops.scalar(0, ops.I64)
            for size in reversed(image):
                rest, index = ops.quotient(rest, size), index * size + ops.fmod(rest, size)
        plane = ops.position(0) * x.shape[1] + ops.position(1)
        return index + (plane * product(image)).to(ops.I64)

    indices = ops.elementwise(in_whole_tensor, pooling.max_pool_indices(x, windows))
    return pooling.max_pool(x, windows), indices


@rule("AveragePool")
def average_pool(
    x: Tensor,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    kernel_shape: list[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    windows = given_windows(kernel_shape, strides, dilations, pads, ceil_mode)
    return pooling.average_pool(x, auto_padded(x, windows, auto_pad), bool(count_include_pad))


def _exponent(p: int) -> int:
    if p <= 0:
        raise Unsupported(f"p must be positive, not {p}")
    return p


@rule("LpPool")
def lp_pool(
    x: Tensor,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    kernel_shape: list[int],
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    windows = given_windows(kernel_shape, strides, dilations, pads, ceil_mode)
    return pooling.lp_pool(x, auto_padded(x, windows, auto_pad), _exponent(p))


@rule("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return ops.mean(x, range(2, x.rank), keepdims=True)


@rule("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return ops.reduce_max(x, range(2, x.rank), keepdims=True)


@rule("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return p_norm(x, range(2, x.rank), _exponent(p)).to(x.dtype)


@rule("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Sizes | None = None,
    *,
    kernel_shape: list[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    windows = auto_padded(x, given_windows(kernel_shape, strides, None, pads), "NOTSET")
    image = [(n - 1) * w.stride + w.taps - w.before - w.after for w, n in zip(windows, x.shape[2:])]
    shape = checked_shape(output_shape or [*x.shape[:2], *image])
    zeros = ops.full([product(shape)], 0, x.dtype)
    return ops.reshape(ops.scatter(zeros, {0: indices}, x, wrap=False), shape)
