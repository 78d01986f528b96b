"""Which factor of a product lies in the lanes, and whether it can be read where it is."""

from __future__ import annotations

from collections.abc import Callable

from flowir.ir.generics import CASTS
from flowir.kernel.analysis import Contraction
from flowir.kernel.expr import Apply, Expr, Load
from flowir.kernel.index import (
    ZERO,
    Index,
    Indices,
    Var,
    loop_index,
    product,
)
from flowir.kernel.register_tile import RegisterTile
from flowir.targets.cpu.kernels.tiles import RowTiles, fitting_tile
from flowir.targets.host.machine import Machine


def plain_load(expr: Expr) -> Load | None:
    while isinstance(expr, Apply) and expr.name in CASTS:
        expr = expr.operands[0]
    return expr if isinstance(expr, Load) else None


class Orientation:
    """One way round of a contraction: `n` lies in the lanes."""

    def __init__(self, contraction: Contraction, tile: RegisterTile) -> None:
        self.contraction, self.tile, self.stage = contraction, tile, contraction.stage
        self.batches, self.rows, self.columns = (
            contraction.extent(loops) for loops in (contraction.batch, contraction.m, contraction.n)
        )
        self.panels = self.columns.ceildiv(tile.columns)
        self.row_tiles = RowTiles(self.rows, tile)
        self.depth = product(self.stage.depth)
        order = self._stored_order()
        self.is_in_place = order is not None
        """Whether tiles read the right factor where it is, and not from a panel in scratch."""
        self.order = order or list(range(len(self.stage.depth)))
        self.shape = [self.stage.depth[loop] for loop in self.order]

    @staticmethod
    def choose(
        contraction: Contraction,
        tile: RegisterTile,
        machine: Machine,
        offset: Callable[[Indices], Index],
    ) -> Orientation | None:
        """The better way for results that go to `offset`. None if plain reductions do as well."""
        packed = next((factor.packing.width for factor in contraction.stage.packed), None)
        ways = [
            Orientation(way, fitting_tile(tile, packed or way.extent(way.n).constant, machine))
            for way in (contraction, contraction.transposed())
            if way.n
        ]
        best = max(ways, key=lambda way: way._merit(offset, machine))
        return best if best.is_in_place or best.contraction.m else None

    def _merit(
        self, offset: Callable[[Indices], Index], machine: Machine
    ) -> tuple[bool, bool, bool]:
        n = Var(self.columns)
        row = self.contraction.row(loop_index(self.batches), loop_index(self.rows), Index.of(n))
        is_wide = self.columns.constant is None or self.columns.constant >= machine.lanes
        return self.is_in_place, is_wide, offset(self.stage.indices(0, row)).stride(n) == 1

    def _stored_order(self) -> list[int] | None:
        """The order of `k` in memory, if the right factor is best read in place."""
        width = self.tile.columns
        k, lane = tuple(map(loop_index, self.stage.depth)), Var(Index.of(width))
        n = loop_index(self.panels) * width + Index.of(lane)
        load = plain_load(self.contraction.right(loop_index(self.batches), k, n))
        # A tile loads whole vectors with no mask, so this must hold whatever the IR records.
        if load is None or load.offset.stride(lane) != 1:
            return None
        if not load.offset.is_within(load.tensor.size):
            return None
        for factor in self.stage.packed:
            if factor.tensor is load.tensor and factor.packing == self.tile.packing:
                return factor.order
        return self._unpacked_order(load, k)

    def _unpacked_order(self, load: Load, k: Indices) -> list[int] | None:
        """Packing gains nothing if the factor's rows are one tile wide, or one tile reads it."""
        strides = [load.offset.stride(index.variable) if index.variable else ZERO for index in k]
        steps = [stride.constant or 0 if stride is not None else 0 for stride in strides]
        order = sorted(range(len(k)), key=lambda loop: -steps[loop])
        is_read_once = self.row_tiles.tiles == 1 and 0 not in steps
        return order if is_read_once or steps[order[-1]] == self.tile.columns else None

    def left(self, b: Index, m: Index, k: Indices) -> Expr:
        """Here and in `right`, `k` runs over `shape`."""
        return self.contraction.left(b, m, self._inner_loops(k))

    def right(self, b: Index, k: Indices, n: Index) -> Expr:
        return self.contraction.right(b, self._inner_loops(k), n)

    def _inner_loops(self, k: Indices) -> Indices:
        return tuple(k[self.order.index(loop)] for loop in range(len(self.order)))
