"""Tiles of matrices in shared memory: filling them from global memory, and writing them out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, nvvm

from flowir.kernel.arithmetic import Values, converted, same
from flowir.kernel.expr import Constant, Expr, Guarded, Load, Tensor
from flowir.kernel.index import ZERO, Data, Index, loop_index
from flowir.kernel.loops import branch
from flowir.support.dtypes import byte_size
from flowir.targets.cuda.kernels.access import (
    Placed,
    destinations,
    distance,
    store_outputs,
    vector_width,
)
from flowir.targets.cuda.kernels.emitter import ACCESS_BYTES, DeviceEmitter, i32

Pair = tuple[Index, Index]


@dataclass(frozen=True)
class Factor:
    """A factor of a product: `at(outer, k)`, where `outer` is its row or column in the result."""

    at: Callable[[Index, Index], Expr]
    extents: Pair

    @property
    def is_k_major(self) -> bool:
        """Whether steps of k, not of `outer`, are the short ones in memory."""
        outer, k = map(loop_index, self.extents)
        element = [self.at(outer, k)]
        return distance(element, k) < distance(element, outer)


class Tile:
    """`slots` matrices of `shape`, which is (outer, k), in shared memory.

    A tile has the orientation of its source, so that 16 bytes can be copied as they are. Its lines
    are 16 bytes longer than they need be, which spreads a column over all the memory banks.
    """

    def __init__(
        self,
        e: DeviceEmitter,
        shape: tuple[int, int],
        element: ir.Type,
        k_major: bool = True,
        slots: int = 1,
    ) -> None:
        self.e, self.shape, self.element, self.k_major = e, shape, element, k_major
        self._along = int(k_major)
        self._line = shape[self._along] + ACCESS_BYTES // byte_size(element)
        self._size = self._line * shape[1 - self._along]
        self.buffer = e.shared(self._size * slots, element)

    def offset(self, outer: Index, k: Index, slot: Index = ZERO) -> Index:
        line, place = (outer, k) if self.k_major else (k, outer)
        return slot * self._size + line * self._line + place

    def load(self, outer: Index, k: Index, slot: Index = ZERO) -> ir.Value:
        return self.e.load(self.buffer, self.offset(outer, k, slot))

    def store(self, outer: Index, k: Index, value: ir.Value) -> None:
        self.e.store(self.buffer, self.offset(outer, k), converted(value, self.element))

    def _each_piece(
        self,
        corner: Pair,
        extents: Pair,
        width: int,
        visit: Callable[[Pair, Pair, ir.Value | None], None],
        unroll: bool,
        along: int,
    ) -> None:
        """Call `visit(in the tile, in the matrix, is it inside)` on this thread's vectors."""
        e = self.e
        per_line = self.shape[along] // width

        def pair(line: Index, place: Index) -> Pair:
            return (line, place) if along else (place, line)

        def piece(number: Index, _: Values) -> Values:
            line, place = number // per_line, number % per_line
            line, place = (
                e.named(line, Index.of(self.shape[1 - along])),
                e.named(place, Index.of(per_line)),
            )
            limits = [
                (corner[1 - along] + line, extents[1 - along]),
                (corner[along] // width + place, extents[along] // width),
            ]
            inside = e.below(*limits)
            far_line, far_place = (e.named(*limit) for limit in limits)
            with e.vectors(width) as lane:
                visit(
                    pair(line, place * width + lane),
                    pair(far_line, far_place * width + lane),
                    inside,
                )
            return []

        count = Index.of(self.shape[1 - along] * per_line)
        e.share_out(count, e.thread, e.threads, piece, unroll=unroll)

    def fill(self, factor: Factor, corner: Pair, slot: Index = ZERO) -> None:
        """Start to copy a piece of `factor`, with zeros beyond its edges.

        It is there after the copies are committed and awaited, and a barrier.
        """
        e = self.e
        other = loop_index(factor.extents[1 - self._along])
        width = vector_width(
            factor.extents[self._along],
            lambda at: [factor.at(other, at) if self.k_major else factor.at(at, other)],
        )
        width = min(width, ACCESS_BYTES // byte_size(self.element))

        def copy(near: Pair, far: Pair, inside: ir.Value | None) -> None:
            source, offset = factor.at(*far), self.offset(*near, slot)
            if self._copy_async(source, offset, inside):
                return
            type = e.vector_of(self.element) if width > 1 else self.element

            def read() -> Values:
                value = converted(e.value(source), self.element)
                return [e.spread(value) if width > 1 else value]

            zero = [e.constant(0, type)]
            (value,) = read() if inside is None else branch(e, inside, read, lambda: zero, [type])
            e.store(self.buffer, offset, value)

        self._each_piece(corner, factor.extents, width, copy, width > 1, self._along)

    def _copy_async(self, source: Expr, offset: Index, inside: ir.Value | None) -> bool:
        """Use cp.async if `source` is plain memory, or that with zero padding."""
        e, margins = self.e, []
        if isinstance(source, Guarded) and _is_zero(source.operands[1]):
            source, margins = source.operands[0], list(source.indices)
        size = e.width * byte_size(self.element)
        if not isinstance(source, Load) or source.type != self.element or size < 4:
            return False
        atoms = [atom for index in (source.offset, *margins) for m in index.terms for atom in m]
        is_spread = e.width > 1 and e.lane not in source.variables
        if is_spread or not e.is_aligned(source.offset):
            return False
        # An index from data must not be read beyond the edge, and a copy is all or nothing.
        if any(isinstance(a, Data) for a in atoms) or any(e.lane in m.variables for m in margins):
            return False
        assert e.lane is not None
        start, offset = (index.substitute({e.lane: ZERO}) for index in (source.offset, offset))
        for margin in margins:
            test = e.compare("sge", margin, 0)
            inside = test if inside is None else same("arith.andi", inside, test)
        position, read = e.index(start), None
        if inside is not None:
            position = arith.select(inside, position, e.index(ZERO))
            read = arith.select(inside, e.constant(size, i32()), e.constant(0, i32()))
        cache = nvvm.LoadCacheModifierKind.CG if size == 16 else nvvm.LoadCacheModifierKind.CA
        to = e.pointer(self.buffer, e.index(offset))
        nvvm.CpAsyncOp(to, e.pointer(source.tensor, position), size, cache, cpSize=read)
        return True

    def write_out(
        self,
        corner: Pair,
        extents: Pair,
        result: Tensor,
        placed: Callable[[Index, Index], Placed],
        finish: Callable[[Index, Index, ir.Value], ir.Value],
    ) -> None:
        """Run the epilogue on this tile of sums. `finish` makes an element of `result` of each.

        Going through shared memory lets neighbouring threads store neighbouring vectors, and needs
        one copy of the epilogue's code, whatever the layout of the sums in registers was.
        """
        e, row = self.e, loop_index(extents[0])
        width = vector_width(
            extents[1],
            lambda n: destinations(placed(row, n)),
            lambda n: [output.value.at(indices) for output, indices in placed(row, n)],
        )

        def put(near: Pair, far: Pair, inside: ir.Value | None) -> None:
            with e.where(inside):
                value = finish(*far, self.load(*near))
                e.readers[result] = lambda _: value
                store_outputs(e, placed(*far))

        line_width = ACCESS_BYTES // byte_size(self.element) * 2
        self._each_piece(corner, extents, min(width, line_width), put, unroll=False, along=1)


def _is_zero(expr: Expr) -> bool:
    return isinstance(expr, Constant) and repr(expr.number) in ("0", "0.0")
