"""Store the constant factor of a product in the order in which its kernel reads it."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import arith

from flowir.analysis.contractions import contraction_roles, depthwise_channel
from flowir.ir import (
    Pass,
    array_attribute,
    constant_array,
    constant_value,
    has_uses,
    producer,
    walk,
)
from flowir.ir.constants import LARGEST_DENSE_BYTES
from flowir.ir.generics import Generic
from flowir.kernel.structured import is_liftable
from flowir.passes.input.fold.constants import tensor_constant
from flowir.runtime.cpu import thread_count
from flowir.targets.cpu.kernels.tiles import fitting_tile, register_tile
from flowir.targets.host.machine import Machine

_Copy = tuple[np.ndarray, np.ndarray]
"""A target and its source. Most of a copy's time goes to page faults, which threads can share."""

_ELEMENTS_PER_COPY = 1 << 21


@dataclass(frozen=True)
class PackWeights(Pass, flag="cpu-pack-weights"):
    """Cut the constant factor of each product into panels, one register tile wide.

    The op stays a `linalg.generic`, whose map now reads `(n floordiv W, k, n mod W)`, and whose
    `flowir.packed` holds the operand's number, W, and the depth of the tile's step. The filter of
    a depthwise convolution gets its channels last.
    """

    def run(self, op: ir.Operation) -> None:
        machine = Machine.of(op)
        packed: dict[object, ir.Attribute] = {}
        copies: list[_Copy] = []
        for candidate in walk(op, "linalg.generic"):
            sides = [side for side, value in enumerate(candidate.operands[:2]) if is_weight(value)]
            if sides and candidate.results:
                generic = Generic(candidate)
                if is_liftable(generic) and depthwise_channel(generic) is not None and 1 in sides:
                    _put_channels_last(generic)
                elif is_liftable(generic) and contraction_roles(generic):
                    _pack(generic, sides[-1], machine, packed, copies)
        with ThreadPoolExecutor(thread_count(None)) as pool:
            list(pool.map(lambda copy: np.copyto(*copy), copies))


def is_weight(value: ir.Value) -> bool:
    is_constant = producer(value, "arith.constant") is not None
    return (
        is_constant
        and isinstance(value.type, ir.RankedTensorType)
        and constant_value(value) is None
    )


def _put_channels_last(generic: Generic) -> None:
    """A depthwise convolution has its channels in the lanes."""
    op, loops = generic.op, generic.loops[1]
    order = sorted(range(len(loops)), key=lambda axis: loops[axis] == depthwise_channel(generic))
    weights = constant_array(op.operands[1].owner.attributes["value"]).transpose(order).copy()
    with ir.InsertionPoint(op), op.location:
        value = tensor_constant(weights, op.operands[1].type.element_type)
    _replace_factor(generic, 1, value, [generic.maps[1].results[axis] for axis in order])


def _replace_factor(
    generic: Generic, side: int, value: ir.Value, indices: list[ir.AffineExpr]
) -> None:
    old = generic.operands[side]
    generic.set_operand(side, value, indices)
    if not has_uses(old):
        old.owner.erase()


def _pack(
    generic: Generic,
    side: int,
    machine: Machine,
    packed: dict[object, ir.Attribute],
    copies: list[_Copy],
) -> None:
    op, loops, other = generic.op, generic.spanned(side), generic.loops_read(1 - side)
    own = [loop for loop in loops or () if loop in generic.parallel and loop not in other]
    if loops is None or len(own) != 1 or not set(generic.reduced) <= set(loops):
        return
    constant = op.operands[side].owner
    weights = constant_array(constant.attributes["value"]).squeeze()
    tile = register_tile(machine, op.results[0].type.element_type)
    columns = weights.shape[loops.index(own[0])]
    packing = fitting_tile(tile, columns, machine).packing
    width = packing.width
    if 2 * columns <= width or weights.size == 0:
        return
    # A window's loops go outside, so that the innermost runs along the other factor's channels.
    depth = sorted(generic.reduced, key=lambda loop: loop in generic.loops[1 - side])
    batch = [loop for loop in loops if loop in generic.parallel and loop in other]
    order = tuple(loops.index(loop) for loop in (*batch, *own, *depth))

    # Loops of one trip keep a dimension, from which their size is known.
    units = [loop for loop in generic.loops[side] if loop in generic.unit_loops]

    key = (constant.attributes["value"], order, len(batch), len(units), packing)
    if key not in packed:
        panels = _panels(weights.transpose(order), len(batch), width, copies)
        type = ir.RankedTensorType.get(
            [1] * len(units) + list(panels.shape), op.operands[side].type.element_type
        )
        packed[key] = array_attribute(panels, type)
    with ir.InsertionPoint(op), op.location:
        value = arith.ConstantOp(packed[key].type, packed[key]).result

    dim, column = ir.AffineDimExpr.get, ir.AffineDimExpr.get(own[0])
    panel = ir.AffineFloorDivExpr.get(column, ir.AffineConstantExpr.get(width))
    results = [*map(dim, units + batch), panel, *map(dim, depth), column % width]
    _replace_factor(generic, side, value, results)
    packing.record(op, side)


def _panels(weights: np.ndarray, axis: int, width: int, copies: list[_Copy]) -> np.ndarray:
    """Split `axis` in panels, padded with zeros, and move the columns of a panel to the end.

    A large result is only complete once `copies` are made.
    """
    batch, columns, depth = weights.shape[:axis], weights.shape[axis], weights.shape[axis + 1 :]
    whole, rest = divmod(columns, width)
    panels = np.empty((*batch, whole + bool(rest), *depth, width), weights.dtype)
    source, target = np.moveaxis(weights, axis, 0), np.moveaxis(panels, (axis, -1), (0, 1))
    blocks = source[: whole * width].reshape(whole, width, *batch, *depth)
    if panels.nbytes <= LARGEST_DENSE_BYTES:
        target[:whole] = blocks
    else:
        step = _ELEMENTS_PER_COPY // target[0].size + 1
        copies += [
            (target[:whole][n : n + step], blocks[n : n + step]) for n in range(0, whole, step)
        ]
    target[whole:, :rest] = source[whole * width :]
    target[whole:, rest:] = 0
    return panels
