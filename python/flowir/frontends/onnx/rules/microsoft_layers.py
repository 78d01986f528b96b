"""The norms, embeddings and convolutions that ONNX Runtime's optimizers fuse."""

from typing import Any

import onnx

from flowir.frontends import ops
from flowir.frontends.onnx.registry import MICROSOFT, apply, chosen, rule
from flowir.frontends.onnx.values import element_type
from flowir.frontends.ops import Tensor, Unsupported
from flowir.frontends.ops.normalization import layer_norm, rms_norm

_EPSILON = 1e-12
_PARAMETERS = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid"], ()),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


def _sum(*terms: Tensor | None) -> Tensor:
    return apply("Sum", *(term for term in terms if term is not None))


# ONNX Runtime writes this one into the default domain.
@rule("SimplifiedLayerNormalization")
@rule("SimplifiedLayerNormalization", domain=MICROSOFT)
def simplified_layer_norm(
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = onnx.TensorProto.FLOAT,
) -> tuple[Tensor, Tensor]:
    stash, axes = element_type(stash_type), range(ops.axis_of(axis, x.rank), x.rank)
    y, factor = rms_norm(
        x.to(ops.F64) if stash is ops.F64 else x, axes, scale, epsilon, scale.dtype
    )
    return y, factor.to(stash)


@rule("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
) -> tuple[Tensor, ...]:
    total = _sum(x, bias, skip)
    return *layer_norm(total, [-1], gamma, beta, epsilon), total


@rule("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_norm(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = _EPSILON
) -> tuple[Tensor | None, ...]:
    total = _sum(x, bias, skip)
    y, factor = rms_norm(total, [-1], gamma, epsilon)
    return y, None, factor, total


@rule("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    ids: Tensor,
    segments: Tensor | None,
    words: Tensor,
    places: Tensor,
    kinds: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    """`mask_index_type` only tells whether the second result is there."""
    if ids.rank != 2 or (segments is None) != (kinds is None):
        raise Unsupported("it needs a matrix of ids, and segment ids only with their table")
    positions = ops.iota(ids.shape[1:], 0, ops.I64) if positions is None else positions
    pairs = (words, ids), (places, positions), (kinds, segments)
    total = _sum(
        *(ops.take(t, i, 0, wrap=False) for t, i in pairs if t is not None and i is not None)
    )
    lengths = ops.full(ids.shape[:1], 0, ops.I32)
    if mask is not None:
        lengths = ops.reduce_sum(ops.equal(mask, 1), [1], dtype=ops.I32)
    return layer_norm(total, [-1], gamma, beta, epsilon)[0], lengths, total


@rule("BiasAdd", domain=MICROSOFT)
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return _sum(x, bias, skip)


@rule("GemmFastGelu", domain=MICROSOFT)
def gemm_fast_gelu(x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.gelu_tanh(apply("Gemm", x, w, bias))


@rule("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    total, half = x + bias, ops.size_div(x.shape[-1], 2)
    values, gates = (ops.narrow(total, -1, start, half) for start in (0, half))
    return ops.elementwise(lambda value, gate: value * ops.gelu(gate), values, gates)


@rule("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    skip: Tensor | None = None,
    *,
    activation: str | None = None,
    activation_params: list[float] | None = None,
    auto_pad: str | None = None,
    dilations: list[int] | None = None,
    group: int | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    windows: Any = dict(auto_pad=auto_pad, dilations=dilations, pads=pads, strides=strides)
    y = apply("Conv", x, w, bias, group=group, kernel_shape=kernel_shape, **windows)
    y = y if skip is None else y + skip
    if activation is None:
        return y
    names, given = chosen("activation", activation, _PARAMETERS), activation_params or []
    if len(given) != len(names):
        raise Unsupported(f"{activation} takes {len(names)} parameters")
    parameters: Any = dict(zip(names, given))
    return apply(activation, y, **parameters)
