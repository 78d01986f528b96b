"""Reshapes, slices, padding and concatenation, as changes of indices."""

from __future__ import annotations

from collections.abc import Sequence

from flowir.kernel.expr import Expr, guarded
from flowir.kernel.index import ZERO, Index, Indices, delinearize, linearize
from flowir.kernel.tensors import Computed, Tensor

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


def retyped(source: Tensor, shape: Sequence[Index]) -> Tensor:
    return Computed(shape, source.element, source.at, [(source, lambda indices: indices)])


def sliced(
    source: Tensor, offsets: Indices, sizes: Indices, strides: Indices, kept: Sequence[int]
) -> Tensor:
    """`kept` lists the source's dimensions that the slice still has."""

    def at(indices: Indices) -> Expr:
        steps = dict(zip(kept, indices))
        return source.at(
            tuple(
                o + steps.get(axis, ZERO) * s for axis, (o, s) in enumerate(zip(offsets, strides))
            )
        )

    return Computed([sizes[axis] for axis in kept], source.element, at)


def padded(source: Tensor, low: Indices, high: Indices, padding: Expr) -> Tensor:
    def at(indices: Indices) -> Expr:
        inner = tuple(index - before for index, before in zip(indices, low))
        margins = [index for index, before in zip(inner, low) if before != 0]
        margins += [n - 1 - i for i, n, after in zip(inner, source.shape, high) if after != 0]
        return guarded(margins, source.at(inner), padding)

    shape = [before + n + after for before, n, after in zip(low, source.shape, high)]
    return Computed(shape, source.element, at)


def concatenated(sources: Sequence[Tensor], axis: int) -> Tensor:
    if len(sources) == 1:
        return sources[0]
    # Halves keep the number of tests for one element logarithmic.
    first = concatenated(sources[: len(sources) // 2], axis)
    second = concatenated(sources[len(sources) // 2 :], axis)
    seam = first.shape[axis]

    def at(indices: Indices) -> Expr:
        shifted = (*indices[:axis], indices[axis] - seam, *indices[axis + 1 :])
        return guarded([shifted[axis]], second.at(shifted), first.at(indices))

    shape = (*first.shape[:axis], seam + second.shape[axis], *first.shape[axis + 1 :])
    return Computed(shape, first.element, at)
