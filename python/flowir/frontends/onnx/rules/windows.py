"""The attributes that convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import replace

from flowir.frontends import ops
from flowir.frontends.onnx.registry import chosen
from flowir.frontends.ops import Size, Tensor, Unsupported
from flowir.frontends.ops.windows import Window

Ints = Sequence[int] | None
AUTO_PADS = {"NOTSET": None, "": None, "VALID": None, "SAME_UPPER": 0, "SAME_LOWER": 1}
"""For those that keep the size, whether an odd amount has its larger half in front."""


def listed(name: str, values: Ints, count: int, default: int) -> list[int]:
    if values and len(values) != count:
        raise Unsupported(f"{name} must have {count} entries, not {len(values)}")
    return list(values or [default] * count)


def given_windows(
    taps: Sequence[Size], strides: Ints, dilations: Ints, pads: Ints, ceil_mode: int = 0
) -> list[Window]:
    count = len(taps)
    sides = listed("pads", pads, 2 * count, 0)
    steps = listed("strides", strides, count, 1), listed("dilations", dilations, count, 1)
    return [Window(*each, bool(ceil_mode)) for each in zip(taps, *steps, sides, sides[count:])]


def auto_padded(x: Tensor, windows: Sequence[Window], auto_pad: str) -> list[Window]:
    """The windows over `batch x channels x ...`, with the padding that `auto_pad` asks for."""
    if not windows or x.rank != len(windows) + 2:
        raise Unsupported(f"a window of rank {len(windows)} does not fit a tensor of rank {x.rank}")
    odd = chosen("auto_pad", auto_pad, AUTO_PADS)
    if auto_pad == "VALID":
        return [replace(window, before=0, after=0) for window in windows]
    if odd is None:
        return list(windows)

    def same(w: Window, size: Size) -> Window:
        total = ops.size_max((ops.size_ceil_div(size, w.stride) - 1) * w.stride + w.reach - size, 0)
        before = ops.size_div(total + odd, 2)
        return replace(w, before=before, after=total - before, overhangs=False)

    return list(map(same, windows, x.shape[2:]))
