"""The kinds of tensor in a kernel, and the stages that cannot be inlined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir

from flowir.kernel.expr import Accumulator, Element, Expr, Load, Tensor
from flowir.kernel.index import Index, Indices, loop_index
from flowir.kernel.register_tile import Packing

IndexMap = Callable[[Indices], Indices]
Starts = Callable[[Indices], Sequence[Expr]]
Step = Callable[[Indices, Indices, Sequence[Expr]], Sequence[Expr]]
"""From a row, a position in it and the accumulators to their next values."""


class Buffer(Tensor):
    """A contiguous tensor in memory: an argument, a result or scratch."""

    def at(self, indices: Indices) -> Expr:
        return Load(self, self.offset(indices))


class Computed(Tensor):
    """A tensor whose elements are computed where they are read.

    `carries` lists the operands that it takes one element for one element, each with the map
    from the operand's indices to its own.
    """

    def __init__(
        self,
        shape: Sequence[Index],
        element: ir.Type,
        compute: Callable[[Indices], Expr],
        carries: Sequence[tuple[Tensor, IndexMap]] = (),
        costly: bool = False,
    ) -> None:
        super().__init__(shape, element)
        self.carries = carries
        self._compute = compute
        self._costly = costly
        self._known: dict[Indices, Expr] = {}

    def at(self, indices: Indices) -> Expr:
        if indices not in self._known:
            value = self._compute(indices)
            self._known[indices] = Element(self, indices, value) if self._costly else value
        return self._known[indices]


class Assembled(Computed):
    """A pad or a concatenation. Its `pieces` cover it, each with the map to its own indices."""

    def __init__(
        self,
        shape: Sequence[Index],
        compute: Callable[[Indices], Expr],
        pieces: Sequence[tuple[Tensor, IndexMap]],
    ) -> None:
        super().__init__(shape, pieces[0][0].element, compute)
        self.pieces = pieces


class StageResult(Tensor):
    def __init__(self, stage: Stage, shape: Sequence[Index], element: ir.Type) -> None:
        super().__init__(shape, element)
        self.stage = stage
        self.stand_in: Callable[[Indices], Expr] | None = None
        """Where a generator that keeps only a part of the tensor has put that part."""

    def at(self, indices: Indices) -> Expr:
        return Element(self, indices) if self.stand_in is None else self.stand_in(indices)


@dataclass(eq=False)
class Stage:
    """An op that needs loops of its own."""

    inits: Sequence[Tensor]

    def __post_init__(self) -> None:
        self.results = [StageResult(self, init.shape, init.element) for init in self.inits]

    def exprs(self) -> list[Expr]:
        """All that the stage evaluates, at new variables."""
        operands = [value for value in vars(self).values() if isinstance(value, Tensor)]
        return [tensor.at(tensor.probe()) for tensor in operands]


@dataclass(frozen=True)
class PackedFactor:
    """A tensor that a product reads, and that the IR says is stored in panels."""

    tensor: Tensor
    packing: Packing
    order: list[int]
    """The product's inner loops as they lie in a panel, outermost first."""


@dataclass(eq=False)
class Reduction(Stage):
    """A fold over the loops `depth`, for each point (a row) of the parallel loops `rows`."""

    rows: Indices
    depth: Indices
    placements: list[tuple[int | None, ...]]
    """For each result and each of its dimensions, the parallel loop, or None for a unit one."""
    body: Step
    packed: Sequence[PackedFactor] = ()

    @staticmethod
    def starting(rows: Indices, depth: Indices, starts: Starts, body: Step) -> Reduction:
        """A derived reduction whose results have one dimension for each parallel loop."""
        inits = [
            Computed(rows, start.type, lambda row, n=n: starts(row)[n])  # type: ignore[misc]
            for n, start in enumerate(starts(tuple(map(loop_index, rows))))
        ]
        placement: tuple[int | None, ...] = tuple(range(len(rows)))
        return Reduction(inits, rows, depth, [placement] * len(inits), body)

    def probe(self) -> tuple[Indices, Indices]:
        """New variables for a row, and for a position in it."""
        return tuple(map(loop_index, self.rows)), tuple(map(loop_index, self.depth))

    def indices(self, number: int, row: Indices) -> Indices:
        """Where a row lies in result `number`."""
        return tuple(Index.of(0) if at is None else row[at] for at in self.placements[number])

    def row_of(self, element: Element) -> Indices:
        assert isinstance(element.tensor, StageResult)
        placement = self.placements[self.results.index(element.tensor)]
        return tuple(element.indices[placement.index(loop)] for loop in range(len(self.rows)))

    def starts(self, row: Indices) -> list[Expr]:
        return [init.at(self.indices(number, row)) for number, init in enumerate(self.inits)]

    def accumulators(self, row: Indices) -> list[Expr]:
        return [Accumulator(result, row) for result in self.results]

    def step(self, row: Indices, position: Indices) -> Sequence[Expr]:
        """The next value of each accumulator."""
        return self.body(row, position, self.accumulators(row))

    def exprs(self, row: Indices | None = None) -> list[Expr]:
        row = tuple(map(loop_index, self.rows)) if row is None else row
        return [*self.starts(row), *self.step(row, tuple(map(loop_index, self.depth)))]


@dataclass(eq=False)
class Attention(Stage):
    """`softmax(scale * query @ key.T + mask) @ value`, over the two last dimensions."""

    query: Tensor
    key: Tensor
    value: Tensor
    scale: Expr
    mask: Tensor | None
    zero_masked_rows: bool
    softcap: float | None = None


@dataclass(eq=False)
class WinogradTransform(Stage):
    """The transform of 6x6 tiles, into the Winograd domain or, `inverse`, out of it."""

    source: Tensor
    inverse: bool
    image: Tensor | None = None
    filter: Tensor | None = None


@dataclass
class StoredStep:
    """Tensors that go to memory before the steps with higher numbers read them from there."""

    number: int
    values: list[Tensor]
    buffers: list[Buffer]


@dataclass
class Kernel:
    """A lifted executable. `values[i]` is to be stored in `outputs[i]`."""

    inputs: dict[int, Buffer]
    outputs: list[Buffer]
    values: list[Tensor]
    stages: list[Stage]
    sizes: dict[Index, tuple[int, int | None]]
    """For each run-time size, its argument and, for a tensor, the dimension."""
    steps: Sequence[StoredStep] = ()
    """An output that one of them stores is its own value."""
