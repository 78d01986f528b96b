"""Scatters. Each element of the result has one thread, which applies its updates in order.

So there are no atomics: any region works, and a sum has the same bits in every run.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, cf, scf

from flowir.kernel.ext_loops import OUT_OF_RANGE
from flowir.kernel.index import ZERO, Index, Indices, delinearize, linearize, product
from flowir.kernel.regions import Region
from flowir.kernel.scatter import Slices
from flowir.targets.cuda.kernels.emitter import DeviceEmitter
from flowir.targets.cuda.kernels.ordering import Sorted, sort_by_key

_NOWHERE = Index.of(-1)
"""The key of a slice that does not fit. The kernels after a failed check may still run."""


def emit_scatter(e: DeviceEmitter, op: ir.OpView, region: Region, *buffers: ir.Value) -> None:
    slices = Slices(e, op, *buffers)
    # All first, since the result may be state that outlives a failure.
    with e.each(slices.count) as number:
        cf.AssertOp(slices.fits(slices.start(number)), OUT_OF_RANGE)
    if slices.count == 1:
        _emit_one(e, region, slices)
    else:
        _SortedScatter(e, region, slices).emit()


def _emit_one(e: DeviceEmitter, region: Region, slices: Slices) -> None:
    with e.each(product(slices.box)) as position:
        start, result = slices.start(ZERO), slices.result
        offset = result.offset([a + b for a, b in zip(start, delinearize(position, slices.box))])
        with e.where(slices.fits(start)):
            e.store(
                result, offset, region(e.load(slices.updates, position), e.load(result, offset))
            )


@dataclass
class _SortedScatter:
    """Slices are cut along the axes that indices give, into pieces that are apart or coincide.

    Sorted by where they go, the pieces for one place are neighbours, and keep their order.
    """

    e: DeviceEmitter
    region: Region
    slices: Slices

    def __post_init__(self) -> None:
        slices = self.slices
        self.cut = sorted(slices.axes)
        self.whole = [axis for axis in range(len(slices.box)) if axis not in self.cut]
        self.pieces = (slices.count, *(slices.box[axis] for axis in self.cut))
        self.places = [slices.result.shape[axis] for axis in self.cut]
        self.piece_count = product(self.pieces)

    def _joined(self, cut: Sequence[Index], whole: Sequence[Index]) -> Indices:
        known = dict(zip([*self.cut, *self.whole], [*cut, *whole], strict=True))
        return tuple(known[axis] for axis in sorted(known))

    def _key(self, piece: Index) -> ir.Value:
        number, *within = delinearize(piece, self.pieces)
        start = self.slices.start(number)
        place = linearize([start[axis] + at for axis, at in zip(self.cut, within)], self.places)
        return arith.select(self.slices.fits(start), self.e.index(place), self.e.index(_NOWHERE))

    def emit(self) -> None:
        e, result = self.e, self.slices.result
        order = sort_by_key(e, self.piece_count, self._key)
        shape = (self.piece_count, *(self.slices.box[axis] for axis in self.whole))
        with e.each(product(shape)) as thread:
            first, *element = map(e.named, delinearize(thread, shape), shape)
            key, before = order.key(first), order.key(first - e.minimum(first, 1))
            before = arith.select(e.compare("eq", first, 0), e.index(_NOWHERE), before)
            with e.where(arith.cmpi(arith.CmpIPredicate.sgt, key, before)):
                place = delinearize(e.bind(key, product(self.places)), self.places)
                offset = result.offset(self._joined(place, element))
                value = self._updated(e.load(result, offset), order, first, element)
                e.store(result, offset, value)

    def _updated(
        self, value: ir.Value, order: Sorted, first: Index, element: list[Index]
    ) -> ir.Value:
        """`value` after the pieces from `first` on, for as long as they have the same key."""
        e, slices, key, types = (
            self.e,
            self.slices,
            order.key(first),
            [self.e.index_type, value.type],
        )
        loop = scf.WhileOp(types, [e.index(first), value])
        body, back = loop.before.blocks.append(*types), loop.after.blocks.append(*types)
        with ir.InsertionPoint(body), e.scope():
            at = e.bind(body.arguments[0])
            number, *within = delinearize(e.named(order.number(at), self.piece_count), self.pieces)
            update = slices.updates.at((number, *self._joined(within, element)[slices.leading :]))
            following = order.key(e.minimum(at + 1, self.piece_count - 1))
            is_same = arith.cmpi(arith.CmpIPredicate.eq, following, key)
            more = arith.andi(is_same, e.compare("slt", at + 1, self.piece_count))
            scf.ConditionOp(
                more, [e.index(at + 1), self.region(e.value(update), body.arguments[1])]
            )
        with ir.InsertionPoint(back):
            scf.YieldOp(list(back.arguments))
        return loop.results[1]
