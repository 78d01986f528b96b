"""Weights as bf16, or as integers in groups with a scale each. This is all NumPy."""

from dataclasses import dataclass, replace

import numpy as np

from flowir.interpreter import Array
from flowir.support.dtypes import numpy_dtype

GROUP, _LONG_GROUP = 32, 512
BITS = {"int8": 8, "int4": 4}
_LARGEST_LEVELS = {8: (128, 127, 126, 125), 4: (8, 7.5, 8.5, 7)}
"""Where a short group's largest weight may go. The best loses about a tenth less than the first."""
_EVENING_ROUNDS = 3
_LARGEST_PAIR = 126
"""Rounding, and evening the errors, may each add a level to a pair's sum."""
_BLOCK = 1 << 16
"""Elements to work on at a time, which stay in the cache."""


@dataclass(frozen=True)
class Narrowed:
    numbers: Array
    """bf16, or unsigned bytes whose last axis is a group and whose middle value stands for 0."""
    scales: Array | None
    bits: int
    bytes: int
    error: float
    """The norm of what was lost, over the norm of the weights."""
    is_signed: bool = False

    def as_signed(self) -> "Narrowed":
        """With bytes in two's complement."""
        return replace(self, numbers=self.numbers ^ 128, is_signed=True)


def long_group(length: int) -> int:
    """The size of the fewest equal groups that cover `length`, as a multiple of `GROUP`."""
    count = -(-length // _LONG_GROUP)
    return -(-length // (count * GROUP)) * GROUP


def narrowed(
    weights: Array, precision: str, group: int = GROUP, small_pairs: bool = False
) -> Narrowed | None:
    """Groups run along the last axis, which zeros fill up. None if a result would not be finite.

    With `small_pairs`, the levels of each pair of neighbours sum to at most 128.
    """
    *outer, length = weights.shape
    rows, half = weights.reshape(-1, length), numpy_dtype("bf16")
    bits, groups = BITS.get(precision, 16), -(-length // group)
    is_grouped = precision in BITS
    width = groups * group if is_grouped else length
    numbers = np.empty((len(rows), width), np.uint8 if is_grouped else half)
    scales = np.empty((len(rows), groups * is_grouped), half)
    lost, total, step = 0.0, 0.0, _BLOCK // width + 1
    with np.errstate(all="ignore"):
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            block = np.zeros(numbers[part].shape, np.float32)
            block[:, :length] = rows[part]
            if is_grouped:
                kept = _quantize(block, bits, numbers[part], scales[part], small_pairs)
            else:
                numbers[part] = block
                kept = numbers[part].astype(np.float32)
            lost, total = lost + _squares(kept - block), total + _squares(block)
    if not np.isfinite(lost):
        return None
    error, bytes = float(np.sqrt(lost / total)) if total else 0.0, numbers.size * bits // 8
    if not is_grouped:
        return Narrowed(numbers.reshape(weights.shape), None, bits, bytes, error)
    shaped = numbers.reshape(*outer, groups, group), scales.reshape(*outer, groups)
    return Narrowed(*shaped, bits, bytes + scales.nbytes, error)


def group_sums(numbers: Array, scales: Array, is_signed: bool) -> Array:
    """The sum of the weights in each group of a `Narrowed` with 8 bits."""
    stored, middle = (numbers.view(np.int8), 0) if is_signed else (numbers.view(np.uint8), 128)
    levels = stored.sum(-1, np.int32) - middle * numbers.shape[-1]
    return np.asarray(levels * scales.astype(np.float32), np.float32)


def _squares(block: Array) -> float:
    total = float(np.vdot(block, block))
    return total if 0 < total < np.inf else float(np.square(block, dtype=np.float64).sum())


def _quantize(block: Array, bits: int, numbers: Array, scales: Array, small_pairs: bool) -> Array:
    """Fill `numbers` and `scales`, and return what they stand for."""
    groups, middle = block.reshape(scales.size, -1), 1 << (bits - 1)
    place = np.abs(groups).argmax(1)[:, None]
    # There is one more level below zero than above it, and the largest weight takes it.
    largest = np.take_along_axis(groups, place, 1)
    if small_pairs:
        widest = np.abs(groups[:, ::2] + groups[:, 1::2]).max(1, keepdims=True)
        largest = np.copysign(np.maximum(abs(largest), widest * (middle / _LARGEST_PAIR)), largest)

    def step_for(level: float) -> Array:
        return np.asarray((largest / -level).astype(scales.dtype), np.float32)

    def levels_for(step: Array, evens: bool = False) -> Array:
        levels = np.divide(groups, np.where(step == 0, 1, step))
        # Errors that sum to zero cancel what activations have in common, as they do after a ReLU.
        exact = levels.mean(1, keepdims=True) if evens else 0
        for _ in range(_EVENING_ROUNDS * evens):
            levels -= np.rint(levels).mean(1, keepdims=True) - exact
        return np.asarray(np.rint(levels, out=levels).clip(-middle, middle - 1, out=levels))

    def loss(step: Array) -> Array:
        lost = levels_for(step) * step - groups
        return np.asarray(np.einsum("ij,ij->i", lost, lost))

    step = step_for(middle)
    if groups.shape[1] == GROUP:
        steps = np.stack([step_for(level) for level in _LARGEST_LEVELS[bits]])
        best = np.argmin([loss(each) for each in steps], 0)
        step = steps[best, np.arange(len(groups))]
    scales[...], levels = step.reshape(scales.shape), levels_for(step, groups.shape[1] > GROUP)
    numbers[...] = (levels + middle).reshape(numbers.shape)
    return np.asarray((levels * step).reshape(block.shape))
