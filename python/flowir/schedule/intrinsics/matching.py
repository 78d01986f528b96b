"""Matching a block with an intrinsic's description, by structure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from mlir import ir

from flowir.errors import ScheduleError
from flowir.ir import defining_op
from flowir.ir.queries import is_within
from flowir.ir.values import DYNAMIC
from flowir.kernel.analysis import ASSOCIATIVE
from flowir.schedule.analysis.accesses import Access, Box
from flowir.schedule.analysis.expressions import Expr, Leaf, expr
from flowir.schedule.analysis.names import loop_name, name_of, show
from flowir.schedule.analysis.structure import body_of, executed_ops, variable_of
from flowir.schedule.intrinsics.definition import LoadedIntrinsic
from flowir.schedule.intrinsics.outline import Loop, Outline

_HINTS = ("fastmath", "overflowFlags")


@dataclass(frozen=True)
class Tile:
    """The box that an argument of an intrinsic stands for. It spans only `axes`."""

    box: Box
    axes: tuple[int, ...]


Bindings = Mapping[ir.Value, Tile | Expr]
"""What each argument of the description stands for."""

_Pair = tuple[ir.Operation, ir.Operation]


def strides_of(type: ir.MemRefType) -> list[int] | None:
    is_strided = isinstance(type.layout, ir.StridedLayoutAttr)
    if is_strided or type.affine_map == ir.AffineMap.get_identity(type.rank):
        return list(type.get_strides_and_offset()[0])
    return None


class Matcher:
    """Compares `found`, a block, with `wanted`, the description, from the outside in."""

    def __init__(self, block: ir.Operation, intrinsic: LoadedIntrinsic) -> None:
        self.found, self.wanted = Outline(block), Outline(intrinsic.pattern)
        arguments = body_of(intrinsic.description).arguments
        self.types = dict(zip(arguments, intrinsic.implementation.opview.type.inputs, strict=True))
        self._differences: list[tuple[int, str]] = []

    def match(self) -> Bindings:
        """What the description's arguments stand for. Refuses with the first difference."""
        stores = self._pair_steps(self.found.steps, self.wanted.steps, "the block")
        bindings = next(self._stores(stores, {}), None)
        if bindings is None:
            # Of the ways to commute operands, tell of the one that went furthest.
            raise ScheduleError(max(self._differences, key=lambda entry: entry[0])[1])
        for argument in self.types.keys() - bindings.keys():
            raise ScheduleError(f"the description does not use its argument {name_of(argument)}")
        return bindings

    def _differ(self, bindings: Bindings, difference: str) -> None:
        self._differences.append((len(bindings), difference))

    def _pair_steps(
        self,
        found: Sequence[Loop | ir.Operation],
        wanted: Sequence[Loop | ir.Operation],
        where: str,
    ) -> list[_Pair]:
        if len(found) != len(wanted):
            counts = f"{len(found)} loops or stores, where the intrinsic has {len(wanted)}"
            raise ScheduleError(f"{where} holds {counts}")
        stores = []
        for ours, theirs in zip(found, wanted, strict=True):
            if not isinstance(ours, Loop) and not isinstance(theirs, Loop):
                stores.append((ours, theirs))
            elif isinstance(ours, Loop) and isinstance(theirs, Loop) and ours.count == theirs.count:
                position = Leaf(variable_of(theirs.op), primed=True)
                self.found.count_with(ours, position)
                self.wanted.count_with(theirs, position)
                stores += self._pair_steps(ours.body, theirs.body, loop_name(ours.op))
            else:
                raise ScheduleError(
                    f"the block has {_step(ours)}, where the intrinsic has {_step(theirs)}"
                )
        return stores

    def _stores(self, stores: Sequence[_Pair], bindings: Bindings) -> Iterator[Bindings]:
        if not stores:
            yield bindings
            return
        ours, theirs = stores[0]
        for placed in self._access(ours, theirs, bindings):
            for matched in self._value(ours.operands[0], theirs.operands[0], stores[0], placed):
                yield from self._stores(stores[1:], matched)

    def _value(
        self, ours: ir.Value, theirs: ir.Value, stores: _Pair, bindings: Bindings
    ) -> Iterator[Bindings]:
        found, wanted = defining_op(ours), defining_op(theirs)
        difference = f"the block has {_computed(ours)}, where the intrinsic has {_computed(theirs)}"
        if ours.type != theirs.type:
            self._differ(bindings, f"{difference}, and {ours.type} is not {theirs.type}")
        elif theirs in self.types:
            scalar = self.found.as_fixed(self.found.in_positions(self.found.scope.lift(ours)))
            if scalar is not None and bindings.get(theirs, scalar) == scalar:
                yield {**bindings, theirs: scalar}
            else:
                self._differ(bindings, f"{difference}, which is one value for the whole tile")
        elif found is None or wanted is None:
            left = self.found.in_positions(self.found.scope.lift(ours))
            if left == self.wanted.in_positions(self.wanted.scope.lift(theirs)):
                yield bindings
            else:
                self._differ(bindings, difference)
        elif not _same_operator(found, wanted):
            self._differ(bindings, difference)
        elif found.name == "memref.load":
            if _is_fresh(found, stores[0], self.found) and _is_fresh(
                wanted, stores[1], self.wanted
            ):
                yield from self._access(found, wanted, bindings)
            else:
                self._differ(bindings, f"{_computed(ours)} is not loaded next to its use")
        else:
            operands = list(found.operands)
            for order in (operands, operands[::-1])[: 1 + (found.name in ASSOCIATIVE)]:
                yield from self._operands(order, list(wanted.operands), stores, bindings)

    def _operands(
        self, ours: list[ir.Value], theirs: list[ir.Value], stores: _Pair, bindings: Bindings
    ) -> Iterator[Bindings]:
        if not ours:
            yield bindings
            return
        for matched in self._value(ours[0], theirs[0], stores, bindings):
            yield from self._operands(ours[1:], theirs[1:], stores, matched)

    def _access(
        self, ours: ir.Operation, theirs: ir.Operation, bindings: Bindings
    ) -> Iterator[Bindings]:
        found, wanted = _access_of(ours, self.found).box, _access_of(theirs, self.wanted).box
        argument = wanted.buffer
        if argument not in self.types or self.found.scope.varies(found.buffer):
            return self._differ(bindings, f"{found} and {wanted} are not both in outside buffers")
        type = self.types[argument]
        difference = f"the block has {found}, where the intrinsic has {wanted}"
        if found.buffer.type.element_type != type.element_type:
            elements = f"{found.buffer.type.element_type} is not {type.element_type}"
            return self._differ(bindings, f"{difference}, and {elements}")
        reason = ""
        for axes in reversed(list(combinations(range(len(found.offsets)), type.rank))):
            tile = self._tile(found, wanted, axes)
            if tile is None:
                continue
            if bindings.get(argument, tile) != tile:
                reason = f", and {name_of(argument)} already stands for another region"
            elif not _fits(tile, type):
                reason = f", and the layout of {found.buffer.type} does not fit {type}"
            else:
                yield {**bindings, argument: tile}
        self._differ(bindings, difference + reason)

    def _tile(self, found: Box, wanted: Box, axes: tuple[int, ...]) -> Tile | None:
        """The tile along `axes` in which `wanted` is always at `found`."""
        inside = dict(zip(axes, map(self.wanted.in_positions, wanted.offsets), strict=True))
        extents = dict(zip(axes, wanted.buffer.type.shape, strict=True))
        offsets = []
        for axis, offset in enumerate(found.offsets):
            base = self.found.as_fixed(self.found.in_positions(offset) - inside.get(axis, 0))
            if base is None or not self.wanted.scope.is_invariant(base):
                return None
            if any(value in self.types for value in base.values()):
                return None
            offsets.append(base)
        sizes = tuple(expr(extents.get(axis, 1)) for axis in range(len(offsets)))
        return Tile(Box(found.buffer, tuple(offsets), sizes), axes)


