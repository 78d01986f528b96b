"""Random numbers. They have PyTorch's distributions, but do not come from its generators."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

from flowir.frontends import ops
from flowir.frontends.ops import Size, Tensor, random
from flowir.frontends.ops.random import Parameter
from flowir.frontends.torch.registry import Rule, aten, rule
from flowir.frontends.torch.registry import result_dtype as dtype
from flowir.frontends.torch.registry import result_shape as shape


def _refuse_generator(generator: Any) -> None:
    if generator is not None:
        raise ops.Unsupported("a torch.Generator cannot be compiled: call with seed=")


def drawing(*operators: Any) -> Callable[[Rule], Rule]:
    """Register a rule that takes only the positional arguments."""

    def register(draw: Rule) -> Rule:
        @wraps(draw)
        def checked(*arguments: Any, generator: Any = None, dtype: Any = None) -> Any:
            _refuse_generator(generator)
            return draw(*arguments)

        return rule(*operators)(checked)

    return register


@drawing(aten.rand, aten.rand_like)
def rand(_like: Any) -> Tensor:
    return random.uniform(shape(), dtype())


@drawing(aten.uniform.default)
def uniform(_like: Tensor, low: float, high: float) -> Tensor:
    return random.uniform(shape(), dtype(), low, high)


@drawing(aten.randn, aten.randn_like)
def randn(_like: Any) -> Tensor:
    return random.normal(shape(), dtype())


@drawing(aten.normal)
def normal(mean: Parameter, deviation: Parameter, *_size: Any) -> Tensor:
    return random.normal(shape(), dtype(), mean, deviation)


@drawing(aten.normal_functional)
def normal_like(_like: Tensor, mean: float, deviation: float) -> Tensor:
    return random.normal(shape(), dtype(), mean, deviation)


@drawing(aten.log_normal.default)
def log_normal(_like: Tensor, mean: float, deviation: float) -> Tensor:
    return ops.exp(random.normal(shape(), ops.computed_in(dtype()), mean, deviation))


@drawing(aten.exponential.default)
def exponential(_like: Tensor, rate: float) -> Tensor:
    return random.exponential(shape(), ops.computed_in(dtype())) / rate


@drawing(aten.geometric.default)
def geometric(_like: Tensor, chance: float) -> Tensor:
    return ops.ceil(random.exponential(shape(), ops.F64) / -math.log1p(-chance))


@drawing(aten.cauchy.default)
def cauchy(_like: Tensor, median: float, spread: float) -> Tensor:
    return ops.tan(random.uniform(shape(), ops.F64, -math.pi / 2, math.pi / 2)) * spread + median


@drawing(aten.bernoulli)
def bernoulli(x: Tensor, chance: Parameter | None = None) -> Tensor:
    return random.bernoulli(x.shape, x if chance is None else chance)


def _integers(*bounds: Any) -> Tensor:
    """The low bound may be left out."""
    *low, high = (ops.as_size(ops.item(x)) if isinstance(x, Tensor) else x for x in bounds)
    return random.integers(shape(), low[0] if low else 0, high)


@drawing(aten.randint)
def randint(*bounds_and_shape: Any) -> Tensor:
    return _integers(*bounds_and_shape[:-1])


@drawing(aten.randint_like, aten.random)
def randint_like(x: Tensor, *bounds: Any) -> Tensor:
    if not bounds or bounds[-1] is None:
        raise ops.Unsupported("it needs an upper bound")
    return _integers(*bounds)


@drawing(aten.randperm)
def randperm(count: Size) -> Tensor:
    return random.permutation(count)


@drawing(aten.multinomial.default)
def multinomial(weights: Tensor, count: Size, replace: bool) -> Tensor:
    return random.multinomial(weights, count, replace)


@rule(aten.rrelu_with_noise_functional)
def rrelu(x: Tensor, noise: Tensor, low: float, high: float, training: bool, generator: Any) -> Any:
    """The result, and the slopes for its gradient."""
    _refuse_generator(generator)
    if not training:
        return ops.elementwise(lambda x: ops.where(x > 0, x, x * ((low + high) / 2)), x), noise
    slopes = ops.where(x <= 0, random.uniform(x.shape, x.dtype, low, high), 1)
    return x * slopes, slopes


@rule(aten.dropout)
def dropout(x: Tensor, ratio: float, training: bool) -> Tensor:
    return random.dropout(x, ratio)[0] if training and ratio != 0 else x


@rule(aten.native_dropout.default)
def native_dropout(x: Tensor, ratio: float, training: bool | None) -> tuple[Tensor, Tensor]:
    if training is False or ratio == 0:
        return x, ops.full(x.shape, True, ops.BOOL)
    return random.dropout(x, ratio)
