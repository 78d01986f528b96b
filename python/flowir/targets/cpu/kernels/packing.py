"""Feed the tiles of a product: from where its factors lie, or from copies in scratch."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import add, mul
from typing import NamedTuple

from mlir import ir

from flowir.kernel.arithmetic import Values
from flowir.kernel.expr import Apply, Expr, Load, Tensor, constant, find, guarded
from flowir.kernel.index import (
    ZERO,
    Index,
    Indices,
    Var,
    delinearize,
    linearize,
    loop_index,
    product,
)
from flowir.kernel.loops import branch, fold_nest, loop
from flowir.kernel.register_tile import RUN
from flowir.kernel.tensors import Buffer, Computed
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.kernels.dot_products import ShortTile
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.nests import store_rows
from flowir.targets.cpu.kernels.operands import parts, right_fragment, word, word_type
from flowir.targets.cpu.kernels.orientation import Orientation, plain_load
from flowir.targets.cpu.kernels.slabs import Slabs
from flowir.targets.cpu.kernels.tiles import Panel, unroll_factor
from flowir.targets.cpu.kernels.vectors import fold_transposing, for_vectors, is_regular, mergeable
from flowir.targets.host.machine import CACHE_LINE

_FAR, _MANY_PANELS = 128, 8
_PAGE, _PAGES_AT_ONCE = 4096, 4
_MOST_LINES = 4  # To fetch on each trip of a tile's loop.
_MOST_LOOKED_OVER = 8  # For each element that is read.

_Left = Callable[[Index, Index, Indices], Expr]


def _left_load(way: Orientation) -> Load | None:
    """The left factor's load, if a tile can take it from where it lies, but for its type."""
    k = tuple(map(loop_index, way.shape))
    load = plain_load(way.left(loop_index(way.batches), loop_index(way.rows), k))
    if load is None or not all(is_regular([load], index.variable) for index in k):
        return None
    stride = load.offset.stride(k[-1].variable) if k[-1].variable else ZERO
    if way.tile.depth > 1 and stride != 1:
        return None
    if isinstance(way.tile, ShortTile) and not _is_in_runs(way, load.tensor):
        return None
    # A transposed factor takes a cache line for each step, which many panels would repeat.
    is_crosswise = stride is not None and (stride.constant or 0) >= _FAR and len(k) == 1
    return None if is_crosswise and (way.panels.constant or 0) >= _MANY_PANELS else load


def _is_in_runs(way: Orientation, tensor: Tensor) -> bool:
    """Whether the left factor's runs are runs of its tensor too, and not just a few of those."""
    k = (*map(loop_index, way.shape[:-1]), ZERO)
    first = plain_load(way.left(loop_index(way.batches), loop_index(way.rows), k))
    unread = tensor.size - _MOST_LOOKED_OVER * way.batches * way.rows * way.depth
    return first is not None and first.offset % RUN == 0 and not unread.is_natural()


def is_left_plain(way: Orientation) -> bool:
    """Whether an element of the left factor costs no more than a load."""
    k = tuple(map(loop_index, way.shape))
    is_load = isinstance(way.left(loop_index(way.batches), loop_index(way.rows), k), Load)
    return is_load and _left_load(way) is not None


def _has_windows(way: Orientation) -> bool:
    """Whether the left factor is an image, which is much smaller than a copy of its windows."""
    load, windows = _left_load(way), way.batches * way.rows * way.depth
    return load is not None and len(way.shape) > 1 and not (load.tensor.size - windows).is_natural()


def is_worth_overreading(way: Orientation) -> bool:
    """Each pixel of an image with three channels would otherwise be put together byte by byte."""
    is_ragged = bool((way.shape[-1] % way.tile.depth).constant)
    is_exact = isinstance(way.tile.left, ir.IntegerType) and not way.is_grouped
    return is_ragged and is_exact and way.is_stored and _has_windows(way)


def _with_load(expr: Expr, load: Load) -> Expr:
    """The casts of a plain load, on another one."""
    if not isinstance(expr, Apply):
        return load
    operands = (_with_load(expr.operands[0], load),)
    return Apply(expr.name, expr.type, operands, tuple(expr.attributes.items()))


class _Strided(NamedTuple):
    """A load whose offset moves evenly with some loops."""

    first: Load
    strides: list[Index]

    @staticmethod
    def of(load: Expr, probe: Indices) -> _Strided | None:
        if not isinstance(load, Load):
            return None
        found = [load.offset.stride(index.variable) if index.variable else ZERO for index in probe]
        strides = [stride for stride in found if stride is not None]
        if len(strides) < len(probe):
            return None
        first = load.offset - Index.total(map(mul, probe, strides))
        return _Strided(Load(load.tensor, first), strides)

    def at(self, indices: Indices) -> Load:
        steps = map(mul, indices, self.strides)
        return Load(self.first.tensor, Index.total([self.first.offset, *steps]))


