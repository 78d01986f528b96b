"""Philox 4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".

An element's bits are a function of the seed, the op, the trips of the loops around it, and its
position. So they do not depend on threads, on fusion or on the target.
"""

import math
from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith

from flowir.frontends import ops
from flowir.frontends.ops import U32, U64, DType, Scalar, Size, Tensor
from flowir.frontends.ops.context import current

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_PRECISION = {ops.BF16: 8, ops.F16: 11, ops.F32: 24, ops.F64: 53}

Parameter = Tensor | Scalar | ops.Number


def _high_bits(x: Scalar, dropped: int) -> Scalar:
    return Scalar(arith.shrui(x.value, ops.scalar(dropped, x.dtype).value), x.dtype)


def _halves(x: Scalar) -> list[Scalar]:
    return [x.to(U32), _high_bits(x.to(U64), 32).to(U32)]


def _joined(low: Scalar, high: Scalar) -> Scalar:
    return high.to(U64) * 2**32 | low.to(U64)


def philox(counter: Sequence[Scalar], key: Sequence[Scalar]) -> list[Scalar]:
    """Four random words from a counter of four and a key of two. All are 32 bits, unsigned."""
    for _ in range(_ROUNDS):
        low_0, high_0 = _halves(counter[0].to(U64) * _MULTIPLIERS[0])
        low_1, high_1 = _halves(counter[2].to(U64) * _MULTIPLIERS[1])
        counter = [high_1 ^ counter[1] ^ key[0], low_1, high_0 ^ counter[3] ^ key[1], low_0]
        key = [word + step for word, step in zip(key, _KEY_STEPS)]
    return list(counter)


def _trips() -> list[Scalar]:
    """The number of the trip that each loop around the insertion point is on."""
    trips, op = [], ir.InsertionPoint.current.block.owner.operation
    while op.name != "func.func":
        if op.name == "scf.for":
            trips.append(Scalar(op.opview.induction_variable, ops.INDEX))
        elif op.name == "scf.while":
            raise ops.Unsupported("random numbers in a loop that does not count its trips")
        op = op.parent
    return trips


def _draw(
    shape: Sequence[Size], seed: int | None, element: Callable[..., Scalar], *parameters: Parameter
) -> Tensor:
    """The tensor of `element(words, *parameters)`. `seed` replaces that of the call."""
    key = _halves(ops.seed() if seed is None else ops.scalar(seed, U64))
    stream = ops.scalar(next(current().random_streams), U32)
    for trip in _trips():
        key = philox([*_halves(trip), stream, ops.scalar(1, U32)], key)[:2]
    tensors = [each for each in parameters if isinstance(each, Tensor)]

    def body(*elements: Scalar) -> Scalar:
        flat, given = ops.scalar(0, ops.INDEX), iter(elements)
        for axis, size in enumerate(shape):
            flat = flat * size + ops.position(axis)
        words = philox([*_halves(flat), stream, ops.scalar(0, U32)], key)
        return element(words, *(next(given) if isinstance(p, Tensor) else p for p in parameters))

    return ops.compute(shape, [ops.broadcast_operand(each, shape) for each in tensors], body)


def _unit(words: Sequence[Scalar], dtype: DType) -> Scalar:
    """From 0 to just below 1, in steps that `dtype` holds exactly."""
    bits = _PRECISION[dtype]
    if dtype is ops.F64:
        whole = _high_bits(_joined(*words[:2]), 64 - bits).to(ops.I64)
    else:
        whole = _high_bits(words[0], 32 - bits).to(ops.I32)
    return whole.to(ops.computed_in(dtype)) * 2.0**-bits


def _float_type(dtype: DType) -> DType:
    if dtype.kind != "float":
        raise ops.Unsupported(f"it draws floats, not {dtype.numpy_name}")
    return ops.computed_in(dtype)


