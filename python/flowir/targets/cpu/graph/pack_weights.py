"""Store the constant factor of a product in the order in which its kernel reads it."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from mlir import ir
from mlir.dialects import arith

from flowir.analysis.contractions import (
    Factor,
    contraction_roles,
    definition_of,
    depthwise_channel,
    dequantization_of,
    factor_parts,
    parts_of,
)
from flowir.ir import (
    Pass,
    array_attribute,
    constant_array,
    erase_dead_ops,
    producer,
    users,
    walk,
)
from flowir.ir.editing import inline_results
from flowir.ir.generics import Generic
from flowir.ir.slices import tensor_type
from flowir.ir.tensor_ops import empty, generic, whole
from flowir.kernel.register_tile import RUN, Packing
from flowir.kernel.structured import is_liftable
from flowir.passes.flow.weights import inlined, is_weight, per_byte, reread
from flowir.passes.input.fold.constants import tensor_constant
from flowir.runtime.cpu import thread_count
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.graph.panels import Copy, Panels, packed_element
from flowir.targets.cpu.kernels.dot_products import dot_tile, has_small_pairs
from flowir.targets.cpu.kernels.tiles import LONGEST_GROUP, fitting_tile, register_tile
from flowir.targets.host.machine import Machine


@dataclass(frozen=True)
class PackWeights(Pass, flag="cpu-pack-weights", needs="generics"):
    """Cut the constant factor of each product into panels, one register tile wide.

    The op stays a `linalg.generic`, whose map now reads `(n floordiv W, k, n mod W)`, and whose
    `flowir.packed` holds the operand's number, W, and the depth of the tile's step. A deeper step
    keeps its neighbours along `k` together. A factor that is dequantized has its numbers and scales
    packed, and is computed inside the product's kernel. Lookups in narrow weights read the panels
    too, so tied weights are stored once. The filter of a depthwise convolution gets its channels
    last.
    """

    def run(self, op: ir.Operation) -> None:
        packer = _Packer(Machine.of(op))
        for candidate in walk(op, "linalg.generic"):
            if len(candidate.operands) != 3 or len(candidate.results) != 1:
                continue
            sides = [side for side in (0, 1) if _constants_of(candidate.operands[side])]
            if not sides or not is_liftable(view := Generic(candidate)):
                continue
            with ir.InsertionPoint(candidate), candidate.location:
                if depthwise_channel(view) is not None and is_weight(view.inputs[1]):
                    _put_channels_last(view)
                elif contraction_roles(view):
                    packer.pack(view, sides[-1])
        with ThreadPoolExecutor(thread_count(None)) as pool:
            list(pool.map(lambda copy: np.copyto(*copy), packer.copies))
        erase_dead_ops(op)


def _array(constant: ir.Value) -> np.ndarray:
    return constant_array(constant.owner.attributes["value"])


def _constants_of(factor: ir.Value) -> list[tuple[ir.Value, tuple[int, ...]]]:
    """The weights that a factor is or is dequantized from, each with its axes in the factor."""
    if is_weight(factor):
        return [(factor, tuple(range(factor.type.rank)))]
    source = dequantization_of(factor)
    if source is None or not all(producer(value, "arith.constant") for value in source.inputs):
        return []
    axes = [tuple(loop for loop in loops if loop is not None) for loops in source.loops]
    is_plain = all(len(set(own)) == len(loops) for own, loops in zip(axes, source.loops))
    return list(zip(source.inputs, axes)) if is_plain and is_weight(source.inputs[0]) else []


def _put_channels_last(view: Generic) -> None:
    """A depthwise convolution has its channels in the lanes."""
    weights, loops = view.inputs[1], view.loops[1]
    order = sorted(range(len(loops)), key=lambda axis: loops[axis] == depthwise_channel(view))
    value = tensor_constant(_array(weights).transpose(order).copy(), weights.type.element_type)
    view.set_operand(1, value, [view.maps[1].results[axis] for axis in order])


def _parts(view: Generic, side: int) -> Factor[ir.Value]:
    """A factor of a product, as its kernel will see it."""
    if source := dequantization_of(view.inputs[side]):
        return parts_of(source.yielded[0], definition_of)
    return factor_parts(view, side)


class _Packer:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.copies: list[Copy] = []
        self._packed: dict[object, ir.Attribute] = {}

    def pack(self, view: Generic, side: int) -> None:
        factor, source = view.inputs[side], dequantization_of(view.inputs[side])
        panels = self._layout(view, side)
        other = dequantization_of(view.inputs[1 - side])
        if other and source:
            inlined(view.inputs[1 - side])
        if panels is None:
            if source:
                inlined(factor)
            return
        digits, operands = panels.digits, []
        for constant, axes in _constants_of(factor):
            loops = [view.loops[side][axis] for axis in axes]
            own = tuple(number for number, digit in enumerate(digits) if digit.loop in loops)
            operands.append((self._constant(constant, loops, panels, bool(source)), own))
        value = operands[0][0]
        if source:
            output = whole(empty(value.type.shape, factor.type.element_type))
            (value,) = generic(operands, [output], lambda *at: inline_results(source.block, at))
            inlined(value)
        view.set_operand(side, value, [digit.expr() for digit in digits])
        panels.packing.record(view.op, side)

    def _layout(self, view: Generic, side: int) -> Panels | None:
        loops, other = view.spanned(side), view.loops_read(1 - side)
        own = [loop for loop in loops or () if loop in view.parallel and loop not in other]
        if loops is None or len(own) != 1 or not set(view.reduced) <= set(loops):
            return None
        sizes = dict(zip(view.loops[side], view.shapes[side]))
        tile = register_tile(self.machine, view.op.result.type.element_type)
        tile = fitting_tile(tile, sizes[own[0]], self.machine)
        if 2 * sizes[own[0]] <= tile.columns or 0 in sizes.values():
            return None
        # A window's loops go outside, so that the innermost runs along the other factor's channels.
        depth = sorted(view.reduced, key=lambda loop: loop in view.loops[1 - side])
        units = [loop for loop in view.loops[side] if loop in view.unit_loops]
        batch = [loop for loop in loops if loop in view.parallel and loop in other]
        panels = Panels([*units, *batch], own[0], depth, Packing(tile.columns, 1))
        if depth[-1] not in view.loops[1 - side]:  # Only the weights tell its size.
            return panels
        left, right = _parts(view, 1 - side), _parts(view, side)
        panels = replace(panels, steps_in_byte=per_byte(right.number.type))
        is_scaled = [part.scale is not None for part in (left, right)]
        group = sizes[depth[-1]] if all(is_scaled) and left.zero is None else 0
        if any(is_scaled) and not 0 < group <= LONGEST_GROUP:
            return panels
        in_runs = sizes[depth[-1]] % RUN == 0
        choose = partial(
            dot_tile, self.machine, tile, left, right, group=group or None, in_runs=in_runs
        )
        dot = choose(small_pairs=True)
        if dot and dot.needs_small_pairs:
            numbers, axes = _constants_of(view.inputs[side])[0]
            axis = [view.loops[side][axis] for axis in axes].index(depth[-1])
            if has_small_pairs(np.moveaxis(_array(numbers), axis, -1)):
                return replace(panels, packing=replace(dot.packing, small_pairs=True))
            dot = choose()
        return replace(panels, packing=dot.packing) if dot else panels

    def _constant(
        self, constant: ir.Value, loops: list[int | None], panels: Panels, is_narrow: bool
    ) -> ir.Value:
        """`constant` packed, given the product's loop for each of its axes."""
        axes = {loop: axis for axis, loop in enumerate(loops) if loop is not None}
        digits = [digit for digit in panels.digits if digit.loop in axes]
        element = constant.type.element_type
        key = (constant.owner.attributes["value"], *((axes[d.loop], *d[1:]) for d in digits))
        if key not in self._packed:
            array = _array(constant).reshape([constant.type.shape[axis] for axis in axes.values()])
            array = panels.pack(array, list(axes), self.copies)
            self._packed[key] = array_attribute(array, tensor_type(array.shape, element))
        with ir.InsertionPoint(constant.owner):
            packed = arith.ConstantOp(self._packed[key].type, self._packed[key]).result
        if is_narrow or byte_size(element) < 4:
            for read in users(constant):
                if read.name == "tensor.extract":
                    reread(read, partial(packed_element, packed, digits, axes))
        return packed