class Factors:
    """Both factors at indices of `loops`, in one slab. Making this may emit a copy of the left."""

    def __init__(self, e: CpuEmitter, way: Orientation, cut: Callable[[Indices], Slabs]) -> None:
        self.e, self.way = e, way
        self.overreads = is_worth_overreading(way)
        if self.overreads:
            self._left = self._copy_image(slack=way.tile.depth)
        elif is_left_plain(way):
            self._left = way.left
        else:
            self._left = self._copy_image() if _has_windows(way) else self._copy_left()
        whole = self._merged_loops()
        self.slabs, self.slab = cut(tuple(whole)), ZERO
        self.loops = [loop // count for loop, count in zip(whole, self.slabs.counts)]
        self._rows: dict[Indices, _Strided | None] = {}
        tile = way.tile
        self._steps = [*self.loops[:-1], self.loops[-1].ceildiv(tile.depth)]
        shape = (e.machine.threads, product(self._steps), tile.columns)
        element = tile.right if tile.depth == 1 else word_type()
        self.scratch = None if way.is_in_place else e.new_buffer(shape, element)

    def _stored(self, shape: Indices, compute: Callable[[Indices], Expr]) -> Buffer:
        copy = self.e.new_buffer(shape, self.way.tile.left)
        store_rows(self.e, [Computed(shape, copy.element, compute)], [copy])
        return copy

    def _copy_left(self) -> _Left:
        way = self.way
        shape = (way.batches, way.rows, *way.shape)
        copy = self._stored(shape, lambda at: way.left(at[0], at[1], at[2:]))
        return lambda b, m, k: copy.at((b, m, *k))

    def _copy_image(self, slack: int = 0) -> _Left:
        """Convert an image as it lies, with `slack` more elements after it."""
        way = self.way
        casts = way.left(ZERO, ZERO, (ZERO,) * len(way.shape))
        source = find(Load, casts)[0].tensor

        def element(at: Indices) -> Expr:
            inside = _with_load(casts, Load(source, at[0]))
            return guarded([source.size - 1 - at[0]], inside, constant(0, inside.type))

        copy = self._stored((source.size + slack,), element)
        return lambda b, m, k: Load(copy, find(Load, way.left(b, m, k))[0].offset)

    def _merged_loops(self) -> list[Index]:
        """Run as one loop the innermost loops along which both factors are contiguous."""
        way = self.way
        if way.is_grouped or (way.tile.depth > 1 and way.is_stored):
            return way.shape

        def factors(k: Indices) -> list[Expr]:
            b, m, n = map(loop_index, (way.batches, way.rows, way.columns))
            right = [way.right(b, k, n)] if way.is_stored else []
            return [self._left(b, m, k), *right]

        outer = len(way.shape) - mergeable(way.shape, factors)
        return [*way.shape[:outer], product(way.shape[outer:])]

    def _unmerged(self, at: Indices) -> Indices:
        at = tuple(map(add, at, self.slabs.corner(self.slab, self.loops)))
        return (*at[:-1], *delinearize(at[-1], self.way.shape[len(at) - 1 :]))

    def left(self, b: Index, m: Index, at: Indices) -> Expr:
        """A tile asks for many elements of each row, so what they share is worked out once."""
        if (b, m) not in self._rows:
            probe = tuple(map(loop_index, self.loops))
            self._rows[b, m] = _Strided.of(self._left(b, m, self._unmerged(probe)), probe)
        row = self._rows[b, m]
        return row.at(at) if row else self._left(b, m, self._unmerged(at))

    @property
    def left_tensor(self) -> Tensor:
        return find(Load, self._left(ZERO, ZERO, (ZERO,) * len(self.way.shape)))[-1].tensor

    def _stored_panel(self, b: Index, panel: Index) -> Panel:
        first = panel * self.way.tile.columns
        return lambda at, lane: self.way.right(b, self._unmerged(at), first + lane)

    def panel(self, b: Index, panel: Index, worker: Index) -> Panel:
        """Pack a panel if it is not read in place. The result gives its element at `(k, lane)`.

        For a step of several elements, a panel in scratch gives the word that holds them.
        """
        way, scratch, tile = self.way, self.scratch, self.way.tile
        if scratch is None:
            return self._stored_panel(b, panel)

        def source(step: Index, n: Index) -> Expr:
            *outer, last = delinearize(step, self._steps)

            def element(k: Index) -> Expr:
                return way.right(b, self._unmerged((*outer, k)), n)

            return (
                word(element, last, tile.depth, self.loops[-1]) if tile.depth > 1 else element(last)
            )

        if way.is_stored:
            self._convert_panel(self._stored_panel(b, panel), scratch, worker)
        else:
            pack_panel(self.e, scratch, (worker,), panel * tile.columns, way.columns, source)
        return lambda at, lane: scratch.at(
            (worker, linearize((*at[:-1], at[-1] // tile.depth), self._steps), lane)
        )

    def _convert_panel(self, right: Panel, scratch: Buffer, worker: Index) -> None:
        e, tile, unroll = self.e, self.way.tile, unroll_factor(self._steps[-1])

        def convert(at: Indices, lane: Index) -> None:
            *outer, step = at
            fragment = right_fragment(
                e, tile, lambda k, n: right((*outer, step * tile.depth + k), n)
            )
            e.store(scratch, scratch.offset((worker, linearize(at, self._steps), lane)), fragment)

        def trip(at: Indices, _: Values) -> Values:
            with e.lanes(tile.columns) as lane:
                for step in range(unroll):
                    convert((*at[:-1], at[-1] * unroll + step), lane)
            return []

        fold_nest(e, [*self._steps[:-1], self._steps[-1] // unroll], [], trip)

    def prefetch(
        self, b: Index, panel: Index, turn: Index, turns: Index, is_alone: bool, trip: Indices
    ) -> None:
        """Spread the fetch of the next panel or slab from memory over the tiles that use this one.

        A panel that only one tile reads is a stream, which is fetched a little ahead.
        """
        e, way, tile = self.e, self.way, self.way.tile
        if not way.is_stored or way.panels * self.slabs.count == 1:
            return
        corner = self._unmerged((ZERO,) * len(self.loops))
        number = parts(way.right_factor(b, corner, panel * tile.columns)).number
        start = find(Load, number)[0]
        size = byte_size(start.type)
        steps = self.loops[-1] // tile.depth
        unroll, line = unroll_factor(steps), CACHE_LINE // size
        trips = [*self.loops[:-1], steps // unroll]
        per_step = tile.columns * tile.depth * min(8, getattr(number.type, "width", 8)) // 8
        if is_alone:
            here = start.offset + linearize(trip, trips) * unroll * per_step
            if way.is_packed:
                prefetch_stream(e, start.tensor, here, -(-unroll * per_step // line))
            return
        wanted = Index.of(unroll * per_step).ceildiv(turns)
        lines = min(_MOST_LINES, wanted.ceildiv(line).constant or 2)
        step = e.minimum(wanted, lines * line)
        ahead = (turn * product(trips) + linearize(trip, trips)) * step
        ahead += start.offset + product(self._steps) * per_step
        for later in range(lines):
            e.prefetch(start.tensor, ahead + later * line, level=2)


def prefetch_stream(e: CpuEmitter, tensor: Tensor, here: Index, lines: int) -> None:
    """Ask for as many lines as are about to be read from `here`, out of the next few pages.

    A CPU's own prefetcher follows each page apart, so several at once arrive faster than one. A
    page gets its first part while it is furthest ahead, and its last just before it is read.
    """
    page, line = (size // byte_size(tensor.element) for size in (_PAGE, CACHE_LINE))
    pages = math.gcd(lines, _PAGES_AT_ONCE)
    first = here // page * page + here % page // pages
    for number in range(lines):
        step, part = divmod(number, pages)
        ahead = (pages - part) * page + part * page // pages + step * line
        e.prefetch(tensor, first + ahead, level=2)


def pack_panel(
    e: CpuEmitter,
    scratch: Tensor,
    slot: Indices,
    first: Index,
    columns: Index,
    source: Callable[[Index, Index], Expr],
) -> None:
    """Write `source(k, first + j)` at `scratch[*slot, k, j]`. Columns past the end get zeros."""
    element, depth, width = scratch.element, scratch.shape[-2], scratch.shape[-1].constant or 0

    def copy(column: Index) -> None:
        def step(k: Index, _: Values) -> Values:
            e.store(
                scratch,
                scratch.offset((*slot, k, column)),
                e.value_as(source(k, first + column), element),
            )
            return []

        fold_transposing(e, depth, [], lambda k: [source(k, first + column)], step)

    def whole() -> None:
        if _is_contiguous(depth, columns, source):
            with e.lanes(width) as lane:
                copy(lane)
        else:
            for_vectors(e, Index.of(width), min(width, e.machine.lanes), copy)

    def partial() -> None:
        with loop(e, depth) as k, e.lanes(width) as lane:
            e.store(scratch, scratch.offset((*slot, k, lane)), e.constant(0, element))
        for_vectors(e, columns % width, e.machine.lanes, copy)

    if columns % width == 0:
        whole()
    elif columns // width == 0:
        partial()
    else:
        branch(e, e.compare("sle", first + width, columns), whole, partial)


def _is_contiguous(depth: Index, columns: Index, source: Callable[[Index, Index], Expr]) -> bool:
    column = Var(columns)
    loads = find(Load, source(loop_index(depth), Index.of(column)))
    return all(load.offset.stride(column) in (0, 1) for load in loads)
