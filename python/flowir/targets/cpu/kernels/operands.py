"""What a tile takes of a product's factors: their numbers, in its types and as its fragments."""

from __future__ import annotations

from collections.abc import Callable

from mlir import ir
from mlir.dialects import vector

from flowir.analysis.contractions import Factor, parts_of
from flowir.kernel.analysis import definition
from flowir.kernel.arithmetic import lane_of, same
from flowir.kernel.expr import Apply, Expr, Load, Position, constant, find, guarded
from flowir.kernel.index import ZERO, Index, Var
from flowir.kernel.register_tile import RegisterTile
from flowir.targets.cpu.kernels.dot_products import DotTile, reinterpreted
from flowir.targets.cpu.kernels.emitter import CpuEmitter


def word_type() -> ir.Type:
    return ir.IntegerType.get_signless(32)


def parts(factor: Expr) -> Factor[Expr]:
    return parts_of(factor, definition)


def operand(factor: Expr, tile: RegisterTile, is_right: bool) -> Expr:
    """A factor as the tile's instruction takes it. A dot product takes the stored number alone."""
    type = tile.right if is_right else tile.left
    if not isinstance(tile, DotTile):
        return factor if factor.type == type else Apply("arith.extf", type, (factor,))
    stored = parts(factor)
    if is_right and tile.recentres:
        return Apply("arith.xori", type, (stored.number, constant(-128, type)))
    if stored.number.type == type:
        return stored.number
    return Apply("arith.extui" if stored.is_unsigned else "arith.extsi", type, (stored.number,))


def is_fragment(expr: Expr, column: Var, neighbour: Var, depth: int) -> bool:
    """Whether all that a step takes of the right factor is one run of memory."""
    ours = {column, neighbour}
    return not any(ours & node.variables for node in find(Position, expr)) and all(
        (load.offset.stride(column), load.offset.stride(neighbour)) == (depth, depth > 1)
        for load in find(Load, expr)
        if ours & load.variables
    )


def right_fragment(
    e: CpuEmitter, tile: RegisterTile, element: Callable[[Index, Index], Expr]
) -> ir.Value:
    """A step's part of `element(neighbour, column)`, in code that has a lane for each column."""
    assert e.lane is not None
    column, neighbour = e.lane, Var(Index.of(tile.depth))
    if tile.depth == 1:
        return e.spread(e.value_as(element(ZERO, Index.of(column)), tile.right))
    expr = element(Index.of(neighbour), Index.of(column))
    if expr.type == word_type():
        return e.spread(e.value(expr))
    # The ops that unpack or widen a number then work on all of the fragment at once.
    with e.lanes(tile.columns * tile.depth) as lane:
        for load in find(Load, expr):
            if column in load.variables:
                first = load.offset.substitute({column: ZERO, neighbour: ZERO})
                e.known[load] = e.load(load.tensor, first + lane)
        return reinterpreted(e.spread(e.value(expr)), word_type())


def left_fragment(
    e: CpuEmitter, tile: RegisterTile, element: Callable[[Index], Expr], count: Index
) -> ir.Value:
    """The first `count` of `element(neighbour)`, and then zeros, in every lane."""
    if tile.depth == 1:
        return e.spread(e.value_as(element(ZERO), tile.left))
    if count.constant is not None and count != tile.depth:
        # Most CPUs have no masked load of bytes.
        numbers = [e.value(element(Index.of(at))) for at in range(count.constant)]
        numbers += [e.constant(0, tile.left)] * (tile.depth - len(numbers))
        packed = vector.from_elements(ir.VectorType.get([tile.depth], tile.left), numbers)
    else:
        with e.lanes(tile.depth, count) as neighbour:
            packed = e.spread(e.value(element(neighbour)))
            if e.mask is not None:
                packed = same("arith.select", e.mask, packed, e.constant(0, packed.type))
    return e.spread(lane_of(reinterpreted(packed, word_type()), 0))


def overread_fragment(e: CpuEmitter, tile: RegisterTile, first: Expr) -> ir.Value:
    """A whole step from the load `first` on, in every lane, whatever its last elements are."""
    assert isinstance(first, Load)
    with e.lanes(tile.depth) as neighbour:
        packed = e.load(first.tensor, first.offset + neighbour)
    return e.spread(lane_of(reinterpreted(packed, word_type()), 0))


def word(element: Callable[[Index], Expr], step: Index, depth: int, count: Index) -> Expr:
    """The `depth` elements of a step in one word, with zeros for those from `count` on."""
    type, result = word_type(), None
    for neighbour in range(depth):
        k = step * depth + neighbour
        number = element(k)
        bits = ir.IntegerType.get_signless(number.type.width)
        number = number if number.type == bits else Apply("arith.bitcast", bits, (number,))
        if count % depth != 0:
            number = guarded([count - 1 - k], number, constant(0, bits))
        shift = constant(neighbour * bits.width, type)
        placed = Apply("arith.shli", type, (Apply("arith.extui", type, (number,)), shift))
        result = placed if result is None else Apply("arith.ori", type, (result, placed))
    assert result is not None
    return result
