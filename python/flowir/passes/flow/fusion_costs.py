"""What it costs a kernel to compute a node where it is read.

A kernel evaluates a node once for each path of index changes that leads to it from the root. Paths
multiply from one view to the next, and so do the divisions in an index, so both are counted.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from mlir import ir

from flowir.ir.slices import RESHAPES
from flowir.passes.flow.fusion_graph import Access, Kind, Node, extents


@dataclass(frozen=True)
class Path:
    """One way from the loops of a kernel to the elements of a node."""

    steps: tuple[Hashable, ...] = ()
    divisions: int = 0
    """How deeply divisions are nested in the index."""
    guards: int = 0
    """How many tests, of a pad or a concatenation, the element is under."""
    ends_in_division: bool = False
    share: float = 1.0
    """About how much of the node it reads."""
    is_sliced: bool = False

    def through(self, user: Node, operand: int) -> Path:
        """The path to an operand of the node that this one leads to."""
        op, generic = user.op, user.generic
        if user.kind in (Kind.REDUCTION, Kind.HEAVY, Kind.OPAQUE):
            return Path(((op, operand),))  # Its own loops decide how it reads.
        if generic is not None and not user.gathers(operand):
            if generic.maps[operand] == generic.maps[-1]:
                return self
            step = (generic.maps[operand], generic.maps[-1])
            divisions = self.divisions + (generic.accesses[operand] is None)
            return replace(self._then(step), divisions=divisions)
        path = self._then((op, operand))
        if op.name in RESHAPES:
            # Reshapes in a row are one reshape, whose divisions all have the same dividend.
            divides = self.ends_in_division or merges_axes(op)
            divisions = self.divisions + (divides and not self.ends_in_division)
            return replace(path, divisions=divisions, ends_in_division=divides)
        if op.name == "tensor.extract_slice":
            share = self.share * _fraction(op.result, op.operands[0])
            return replace(path, share=share, is_sliced=True)
        return replace(path, guards=self.guards + (generic is None))

    def _then(self, step: Hashable) -> Path:
        return replace(self, steps=(*self.steps, step), ends_in_division=False)


@dataclass(frozen=True)
class Reading:
    """How one dispatch reads one node."""

    access: Access = Access.ONCE
    paths: frozenset[Path] = frozenset([Path()])

    def through(self, user: Node, operand: int, own: Access) -> Reading:
        """How it reads an operand of `user`, which reads that in its `own` way."""
        has_loops = user.kind in (Kind.REDUCTION, Kind.HEAVY)
        paths = frozenset(path.through(user, operand) for path in self.paths)
        return Reading(own if has_loops else self.access | own, paths)

    def __or__(self, other: Reading) -> Reading:
        return Reading(self.access | other.access, self.paths | other.paths)

    @property
    def overlap(self) -> float:
        """About how many slices take each element."""
        return math.fsum(path.share for path in self.paths if path.is_sliced)

    def size(self, node: Node) -> int:
        """The expression nodes that `node` adds to the kernel."""
        return len(self.paths) * max(1, node.weight)

    def onward(self, node: Node) -> Iterator[Path]:
        """The paths as they would leave `node`, if it were inlined."""
        return (path.through(node, 0) for path in self.paths if len(node.op.operands))


def merges_axes(op: ir.Operation) -> bool:
    """Whether a reshape has to divide an index to find its source's element."""
    return len(extents(op.result)) < len(extents(op.operands[0]))


def _fraction(part: ir.Value, whole: ir.Value) -> float:
    """How much of `whole` a slice is. A dynamic axis is taken to be whole."""
    pairs = zip(reversed(part.type.shape), reversed(whole.type.shape))
    if part.type.has_static_shape and whole.type.has_static_shape:
        return math.prod(part.type.shape) / max(1, math.prod(whole.type.shape))
    return min(1.0, math.prod(size / extent for size, extent in pairs if size > 0 and extent > 0))
