"""Softmax and normalizations. Statistics are at least f32, whatever `stash_type` allows."""

from flowir.frontends import ops
from flowir.frontends.onnx.registry import Node, chosen, rule
from flowir.frontends.onnx.values import element_type
from flowir.frontends.ops import Tensor, normalization

_FLOAT = 1


def _axes_from(axis: int, x: Tensor) -> range:
    return range(ops.axis_of(axis, x.rank), x.rank)


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    return x.to(ops.F64) if element_type(stash_type) is ops.F64 else x


@rule("Softmax", "LogSoftmax")
def softmax(x: Tensor, *, node: Node, axis: int | None = None) -> Tensor:
    operation = normalization.softmax if node.op == "Softmax" else normalization.log_softmax
    if node.opset < 13:
        return operation(x, _axes_from(1 if axis is None else axis, x))
    return operation(x, [-1 if axis is None else axis])


@rule("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> list[Tensor]:
    wide, axes = _stashed(x, stash_type), _axes_from(axis, x)
    y, *statistics = normalization.layer_norm(wide, axes, scale, bias, epsilon)
    return [y.to(x.dtype), *(each.to(element_type(stash_type)) for each in statistics)]


@rule("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _FLOAT
) -> Tensor:
    wide, axes = _stashed(x, stash_type), _axes_from(axis, x)
    return normalization.rms_norm(wide, axes, scale, epsilon, scale.dtype)[0]


@rule("GroupNormalization")
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    node: Node,
    epsilon: float = 1e-5,
    num_groups: int,
    stash_type: int = _FLOAT,
) -> Tensor:
    if node.opset < 21 and x.rank > 1 and ops.same_size(scale.count, num_groups):
        by_group = [num_groups, ops.size_div(x.shape[1], num_groups)]
        scale, bias = (ops.expand(ops.unsqueeze(each, 1), by_group) for each in (scale, bias))
    wide = _stashed(x, stash_type)
    return normalization.group_norm(wide, num_groups, scale, bias, epsilon)[0].to(x.dtype)


@rule("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return normalization.group_norm(x, normalization.channels_of(x), scale, bias, epsilon)[0]


@rule("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Tensor]:
    if x.rank == 1 or not spatial:
        rows = ops.reshape(x, [x.shape[0], ops.reduced_count(x, range(1, x.rank))])
    else:
        rows = x
    used = normalization.batch_moments(rows) if training_mode else (mean, variance)
    y = ops.reshape(normalization.batch_norm(rows, *used, scale, bias, epsilon), x.shape)
    running = [
        ops.elementwise(lambda a, b: (b * (1 - momentum) + a * momentum).to(a.dtype), old, new)
        for old, new in zip((mean, variance), used)
        if training_mode
    ]
    return [y, *running]


@rule("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = normalization.p_norm(x, [axis], chosen("p", p, {1: 1, 2: 2}))
    return ops.elementwise(lambda a, n: ops.where(ops.equal(n, 0), 0, a / n).to(x.dtype), x, norm)


@rule("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Tensor, *, axes: tuple[int, ...] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    mean, variance = normalization.moments(x, axes or range(x.rank))
    return ops.elementwise(
        lambda a, mean, spread: ((a - mean) / spread).to(x.dtype),
        *(x, mean, ops.sqrt(variance) + epsilon),
    )


@rule("LRN")
def lrn(
    x: Tensor, *, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0, size: int
) -> Tensor:
    return normalization.local_response_norm(x, size, alpha, beta, bias)
