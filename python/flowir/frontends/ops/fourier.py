"""Discrete Fourier transforms along the last axis, as matrix products.

A length with small factors is split by the method of Cooley and Tukey. Any other takes time that
grows with its square.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flowir.frontends import ops
from flowir.frontends.ops import DType, Scalar, Size, Tensor
from flowir.frontends.ops.windows import Window, fold_taps, unfold

_LONGEST_UNSPLIT = 64
_LONGEST_MATRIX = 1024


class Signal(NamedTuple):
    real: Tensor
    imaginary: Tensor | None = None

    def each(self, operation: Callable[[Tensor], Tensor]) -> "Signal":
        return Signal(*(operation(part) for part in self if part is not None))


def frequencies(length: Size, onesided: bool) -> Size:
    """One side leaves out those that mirror others, for a real signal."""
    return ops.size_div(length, 2) + 1 if onesided else length


def resized(x: Tensor, length: Size) -> Tensor:
    """`x` with its last axis cut or padded with zeros."""
    return ops.pad(x, [0] * x.rank, [*[0] * (x.rank - 1), length - x.shape[-1]])


def transform(x: Signal, inverse: bool = False, count: Size | None = None) -> tuple[Tensor, Tensor]:
    """The first `count` frequencies, or all. They are not scaled, and not rounded to 16 bits."""
    length, dtype = x.real.shape[-1], ops.computed_in(x.real.dtype)
    ops.require_at_most(1, length, "a Fourier transform needs at least one point")
    x = x.each(lambda part: part.to(dtype))
    count, turn = length if count is None else count, math.tau if inverse else -math.tau
    if not isinstance(length, int) or not isinstance(count, int):
        return _summed(x, count, turn, dtype)
    divisors = [
        n for n in range(2, min(math.isqrt(length), _LONGEST_UNSPLIT) + 1) if length % n == 0
    ]
    if length > _LONGEST_UNSPLIT and divisors:
        real, imaginary = _split(x, divisors[-1], length // divisors[-1], inverse)
        return resized(real, count), resized(imaginary, count)
    if length > _LONGEST_MATRIX:
        return _summed(x, count, turn, dtype)
    cosines, sines = _roots(length, count, length, turn, dtype)
    real, imaginary = ops.matmul(x.real, cosines), ops.matmul(x.real, sines)
    if x.imaginary is None:
        return real, imaginary
    return real - ops.matmul(x.imaginary, sines), imaginary + ops.matmul(x.imaginary, cosines)


def _roots(rows: int, columns: int, length: int, turn: float, dtype: DType) -> list[Tensor]:
    angles = np.outer(np.arange(rows), np.arange(columns)) % length * (turn / length)
    # Exact zeros keep what must be real from getting an imaginary part.
    tables = [np.where(abs(t) < 1e-15, 0, t) for t in (np.cos(angles), np.sin(angles))]
    return [ops.constant(table.astype(dtype.dtype)) for table in tables]


def _split(x: Signal, short: int, long: int, inverse: bool) -> tuple[Tensor, Tensor]:
    """Transform the columns of a `short x long` matrix, turn each element, then the rows."""
    batch = x.real.shape[:-1]

    def swapped(part: Tensor) -> Tensor:
        return ops.move_axis(part, -1, -2)

    a, b = transform(
        x.each(lambda part: swapped(ops.reshape(part, [*batch, short, long]))), inverse
    )
    cosines, sines = _roots(long, short, short * long, math.tau * (1 if inverse else -1), a.dtype)
    rows = Signal(swapped(a * cosines - b * sines), swapped(a * sines + b * cosines))
    real, imaginary = (
        ops.reshape(swapped(part), x.real.shape) for part in transform(rows, inverse)
    )
    return real, imaginary


def _summed(x: Signal, count: Size, turn: float, dtype: DType) -> tuple[Tensor, Tensor]:
    """With a table of the roots of unity, where a matrix of them would be too large."""
    *batch, length = x.real.shape
    angles = ops.generate([length], lambda n: n.to(ops.F64) * turn / length)
    cosines, sines = ops.cos(angles).to(dtype), ops.sin(angles).to(dtype)

    def step(at: list[Scalar], taps: list[Scalar], *elements: Scalar) -> list[Scalar]:
        *parts, real, imaginary = elements
        root = ops.fmod(at[-1] * taps[0], length)
        cosine, sine = cosines.at(root), sines.at(root)
        real, imaginary = real + parts[0] * cosine, imaginary + parts[0] * sine
        if x.imaginary is None:
            return [real, imaginary]
        return [real - parts[1] * sine, imaginary + parts[1] * cosine]

    loops = (*range(len(batch)), len(batch) + 1)
    zeros = [ops.full([*batch, count], 0, dtype) for _ in range(2)]
    real, imaginary = fold_taps(zeros, [length], step, [(p, loops) for p in x if p is not None])
    return real, imaginary


def inverse_of_half(x: Signal, length: Size) -> Tensor:
    """The real signal of `length` whose first frequencies are `x`. It is not scaled."""
    half, dtype = frequencies(length, True), ops.computed_in(x.real.dtype)

    # The missing frequencies are conjugates, which add the same to the real part.
    def share(frequency: Scalar) -> Scalar:
        is_own_twin = ops.equal(frequency, 0) | ops.equal(frequency * 2, length)
        return ops.where(is_own_twin, 1, ops.scalar(2, dtype))

    shares = ops.generate([half], share)
    whole = x.each(lambda part: resized(resized(part, half) * shares, length))
    return transform(whole, inverse=True)[0]


def short_time(
    x: Signal, length: Size, hop: Size, window: Tensor | None, onesided: bool
) -> tuple[Tensor, Tensor]:
    """The spectra of frames that start `hop` apart, as `... x frames x frequencies`."""
    *batch, samples = x.real.shape
    ops.require_at_most(1, hop, "the step between frames must be positive")
    ops.require_at_most(length, samples, "the signal is shorter than a frame")

    def frames(part: Tensor) -> Tensor:
        if isinstance(hop, int):
            cut = ops.move_axis(unfold(part, [Window(length, hop)]), -1, -2)
        else:
            shape = [*batch, ops.size_div(samples - length, hop) + 1, length]
            cut = ops.generate(shape, lambda *at: part.at(*at[:-2], at[-2] * hop + at[-1]))
        cut = cut.to(ops.computed_in(cut.dtype))
        return cut if window is None else cut * ops.reshape(window, [length])

    return transform(x.each(frames), count=frequencies(length, onesided))
