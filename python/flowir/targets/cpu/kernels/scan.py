"""Scans: neighbouring rows in the lanes, or one row's prefixes by shifts inside a vector."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import vector

from flowir.kernel.analysis import identity
from flowir.kernel.arithmetic import Values, converted, lane_of, same
from flowir.kernel.expr import Tensor
from flowir.kernel.index import ONE, ZERO, Index, Indices, product
from flowir.kernel.loops import fold
from flowir.kernel.regions import Region
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.tasks import GRAIN, for_all_vectors
from flowir.targets.cpu.kernels.vectors import fold_vectors

_STEP_COST = 4


def emit_scan(e: CpuEmitter, op: ir.OpView, region: Region, *buffers: ir.Value) -> None:
    axis, element, shape = op.dimension.value, op.input.type.element_type, e.shape_of(buffers[0])
    outer, length, inner = product(shape[:axis]), shape[axis], product(shape[axis + 1 :])
    source, result = (e.view(buffer, (outer, length, inner), element) for buffer in buffers[:2])
    total = e.view(buffers[2], (outer, ONE, inner), element)
    _Scan(e, region, source, result, "exclusive" in op.attributes).emit(total)


@dataclass
class _Scan:
    """Along the middle axis of three."""

    e: CpuEmitter
    region: Region
    source: Tensor
    result: Tensor
    is_exclusive: bool

    def __post_init__(self) -> None:
        element, self.combiner = self.source.element, self.region.scan_combiner
        # A long sum in f32 would drift, and then stop growing.
        self.type = ir.F64Type.get() if self.combiner == "arith.addf" else element
        self.width = self.e.machine.vector_bytes // max(4, byte_size(self.type))

    def emit(self, total: Tensor) -> None:
        e, (outer, length, inner) = self.e, self.source.shape
        count, width = self._segment_count(), 4 * self.width

        def whole(row: Index, column: Index, scan: _Scan = self) -> None:
            start = self._load(total, (row, ZERO, column))
            last = scan._run(row, column, ZERO, scan.source.shape[1], start, True)
            self._store(total, (row, ZERO, column), last)

        if count == 1:
            for_all_vectors(e, outer, inner, width, length * _STEP_COST, whole, True)
            return
        parts = e.new_buffer((outer, e.machine.threads, inner), self.type)
        parts = e.view(e.buffers[parts], (outer, count, inner), self.type)

        def segment(stores: bool, number: Index, column: Index) -> None:
            row = e.bind(e.index(number // count), outer)
            part = e.bind(e.index(number - row * count), count)
            first, at = part * length // count, (row, part, column)
            start = self._load(parts, at) if stores else e.spread(self._neutral(self.type))
            last = self._run(
                row, column, first, (part + 1) * length // count - first, start, stores
            )
            if not stores:
                self._store(parts, at, last)

        cost, of_parts = length // count * _STEP_COST, _Scan(e, self.region, parts, parts, True)
        for_all_vectors(e, outer * count, inner, width, cost, partial(segment, False), True)
        for_all_vectors(e, outer, inner, width, count, partial(whole, scan=of_parts))
        for_all_vectors(e, outer * count, inner, width, cost, partial(segment, True), True)

    def _segment_count(self) -> Index:
        """Rows that are too few for the threads are cut. Each part is then read twice."""
        (outer, _, inner), threads = self.source.shape, self.e.machine.threads
        rows = (outer * inner.ceildiv(4 * self.width)).constant
        if not self.combiner or not rows or 2 * rows > threads:
            return ONE
        return self.e.minimum(self.source.size // (rows * GRAIN) + 1, threads // rows)

    def _neutral(self, type: ir.Type) -> ir.Value:
        assert self.combiner is not None
        return self.e.constant(identity(self.combiner, self.type), type)

    def _load(self, tensor: Tensor, at: Indices) -> ir.Value:
        return self.e.spread(converted(self.e.load(tensor, tensor.offset(at)), self.type))

    def _store(self, tensor: Tensor, at: Indices, value: ir.Value) -> None:
        self.e.store(tensor, tensor.offset(at), converted(value, tensor.element))

    def _run(
        self, row: Index, column: Index, first: Index, count: Index, start: ir.Value, stores: bool
    ) -> ir.Value:
        """Scan `count` steps from `first`, and give the running value after them."""
        e, width = self.e, self.width
        combine = partial(same, self.combiner) if self.combiner else self.region

        def down(step: Index, held: Values) -> Values:
            at = (row, first + step, column)
            following = combine(held[0], self._load(self.source, at))
            if stores:
                self._store(self.result, at, held[0] if self.is_exclusive else following)
            return [following]

        def along(step: Index, held: Values) -> Values:
            at = (row, first + step, ZERO)
            prefixes, neutral = self._load(self.source, at), self._neutral(held[0].type)
            if e.mask is not None:
                prefixes = same("arith.select", e.mask, prefixes, neutral)
            for level in range(width.bit_length() - 1):
                prefixes = combine(_shifted(prefixes, 1 << level, neutral), prefixes)
            if stores:
                values = combine(held[0], prefixes)
                values = _shifted(values, 1, held[0]) if self.is_exclusive else values
                self._store(self.result, at, values)
            return [combine(held[0], vector.shuffle(prefixes, prefixes, [width - 1] * width))]

        if self.source.shape[2] != 1 or not self.combiner:
            return fold(e, count, [start], down)[0]
        starts = vector.broadcast(ir.VectorType.get([width], self.type), start)
        return lane_of(fold_vectors(e, count, width, [starts], along)[0], 0)


def _shifted(value: ir.Value, lanes: int, fill: ir.Value) -> ir.Value:
    (width,) = value.type.shape
    return vector.shuffle(fill, value, [*range(lanes), *range(width, 2 * width - lanes)])
