"""Scans: a warp for each segment of a row, or else a thread for each row."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import arith

from flowir.kernel.analysis import identity
from flowir.kernel.arithmetic import Values, same
from flowir.kernel.expr import Tensor
from flowir.kernel.index import ZERO, Index, Indices, delinearize, product
from flowir.kernel.loops import branch, fold
from flowir.kernel.regions import Region
from flowir.targets.cuda.kernels.access import MANY_ROWS, estimate
from flowir.targets.cuda.kernels.emitter import DeviceEmitter
from flowir.targets.cuda.launches import WARP

_SEGMENT = 16 * WARP
_MOST_SEGMENTS = 4096
"""Of one row, since each segment adds up the totals of those before it."""
_SHORT_ROW = 8


def emit_scan(e: DeviceEmitter, op: ir.OpView, region: Region, *buffers: ir.Value) -> None:
    axis, element, shape = op.dimension.value, op.input.type.element_type, e.shape_of(buffers[0])
    outer, length, inner = product(shape[:axis]), shape[axis], product(shape[axis + 1 :])
    source, result = (e.view(buffer, (outer, length, inner), element) for buffer in buffers[:2])
    total = e.view(buffers[2], (outer * inner,), element)
    scan = e, region, source, result, total, "exclusive" in op.attributes
    has_neighbouring_rows = (inner.constant or 0) >= WARP and estimate(total.size) >= MANY_ROWS
    if region.scan_combiner is None or has_neighbouring_rows or estimate(length) <= _SHORT_ROW:
        _Scan(*scan).emit()
    else:
        _SegmentedScan(*scan, region.scan_combiner).emit()


@dataclass
class _Scan:
    """Along the middle axis of three. `total` holds the starts, and gets the last values."""

    e: DeviceEmitter
    region: Region
    source: Tensor
    result: Tensor
    total: Tensor
    is_exclusive: bool

    def __post_init__(self) -> None:
        self.length = self.source.shape[1]

    def _offset(self, row: Index, along: Index) -> Index:
        outer, inner = delinearize(row, self.source.shape[::2])
        return self.source.offset((outer, along, inner))

    def emit(self) -> None:
        e = self.e

        def step(along: Index, held: Values) -> Values:
            offset = self._offset(row, along)
            following = self.region(held[0], e.load(self.source, offset))
            e.store(self.result, offset, held[0] if self.is_exclusive else following)
            return [following]

        with e.each(self.total.size) as row:
            e.store(self.total, row, fold(e, self.length, [e.load(self.total, row)], step)[0])


@dataclass
class _SegmentedScan(_Scan):
    """The first launch folds each segment, and the second scans each from what came before it."""

    combiner: str

    def emit(self) -> None:
        e, element, rows = self.e, self.source.element, self.total.size
        self.neutral = e.constant(identity(self.combiner, element), element)
        self.count = e.minimum(self.length // _SEGMENT + 1, _MOST_SEGMENTS)
        # For each row its start, and then the folds of all segments but the last.
        parts = self.total if self.count == 1 else e.new_buffer((rows, self.count), element)
        if parts is not self.total:
            with self._warps() as (row, segment, lane):
                first, size = self._span(segment - e.minimum(segment, 1))
                size = e.bind(
                    arith.select(e.compare("eq", segment, 0), e.index(ZERO), e.index(size))
                )
                part = self._fold(self.source, size, lane, lambda at: self._offset(row, first + at))
                with e.where(e.compare("eq", lane, 0)):
                    part = arith.select(e.compare("eq", segment, 0), e.load(self.total, row), part)
                    e.store(parts, row * self.count + segment, part)
        with self._warps() as (row, segment, lane):
            start = self._fold(parts, segment + 1, lane, lambda at: row * self.count + at)
            last = self._scan_segment(row, segment, lane, start)
            with e.where(e.compare("eq", lane + self.count - 1 - segment, 0)):
                e.store(self.total, row, last)

    @contextmanager
    def _warps(self) -> Iterator[Indices]:
        shape = self.total.size, self.count, Index.of(WARP)
        with self.e.each(product(shape)) as thread:
            yield tuple(map(self.e.named, delinearize(thread, shape), shape))

    def _span(self, segment: Index) -> tuple[Index, Index]:
        first, end = (n * self.length // self.count for n in (segment, segment + 1))
        return self.e.bind(self.e.index(first)), self.e.bind(self.e.index(end - first))

    def _merged(self, left: Values, right: Values) -> Values:
        return [same(self.combiner, left[0], right[0])]

    def _fold(
        self, tensor: Tensor, size: Index, lane: Index, offset: Callable[[Index], Index]
    ) -> ir.Value:
        def take(at: Index, held: Values) -> Values:
            return self._merged(held, [self.e.load(tensor, offset(at))])

        part = self.e.share_out(size, lane, WARP, take, [self.neutral])
        return self.e.butterfly(part, WARP, self._merged)[0]

    def _scan_segment(self, row: Index, segment: Index, lane: Index, start: ir.Value) -> ir.Value:
        """Gives the last value. `start` joins last, so that it does not swamp a sum's terms."""
        e, (first, size), join = self.e, self._span(segment), partial(same, self.combiner)

        def step(trip: Index, held: Values) -> Values:
            along = trip * WARP + lane
            offset, is_inside = self._offset(row, first + along), e.compare("slt", along, size)
            read = partial(e.load, self.source, offset)
            (own,) = branch(e, is_inside, lambda: [read()], lambda: [self.neutral], [start.type])
            prefix, group = self.neutral if self.is_exclusive else own, own
            for bit in range(WARP.bit_length() - 1):
                other = e.exchanged(group, 1 << bit)
                is_later = e.compare("ne", lane // (1 << bit) % 2, 0)
                prefix = arith.select(is_later, join(other, prefix), prefix)
                group = join(group, other)
            with e.where(is_inside):
                e.store(self.result, offset, join(start, join(held[0], prefix)))
            return [join(held[0], group)]

        return join(start, fold(e, size.ceildiv(WARP), [self.neutral], step)[0])
