"""Random numbers. A node with a `seed` draws the same in every call."""

import numpy as np

from flowir.frontends import ops
from flowir.frontends.onnx.registry import Node, rule
from flowir.frontends.onnx.rules.constants import checked_shape
from flowir.frontends.onnx.values import Array, Known, Sizes, as_tensor, element_type
from flowir.frontends.ops import DType, Tensor, random
from flowir.frontends.ops.normalization import softmax

_FLOAT, _INT32 = 1, 6


def _word(seed: float | None) -> int | None:
    return None if seed is None else int(np.float64(seed).view(np.uint64))


def _like(x: Array | None, shape: Sizes, dtype: int | None) -> tuple[Sizes, DType]:
    if x is None:
        return checked_shape(shape), element_type(dtype or _FLOAT)
    return list(x.shape), x.dtype if dtype is None else element_type(dtype)


@rule("RandomUniform", "RandomUniformLike")
def random_uniform(
    like: Array | None = None,
    *,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    shape: Sizes | None = None,
) -> Tensor:
    return random.uniform(*_like(like, shape or [], dtype), low, high, _word(seed))


@rule("RandomNormal", "RandomNormalLike")
def random_normal(
    like: Array | None = None,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    shape: Sizes | None = None,
) -> Tensor:
    return random.normal(*_like(like, shape or [], dtype), mean, scale, _word(seed))


@rule("Bernoulli")
def bernoulli(chance: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    shape, type = _like(chance, [], dtype)
    return random.bernoulli(shape, chance, _word(seed)).to(type)


@rule("Multinomial")
def multinomial(
    logits: Tensor, *, dtype: int = _INT32, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    weights = softmax(logits, [-1], ops.computed_in(logits.dtype))
    (count,) = checked_shape([sample_size])
    return random.multinomial(weights, count, True, _word(seed)).to(element_type(dtype))


@rule("Dropout")
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Array | None = None,
    *,
    node: Node,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    if training_mode is None or (isinstance(training_mode, Known) and not training_mode.array):
        return x, ops.full(x.shape, 1, ops.BOOL if node.opset >= 10 else x.dtype)
    share = ops.where(
        ops.item(as_tensor(training_mode)), 0.5 if ratio is None else ops.item(ratio), 0
    )
    ops.check((share >= 0) & (share < 1), "the ratio of a dropout must be from 0 to below 1")
    return random.dropout(x, share, seed)
