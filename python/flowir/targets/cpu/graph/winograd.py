"""Rewrite 3x3 convolutions with Winograd's F(4x4, 3x3), which needs a quarter of the products."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from mlir import ir
from mlir.dialects import arith

from flowir.analysis.contractions import contraction_roles, factor_parts, is_sum_of_products
from flowir.analysis.dimensions import size_of
from flowir.ir import (
    Pass,
    ancestors,
    build,
    constant_array,
    producer,
    replace,
    tensor_ops,
    users,
    walk,
)
from flowir.ir.generics import Generic
from flowir.ir.remarks import explain
from flowir.ir.savings import Saving, memory_limit, record_saving
from flowir.kernel.index import Index, Var
from flowir.kernel.structured import is_liftable, operand_indices
from flowir.passes.input.fold.constants import tensor_constant
from flowir.targets.cpu.graph.pack_weights import is_weight
from flowir.targets.cpu.kernels.dot_products import wants_small_pairs
from flowir.targets.cpu.kernels.winograd import STEP, WINDOW
from flowir.targets.cpu.kernels.winograd_blocks import block_bytes
from flowir.targets.host.machine import Machine

# Evaluates a filter at the points 0, 1, -1, 2, -2 and infinity.
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
# Integer sums come out 24 * 24 times too large. Modulo 2^32, its odd factor has an inverse, and the
# rest costs 6 bits. The transform doubles the last point itself.
_WHOLE_G, _INVERSE_OF_NINE, _LOST_BITS = (
    _G * [[24], [24], [24], [24], [24], [12]],
    pow(9, -1, 2**32),
    6,
)
# What a direct multiply-add of bytes costs, where one of the transformed shorts costs 1.
_BYTE_COST = 0.65
# In multiply-adds: transforming one f32, and fetching one weight from main memory.
_TRANSFORM_COST, _WEIGHT_COST = 32, 12
_WEIGHTS_SHARE, _TILES_PER_THREAD = 0.6, 16


@dataclass(frozen=True)
class UseWinograd(Pass, flag="cpu-use-winograd", needs="generics"):
    """Use Winograd's algorithm for the 3x3 convolutions that it makes faster.

    They have stride 1, constant finite weights, a static image size and many channels. The result
    differs by about 1e-5 of its largest value. One that is not finite is computed again directly,
    so infinities and NaNs are where a direct convolution has them. A convolution stays direct if
    the slices of its transforms that fit the module's memory limit would be slower than that.

    On an x86 CPU without VNNI it also takes convolutions of bytes, whose sums stay exact.
    """

    def run(self, op: ir.Operation) -> None:
        machine, limit = Machine.of(op), memory_limit(op)
        for candidate in walk(op, "linalg.generic"):
            if len(candidate.operands) == 3 and is_weight(candidate.operands[1]):
                convolution = _Convolution.match(Generic(candidate), wants_small_pairs(machine))
                if convolution is None:
                    continue
                if reason := convolution.why_direct():
                    explain("kernels", candidate, f"Winograd's algorithm declined: {reason}")
                elif limit is not None and not convolution.fits(machine, limit):
                    function = next(each for each in ancestors(candidate) if each.parent == op)
                    record_saving(function, convolution.saving())
                else:
                    with ir.InsertionPoint(candidate), candidate.location:
                        replace(candidate, [convolution.rewritten(machine, limit)])


@dataclass(frozen=True)
class _Convolution:
    op: ir.Operation
    image_axes: list[int]
    """Where batch, height, width and channels are."""
    result_axes: list[int]
    weights: np.ndarray
    """By height, width, input channel and output channel. Bytes are widened to shorts."""
    is_unsigned: bool = False
    """Whether the image is."""

    @staticmethod
    def match(generic: Generic, takes_bytes: bool) -> _Convolution | None:
        op = generic.op
        if not (is_liftable(generic) and contraction_roles(generic) and generic.loop_count == 7):
            return None
        types = [operand.type for operand in op.operands]
        elements = [str(type.element_type) for type in types]
        is_bytes = takes_bytes and elements == ["i8", "i8", "i32"]
        if any(type.rank != 4 for type in types) or not (is_bytes or elements == ["f32"] * 3):
            return None
        loops = [Index.of(Var()) for _ in range(generic.loop_count)]
        image, filter, result = (operand_indices(generic, number, loops) for number in range(3))
        windows = [
            (axis, position, tap)
            for axis, index in enumerate(image)
            for position in result
            for tap in filter
            if index == position + tap and tap not in result and position not in filter
        ]
        shared = [
            [i for i in a if i in b]
            for a, b in ((image, result), (image, filter), (filter, result))
        ]
        if (
            len(windows) != 2
            or any(len(indices) != 1 for indices in shared)
            or not is_sum_of_products(generic, casts=("arith.extsi", "arith.extui") * is_bytes)
        ):
            return None
        (batch,), (channel,), (feature,) = shared
        axes, positions, taps = zip(*windows)
        weights = constant_array(op.operands[1].owner.attributes["value"])
        if is_bytes:
            parts = [factor_parts(generic, side) for side in (0, 1)]
            if [part.number for part in parts] != list(generic.arguments[:2]):
                return None
            weights = weights.view(np.uint8 if parts[1].is_unsigned else np.int8).astype(np.int16)
        return _Convolution(
            op,
            [image.index(batch), *axes, image.index(channel)],
            [result.index(index) for index in (batch, *positions, feature)],
            weights.transpose([filter.index(index) for index in (*taps, channel, feature)]),
            is_bytes and parts[0].is_unsigned,
        )

    @property
    def _is_exact(self) -> bool:
        return bool(self.weights.dtype.kind == "i")

    def _result_shape(self) -> list[int]:
        return [self.op.result.type.shape[axis] for axis in self.result_axes]

    def _grid(self) -> tuple[int, int, int]:
        """The images, and the rows and columns of tiles. A dynamic batch counts as one."""
        batch, height, width, _ = self._result_shape()
        return max(batch, 1), math.ceil(height / STEP), math.ceil(width / STEP)

    def _costs(self, at_once: int) -> tuple[int, int]:
        """Of Winograd's algorithm, if a fetched weight serves so many tiles, and of the direct."""
        (images, _, _), (_, height, width, _) = self._grid(), self._result_shape()
        tiles, (channels, features) = math.prod(self._grid()), self.weights.shape[2:]
        products = channels * features * (tiles + _WEIGHT_COST * math.ceil(tiles / at_once))
        transform = _TRANSFORM_COST * self.weights.itemsize // 4
        cost = WINDOW**2 * (products + tiles * (channels + features) * transform)
        direct = 9 * images * height * width * channels * features
        return cost, int(direct * _BYTE_COST) if self._is_exact else direct

    def _pays(self, at_once: int) -> bool:
        cost, direct = self._costs(at_once)
        return cost < 0.8 * direct

    @property
    def _tile_bytes(self) -> int:
        """Of one tile in both transforms."""
        channels, features = self.weights.shape[2:]
        return int(WINDOW**2 * (self.weights.itemsize * channels + 4 * features))

    def why_direct(self) -> str | None:
        (_, height, width, _), taps = self._result_shape(), list(self.weights.shape[:2])
        if taps != [3, 3]:
            return "the filter is not 3x3"
        if min(height, width) < 1:
            return "the image is empty, or its size is dynamic"
        if not self._pays(math.prod(self._grid())):
            return "with so few channels or tiles, its transforms cost more than it saves"
        if self._is_exact:
            largest = 255 * np.abs(self.weights).sum((0, 1, 2)).max()
            fits = largest < 2 ** (31 - _LOST_BITS) and np.abs(self._filters()).max() < 2**15
            return None if fits else "its sums could overflow"
        return None if np.isfinite(self.weights).all() else "a weight is not finite"

    def fits(self, machine: Machine, limit: int) -> bool:
        """Whether it pays within a memory limit. Slices leave half of that to other tensors."""
        grid, at_once = self._grid(), limit // 2 // self._tile_bytes
        if self._is_better_in_blocks(machine, limit) or math.prod(grid) * self._tile_bytes <= limit:
            return True
        return at_once >= grid[2] and self._pays(at_once)

    def saving(self) -> Saving:
        cost, direct = self._costs(math.prod(self._grid()))
        text = f"the convolution to {self.op.result.type} is direct, not Winograd's"
        return Saving("kernel", text, [self.op], direct - cost, 0)

    def _is_better_in_blocks(self, machine: Machine, limit: int | None) -> bool:
        """Whether the weights fit the cache, while all the tiles at once would not."""
        tiles, (channels, features) = math.prod(self._grid()), self.weights.shape[2:]
        weight_bytes = WINDOW**2 * self.weights.itemsize * channels * features
        weights_fit = weight_bytes <= _WEIGHTS_SHARE * machine.l2_bytes
        tiles_fit = self._tile_bytes * tiles <= machine.l2_bytes
        if limit is not None and machine.threads * block_bytes(machine) > limit / 2:
            return False
        return weights_fit and not tiles_fit and tiles >= _TILES_PER_THREAD * machine.threads

    def _filters(self) -> np.ndarray:
        points = _WHOLE_G.round() if self._is_exact else _G
        filters = np.kron(points, points).astype(np.float32) @ self.weights.reshape(9, -1)
        return np.asarray(filters.reshape(WINDOW, WINDOW, *self.weights.shape[2:]))

    def rewritten(self, machine: Machine, limit: int | None) -> ir.Value:
        image, _, init = self.op.operands
        total = init.type.element_type
        element = ir.IntegerType.get_signless(16) if self._is_exact else total
        batch, height, width, features = self._result_shape()
        images: build.Size = batch if batch >= 0 else size_of(init, self.result_axes[0])
        grid = [images, math.ceil(height / STEP), math.ceil(width / STEP), WINDOW, WINDOW]
        channels = self.weights.shape[2]

        weights = tensor_constant(self._filters().astype(self.weights.dtype, copy=False), element)
        if (pad := producer(image, "tensor.pad")) and len(users(image)) == 1:
            pad.attributes["flow.inline"] = ir.UnitAttr.get()  # Both transforms read through it.
        image = tensor_ops.transposed(image, self.image_axes)
        if self._is_exact:
            widen = partial(arith.extui if self.is_unsigned else arith.extsi, element)
            shorts = tensor_ops.empty_like(image, element)
            image = tensor_ops.pointwise([tensor_ops.whole(image)], shorts, widen)
        tiles = _transform([image], [*grid, channels], False)
        (products,) = tensor_ops.generic(
            [(tiles, (0, 1, 2, 3, 4, 6)), (weights, (3, 4, 6, 5))],
            [tensor_ops.whole(tensor_ops.filled(tensor_ops.empty([*grid, features], total), 0))],
            _add_exact_product if self._is_exact else _add_product,
        )
        if self._is_better_in_blocks(machine, limit):
            for stage in (tiles, products):
                stage.owner.attributes["flow.inline"] = ir.UnitAttr.get()
        direct = [] if self._is_exact else [image, tensor_constant(self.weights.copy(), total)]
        sums = _transform([products, *direct], [images, height, width, features], True)
        operands = [(sums, tuple(self.result_axes)), tensor_ops.whole(init)]
        return tensor_ops.pointwise(
            operands, init, _add_exact_sum if self._is_exact else arith.addf
        )


def _add_product(left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
    return arith.addf(total, arith.mulf(left, right))


def _add_exact_product(left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
    return arith.addi(total, arith.muli(*(arith.extsi(total.type, x) for x in (left, right))))


def _add_exact_sum(scaled: ir.Value, start: ir.Value) -> ir.Value:
    shifted = arith.muli(scaled, build.constant(_INVERSE_OF_NINE, start.type))
    return arith.addi(arith.shrsi(shifted, build.constant(_LOST_BITS, start.type)), start)


def _transform(sources: list[ir.Value], shape: list[build.Size], inverse: bool) -> ir.Value:
    output = tensor_ops.empty(shape, sources[0].type.element_type)
    attributes = {"inverse": ir.UnitAttr.get()} if inverse else {}
    name = "linalg_ext.winograd_transform"
    return ir.Operation.create(name, [output.type], [*sources, output], attributes).result
