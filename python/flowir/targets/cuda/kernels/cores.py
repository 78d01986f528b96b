"""A block's product of two shared tiles, summed in registers: by FMAs, or by tensor cores."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

from mlir import ir
from mlir.dialects import gpu, llvm, nvvm

from flowir.kernel.arithmetic import Values, lane_of, widened
from flowir.kernel.index import ZERO, Index
from flowir.kernel.loops import fold, loop
from flowir.kernel.reasons import explain_kernel
from flowir.kernel.register_tile import RegisterTile, fma_tile
from flowir.kernel.tensor_cores import mma_tile
from flowir.support.dtypes import byte_size
from flowir.targets.cuda.kernels.emitter import ACCESS_BYTES, DeviceEmitter, i32
from flowir.targets.cuda.kernels.tiles import Factor, Pair, Tile
from flowir.targets.cuda.launches import WARP

_LINE_BYTES = 64
"""How much of k one step of the pipeline takes."""
_SLOTS = 4


@dataclass(frozen=True)
class Core:
    """Multiplies shared tiles by repeating `unit`. A thread's sums are a flat list of values."""

    e: DeviceEmitter
    unit: RegisterTile
    shape: tuple[int, int]

    threads = 0

    @property
    def element(self) -> ir.Type:
        """What the shared tiles of both factors hold."""
        return self.unit.left

    def zeros(self) -> Values:
        count = self.shape[0] * self.shape[1] // self.threads
        return [self.e.constant(0, self.unit.accumulator)] * count

    def places(self, left_k_major: bool, right_k_major: bool) -> list[Pair]:
        """The row and column in the tile of each of this thread's sums."""
        raise NotImplementedError

    def step(self, left: Tile, right: Tile, slot: Index, sums: Values) -> Values:
        raise NotImplementedError

    def multiply(self, left: Factor, right: Factor, corner: Pair) -> Tile:
        """One tile of the product, left in shared memory after a barrier.

        The copies run three steps ahead of the arithmetic.
        """
        e, depth = self.e, _LINE_BYTES // byte_size(self.element)
        steps = left.extents[1].ceildiv(depth)
        slots = _SLOTS if steps.constant is None else max(1, min(_SLOTS, steps.constant))
        majors = left.is_k_major, right.is_k_major

        def fetch(number: Index) -> None:
            with e.where(e.below((number, steps))):
                number = e.named(number, steps)
                for tile, factor, start in zip(tiles, (left, right), corner):
                    tile.fill(factor, (start, number * depth), number % slots)

        def step(number: Index, sums: Values) -> Values:
            nvvm.cp_async_wait_group(_SLOTS - 2)
            gpu.barrier()
            if slots == _SLOTS:
                fetch(number + (_SLOTS - 1))
            nvvm.cp_async_commit_group()
            return self.step(tiles[0], tiles[1], number % slots, sums)

        with e.shared_scope():
            tiles = [
                Tile(e, (size, depth), self.element, k_major, slots)
                for size, k_major in zip(self.shape, majors)
            ]
            with loop(e, _SLOTS - 1) as early:
                fetch(early)
                nvvm.cp_async_commit_group()
            sums = fold(e, steps, self.zeros(), step)
            gpu.barrier()
        return self.spill(sums, self.places(*majors))

    def spill(self, sums: Values, places: list[Pair]) -> Tile:
        tile = Tile(self.e, self.shape, self.unit.accumulator)
        for place, value in zip(places, sums, strict=True):
            tile.store(*place, value)
        gpu.barrier()
        return tile


