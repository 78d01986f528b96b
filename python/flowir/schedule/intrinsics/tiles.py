"""The intrinsics that come with FlowIR. Each computes `C += A @ B` on an MxNxK tile."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from mlir import ir
from mlir.dialects import arith, memref, vector

from flowir.errors import ScheduleError
from flowir.ir import build, new_context
from flowir.kernel.register_tile import RegisterTile, fma_tile
from flowir.kernel.tensor_cores import mma_tile
from flowir.schedule.analysis.expressions import Expr, expr
from flowir.schedule.analysis.lifting import Emitter
from flowir.schedule.analysis.names import named
from flowir.schedule.analysis.structure import KIND
from flowir.schedule.intrinsics.definition import Intrinsic, text_of, tile_type

BUILT_IN_NAMES = ("fma_f32_MxNxK", "mma_f16_MxNxK")

_NAME = re.compile(r"(fma_f32|mma_f16)_([1-9]\d{0,3})x([1-9]\d{0,3})x([1-9]\d{0,3})", re.ASCII)
_MAX_ROWS = 128
_MAX_MMA_STEPS = 64

# Six rows of sixteen columns are twelve AVX2 registers, and leave four for the operands.
_ROWS, _COLUMNS = 6, 16
_WARP = 32

_Builder = Callable[[ir.Value, ir.Value, ir.Value], None]


@cache
def built_in(name: str) -> Intrinsic | None:
    """The built-in intrinsic with that name, which says its kind and its tile's sizes."""
    match = _NAME.fullmatch(name)
    if match is None:
        return None
    sizes = m, n, k = tuple(map(int, match.groups()[1:]))
    is_fma = match[1] == "fma_f32"
    if is_fma and m > _MAX_ROWS:
        raise ScheduleError(f"'{name}' has too many rows; the most is {_MAX_ROWS}")
    with new_context(), ir.Location.unknown():
        element = ir.F32Type.get() if is_fma else ir.F16Type.get()
        if not is_fma:
            _check_mma_sizes(name, sizes, mma_tile(element))
        types = [tile_type([m, k], element), tile_type([k, n], element)]
        types.append(tile_type([m, n], ir.F32Type.get()))
        implementation = _fma_tile if is_fma else _mma_tile
        return Intrinsic(name, _function(types, _product), _function(types, implementation))


def _check_mma_sizes(name: str, sizes: tuple[int, ...], tile: RegisterTile) -> None:
    units = m, n, k = tile.rows, tile.columns, tile.depth
    if any(size % unit for size, unit in zip(sizes, units, strict=True)):
        raise ScheduleError(f"the sizes of '{name}' must be multiples of {m}, {n} and {k}")
    if math.prod(sizes) > _MAX_MMA_STEPS * m * n * k:
        raise ScheduleError(f"'{name}' is more than {_MAX_MMA_STEPS} tensor-core instructions")


def _function(types: list[ir.Type], body: _Builder) -> str:
    module = ir.Module.create()
    with ir.InsertionPoint(module.body), build.function("tile", types, public=True) as function:
        for argument, name in zip(function.arguments, "ABC", strict=True):
            argument.set_location(named(name, argument.location))
        body(*function.arguments)
    return text_of(module)


def _product(a: ir.Value, b: ir.Value, c: ir.Value) -> None:
    (rows, depth), columns = a.type.shape, b.type.shape[1]
    with build.for_range(0, rows) as i, build.for_range(0, columns) as j:
        with build.for_range(0, depth) as k:
            for variable, name in zip((i, j, k), "ijk", strict=True):
                variable.set_location(named(name, variable.location))
            factors = [memref.load(a, [i, k]), memref.load(b, [k, j])]
            if a.type.element_type != c.type.element_type:
                factors = [arith.extf(c.type.element_type, factor) for factor in factors]
            memref.store(arith.addf(memref.load(c, [i, j]), arith.mulf(*factors)), c, [i, j])


def _fma_tile(a: ir.Value, b: ir.Value, c: ir.Value) -> None:
    rows, columns = c.type.shape
    # Groups of equal height: a last group of one or two rows would wait on its own sums.
    count = -(-rows // _ROWS)
    groups = [range(rows * n // count, rows * (n + 1) // count) for n in range(count)]
    whole = columns - columns % _COLUMNS
    if whole:
        with build.for_range(0, whole, _COLUMNS) as column:
            for group in groups:
                _register_tile(a, b, c, group, column, _COLUMNS)
    if whole < columns:
        for group in groups:
            _register_tile(a, b, c, group, build.index(whole), columns - whole)


def _register_tile(
    a: ir.Value, b: ir.Value, c: ir.Value, group: range, column: ir.Value, width: int
) -> None:
    """Keep some rows of `c` in vector registers while all their products are added."""
    tile = fma_tile(c.type.element_type, len(group), width)
    lanes = ir.VectorType.get([width], tile.accumulator)
    rows = [build.index(row) for row in group]

    def add_products(k: ir.Value, sums: list[ir.Value]) -> list[ir.Value]:
        right = vector.load(lanes, b, [k, column])
        left = ([vector.broadcast(lanes, memref.load(a, [row, k]))] for row in rows)
        return list(tile.step(left, [[right]], sums))

    initial = [vector.load(lanes, c, [row, column]) for row in rows]
    sums = build.for_carrying(0, a.type.shape[1], tile.depth, initial, add_products)
    for row, result in zip(rows, sums, strict=True):
        vector.store(result, c, [row, column])


@contextmanager
def _warp() -> Iterator[Expr]:
    with build.for_range(0, _WARP) as lane:
        lane.set_location(named("lane", lane.location))
        lane.owner.owner.attributes[KIND] = ir.StringAttr.get("threadIdx.x")
        yield expr(lane)


def _mma_tile(a: ir.Value, b: ir.Value, c: ir.Value) -> None:
    """One warp's `mma.sync.m16n8k16`, with the fragment layouts of the PTX manual."""
    (rows, depth), columns = a.type.shape, b.type.shape[1]
    emit, tile = Emitter(), mma_tile(a.type.element_type)
    pair_type = ir.VectorType.get([2], tile.left)

    @cache
    def pair(buffer: ir.Value, row: Expr, column: Expr) -> ir.Value:
        """Two neighbours along K, which runs along the rows of `a` and the columns of `b`."""
        second = (row, column + 1) if buffer == a else (row + 1, column)
        halves = [memref.load(buffer, emit.all(place)) for place in ((row, column), second)]
        return vector.from_elements(pair_type, halves)

    with _warp() as lane:
        group, offset = lane // 4, lane % 4 * 2
        for i in range(0, rows, tile.rows):
            for j in range(0, columns, tile.columns):
                places = [(group + i + down, offset + j + x) for down in (0, 8) for x in (0, 1)]
                sums = [memref.load(c, emit.all(place)) for place in places]
                for k in range(0, depth, tile.depth):
                    steps = [offset + k, offset + k + 8]
                    left = [pair(a, group + i + down, step) for step in steps for down in (0, 8)]
                    right = [pair(b, step, group + j) for step in steps]
                    sums = list(tile.instruction(left, right, sums))
                for result, place in zip(sums, places, strict=True):
                    memref.store(result, c, emit.all(place))
