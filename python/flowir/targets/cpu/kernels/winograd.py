"""Kernels for the two transforms of Winograd's F(4x4, 3x3), with channels in the lanes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import arith

from flowir.kernel.arithmetic import Values, element_of, same
from flowir.kernel.expr import Tensor, constant, guarded
from flowir.kernel.index import Index, Indices, delinearize, product
from flowir.kernel.loops import branch, fold_nest
from flowir.kernel.tensors import WinogradTransform
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.epilogue import Epilogue, for_each_row
from flowir.targets.cpu.kernels.tasks import parallel_loop
from flowir.targets.cpu.kernels.vectors import for_vectors

STEP, WINDOW = 4, 6
_OPS_PER_CHANNEL = 256


def _is_float(value: ir.Value) -> bool:
    return isinstance(element_of(value.type), ir.FloatType)


def _add(left: ir.Value, right: ir.Value) -> ir.Value:
    return same("arith.addf" if _is_float(left) else "arith.addi", left, right)


def _subtract(left: ir.Value, right: ir.Value) -> ir.Value:
    return same("arith.subf" if _is_float(left) else "arith.subi", left, right)


@dataclass
class WinogradKernel:
    e: CpuEmitter
    stage: WinogradTransform
    epilogue: Epilogue

    def emit(self) -> None:
        grid, channels = self._tiles.shape[:3], self._tiles.shape[-1]
        with parallel_loop(self.e, product(grid), channels * _OPS_PER_CHANNEL) as flat:
            self.transform(grid, flat)

    def transform(self, grid: Indices, flat: Index) -> None:
        """All channels of one tile."""
        e = self.e
        tile = tuple(e.bind(e.index(i), n) for i, n in zip(delinearize(flat, grid), grid))
        body = partial(self._inverse if self.stage.inverse else self._forward, tile)
        width = e.machine.vector_bytes // byte_size(self._tiles.element)
        for_vectors(e, self._tiles.shape[-1], width, body, masks=True)

    @property
    def _tiles(self) -> Tensor:
        return self.stage.source if self.stage.inverse else self.epilogue.result

    def _plus(self, addend: ir.Value, factor: int, value: ir.Value) -> ir.Value:
        return self.e.multiply_add(value, self.e.constant(factor, value.type), addend)

    def _spread_line(self, d: Values) -> Values:
        """Multiply by B transposed."""
        even, odd = self._plus(d[4], -4, d[2]), self._plus(d[3], -4, d[1])
        far_even, far_odd = _subtract(d[4], d[2]), _subtract(d[3], d[1])
        return [
            self._plus(self._plus(d[4], -5, d[2]), 4, d[0]),
            _add(even, odd),
            _subtract(even, odd),
            self._plus(far_even, 2, far_odd),
            self._plus(far_even, -2, far_odd),
            self._plus(self._plus(d[5], -5, d[3]), 4, d[1]),
        ]

    def _gather_line(self, m: Values) -> Values:
        """Multiply by A transposed."""
        even, odd = _add(m[1], m[2]), _subtract(m[1], m[2])
        far_even, far_odd = _add(m[3], m[4]), _subtract(m[3], m[4])
        last = m[5] if _is_float(m[5]) else _add(m[5], m[5])
        return [
            _add(_add(m[0], even), far_even),
            self._plus(odd, 2, far_odd),
            self._plus(even, 4, far_even),
            _add(self._plus(odd, 8, far_odd), last),
        ]

    def _columns(
        self, line: Callable[[Values], Values], element: Callable[[int, int], ir.Value]
    ) -> list[Values]:
        """The rows of a window after `line` has transformed each of its columns."""
        columns = [line([element(i, j) for i in range(WINDOW)]) for j in range(WINDOW)]
        return list(zip(*columns))

    def _forward(self, tile: Indices, channel: Index) -> None:
        e, source = self.e, self.stage.source
        image, top, left = tile[0], tile[1] * STEP, tile[2] * STEP
        zero = constant(0, source.element)

        def element(i: int, j: int) -> ir.Value:
            margins = source.shape[1] - 1 - (top + i), source.shape[2] - 1 - (left + j)
            value = e.value(guarded(margins, source.at((image, top + i, left + j, channel)), zero))
            return e.spread(value)

        for i, row in enumerate(self._columns(self._spread_line, element)):
            for j, value in enumerate(self._spread_line(row)):
                self.epilogue.store(e, (*tile, Index.of(i), Index.of(j), channel), value)

    def _inverse(self, tile: Indices, channel: Index) -> None:
        e, (_, height, width, _) = self.e, self.epilogue.result.shape
        image, top, left = tile[0], tile[1] * STEP, tile[2] * STEP

        def element(i: int, j: int) -> ir.Value:
            return e.value(self.stage.source.at((*tile, Index.of(i), Index.of(j), channel)))

        def store_row(y: Index, row: Values) -> None:
            def store(j: Index, value: ir.Value) -> None:
                place = (image, y, left + j, channel)
                self.epilogue.store(e, place, self._checked(place, value))

            for_each_row(e, self._gather_line(row), e.minimum(width - left, STEP), store)

        for i, row in enumerate(self._columns(self._gather_line, element)):
            branch(e, e.compare("slt", top + i, height), partial(store_row, top + i, row))

    def _checked(self, place: Indices, value: ir.Value) -> ir.Value:
        """`value` if it is finite, as then all that went into it was. Else the plain sum."""
        e, image, filter = self.e, self.stage.image, self.stage.filter
        if image is None or filter is None:
            return value
        number, y, x, feature = place

        def step(at: Indices, held: Values) -> Values:
            pixel = image.at((number, y + at[0], x + at[1], at[2]))
            factors = map(e.value, (pixel, filter.at((*at, feature))))
            left, right = map(e.spread, factors)
            return [e.multiply_add(left, right, held[0])]

        def directly() -> Values:
            return fold_nest(e, filter.shape[:3], [e.constant(0, value.type)], step)

        difference = _subtract(value, value)
        is_spoiled = arith.cmpf(arith.CmpFPredicate.UNO, difference, difference)
        if e.mask is not None:
            is_spoiled = same("arith.andi", is_spoiled, e.mask)
        is_spoiled = e.reduce_lanes("or", is_spoiled) if e.lane else is_spoiled
        return branch(e, is_spoiled, directly, lambda: [value], [value.type])[0]
