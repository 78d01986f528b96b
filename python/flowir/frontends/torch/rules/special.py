"""The few special functions that models use. They are computed in f64."""

import math
from collections.abc import Sequence

from flowir.frontends import ops
from flowir.frontends.ops import Scalar
from flowir.frontends.torch.registry import named, rule
from flowir.frontends.torch.rules.elementwise import promoting

_WINITZKI = 0.147
_STIRLING = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360]
_STIRLING_FROM = 10
_BESSEL_SERIES_UP_TO = 20


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    total = ops.scalar(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _inverse_erf(signed: Scalar) -> Scalar:
    """Winitzki's estimate, improved by Halley's method."""
    y = ops.absolute(signed)
    w = -ops.log1p(-y * y)
    t = 2 / (math.pi * _WINITZKI) - w / 2
    x = ops.sqrt(ops.relu(ops.sqrt(t * t + w / _WINITZKI) - t))
    for _ in range(3):
        error = ops.where(y < 0.5, ops.erf(x) - y, (1 - y) - ops.erfc(x))
        x = x - error / (ops.exp(-x * x) * (2 / math.sqrt(math.pi)) + x * error)
    return ops.copysign(ops.where(ops.equal(y, 1), math.inf, x), signed)


def _log_gamma(x: Scalar) -> Scalar:
    """Stirling's series at a larger argument, and Euler's reflection below a half."""
    z = ops.where(x < 0.5, 1 - x, x)
    is_small = z < _STIRLING_FROM
    skipped = ops.where(is_small, math.prod((z + n for n in range(1, _STIRLING_FROM)), start=z), 1)
    z = ops.where(is_small, z + _STIRLING_FROM, z)
    series = _polynomial(1 / (z * z), _STIRLING) / z + math.log(2 * math.pi) / 2
    found = (z - 0.5) * ops.log(z) - z + series - ops.log(skipped)
    sine = ops.absolute(ops.sin((x - ops.round_even(x)) * math.pi))
    found = ops.where(x < 0.5, math.log(math.pi) - ops.log(sine) - found, found)
    return ops.where(
        ops.is_inf(x), math.inf, ops.where(ops.equal(x, 1) | ops.equal(x, 2), 0, found)
    )


def _bessel_i0(x: Scalar) -> Scalar:
    x = ops.absolute(x)
    near = _polynomial(x * x / 4, [1 / math.factorial(k) ** 2 for k in range(36)])
    terms = [math.prod(range(1, 2 * k, 2)) ** 2 / math.factorial(k) for k in range(20)]
    far = _polynomial(1 / (8 * x), terms) * ops.exp(x) / ops.sqrt(x * (2 * math.pi))
    return ops.where(x <= _BESSEL_SERIES_UP_TO, near, far)


def _in_f64(function: ops.Operation) -> ops.Operation:
    return promoting(lambda x: function(x.to(ops.F64)).to(x.dtype))


rule(*named("erfinv erf_inv"))(_in_f64(_inverse_erf))
rule(*named("lgamma"))(_in_f64(_log_gamma))
rule(*named("i0 bessel_i0"))(_in_f64(_bessel_i0))