class FmaCore(Core):
    """16 by 16 threads, each with its own small tile, which reads shared memory in vectors."""

    threads = 256
    _SIDE = 16

    @property
    def _lanes(self) -> int:
        return ACCESS_BYTES // byte_size(self.element)

    def _lines(self, side: int, k_major: bool) -> tuple[list[Index], int]:
        """This thread's rows (side 0) or columns, and how many in a row are neighbours."""
        member = self.e.thread % self._SIDE if side else self.e.thread // self._SIDE
        count = self.shape[side] // self._SIDE
        run = 1 if k_major else min(self._lanes, count)
        return [(member + at // run * self._SIDE) * run + at % run for at in range(count)], run

    def places(self, left_k_major: bool, right_k_major: bool) -> list[Pair]:
        return list(product(self._lines(0, left_k_major)[0], self._lines(1, right_k_major)[0]))

    def _read(self, tile: Tile, side: int, k: Index, slot: Index) -> list[list[ir.Value]]:
        """For each of a vector's worth of k, the elements of this thread's lines."""
        e, depth = self.e, range(self._lanes)
        lines, run = self._lines(side, tile.k_major)
        with e.vectors(self._lanes if tile.k_major else run) as lane:
            if tile.k_major:
                vectors = [tile.load(line, k + lane, slot) for line in lines]
                return [[lane_of(vector, at) for vector in vectors] for at in depth]
            runs = [[tile.load(line + lane, k + at, slot) for line in lines[::run]] for at in depth]
            return [[lane_of(v, at) for v in vectors for at in range(run)] for vectors in runs]

    def step(self, left: Tile, right: Tile, slot: Index, sums: Values) -> Values:
        def some(number: Index, sums: Values) -> Values:
            k = number * self._lanes
            for rows, columns in zip(self._read(left, 0, k, slot), self._read(right, 1, k, slot)):
                sums = self.unit.step([[a] for a in rows], [[b] for b in columns], sums)
            return sums

        return fold(self.e, Index.of(left.shape[1] // self._lanes), sums, some)


class MmaCore(Core):
    """Two by two warps of `mma.sync`."""

    threads = 4 * WARP

    def _starts(self, side: int, step: int) -> list[Index]:
        warp, half = self.e.thread // WARP, self.shape[side] // 2
        first = (warp % 2 if side else warp // 2) * half
        return [first + at for at in range(0, half, step)]

    def places(self, left_k_major: bool, right_k_major: bool) -> list[Pair]:
        group, member = self.e.thread % WARP // 4, self.e.thread % 4
        rows, columns = self._starts(0, self.unit.rows), self._starts(1, self.unit.columns)
        return [
            (row + group + down, column + member * 2 + along)
            for row, column in product(rows, columns)
            for down, along in product((0, 8), (0, 1))
        ]

    def _fragments(self, tile: Tile, side: int, k: int, slot: Index) -> list[Values]:
        """The registers of each 16 rows of the left tile, or of each 8 columns of the right."""
        read = self._read_tf32 if byte_size(self.element) == 4 else self._read_halves
        fours = [read(tile, side, start, k, slot) for start in self._starts(side, 16)]
        return [part for four in fours for part in (four[:2], four[2:])] if side else fours

    def _read_halves(self, tile: Tile, side: int, outer: Index, k: int, slot: Index) -> Values:
        e = self.e
        matrix, line = e.thread % WARP // 8, e.thread % 8
        down, deep = (matrix // 2, matrix % 2) if side else (matrix % 2, matrix // 2)
        down, deep = (
            down * 8 + (line if tile.k_major else ZERO),
            deep * 8 + (ZERO if tile.k_major else line),
        )
        address = e.pointer(tile.buffer, e.index(tile.offset(outer + down, deep + k, slot)))
        four = nvvm.ldmatrix(
            llvm.StructType.get_literal([i32()] * 4),
            address,
            4,
            nvvm.MMALayout.row if tile.k_major else nvvm.MMALayout.col,
            ir.Attribute.parse("#nvvm.ld_st_matrix_shape<m = 8, n = 8>"),
            nvvm.LdStMatrixEltType.B16,
        )
        words = [llvm.extractvalue(i32(), four, [at]) for at in range(4)]
        if isinstance(self.element, ir.BF16Type):
            return words
        return [llvm.bitcast(ir.VectorType.get([2], self.element), word) for word in words]

    def _read_tf32(self, tile: Tile, side: int, outer: Index, k: int, slot: Index) -> Values:
        group, member = self.e.thread % WARP // 4, self.e.thread % 4
        order = [divmod(at, 2) if side else divmod(at, 2)[::-1] for at in range(4)]
        values = [tile.load(outer + group + 8 * a, member + k + 4 * b, slot) for a, b in order]
        rounding = nvvm.FPRoundingMode.RNA
        return [nvvm.ConvertFloatToTF32Op(i32(), value, rnd=rounding).result for value in values]

    def step(self, left: Tile, right: Tile, slot: Index, sums: Values) -> Values:
        for k in range(0, left.shape[1], self.unit.depth):
            fragments = self._fragments(left, 0, k, slot), self._fragments(right, 1, k, slot)
            sums = self.unit.step(*fragments, sums)
        return sums


def choose_core(
    left: ir.Type, right: ir.Type, total: ir.Type, tf32: bool
) -> tuple[type[Core], RegisterTile]:
    """The core for factors and a sum of these types, and its unit."""
    if isinstance(total, ir.FloatType) and total.width <= 32:
        if left == right and left.width == 16:
            return MmaCore, mma_tile(left)
        if tf32:
            return MmaCore, mma_tile(widened(total))
        explain_kernel("tensor cores declined: the factors are not of 16 bits, and tf32 is off")
    return plain_core(total)


def plain_core(total: ir.Type) -> tuple[type[Core], RegisterTile]:
    """The core without tensor instructions. A GPU's narrowest register has 32 bits."""
    element = widened(total)
    return FmaCore, fma_tile(element if byte_size(element) >= 4 else i32(), 1, 1)


def tile_size(extent: int, largest: int) -> int:
    return next((size for size in (32, 64) if extent <= size < largest), largest)
