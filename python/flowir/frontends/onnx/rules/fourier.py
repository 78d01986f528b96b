"""Fourier transforms. The last axis of a tensor has its real part, and its imaginary one if any."""

from flowir.frontends import ops
from flowir.frontends.onnx.axes import checked_axis
from flowir.frontends.onnx.registry import Node, rule
from flowir.frontends.ops import Size, Tensor, Unsupported, fourier
from flowir.frontends.ops.fourier import Signal

_LONGEST_IN_F64 = 64


def _signal(x: Tensor) -> Signal:
    parts = ops.simplified(x.shape[-1]) if x.rank > 1 else 0
    if not isinstance(parts, int):
        # A real signal is then padded with its imaginary part.
        ops.require_at_most(parts, 2, "the last axis of a signal must have 1 or 2 elements")
        x, parts = fourier.resized(x, 2), 2
    if parts not in (1, 2):
        raise Unsupported("the last axis of a signal must have 1 or 2 elements")
    return Signal(*(ops.select(x, -1, part) for part in range(parts)))


@rule("DFT")
def dft(
    x: Tensor,
    length: Size | None = None,
    axis: Size | None = None,
    *,
    node: Node,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    axis = checked_axis((1 if node.opset < 20 else -2) if axis is None else axis, x.rank)
    ops.require_at_most(axis, x.rank - 2, "the last axis holds the parts, and is not transformed")

    def along(axis: int) -> list[Tensor]:
        signal = _signal(ops.move_axis(x, axis, -2))
        parts = _transformed(signal, length, bool(inverse), bool(onesided))
        return [ops.move_axis(ops.stack(parts, -1), -2, axis).to(x.dtype)]

    def chosen_from(first: int) -> list[Tensor]:
        if isinstance(axis, int) or first == x.rank - 2:
            return along(axis if isinstance(axis, int) else first)
        return ops.cond(
            ops.equal(axis, first), lambda: along(first), lambda: chosen_from(first + 1)
        )

    return chosen_from(0)[0]


def _transformed(x: Signal, length: Size | None, inverse: bool, onesided: bool) -> list[Tensor]:
    given = x.real.shape[-1]
    if inverse and onesided:
        length = 2 * (given - 1) if length is None else length
        return [fourier.inverse_of_half(x, length) / length]
    length = given if length is None else length
    x = x.each(lambda part: fourier.resized(part, length))
    parts = fourier.transform(x, inverse, fourier.frequencies(length, onesided))
    return [part / length if inverse else part for part in parts]


@rule("STFT")
def stft(
    x: Tensor,
    frame_step: Size,
    window: Tensor | None = None,
    frame_length: Size | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = Signal(x) if x.rank == 2 else _signal(x)
    if frame_length is None:
        frame_length = signal.real.shape[-1] if window is None else window.count
    # Vocoders take a phase as atan(imaginary / real). Short sums in f32 often cancel to exactly 0.
    if ops.at_most(frame_length, _LONGEST_IN_F64):
        signal = signal.each(lambda part: part.to(ops.F64))
    spectra = fourier.short_time(signal, frame_length, frame_step, window, bool(onesided))
    return ops.stack(spectra, -1).to(x.dtype)
