"""The layout of a packed constant: as an array, and as the indices at which it is read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects import arith, tensor

from flowir.ir import build
from flowir.ir.constants import LARGEST_DENSE_BYTES
from flowir.kernel.register_tile import Packing

Copy = tuple[np.ndarray, np.ndarray]
"""A target and its source. Most of a copy's time goes to page faults, which threads can share."""

_ELEMENTS_PER_COPY = 1 << 21


class Digit(NamedTuple):
    """A dimension of a packed constant, whose index is `loop // unit % extent`."""

    loop: int
    unit: int = 1
    extent: int | None = None

    def expr(self) -> ir.AffineExpr:
        index = ir.AffineDimExpr.get(self.loop)
        if self.unit > 1:
            index = ir.AffineFloorDivExpr.get(index, ir.AffineConstantExpr.get(self.unit))
        return index % self.extent if self.extent else index

    def value(self, index: ir.Value) -> ir.Value:
        if self.unit > 1:
            index = arith.divui(index, build.index(self.unit))
        return arith.remui(index, build.index(self.extent)) if self.extent else index


@dataclass(frozen=True)
class Panels:
    """The loops of a product that index its constant factor, by their roles."""

    outer: Sequence[int]
    """Those of one trip, which keep a dimension so that their size is known, and the batch."""
    column: int
    depth: Sequence[int]
    packing: Packing
    steps_in_byte: int = 1

    @property
    def digits(self) -> list[Digit]:
        *windows, k = self.depth
        width, step, steps = self.packing.width, self.packing.depth, self.steps_in_byte
        inner = [each for each in (Digit(k, 1, step), Digit(k, step, steps)) if each.extent != 1]
        panel, lane = Digit(self.column, width), Digit(self.column, 1, width)
        outer = [*map(Digit, self.outer), panel, *map(Digit, windows)]
        return [*outer, Digit(k, step * steps), lane, *inner]

    def pack(self, array: np.ndarray, loops: Sequence[int], copies: list[Copy]) -> np.ndarray:
        """An array with an axis for each of `loops`, with the `digits` of those, padded with zeros.

        A large result is only complete once `copies` are made.
        """
        order = [loop for loop in (*self.outer, self.column, *self.depth) if loop in loops]
        array, inner = array.transpose([loops.index(loop) for loop in order]), 0
        step, steps = self.packing.depth, self.steps_in_byte
        if self.depth[-1] in loops and step * steps > 1:
            *others, length = array.shape
            if lack := -length % (step * steps):
                array = np.concatenate([array, np.zeros((*others, lack), array.dtype)], -1)
            array = array.reshape(*others, -1, steps, step).swapaxes(-1, -2)
            array = array.squeeze(tuple(axis for axis in (-2, -1) if array.shape[axis] == 1))
            inner = array.ndim - len(order)
        if self.column not in loops:
            return array
        return _panels(array, order.index(self.column), inner, self.packing.width, copies)


def _panels(
    weights: np.ndarray, axis: int, inner: int, width: int, copies: list[Copy]
) -> np.ndarray:
    """Split `axis` in panels, and move the columns of a panel before the last `inner` axes."""
    batch, columns, depth = weights.shape[:axis], weights.shape[axis], weights.shape[axis + 1 :]
    whole, rest = divmod(columns, width)
    cut = len(depth) - inner
    panels = np.empty(
        (*batch, whole + bool(rest), *depth[:cut], width, *depth[cut:]), weights.dtype
    )
    source, target = np.moveaxis(weights, axis, 0), np.moveaxis(panels, (axis, -1 - inner), (0, 1))
    blocks = source[: whole * width].reshape(whole, width, *batch, *depth)
    if panels.nbytes <= LARGEST_DENSE_BYTES:
        target[:whole] = blocks
    else:
        step = _ELEMENTS_PER_COPY // target[0].size + 1
        copies += [
            (target[:whole][n : n + step], blocks[n : n + step]) for n in range(0, whole, step)
        ]
    target[whole:, :rest] = source[whole * width :]
    target[whole:, rest:] = 0
    return panels


def packed_element(
    packed: ir.Value, digits: Sequence[Digit], axes: Mapping[int, int], indices: Sequence[ir.Value]
) -> ir.Value:
    """The element that was at `indices`. `axes` gives each loop's axis before packing."""
    return tensor.extract(packed, [digit.value(indices[axes[digit.loop]]) for digit in digits])
