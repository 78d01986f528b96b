"""Which factor of a product lies in the lanes, and whether it can be read where it is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mlir import ir

from flowir.ir.generics import CASTS
from flowir.kernel.analysis import Contraction
from flowir.kernel.expr import Apply, Checked, Element, Expr, Guarded, Load, find
from flowir.kernel.index import ZERO, Index, Indices, Var, loop_index, product
from flowir.kernel.register_tile import RUN, RegisterTile
from flowir.kernel.tensors import PackedFactor
from flowir.targets.cpu.kernels.dot_products import dot_tile
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.operands import is_fragment, operand, parts
from flowir.targets.cpu.kernels.tiles import LONGEST_GROUP, RowTiles, fitting_tile, register_tile

# With more tiles than this, converting a panel once beats converting it in each tile's registers.
_FEW_TILES = 4


def plain_load(expr: Expr) -> Load | None:
    while isinstance(expr, Apply) and expr.name in CASTS:
        expr = expr.operands[0]
    return expr if isinstance(expr, Load) else None


class Orientation:
    """One way round of a contraction: `n` lies in the lanes."""

    def __init__(self, e: CpuEmitter, contraction: Contraction) -> None:
        self.contraction, self.stage = contraction, contraction.stage
        self.batches, self.rows, self.columns = (
            contraction.extent(loops) for loops in (contraction.batch, contraction.m, contraction.n)
        )
        widest = register_tile(e.machine, self.stage.results[0].element)
        recorded = next((factor.packing.width for factor in self.stage.packed), None)
        plain = fitting_tile(widest, recorded or self.columns.constant, e.machine)
        self.panels = self.columns.ceildiv(plain.columns)
        self.row_tiles = RowTiles(self.rows, plain)
        self.depth = product(self.stage.depth)
        packed = self._packed_right()
        self._set_order(packed.order if packed else list(range(len(self.stage.depth))))
        self.tile, self.is_grouped = self._choose_tile(e, plain, packed)
        self.is_packed = self._is_in_panels(self.tile, packed)
        self.is_stored = self.is_packed or self._orders_as_stored()
        """Whether whole fragments of the right factor can be read from where it is."""
        converts = not isinstance(self._right_probe(self.tile)[0], Load)
        is_reused = (self.row_tiles.tiles.constant or 0) > _FEW_TILES
        self.is_in_place = self.is_stored and not (converts and is_reused)
        """Whether tiles read the right factor where it is, and not from a panel in scratch."""

    @staticmethod
    def choose(
        e: CpuEmitter, contraction: Contraction, offset: Callable[[Indices], Index]
    ) -> Orientation | None:
        """The better way for results that go to `offset`. None if plain reductions do as well."""
        ways = [Orientation(e, way) for way in (contraction, contraction.transposed()) if way.n]
        best = max(ways, key=lambda way: way._merit(offset, e.machine.lanes))
        return best if best.is_stored or best.contraction.m else None

    def _merit(self, offset: Callable[[Indices], Index], lanes: int) -> tuple[bool, bool, bool]:
        n = Var(self.columns)
        row = self.contraction.row(loop_index(self.batches), loop_index(self.rows), Index.of(n))
        is_wide = self.columns.constant is None or self.columns.constant >= lanes
        return self.is_stored, is_wide, offset(self.stage.indices(0, row)).stride(n) == 1

    def _set_order(self, order: list[int]) -> None:
        self.order, self.shape = order, [self.stage.depth[loop] for loop in order]

    def _packed_right(self) -> PackedFactor | None:
        def tensors(expr: Expr) -> set[object]:
            return {load.tensor for load in find(Load, expr)}

        k = tuple(map(loop_index, self.stage.depth))
        right = self.contraction.right(loop_index(self.batches), k, loop_index(self.columns))
        for factor in self.stage.packed:
            if tensors(factor.tensor.at(factor.tensor.probe())) == tensors(right):
                return factor
        return None

    def _choose_tile(
        self, e: CpuEmitter, plain: RegisterTile, packed: PackedFactor | None
    ) -> tuple[RegisterTile, bool]:
        """The tile, and whether the innermost loop is a group with one scale for each factor."""
        b, k = loop_index(self.batches), tuple(map(loop_index, self.shape))
        left = parts(self.left_factor(b, loop_index(self.rows), k))
        right = parts(self.right_factor(b, k, loop_index(self.columns)))
        group = None
        if left.scale or right.scale:
            steady = [part for part in (left.scale, right.scale, right.zero) if part]
            group = self.shape[-1].constant or 0
            if (
                not (left.scale and right.scale and 0 < group <= LONGEST_GROUP)
                or left.zero
                or any(k[-1].variable in part.variables for part in steady)
                or not isinstance(plain.accumulator, ir.F32Type)
            ):
                return plain, False
        small_pairs = packed is not None and packed.packing.small_pairs
        choose = partial(dot_tile, e.machine, plain, left, right, group=group, portable=e.portable)
        # Scales, runs and the promise of small pairs are only as the IR records them.
        tile = choose(small_pairs=small_pairs, in_runs=(self.shape[-1].constant or 1) % RUN == 0)
        if tile and self._is_in_panels(tile, packed):
            return tile, group is not None
        return (None if group else choose()) or plain, False

    def _right_probe(self, tile: RegisterTile) -> tuple[Expr, Expr, Var, Var]:
        """The right operand and its whole factor at any place that a tile reads, padding too."""
        column, neighbour = Var(Index.of(tile.columns)), Var(Index.of(tile.depth))
        b, n = loop_index(self.batches), loop_index(self.panels) * tile.columns + Index.of(column)
        k = tuple(map(loop_index, self.shape))
        bits = getattr(parts(self.right_factor(b, k, n)).number.type, "width", 8)
        steps_in_byte = Index.of(max(1, 8 // bits))
        bytes = self.shape[-1].ceildiv(steps_in_byte * tile.depth)
        step = loop_index(bytes) * steps_in_byte + loop_index(steps_in_byte)
        last = step * tile.depth + Index.of(neighbour) if tile.depth > 1 else step
        factor = self.right_factor(b, (*k[:-1], last), n)
        return operand(factor, tile, True), factor, column, neighbour

    def _is_readable(self, tile: RegisterTile) -> bool:
        """A tile loads whole vectors with no mask, so this must hold whatever the IR records."""
        number, factor, column, neighbour = self._right_probe(tile)
        return (
            column in number.variables
            and is_fragment(number, column, neighbour, tile.depth)
            and not any(find(kind, factor) for kind in (Guarded, Checked, Element))
            and all(load.offset.is_within(load.tensor.size) for load in find(Load, factor))
        )

    def _is_in_panels(self, tile: RegisterTile, packed: PackedFactor | None) -> bool:
        is_recorded = packed and replace(packed.packing, small_pairs=False) == tile.packing
        return bool(is_recorded) and self._is_readable(tile)

    def _orders_as_stored(self) -> bool:
        """Packing gains nothing if the factor's rows are one tile wide, or one tile reads it."""
        k = tuple(map(loop_index, self.stage.depth))
        n = loop_index(self.panels) * self.tile.columns + loop_index(Index.of(self.tile.columns))
        load = plain_load(self.contraction.right(loop_index(self.batches), k, n))
        if load is None or not self._is_readable(self.tile):
            return False
        strides = [load.offset.stride(index.variable) if index.variable else ZERO for index in k]
        steps = [stride.constant or 0 if stride is not None else 0 for stride in strides]
        order = sorted(range(len(k)), key=lambda loop: -steps[loop])
        is_read_once = self.row_tiles.tiles == 1 and 0 not in steps
        if self.tile.depth > 1 or not (is_read_once or steps[order[-1]] == self.tile.columns):
            return False
        self._set_order(order)
        return True

    def left_factor(self, b: Index, m: Index, k: Indices) -> Expr:
        """Here and below, `k` runs over `shape`."""
        return self.contraction.left(b, m, self._inner_loops(k))

    def right_factor(self, b: Index, k: Indices, n: Index) -> Expr:
        return self.contraction.right(b, self._inner_loops(k), n)

    def left(self, b: Index, m: Index, k: Indices) -> Expr:
        """What the tile's instruction takes of `left_factor`."""
        return operand(self.left_factor(b, m, k), self.tile, False)

    def right(self, b: Index, k: Indices, n: Index) -> Expr:
        return operand(self.right_factor(b, k, n), self.tile, True)

    def _inner_loops(self, k: Indices) -> Indices:
        return tuple(k[self.order.index(loop)] for loop in range(len(self.order)))
