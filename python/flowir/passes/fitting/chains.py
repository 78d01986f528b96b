"""A run of dispatches as one loop over slices: the rows of each tensor, its bytes and its cost."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from mlir import ir

from flowir.dialects import flow
from flowir.ir.queries import used_values
from flowir.ir.values import is_tensor
from flowir.passes.buffers.order import typical_bytes
from flowir.passes.fitting.cuts import Cut, Demands, demand
from flowir.passes.fitting.spans import Span
from flowir.passes.fitting.timeline import Timeline, is_barrier
from flowir.symbolic.evaluation import greatest

# In multiply-adds: waking the threads for a kernel, and moving a byte from beyond the cache.
_CALL_COST, _BYTE_COST, _CACHED_BYTE_COST = 200_000, 3, 0.5
_TRIPS = (2, 3, 4, 5, 6, 8, 11, 16, 32, 64, 256, 1024)
_OPEN_SIZES = (1024, 256, 64, 32, 16, 8, 4, 2, 1)
_TYPICAL_OPEN_EXTENT = 1024
_LANES = 16
# In sizes of the cache: a tensor that the next level still holds, and one that it does not.
_NEAR, _FAR = 2, 8


def ways_to_slice(timeline: Timeline, root: ir.Value) -> Iterator[Span]:
    """Spans that cover `root`. Along each axis, the longer ones come first."""
    for axis, extent in enumerate(root.type.shape):
        if root.type.is_dynamic_dim(axis):
            size = timeline.shapes.of(root)[axis]
            granule = math.gcd(*size.terms.values()) or 1  # The size is a multiple of it.
            for parts in _OPEN_SIZES:
                if (rows := parts * granule) < greatest(size):
                    yield Span(axis, np.array([0, rows]), rows, parts)
        elif extent > 1:
            ladder = [min(trips, extent) for trips in _TRIPS]
            # A count that divides the extent computes no row twice, and can work in place.
            even = [next((n for n in range(t, 2 * t) if extent % n == 0), t) for t in ladder]
            sizes = sorted({-(-extent // trips) for trips in ladder + even}, reverse=True)
            yield from (Span.covering(axis, extent, -(-extent // size)) for size in sizes)


class Chain:
    """Grows from the dispatch at step `end` toward the start of its block."""

    def __init__(self, timeline: Timeline, end: int, span: Span, cache_bytes: int) -> None:
        self.timeline, self.end, self.span, self._cache_bytes = timeline, end, span, cache_bytes
        self.start = end + 1
        self.root = timeline.ops[end].results[0]
        self.members: dict[ir.Operation, Cut] = {}
        """The dispatches in the loop, last first. Other ops among them stay in front of it."""
        self.spans: dict[ir.Value, Span] = {}
        self.outputs: list[ir.Value] = []
        """The members' results that are read after the loop, and so are assembled."""
        self.demands: Demands = {}
        """What the members read of tensors from outside."""
        self.extra_work = self._saved = self._reread = self._whole = 0.0
        self._windows = np.zeros(end + 1)
        self.trips = len(span.starts)
        if span.is_open:
            bound = greatest(timeline.shapes.of(self.root)[span.axis])
            self.trips = math.ceil(min(bound, _TYPICAL_OPEN_EXTENT * span.size) / span.size)

    def grow(self, small: float) -> bool:
        """Take in the step before. A tensor of up to `small` bytes may be made whole in front."""
        step = self.start - 1
        if step < 0 or is_barrier(op := self.timeline.ops[step]):
            return False
        if not self._join(op, step):
            made = [result for result in op.results if result in self.timeline.storage]
            size = sum(map(self.timeline.bytes_of, made))
            spans = [self.demands.get(result) for result in op.results]
            if not self.members or size > small or any(s and s.tile > 1 for s in spans):
                return False
            self._whole += sum(map(self.timeline.held, made))
            self.demands.update((value, None) for value in used_values(op) if is_tensor(value))
        self.start = step
        return True

    def _join(self, op: ir.Operation, step: int) -> bool:
        if op.name != "flow.dispatch" or set(op.opview.tied_operands) != {flow.UNTIED}:
            return False
        timeline, body = self.timeline, self.timeline.program.body(op)
        if not all(result in timeline.storage for result in op.results):  # It has no elements.
            return False
        found = [self._span_of(result, body.makes_checks) for result in op.results]
        spans = tuple(span for span in found if span)
        cut = body.cut(spans) if len(spans) == len(found) else None
        if cut is None:
            return False
        demands = dict(self.demands)
        for number, need in cut.arguments.items():
            demand(demands, op.operands[number], need)
            if need is None and body.is_streamed(body.block.arguments[number]):
                self._reread += typical_bytes(op.operands[number].type)
        tiled = [(op.operands[n], need) for n, need in cut.arguments.items() if need]
        tiled += [(value, need) for value, need in self.demands.items() if need]
        if any(need.tile > 1 and demands[value] != need for value, need in tiled):
            return False
        self.demands, self.members[op] = demands, cut
        for result, span in zip(op.results, spans):
            self._add_window(result, span, step)
        self._windows[step] += timeline.scratch(op)
        self.extra_work += body.work * (self._share(op.results[0], spans[0]) - 1)
        return True

    def _add_window(self, value: ir.Value, span: Span, step: int) -> None:
        timeline = self.timeline
        self.spans[value] = span
        self.demands.pop(value, None)
        size = timeline.row_bytes(value, span.axis) * span.extent
        readers = [each for each in timeline.readers.get(value, ()) if each <= self.end]
        self._windows[step : max(readers, default=step) + 1] += size
        if timeline.last_read(value) > self.end:
            self.outputs.append(value)
        elif size <= _NEAR * self._cache_bytes and is_far(value, self._cache_bytes):
            # A kernel waits for memory only as far as its own work does not hide that.
            bodies = (timeline.program.body(timeline.ops[each]) for each in (step, *readers))
            traffic = typical_bytes(value.type) * _BYTE_COST
            self._saved += sum(max(traffic - body.multiply_adds, 0) for body in bodies)

    def _span_of(self, result: ir.Value, is_checked: bool) -> Span | None:
        """What the members need of `result`. If it is read later too, then a share of all rows."""
        wanted = self.demands.get(result)
        if result in self.demands and wanted is None:
            return None
        if wanted and not is_checked and self.timeline.last_read(result) <= self.end:
            return wanted
        axis = wanted.axis if wanted else self._axis_like_root(result)
        own = None if axis is None else self._covering(result, axis)
        return own and (wanted or own).union(own, result.type.shape[own.axis])

    def _axis_like_root(self, value: ir.Value) -> int | None:
        shape, like = value.type.shape, self.root.type.shape
        same = [axis for axis, size in enumerate(shape) if size == like[self.span.axis]]
        is_in_place = self.span.axis in same or (not same and len(shape) == len(like))
        return self.span.axis if is_in_place else next(iter(same), None)

    def _covering(self, value: ir.Value, axis: int) -> Span | None:
        span, extent = self.span, value.type.shape[axis]
        if not span.is_open:
            return Span.covering(axis, extent, self.trips) if extent > 0 else None
        size, own = (self.timeline.shapes.of(each) for each in (self.root, value))
        is_alike = value.type.is_dynamic_dim(axis) and own[axis] is size[span.axis]
        return replace(span, axis=axis) if is_alike else None

    def _share(self, value: ir.Value, span: Span) -> float:
        """How many times over the loop computes `value`."""
        rows = span.extent
        if span.axis == value.type.rank - 1:
            rows += -rows % _LANES
        return (
            rows / span.extent if span.is_open else self.trips * rows / value.type.shape[span.axis]
        )

    @property
    def can_start_here(self) -> bool:
        is_member = self.timeline.ops[self.start] in self.members
        return is_member and all(span is None or span.tile == 1 for span in self.demands.values())

    def overwritten(self) -> dict[ir.Value, ir.Value]:
        """For outputs, an input that dies in the loop and whose rows each trip reads and writes."""
        timeline = self.timeline
        found: dict[ir.Value, ir.Value] = {}
        for output in self.outputs:
            span = self.spans[output]
            if (np.diff(span.starts) < span.size).any() or self._has_halo_readers(output):
                continue
            for value, need in self.demands.items():
                is_free = 0 <= timeline.last_read(value) <= self.end and value not in found.values()
                if is_free and need == span and self._is_like(value, output):
                    found[output] = value
                    break
        return found

    def _has_halo_readers(self, value: ir.Value) -> bool:
        return self.spans[value] != self._covering(value, self.spans[value].axis)

    def _is_like(self, value: ir.Value, other: ir.Value) -> bool:
        shapes = self.timeline.shapes
        return value.type == other.type and shapes.of(value) == shapes.of(other)

    @property
    def least_peak(self) -> float:
        """Bytes that the loop needs, however far it grows."""
        return float(self._windows.max()) + self._whole

    def peak(self) -> float:
        timeline, overwritten = self.timeline, self.overwritten()
        # An input that lies in a result of the function has to leave it, unless it is overwritten.
        evicts = any(
            value in timeline.storage and not timeline.held(value)
            for value in self.demands
            if timeline.last_read(value) <= self.end and value not in overwritten.values()
        )
        assembled = sum(
            timeline.bytes_of(output) if evicts else timeline.held(output)
            for output in self.outputs
            if output not in overwritten
        )
        return timeline.entering[self.start] + assembled + self.least_peak

    @property
    def extra_bytes(self) -> float:
        """Those that are read again in each trip, and those copied into the outputs."""
        copied = sum(typical_bytes(output.type) for output in self.outputs)
        return (self.trips - 1) * self._reread + 2 * copied

    def cost(self) -> float:
        """The time that the loop adds, in multiply-adds. Slices that stay in cache save some."""
        is_cached = self._reread + self.least_peak <= self._cache_bytes
        reread = (self.trips - 1) * self._reread * (_BYTE_COST - _CACHED_BYTE_COST) * is_cached
        calls = (self.trips - 1) * len(self.members) * _CALL_COST
        return self.extra_work + calls + self.extra_bytes * _BYTE_COST - reread - self._saved


def is_far(value: ir.Value, cache_bytes: int) -> bool:
    type = value.type
    return type.has_static_shape and typical_bytes(type) >= _FAR * cache_bytes > 0
