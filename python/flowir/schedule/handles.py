"""How a schedule's users refer to blocks and loops, and what they can see of them."""

from dataclasses import dataclass, field

from mlir import ir

from flowir.schedule import blocks
from flowir.schedule.analysis.accesses import trip_count
from flowir.schedule.analysis.lifting import Lifter
from flowir.schedule.analysis.names import name_of, show
from flowir.schedule.analysis.structure import init_of, kind_of, variable_of


@dataclass(frozen=True, repr=False)
class Handle:
    """Stands for an op through all the changes that keep it. `variable` is its name in traces."""

    variable: str
    name: str = field(compare=False)
    owner: object

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.variable}: {self.name}>"


class BlockHandle(Handle):
    """A block of a schedule."""


class LoopHandle(Handle):
    """A loop of a schedule."""


@dataclass(frozen=True, repr=False)
class Region:
    """A box in a buffer. What is not a number is an expression, as text."""

    buffer: str
    offsets: tuple[int | str, ...]
    sizes: tuple[int | str, ...]
    _text: str = field(compare=False)

    def __repr__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Block:
    """A block as it was when it was asked for. Hidden regions are not in `reads` and `writes`."""

    name: str
    reads: list[Region]
    writes: list[Region]
    hidden_reads: list[Region]
    hidden_writes: list[Region]
    spatial_axes: list[str]
    reduction_axes: list[str]
    has_init: bool


@dataclass(frozen=True)
class Loop:
    """A loop as it was when it was asked for. `extent` is None unless it is a constant."""

    name: str
    extent: int | None
    kind: str


def describe_block(block: ir.Operation) -> Block:
    reads, writes, hidden_reads, hidden_writes = (
        list(map(_region, blocks.declarations(block, kind, hidden)))
        for hidden in (False, True)
        for kind in ("read", "write")
    )
    spatial, reduction = (
        [show(Lifter()(axis)) for axis in axes]
        for axes in (block.opview.spatial, block.opview.reduction)
    )
    name, has_init = blocks.block_name(block), init_of(block) is not None
    return Block(name, reads, writes, hidden_reads, hidden_writes, spatial, reduction, has_init)


def describe_loop(loop: ir.Operation) -> Loop:
    is_index = isinstance(variable_of(loop).type, ir.IndexType)
    extent = trip_count(loop, Lifter()).constant if is_index else None
    return Loop(name_of(variable_of(loop)), extent, kind_of(loop) or "serial")


def _region(declaration: ir.Operation) -> Region:
    box = blocks.declared_box(declaration)
    offsets, sizes = (
        tuple(show(part) if part.factors else part.constant_term for part in parts)
        for parts in (box.offsets, box.sizes)
    )
    return Region(name_of(box.buffer), offsets, sizes, str(box))
