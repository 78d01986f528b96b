"""Reshapes, slices, padding and concatenation, as changes of indices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from flowir.kernel.expr import Expr, Tensor, guarded
from flowir.kernel.index import ZERO, Index, Indices, delinearize, linearize
from flowir.kernel.tensors import Assembled, Computed, IndexMap

Groups = Sequence[Sequence[int]]


def reshaped(source: Tensor, shape: Sequence[Index], groups: Groups) -> Tensor:
    """`groups` lists the dimensions of the longer shape that make each one of the shorter."""
    expands = len(shape) > len(source.shape)
    long = shape if expands else source.shape
    parts = [[long[axis] for axis in group] for group in groups]

    def join(indices: Indices) -> Indices:
        return tuple(linearize([indices[a] for a in g], part) for g, part in zip(groups, parts))

    def split(indices: Indices) -> Indices:
        pieces = [i for index, part in zip(indices, parts) for i in delinearize(index, part)]
        return tuple(pieces) if groups else (ZERO,) * len(long)

    backward, forward = (join, split) if expands else (split, join)
    return Computed(shape, source.element, lambda at: source.at(backward(at)), [(source, forward)])


def sliced(
    source: Tensor, shape: Indices, offsets: Indices, strides: Indices, kept: Sequence[int]
) -> Tensor:
    """`kept` lists the source's dimensions that the slice still has."""

    def at(indices: Indices) -> Expr:
        steps = dict(zip(kept, indices))
        return source.at(
            tuple(
                o + steps.get(axis, ZERO) * s for axis, (o, s) in enumerate(zip(offsets, strides))
            )
        )

    return Computed(shape, source.element, at)


def padded(source: Tensor, shape: Indices, low: Indices, high: Indices, padding: Expr) -> Tensor:
    def at(indices: Indices) -> Expr:
        inner = tuple(index - before for index, before in zip(indices, low))
        margins = [index for index, before in zip(inner, low) if before != 0]
        margins += [n - 1 - i for i, n, after in zip(inner, source.shape, high) if after != 0]
        return guarded(margins, source.at(inner), padding)

    if not all(amount.constant is not None and amount.is_natural() for amount in (*low, *high)):
        return Computed(shape, source.element, at)
    pieces = [(source, _shifted(low))]
    for axis, inner in enumerate(source.shape):
        # A border lies within the source along the axes before its own.
        for start, extent in ((ZERO, low[axis]), (low[axis] + inner, high[axis])):
            border = (*source.shape[:axis], extent, *shape[axis + 1 :])
            corner = (*low[:axis], start, *[ZERO] * (len(shape) - axis - 1))
            if extent != 0:
                pieces.append((Computed(border, padding.type, lambda _: padding), _shifted(corner)))
    return Assembled(shape, at, pieces)


def _shifted(corner: Indices) -> IndexMap:
    return lambda indices: tuple(index + start for index, start in zip(indices, corner))


def concatenated(sources: Sequence[Tensor], shape: Indices, axis: int) -> Tensor:
    def at(parts: Sequence[Tensor], indices: Indices) -> Expr:
        if len(parts) == 1:
            return parts[0].at(indices)
        # Halves keep the number of tests for one element logarithmic.
        first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        seam = sum((part.shape[axis] for part in first), ZERO)
        shifted = (*indices[:axis], indices[axis] - seam, *indices[axis + 1 :])
        return guarded([shifted[axis]], at(second, shifted), at(first, indices))

    if len(sources) == 1:
        return sources[0]
    pieces, seam = [], ZERO
    for source in sources:
        pieces.append(
            (source, _shifted(tuple(seam if n == axis else ZERO for n in range(len(shape)))))
        )
        seam += source.shape[axis]
    return Assembled(shape, partial(at, sources), pieces)
