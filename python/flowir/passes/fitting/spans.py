"""Which rows of its operands an op reads to make some rows of its results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from mlir import ir

from flowir.ir.generics import Generic, loops_in
from flowir.ir.slices import Slice, groups_of, padding_of
from flowir.ir.values import DYNAMIC
from flowir.kernel.index import ZERO, Index, Var
from flowir.kernel.register_tile import Packing
from flowir.kernel.structured import evaluate_affine
from flowir.symbolic.polynomial import product

_WINOGRAD_STEP, _WINOGRAD_HALO = 4, 2


@dataclass(frozen=True, eq=False)
class Span:
    """The rows along `axis` that each trip of a loop works on: `size` of them, from `starts`."""

    axis: int
    starts: np.ndarray
    size: int
    parts: int = 0
    """On a dynamic axis, the equal parts of `size`, of which the last trip may have fewer."""
    tile: int = 1
    """The rows that one element stands for. Winograd's tiles begin wherever the span does."""

    @staticmethod
    def covering(axis: int, extent: int, trips: int) -> Span:
        """Equal parts of an axis. The last moves back over the one before it to be as long."""
        size = -(-extent // trips)
        return Span(axis, np.minimum(np.arange(trips) * size, extent - size), size)

    @staticmethod
    def around(axis: int, lows: np.ndarray, highs: np.ndarray, extent: int) -> Span:
        """The shortest span that holds as much of each range as lies in the tensor."""
        lows = np.minimum(np.maximum(lows, 0), extent - 1)
        size = max(int((np.minimum(highs, extent) - lows).max()), 1)
        return Span(axis, np.minimum(lows, extent - size), size)

    @property
    def is_open(self) -> bool:
        """Whether the axis is dynamic. Two trips stand for any number, and there are no halos."""
        return self.parts > 0

    @property
    def extent(self) -> int:
        """The size along `axis` of a tensor that holds one trip's rows."""
        return -(-self.size // self.tile)

    @cached_property
    def _key(self) -> tuple[object, ...]:
        return self.axis, self.starts.tobytes(), self.size, self.parts, self.tile

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Span) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def union(self, other: Span, extent: int) -> Span | None:
        if self == other:
            return self
        if self.axis != other.axis or self.is_open or max(self.tile, other.tile) > 1:
            return None
        ends = np.maximum(self.starts + self.size, other.starts + other.size)
        return Span.around(self.axis, np.minimum(self.starts, other.starts), ends, extent)


@dataclass(frozen=True)
class Link:
    """Row `r` of a result reads `reach` rows of an operand, from `r * scale / divisor + shift`."""

    axis: int
    extent: int
    scale: int = 1
    shift: int = 0
    reach: int = 1
    divisor: int = 1
    tiles: tuple[int, int] | None = None
    """The `tile` that the result's span must have, and that of the operand's."""

    @property
    def is_one_to_one(self) -> bool:
        return (self.scale, self.shift, self.reach, self.divisor) == (1, 0, 1, 1)

    def need(self, span: Span) -> Span | None:
        """The operand's rows for `span` of the result. None if no span describes them."""
        given, tile = self.tiles or (span.tile if self.is_one_to_one else 1,) * 2
        if span.tile != given or span.is_open != (self.extent == DYNAMIC) or self.extent == 0:
            return None
        if self.is_one_to_one:
            return replace(span, axis=self.axis, tile=tile)
        if span.size % self.divisor or (span.starts % self.divisor).any():
            return None
        lows = span.starts // self.divisor * self.scale + self.shift
        size = (span.size // self.divisor - 1) * self.scale + self.reach
        if not span.is_open:
            return Span.around(self.axis, lows, lows + size, self.extent)
        has_halo = self.shift != 0 or self.reach != self.scale
        return None if has_halo or size % span.parts else Span(self.axis, lows, size, span.parts)


Links = dict[int, Link]
"""By the number of an operand. One that has no link is read whole."""
Rule = Callable[[ir.Operation, int], Links | None]

_RULES: dict[str, Rule] = {}


def links_of(op: ir.Operation, axis: int) -> Links | None:
    """How `op` makes rows along `axis` of its results. None if it cannot make only some."""
    rule = _RULES.get(op.name)
    is_alike = all(result.type.shape == op.results[0].type.shape for result in op.results)
    return rule(op, axis) if rule and is_alike else None


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _link(value: ir.Value, axis: int, **fields: object) -> Link:
    return Link(axis, value.type.shape[axis], **fields)  # type: ignore[arg-type]


@_rule("linalg.generic")
def _generic(op: ir.Operation, axis: int) -> Links | None:
    generic = Generic(op)
    loops = {loops[axis] for loops in generic.loops[generic.input_count :]}
    if len(loops) > 1 or (loop := loops.pop()) is None:
        return None
    links, packed = {}, Packing.recorded(op)
    for number, subscripts in enumerate(generic.subscripts):
        axes = [at for at, expr in enumerate(subscripts) if loop in loops_in(expr)]
        if not axes:
            continue
        link = _window(generic, number, axes[0], loop) if len(axes) == 1 else None
        if link is None or number in packed:
            return None
        links[number] = link
    return links


def _window(generic: Generic, number: int, axis: int, loop: int) -> Link | None:
    """The link of an index such as `2 * loop + tap`."""
    operand, expr = generic.operands[number], generic.subscripts[number][axis]
    if generic.loops[number][axis] == loop:
        return _link(operand, axis)
    sizes = {
        each: size
        for loops, shape in zip(generic.loops, generic.shapes)
        for each, size in zip(loops, shape)
        if size != DYNAMIC
    }
    variables = [Var() for _ in range(generic.loop_count)]
    index = evaluate_affine(expr, list(map(Index.of, variables)))
    strides = {each: (index.stride(variables[each]) or ZERO).constant for each in loops_in(expr)}
    scale, reach = strides.pop(loop), index.constant_term + 1
    for each, stride in strides.items():
        if not stride or stride < 0 or each not in sizes:
            return None
        reach += stride * (sizes[each] - 1)
    if not scale or scale < 0 or index.constant_term < 0:
        return None
    return _link(operand, axis, scale=scale, reach=max(reach, 1))


@_rule("tensor.cast")
def _cast(op: ir.Operation, axis: int) -> Links:
    return {0: _link(op.operands[0], axis)}


@_rule("tensor.concat")
def _concat(op: ir.Operation, axis: int) -> Links | None:
    if axis == op.attributes["dim"].value:
        return None
    return {number: _link(part, axis) for number, part in enumerate(op.operands)}


@_rule("tensor.pad")
def _pad(op: ir.Operation, axis: int) -> Links | None:
    low, high = (side[axis] for side in padding_of(op))
    if not all(isinstance(amount, int) and amount >= 0 for amount in (low, high)):
        return None
    # A one-to-one link is not cut off at the operand's end, so a pad at the end needs a longer one.
    return {0: _link(op.operands[0], axis, shift=-low, reach=2 if high and not low else 1)}


@_rule("tensor.extract_slice")
def _extract_slice(op: ir.Operation, axis: int) -> Links | None:
    view = Slice(op)
    at = view.kept_axes[axis]
    offset, stride = view.offsets[at], view.strides[at]
    is_static = isinstance(offset, int) and isinstance(stride, int) and stride > 0
    if not is_static or view.whole.type.is_dynamic_dim(at):
        return None
    return {0: _link(view.whole, at, scale=stride, shift=offset)}


def _outermost(shape: list[int], group: list[int]) -> tuple[int, int] | None:
    """The first axis of a group that is not a unit, and the size of one of its rows if static."""
    first, *inner = [axis for axis in group if shape[axis] != 1] or group[:1]
    sizes = [shape[axis] for axis in inner]
    return None if any(size <= 0 for size in sizes) else (first, product(sizes))


@_rule("tensor.collapse_shape")
def _collapse(op: ir.Operation, axis: int) -> Links | None:
    found = _outermost(op.operands[0].type.shape, groups_of(op)[axis])
    return found and {0: _link(op.operands[0], found[0], divisor=found[1])}


@_rule("tensor.expand_shape")
def _expand(op: ir.Operation, axis: int) -> Links | None:
    for at, group in enumerate(groups_of(op)):
        found = _outermost(op.result.type.shape, group)
        if found and found[0] == axis:
            return {0: _link(op.operands[0], at, scale=found[1], reach=found[1])}
    return None


@_rule("linalg_ext.arg_compare")
def _arg_compare(op: ir.Operation, axis: int) -> Links:
    source, *inits = op.operands[:3]
    reduced = op.attributes["dimension"].value
    links = {number: _link(init, axis) for number, init in enumerate(inits, 1)}
    return {0: _link(source, axis + (axis >= reduced)), **links}


@_rule("linalg_ext.attention")
def _attention(op: ir.Operation, axis: int) -> Links | None:
    rows = op.result.type.rank - 2
    keys_and_values, scale = (1, 2), 3
    links = {
        number: _link(operand, axis)
        for number, operand in enumerate(op.operands)
        if number != scale and (axis < rows or number not in keys_and_values)
    }
    return links if axis <= rows else None


@_rule("linalg_ext.winograd_transform")
def _winograd(op: ir.Operation, axis: int) -> Links | None:
    source, *direct, output = op.operands
    last, is_inverse = len(op.operands) - 1, "inverse" in op.attributes
    if axis == 0:
        images = [0, 1, last] if direct else [0, last]
        return {number: _link(op.operands[number], 0) for number in images}
    if axis != 1:
        return None
    reach = 1 + _WINOGRAD_HALO
    if not is_inverse:
        return {0: _link(source, 1, reach=reach, tiles=(_WINOGRAD_STEP, 1)), 1: _link(output, 1)}
    links = {0: _link(source, 1, tiles=(1, _WINOGRAD_STEP)), last: _link(output, 1)}
    return links | ({1: _link(direct[0], 1, reach=reach)} if direct else {})
