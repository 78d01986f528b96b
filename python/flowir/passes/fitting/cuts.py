"""What an executable has to compute, and to read, for some rows of its results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from mlir import ir

from flowir.analysis.contractions import contraction_roles, depthwise_channel
from flowir.analysis.control import operations
from flowir.ir import constant_value, users, walk
from flowir.ir.generics import Generic, uniform_value
from flowir.ir.queries import used_values
from flowir.ir.values import is_tensor
from flowir.kernel.lift import can_lift
from flowir.passes.buffers.order import typical_elements
from flowir.passes.fitting.spans import Span, links_of

# In multiply-adds of a register tile: what any other op spends on an element.
_ELEMENT_COST = 8

Demands = dict[ir.Value, Span | None]
"""The rows of each tensor that its readers need. None is all of them."""


def demand(demands: Demands, value: ir.Value, span: Span | None) -> None:
    known = demands.setdefault(value, span)
    if known is not span:
        demands[value] = known and span and known.union(span, value.type.shape[span.axis])


@dataclass(frozen=True)
class OpCut:
    span: Span
    needs: dict[int, Span]
    """By operand. The others are read whole."""


@dataclass(frozen=True)
class Cut:
    ops: dict[ir.Operation, OpCut]
    """Those that make only some rows. The others stay as they are, and are read in part."""
    arguments: dict[int, Span | None]


class Body:
    """The ops of an executable."""

    def __init__(self, executable: ir.Operation) -> None:
        self.executable = executable
        self.block = executable.regions[0].blocks[0]
        *self.ops, end = operations(self.block)
        self.returned = list(end.operands)
        self.cut = cache(self._cut)
        self._links = cache(links_of)

    @cached_property
    def _stages(self) -> set[ir.Operation]:
        """The ops that have loops of their own, so that reading a part does not make them less."""
        return {
            op
            for op in self.ops
            if op.name.startswith("linalg_ext.")
            or (op.name == "linalg.generic" and Generic(op).reduced)
        }

    @cached_property
    def _reads(self) -> dict[ir.Operation, list[tuple[int, ir.Value]]]:
        """The tensors whose elements each op may read. Captured ones are numbered last."""
        return {
            op: [pair for pair in enumerate(used_values(op)) if is_tensor(pair[1])]
            for op in self.ops
            if op.name != "tensor.dim"
        }

    @cached_property
    def is_liftable(self) -> bool:
        axes = [op.operands[1] for op in self.ops if op.name == "tensor.dim"]
        return all(map(can_lift, self.ops)) and None not in map(constant_value, axes)

    @cached_property
    def is_cheap(self) -> bool:
        """Whether it takes about as long as reading its operands does."""
        return self.is_liftable and not self.multiply_adds

    @cached_property
    def makes_checks(self) -> bool:
        return bool(walk(self.executable, ("cf.assert", "tensor.extract")))

    @cached_property
    def work(self) -> int:
        """Roughly, in multiply-adds."""
        tensors = [*filter(self.is_streamed, self.block.arguments), *self.returned]
        moved = sum(typical_elements(value.type) for value in tensors)
        return _ELEMENT_COST * moved + self.multiply_adds

    @cached_property
    def multiply_adds(self) -> int:
        return sum(typical_elements(op.results[0].type) * _depth(op) for op in self._stages)

    def is_streamed(self, argument: ir.Value) -> bool:
        """Whether most of it may be read, unlike a table from which some rows are gathered."""
        return any(user.name != "tensor.extract" for user in users(argument))

    def _cut(self, spans: Sequence[Span]) -> Cut | None:
        """None if the work for `spans` of the results would not be less than all of it."""
        if not self.is_liftable:
            return None
        demands: Demands = {}
        needed = list(zip(self.returned, spans, strict=True))
        for value, span in needed:
            demand(demands, value, span)
        ops = {}
        for op in reversed(self._reads):
            wanted = [demands[result] for result in op.results if result in demands]
            if cut := self._op_cut(op, wanted):
                ops[op] = cut
            elif op in self._stages:
                return None
            else:
                demands.update(dict.fromkeys(op.results))
            for number, value in self._reads[op]:
                demand(demands, value, need := cut.needs.get(number) if cut else None)
                needed += [(value, need)] if need else []
        if not _has_own_tiles(needed, demands):
            return None
        arguments = enumerate(self.block.arguments)
        return Cut(ops, {n: demands.get(value) for n, value in arguments if is_tensor(value)})

    def _op_cut(self, op: ir.Operation, wanted: list[Span | None]) -> OpCut | None:
        if not wanted or None in wanted:
            return None
        span = wanted[0]
        for other in wanted[1:]:
            span = span and other and span.union(other, op.results[0].type.shape[span.axis])
        if span is None or (links := self._links(op, span.axis)) is None:
            return None
        needs = {number: need for number, link in links.items() if (need := link.need(span))}
        return OpCut(span, needs) if len(needs) == len(links) else None


def _has_own_tiles(needed: Iterable[tuple[ir.Value, Span]], demands: Demands) -> bool:
    """Tiles that begin with a span are not a part of the tiles of the whole."""
    return all(
        span.tile == 1 or demands[value] == span or uniform_value(value) is not None
        for value, span in needed
    )


def _depth(op: ir.Operation) -> int:
    """The multiply-adds for each element of the result of a product, or of an attention."""
    if op.name == "linalg_ext.attention":
        return 2 * max(op.operands[1].type.shape[-2], 1)
    generic = Generic(op) if op.name == "linalg.generic" else None
    if generic is None or not (contraction_roles(generic) or depthwise_channel(generic)):
        return 0
    sizes = {n: size for pair in zip(generic.loops, generic.shapes) for n, size in zip(*pair)}
    type = ir.RankedTensorType.get([sizes[loop] for loop in generic.reduced], ir.IndexType.get())
    return typical_elements(type)
