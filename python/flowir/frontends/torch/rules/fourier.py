"""Fourier transforms. PyTorch decomposes all of `torch.fft` into three."""

from typing import Any

from flowir.frontends import ops
from flowir.frontends.ops import Complex, Size, Tensor, fourier
from flowir.frontends.ops.fourier import Signal
from flowir.frontends.ops.windows import Window, overlap_add
from flowir.frontends.torch.registry import aten, complex_rule, rule
from flowir.symbolic.polynomial import product

_BY_ROOT, _BY_LENGTH = 1, 2


def _signal(x: Tensor | Complex) -> Signal:
    return Signal(x.real, x.imag) if isinstance(x, Complex) else Signal(x)


def _along(x: Signal, axis: int, inverse: bool, count: Size | None = None) -> Signal:
    parts = fourier.transform(x.each(lambda part: ops.move_axis(part, axis, -1)), inverse, count)
    return Signal(*(ops.move_axis(part, -1, axis) for part in parts))


def _normalized(x: Tensor, normalization: int, length: Size) -> Tensor:
    if normalization == _BY_ROOT:
        return ops.elementwise(lambda x: x / ops.sqrt(ops.scalar(length, x.dtype)), x)
    return x / length if normalization == _BY_LENGTH else x


def _complex(x: Signal, normalization: int, length: Size) -> Complex:
    whole = Complex.of(x.real) if x.imaginary is None else Complex(x.real, x.imaginary)
    return whole.each(lambda part: _normalized(part, normalization, length))


@complex_rule(aten._fft_c2c.default)
def complex_to_complex(x: Complex, axes: list[int], normalization: int, forward: bool) -> Complex:
    signal = _signal(x)
    for axis in axes:
        signal = _along(signal, axis, not forward)
    return _complex(signal, normalization, product(x.shape[axis] for axis in axes))


@complex_rule(aten._fft_r2c.default)
def real_to_complex(x: Tensor, axes: list[int], normalization: int, onesided: bool) -> Complex:
    signal = _along(Signal(x), axes[-1], False, fourier.frequencies(x.shape[axes[-1]], onesided))
    for axis in axes[:-1]:
        signal = _along(signal, axis, False)
    return _complex(signal, normalization, product(x.shape[axis] for axis in axes))


@complex_rule(aten._fft_c2r.default)
def complex_to_real(x: Complex, axes: list[int], normalization: int, length: Size) -> Tensor:
    signal = _signal(x)
    for axis in axes[:-1]:
        signal = _along(signal, axis, True)
    rows = fourier.inverse_of_half(signal.each(lambda p: ops.move_axis(p, axes[-1], -1)), length)
    y = ops.move_axis(rows, -1, axes[-1])
    return _normalized(y, normalization, product(y.shape[axis] for axis in axes))


def _frame_window(window: Tensor | None, width: int | None, length: int, like: Tensor) -> Tensor:
    """In the middle of a frame of `length`."""
    window = ops.full([width or length], 1, like.dtype) if window is None else window
    slack = length - window.count
    return ops.pad(window, [ops.size_div(slack, 2)], [ops.size_div(slack + 1, 2)])


@rule(aten.stft.default)
@complex_rule(aten.stft.default)
def stft(x: Tensor | Complex, length: int, hop: int | None, *options: Any) -> Any:
    width, window, normalized, onesided, returns_complex, aligns_to_window = options
    if isinstance(window, Complex) or aligns_to_window:
        return NotImplemented
    signal = _signal(x)
    window = _frame_window(window, width, length, signal.real)
    onesided = isinstance(x, Tensor) if onesided is None else onesided
    parts = fourier.short_time(signal, length, hop or length // 4, window, onesided)
    spectra = Signal(*(ops.move_axis(part, -1, -2) for part in parts))
    result = _complex(spectra, _BY_ROOT if normalized else 0, length)
    as_pairs = isinstance(x, Tensor) if returns_complex is None else not returns_complex
    return result.pairs() if as_pairs else result


@complex_rule(aten.istft)
def istft(x: Complex, length: int, hop: int | None, width: int | None, *options: Any) -> Any:
    window, center, normalized, onesided, wanted, returns_complex = options
    if isinstance(window, Complex) or returns_complex:
        raise ops.Unsupported("only a real signal with a real window is rebuilt")
    window = _frame_window(window, width, length, x.real)
    spectra = _signal(x).each(lambda part: ops.move_axis(part, -1, -2))
    frames = fourier.inverse_of_half(spectra, length)
    frames = _normalized(frames, _BY_ROOT if normalized else _BY_LENGTH, length) * window
    sliding, start = Window(length, hop or length // 4), length // 2 if center else 0
    covered = (x.shape[-1] - 1) * sliding.stride + length
    count = covered - 2 * start if wanted is None else wanted

    def added(frames: Tensor) -> Tensor:
        total = overlap_add(ops.move_axis(frames, -1, -2), [sliding], [covered])
        return ops.narrow(total, -1, start, ops.size_min(count, covered - start))

    def checked(weight: ops.Scalar) -> ops.Scalar:
        ops.check(ops.absolute(weight) >= 1e-11, "the windows of an istft leave a gap")
        return weight

    weights = ops.elementwise(checked, added(ops.expand(window * window, frames.shape[-2:])))
    return fourier.resized(added(frames) / weights, count)
