"""Store a pad or a concatenation piece by piece, so that no element needs a test."""

from __future__ import annotations

from collections.abc import Sequence

from flowir.kernel.expr import Expr, Load, Tensor
from flowir.kernel.index import Index, Indices
from flowir.kernel.tensors import Assembled, Computed, IndexMap


class Window(Tensor):
    """A part of a buffer. `place` maps its indices to those of the `whole`."""

    def __init__(self, whole: Tensor, shape: Sequence[Index], place: IndexMap) -> None:
        super().__init__(shape, whole.element)
        self.whole, self.place = whole, place

    def at(self, indices: Indices) -> Expr:
        return Load(self, self.offset(indices))

    def offset(self, indices: Sequence[Index]) -> Index:
        return self.whole.offset(self.place(tuple(indices)))


def whole_of(buffer: Tensor) -> Tensor:
    return whole_of(buffer.whole) if isinstance(buffer, Window) else buffer


def pieces_of(value: Tensor, buffer: Tensor) -> list[tuple[Tensor, Window]]:
    """The pieces that `value` consists of, if it does, each with its place in `buffer`."""
    return [_in_stored_order(piece, place, buffer) for piece, place in _placed_pieces(value)]


def _placed_pieces(value: Tensor) -> Sequence[tuple[Tensor, IndexMap]]:
    if isinstance(value, Assembled):
        return value.pieces
    if not isinstance(value, Computed) or len(value.carries) != 1:
        return []
    ((source, forward),) = value.carries
    pieces, probe = _placed_pieces(source), source.probe()
    if not pieces or value.at(forward(probe)) is not source.at(probe):
        return []
    return [(piece, _composed(place, forward)) for piece, place in pieces]


def _composed(first: IndexMap, second: IndexMap) -> IndexMap:
    return lambda indices: second(first(indices))


def _in_stored_order(piece: Tensor, place: IndexMap, buffer: Tensor) -> tuple[Tensor, Window]:
    """Transpose a piece as `place` does, since loop nests run along the last axis."""
    probe = piece.probe()
    placed = place(probe)

    def position(axis: int) -> int:
        return next((n for n, i in enumerate(placed) if probe[axis].variable in i.variables), -1)

    order = sorted(range(len(probe)), key=position)

    def forward(indices: Indices) -> Indices:
        return tuple(indices[axis] for axis in order)

    def back(indices: Indices) -> Indices:
        return tuple(indices[order.index(axis)] for axis in range(len(order)))

    shape = forward(piece.shape)
    turned = Computed(shape, piece.element, lambda at: piece.at(back(at)), [(piece, forward)])
    return turned, Window(buffer, shape, _composed(back, place))
