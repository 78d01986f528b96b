"""Rewrite 3x3 convolutions with Winograd's F(4x4, 3x3), which needs a quarter of the products."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from mlir import ir

from flowir.analysis.contractions import contraction_roles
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
from flowir.passes.flow.weights import inlined, is_weight
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.graph.winograd_numbers import Floats, numbers_of
from flowir.targets.cpu.kernels.winograd import STEP, WINDOW
from flowir.targets.cpu.kernels.winograd_blocks import block_bytes
from flowir.targets.host.machine import Machine

# In multiply-adds: transforming one byte, and fetching one weight from main memory.
_TRANSFORM_COST, _WEIGHT_COST = 8, 12
_MOST_GROWTH = 0.2
_WEIGHTS_SHARE, _TILES_PER_THREAD = 0.6, 16


@dataclass(frozen=True)
class UseWinograd(Pass, flag="cpu-use-winograd", needs="generics"):
    """Use Winograd's algorithm for the 3x3 convolutions that it makes faster.

    They have stride 1, constant finite weights, a static image size and many channels. The result
    differs by about 1e-5 of its largest value. One that is not finite is computed again directly,
    so infinities and NaNs are where a direct convolution has them. A convolution stays direct if
    the slices of its transforms that fit the module's memory limit would be slower than that.

    It also takes factors of 16 bits with sums in f32, and on x86 bytes, whose sums stay exact. Such
    weights become eight to ten times as large, so it stops before they add a fifth to all of the
    module's weights. Bytes have no such limit without VNNI, where the direct sums are slow.
    """

    def run(self, op: ir.Operation) -> None:
        machine, limit = Machine.of(op), memory_limit(op)
        room = _MOST_GROWTH * _weight_bytes(op)
        for candidate in walk(op, "linalg.generic"):
            if len(candidate.operands) == 3 and is_weight(candidate.operands[1]):
                convolution = _Convolution.match(Generic(candidate), machine)
                if convolution is None:
                    continue
                if reason := convolution.why_direct(room):
                    explain("kernels", candidate, f"Winograd's algorithm declined: {reason}")
                elif limit is not None and not convolution.fits(machine, limit):
                    function = next(each for each in ancestors(candidate) if each.parent == op)
                    record_saving(function, convolution.saving())
                else:
                    room -= convolution.numbers.growth
                    with ir.InsertionPoint(candidate), candidate.location:
                        replace(candidate, [convolution.rewritten(machine, limit)])


def _weight_bytes(module: ir.Operation) -> int:
    types = [op.result.type for op in walk(module, "arith.constant") if is_weight(op.result)]
    return sum(math.prod(type.shape) * byte_size(type.element_type) for type in types)


@dataclass(frozen=True)
class _Convolution:
    op: ir.Operation
    image_axes: list[int]
    """Where batch, height, width and channels are."""
    result_axes: list[int]
    numbers: Floats

    @staticmethod
    def match(generic: Generic, machine: Machine) -> _Convolution | None:
        op = generic.op
        if not (is_liftable(generic) and contraction_roles(generic) and generic.loop_count == 7):
            return None
        if any(len(shape) != 4 for shape in generic.shapes):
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
        if len(windows) != 2 or any(len(indices) != 1 for indices in shared):
            return None
        (batch,), (channel,), (feature,) = shared
        axes, positions, taps = zip(*windows)
        weights = constant_array(op.operands[1].owner.attributes["value"])
        weights = weights.transpose([filter.index(index) for index in (*taps, channel, feature)])
        if (numbers := numbers_of(generic, weights, machine)) is None:
            return None
        return _Convolution(
            op,
            [image.index(batch), *axes, image.index(channel)],
            [result.index(index) for index in (batch, *positions, feature)],
            numbers,
        )

    @property
    def weights(self) -> np.ndarray:
        return self.numbers.weights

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
        transforms = tiles * (channels + features) * self.weights.itemsize * _TRANSFORM_COST
        direct = 9 * images * height * width * channels * features
        return WINDOW**2 * (products + transforms), int(direct * self.numbers.direct_cost)

    def _pays(self, at_once: int) -> bool:
        cost, direct = self._costs(at_once)
        return cost < 0.8 * direct

    @property
    def _tile_bytes(self) -> int:
        """Of one tile in both transforms."""
        channels, features = self.weights.shape[2:]
        return int(WINDOW**2 * (self.weights.itemsize * channels + 4 * features))

    def why_direct(self, room: float) -> str | None:
        (_, height, width, _), taps = self._result_shape(), list(self.weights.shape[:2])
        if taps != [3, 3]:
            return "the filter is not 3x3"
        if min(height, width) < 1:
            return "the image is empty, or its size is dynamic"
        if not self._pays(math.prod(self._grid())):
            return "with so few channels or tiles, its transforms cost more than it saves"
        if self.numbers.growth > room:
            return "the model's narrow weights would grow by more than a fifth"
        return self.numbers.why_unfit()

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

    def rewritten(self, machine: Machine, limit: int | None) -> ir.Value:
        image, _, init = self.op.operands
        batch, height, width, features = self._result_shape()
        images: build.Size = batch if batch >= 0 else size_of(init, self.result_axes[0])
        grid = [images, math.ceil(height / STEP), math.ceil(width / STEP), WINDOW, WINDOW]
        channels = self.weights.shape[2]

        numbers, weights = self.numbers, self.numbers.filters()
        if (pad := producer(image, "tensor.pad")) and len(users(image)) == 1:
            inlined(pad.result)  # Both transforms read through it.
        image = numbers.image(tensor_ops.transposed(image, self.image_axes))
        tiles = _transform([image], [*grid, channels], False)
        zeros = tensor_ops.filled(tensor_ops.empty([*grid, features], init.type.element_type), 0)
        (products,) = tensor_ops.generic(
            [(tiles, (0, 1, 2, 3, 4, 6)), (weights, (3, 4, 6, 5))],
            [tensor_ops.whole(zeros)],
            numbers.add_product,
        )
        if self._is_better_in_blocks(machine, limit):
            for stage in (tiles, products):
                inlined(stage)
        sources = [products, *numbers.direct(image)]
        sums = _transform(sources, [images, height, width, features], True)
        operands = [(sums, tuple(self.result_axes)), tensor_ops.whole(init)]
        return tensor_ops.pointwise(operands, init, numbers.add_sum)


def _transform(sources: list[ir.Value], shape: list[build.Size], inverse: bool) -> ir.Value:
    output = tensor_ops.empty(shape, sources[0].type.element_type)
    attributes = {"inverse": ir.UnitAttr.get()} if inverse else {}
    name = "linalg_ext.winograd_transform"
    return ir.Operation.create(name, [output.type], [*sources, output], attributes).result