def _access_of(op: ir.Operation, outline: Outline) -> Access:
    return next(access for access in outline.scope.accesses if access.op == op)


def _fits(tile: Tile, type: ir.MemRefType) -> bool:
    source = tile.box.buffer.type
    strides = strides_of(source)
    if strides is None or source.memory_space != type.memory_space:
        return False
    required = zip(tile.axes, type.layout.strides, strict=True)
    return all(stride in (DYNAMIC, strides[axis]) for axis, stride in required)


def _is_fresh(load: ir.Operation, store: ir.Operation, outline: Outline) -> bool:
    """Whether `load` gives what it would give right before `store`."""
    if not is_within(load, outline.scope.op):
        return False
    if outline.scope.writes.is_stable(load):
        return True
    if load.block != store.block:
        return False
    ops = executed_ops(store.parent)
    return not any(op.name == "memref.store" for op in ops[ops.index(load) : ops.index(store)])


def _same_operator(first: ir.Operation, second: ir.Operation) -> bool:
    def attributes(op: ir.Operation) -> dict[str, ir.Attribute]:
        return {name: value for name, value in op.attributes.items() if name not in _HINTS}

    if first.name != second.name or len(first.regions) or len(first.results) != 1:
        return False
    is_alike = len(first.operands) == len(second.operands)
    return first.name == "memref.load" or (is_alike and attributes(first) == attributes(second))


def _step(step: Loop | ir.Operation) -> str:
    if isinstance(step, Loop):
        return f"{loop_name(step.op)} of {step.count} iterations"
    return f"a store to {name_of(step.operands[1])}"


def _computed(value: ir.Value) -> str:
    op = defining_op(value)
    if op is not None and op.name == "arith.constant":
        return f"the constant {op.attributes['value']}"
    return show(expr(value)) if op is None or op.name == "memref.load" else f"'{op.name}'"