def uniform(
    shape: Sequence[Size], dtype: DType, low: float = 0, high: float = 1, seed: int | None = None
) -> Tensor:
    """From `low` to just below `high`."""
    _float_type(dtype)

    def element(words: Sequence[Scalar]) -> Scalar:
        value = (_unit(words, dtype) * (high - low) + low).to(dtype)
        return ops.where(ops.equal(value, ops.scalar(high, ops.F64).to(dtype)), low, value)

    return _draw(shape, seed, element)


def normal(
    shape: Sequence[Size],
    dtype: DType,
    mean: Parameter = 0,
    deviation: Parameter = 1,
    seed: int | None = None,
) -> Tensor:
    """By the method of Box and Muller."""
    wide = _float_type(dtype)

    def element(words: Sequence[Scalar], mean: Scalar, deviation: Scalar) -> Scalar:
        radius = ops.sqrt(-2 * ops.log(1 - _unit(words, wide)))
        angle = _unit(words[2:], wide) * math.tau
        return (radius * ops.cos(angle) * deviation + mean).to(dtype)

    return _draw(shape, seed, element, mean, deviation)


def exponential(shape: Sequence[Size], dtype: DType, seed: int | None = None) -> Tensor:
    """With mean 1. It is never 0."""
    wide = _float_type(dtype)

    def element(words: Sequence[Scalar]) -> Scalar:
        unit = ops.maximum(_unit(words, wide), 2.0 ** -(_PRECISION[wide] + 1))
        return (-ops.log(unit)).to(dtype)

    return _draw(shape, seed, element)


def bernoulli(shape: Sequence[Size], chance: Parameter, seed: int | None = None) -> Tensor:
    """True with the probability `chance`."""
    return _draw(shape, seed, lambda words, p: _unit(words, ops.F32) < p, chance)


def integers(shape: Sequence[Size], low: Size, high: Size, seed: int | None = None) -> Tensor:
    """From `low` to `high - 1`, as 64-bit integers."""
    ops.require_at_most(low + 1, high, "there is no integer in the range to draw from")

    def element(words: Sequence[Scalar]) -> Scalar:
        return ops.fmod(_joined(*words[:2]), high - low).to(ops.I64) + low

    return _draw(shape, seed, element)


def permutation(count: Size) -> Tensor:
    return ops.sort(_draw([count], None, lambda words: _joined(*words[:2])), 0)[1]


def dropout(x: Tensor, ratio: float | Scalar, seed: int | None = None) -> tuple[Tensor, Tensor]:
    """`x` with that share of its elements zeroed and the rest scaled up, and which are kept."""
    chance = 1 - ops.scalar(ratio, ops.computed_in(x.dtype))
    kept, gain = bernoulli(x.shape, chance, seed), ops.where(chance > 0, 1 / chance, 0)
    scaled = ops.elementwise(lambda a, keep: (a * ops.where(keep, gain, 0)).to(x.dtype), x, kept)
    return scaled, kept


def multinomial(weights: Tensor, count: Size, replace: bool, seed: int | None = None) -> Tensor:
    """`count` positions along the last axis, each as likely as its weight."""
    weights = weights.to(ops.computed_in(weights.dtype))
    totals = ops.reduce_sum(weights, [-1], keepdims=True)

    def checked(weight: Scalar, total: Scalar) -> Scalar:
        ops.check((weight >= 0) & (total < math.inf), "a probability is negative or not finite")
        ops.check(total > 0, "all the probabilities of a row are zero")
        return weight

    weights = ops.elementwise(checked, weights, totals)
    # Of clocks that ring after exponential times, each is first as often as its rate says.
    if not replace:
        return ops.topk(weights / exponential(weights.shape, weights.dtype, seed), count, -1)[1]
    times = exponential([*weights.shape[:-1], count, weights.shape[-1]], weights.dtype, seed)
    return ops.arg_extreme(ops.unsqueeze(weights, -2) / times, -1, largest=True)[1]
