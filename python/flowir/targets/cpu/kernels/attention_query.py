"""Attention for one query at a time, as in decoding: keys and values are read once, in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from mlir import ir

from flowir.kernel.arithmetic import Values, converted, same, widened
from flowir.kernel.expr import Load, Tensor, find
from flowir.kernel.index import ONE, ZERO, Index, Indices, Var, delinearize, loop_index, product
from flowir.kernel.loops import fold, loop
from flowir.kernel.tensors import Attention, Buffer
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.kernels import attention_softmax as softmax
from flowir.targets.cpu.kernels.attention_keys import VisibleKeys, group_size
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.epilogue import Epilogue
from flowir.targets.cpu.kernels.orientation import plain_load
from flowir.targets.cpu.kernels.packing import prefetch_stream
from flowir.targets.cpu.kernels.polynomials import larger
from flowir.targets.cpu.kernels.tasks import parallel_loop, tasks
from flowir.targets.cpu.kernels.vectors import fold_vectors, for_vectors, reduce_lanes, sum_each
from flowir.targets.host.machine import CACHE_LINE

_TOP, _TOTAL = ZERO, ONE
# Fewer keys are not worth a task of their own.
_LEAST_PART = 64
_ROWS_AHEAD, _MOST_LINES = 16, 16


class SingleQueries:
    """A task takes one query of the heads of a group through a part of their keys.

    Keys are split only as far as it takes to give each thread as many tasks. The parts' sums are
    then put on one scale and added up. Making this allocates its scratch.
    """

    def __init__(self, e: CpuEmitter, stage: Attention, epilogue: Epilogue, most: int) -> None:
        """There are at most `most` queries."""
        self.e, self.stage, self.epilogue = e, stage, epilogue
        *self.heads, self.queries, self.depth = stage.query.shape
        self.keys, self.features = stage.value.shape[-2:]
        self.element = widened(stage.query.element)
        self.lanes = e.machine.vector_bytes // byte_size(self.element)
        self.registers = e.machine.vector_registers * 3 // 4
        self.members = group_size(stage, self.registers)
        self.groups, threads = product(self.heads) // self.members, e.machine.threads
        even = threads // math.gcd(threads, *self.groups.terms.values())
        self.parts = min(even, self.keys.ceildiv(_LEAST_PART).constant or even)

        def padded(count: Index) -> Index:
            return (count.ceildiv(self.lanes) + 1) * self.lanes

        def scratch(count: Index | int, length: Index) -> Buffer:
            return e.new_buffer([count, self.members, padded(length)], self.element)

        self.query = scratch(threads, self.depth)
        self.scores = scratch(threads, self.keys.ceildiv(self.parts))
        self.sums = scratch(self.groups * most * self.parts, self.features)
        self.statistics = scratch(self.groups * most * self.parts, ZERO)

    def emit(self, visible: VisibleKeys) -> None:
        e, grid = self.e, (self.groups, self.queries, Index.of(self.parts))
        with tasks(e, product(grid), with_scratch=True) as (task, self.worker):
            *place, part = delinearize(task, grid)
            group, query = self._bound(place)
            row = partial(self._row, group, query)
            first, end = visible.span(Index.of(self.members), row)
            start, stop = ((end - first) * n // self.parts for n in (part, part + 1))
            first, count = self._known(first + start), self._known(stop - start)
            self._score(row, first, count)
            self._soften(row, task, first, count)
            self._mix(row(ZERO)[:-1], task, first, count)
        cost = self.features * (self.members * self.parts)
        with parallel_loop(e, self.groups * self.queries, cost) as unit:
            group, query = self._bound(delinearize(unit, grid[:2]))
            with loop(e, self.members) as member:
                self._merge(self._row(group, query, member), unit, member)

    def _known(self, index: Index, extent: Index | None = None) -> Index:
        return index if index.constant is not None else self.e.bind(self.e.index(index), extent)

    def _bound(self, place: Sequence[Index]) -> Indices:
        return tuple(map(self._known, place, (self.groups, self.queries)))

    def _row(self, group: Index, query: Index, member: Index) -> Indices:
        return (*delinearize(group * self.members + member, self.heads), query)

    def _score(self, row: Callable[[Index], Indices], first: Index, count: Index) -> None:
        e, lanes, head = self.e, self.lanes, row(ZERO)[:-1]
        zeros = e.constant(0, ir.VectorType.get([lanes], self.element))

        def copy(member: Index, k: Index) -> None:
            value = e.value_as(self.stage.query.at((*row(member), k)), self.element)
            e.store(self.query, self.query.offset((self.worker, member, k)), value)

        def add_product(member: Index, key: Index, k: Index, total: ir.Value) -> ir.Value:
            left = e.spread(e.value(self.query.at((self.worker, member, k))))
            right = e.value_as(self.stage.key.at((*head, first + key, k)), self.element)
            return e.multiply_add(left, e.spread(right), total)

        def products(member: Index, keys: list[Index]) -> Values:
            def step(k: Index, sums: Values) -> Values:
                return [add_product(member, key, k, total) for key, total in zip(keys, sums)]

            return fold_vectors(e, self.depth, lanes, [zeros] * len(keys), step)

        def store(member: Index, key: Index, score: ir.Value) -> None:
            e.store(self.scores, self.scores.offset((self.worker, member, key)), score)

        def across(member: Index, key: Index) -> None:
            def step(k: Index, sums: Values) -> Values:
                return [add_product(member, key, k, sums[0])]

            store(member, key, *fold(e, self.depth, [e.spread(e.constant(0, self.element))], step))

        with loop(e, self.members) as member:
            for_vectors(e, self.depth, lanes, partial(copy, member))
        if self._has_transposed_keys(head):
            with loop(e, self.members) as member:
                for_vectors(e, count, lanes, partial(across, member))
            return
        with loop(e, count // lanes) as block:
            with loop(e, lanes) as key:
                self._prefetch(self.stage.key, head, first + block * lanes + key)
            with loop(e, self.members) as member:
                sums = sum_each(products(member, [block * lanes + n for n in range(lanes)]))
                with e.lanes(lanes) as lane:
                    store(member, block * lanes + lane, sums)
        with loop(e, count % lanes) as step, loop(e, self.members) as member:
            key = count - count % lanes + step
            store(member, key, reduce_lanes(products(member, [key])[0], softmax.add))

    def _has_transposed_keys(self, head: Indices) -> bool:
        key = Var(self.keys)
        loads = find(Load, self.stage.key.at((*head, Index.of(key), loop_index(self.depth))))
        return any(load.offset.stride(key) == 1 for load in loads)

    def _prefetch(self, tensor: Tensor, head: Indices, row: Index) -> None:
        """Ask for keys or values that come after `row`, as many as it holds."""
        key, length = Var(self.keys), tensor.shape[-1].constant
        load = plain_load(tensor.at((*head, Index.of(key), ZERO)))
        stride = load.offset.stride(key) if load else None
        if load is None or stride is None or stride == 1 or not length:
            return
        line, here = CACHE_LINE // byte_size(load.type), load.offset.substitute({key: row})
        lines = min(-(-length // line), _MOST_LINES)
        if stride == length:
            prefetch_stream(self.e, load.tensor, here, lines)
            return
        for number in range(lines):
            self.e.prefetch(load.tensor, here + stride * _ROWS_AHEAD + number * line, level=2)

    def _soften(
        self, row: Callable[[Index], Indices], task: Index, first: Index, count: Index
    ) -> None:
        e, statistics = self.e, self.statistics
        with loop(e, self.members) as member:
            slot = (self.worker, member)
            scores = softmax.ScoreRow(e, self.stage, self.scores, slot, first, count, self.lanes)
            top = scores.bias(row(member))
            total = scores.weigh(softmax.zero_if_hidden(e, top))
            e.store(statistics, statistics.offset((task, member, _TOP)), top)
            e.store(statistics, statistics.offset((task, member, _TOTAL)), total)

    def _mix(self, head: Indices, task: Index, first: Index, count: Index) -> None:
        e, members = self.e, list(map(Index.of, range(self.members)))

        def mix(feature: Index) -> None:
            def step(key: Index, sums: Values) -> Values:
                self._prefetch(self.stage.value, head, first + key)
                value = self.stage.value.at((*head, first + key, feature))
                row = e.spread(e.value_as(value, self.element))
                weights = (e.value(self.scores.at((self.worker, m, key))) for m in members)
                return [e.multiply_add(e.spread(w), row, total) for w, total in zip(weights, sums)]

            zeros = [e.spread(e.constant(0, self.element))] * len(members)
            for member, total in zip(members, fold(e, count, zeros, step)):
                e.store(self.sums, self.sums.offset((task, member, feature)), total)

        vectors = min(4, 1 << ((self.registers // self.members).bit_length() - 1))
        for_vectors(e, self.features, vectors * self.lanes, mix)

    def _merge(self, row: Indices, unit: Index, member: Index) -> None:
        e, parts, zero = self.e, Index.of(self.parts), self.e.constant(0, self.element)

        def statistic(part: Index, which: Index) -> ir.Value:
            return e.value(self.statistics.at((unit * parts + part, member, which)))

        lowest = e.constant(-math.inf, self.element)
        (top,) = fold(e, parts, [lowest], lambda n, held: [larger(statistic(n, _TOP), held[0])])
        if self.stage.zero_masked_rows:
            top = softmax.zero_if_hidden(e, top)
        elif self.keys.constant in (None, 0):
            top = same("arith.select", e.compare("eq", self.keys, 0), zero, top)

        def rescale(part: Index, held: Values) -> Values:
            factor = softmax.weight(e, statistic(part, _TOP), top)
            place = self.statistics.offset((unit * parts + part, member, _TOP))
            e.store(self.statistics, place, factor)
            return [e.multiply_add(factor, statistic(part, _TOTAL), held[0])]

        inverse = softmax.reciprocal_or_zero(e, *fold(e, parts, [zero], rescale))

        def store(feature: Index) -> None:
            def step(part: Index, held: Values) -> Values:
                total = e.spread(e.value(self.sums.at((unit * parts + part, member, feature))))
                place = self.statistics.offset((unit * parts + part, member, _TOP))
                return [e.multiply_add(e.spread(e.load(self.statistics, place)), total, held[0])]

            (total,) = fold(e, parts, [e.spread(zero)], step)
            value = same("arith.mulf", total, e.spread(inverse))
            self.epilogue.store(e, (*row, feature), converted(value, self.epilogue.result.element))

        for_vectors(e, self.features, self.lanes, store)
