"""The arithmetic of a Winograd convolution: in f32, which rounds, or exact for bytes."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from mlir import ir
from mlir.dialects import arith

from flowir.analysis.contractions import factor_parts, is_sum_of_products
from flowir.ir import build
from flowir.ir.generics import Generic
from flowir.ir.tensor_ops import empty_like, pointwise, whole
from flowir.passes.flow.weights import inlined
from flowir.passes.input.fold.constants import tensor_constant
from flowir.targets.cpu.kernels.dot_products import has_dot_product, wants_small_pairs
from flowir.targets.cpu.kernels.winograd import WINDOW
from flowir.targets.host.machine import Machine

# 24 times what evaluates a filter at the points 0, 1, -1, 2, -2 and infinity.
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]])
# Whole numbers come out 24 * 24 = 9 * 2^6 times too large. Modulo 2^32, 9 has an inverse.
_INVERSE_OF_NINE, _LOST_BITS = pow(9, -1, 2**32), 6
_DOT_COST = 0.65
_EXTENSIONS = ("arith.extf", "arith.extsi", "arith.extui")


@dataclass(frozen=True)
class Floats:
    weights: np.ndarray
    """By height, width, input channel and output channel."""

    direct_cost: float = field(default=1.0, kw_only=True)
    """Of a multiply-add in the direct convolution, where one of transformed numbers costs 1."""
    growth: int = field(default=0, kw_only=True)
    """The bytes that it adds to weights which are narrow to be small, and are fast enough so."""

    def why_unfit(self) -> str | None:
        return None if np.isfinite(self.weights).all() else "a weight is not finite"

    def filters(self) -> ir.Value:
        return tensor_constant(self._transformed(_G / 24), ir.F32Type.get())

    def image(self, image: ir.Value) -> ir.Value:
        return image

    def direct(self, image: ir.Value) -> list[ir.Value]:
        """What the inverse transform needs to compute a result again."""
        return [image, tensor_constant(self.weights.copy(), ir.F32Type.get())]

    def add_product(self, left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
        return arith.addf(total, arith.mulf(left, right))

    def add_sum(self, transformed: ir.Value, start: ir.Value) -> ir.Value:
        return arith.addf(transformed, start)

    def _transformed(self, points: np.ndarray) -> np.ndarray:
        filters = np.kron(points, points).astype(np.float32) @ self.weights.reshape(9, -1)
        return np.asarray(filters.reshape(WINDOW, WINDOW, *self.weights.shape[2:]))


@dataclass(frozen=True)
class Halves(Floats):
    """Factors of 16 bits, whose transforms need all of f32."""

    def image(self, image: ir.Value) -> ir.Value:
        widen = partial(arith.extf, ir.F32Type.get())
        return inlined(pointwise([whole(image)], empty_like(image, ir.F32Type.get()), widen))


@dataclass(frozen=True)
class Bytes(Floats):
    """The weights and both transforms are shorts, and the sums wrap in 32 bits."""

    is_image_unsigned: bool

    def why_unfit(self) -> str | None:
        largest = 255 * np.abs(self.weights).sum((0, 1, 2)).max()
        fits = largest < 2 ** (31 - _LOST_BITS) and np.abs(self._whole_filters()).max() < 2**15
        return None if fits else "its sums could overflow"

    def filters(self) -> ir.Value:
        return tensor_constant(self._whole_filters().astype(np.int16), _short())

    def image(self, image: ir.Value) -> ir.Value:
        widen = partial(arith.extui if self.is_image_unsigned else arith.extsi, _short())
        return pointwise([whole(image)], empty_like(image, _short()), widen)

    def direct(self, image: ir.Value) -> list[ir.Value]:
        return []

    def add_product(self, left: ir.Value, right: ir.Value, total: ir.Value) -> ir.Value:
        return arith.addi(total, arith.muli(*(arith.extsi(total.type, x) for x in (left, right))))

    def add_sum(self, transformed: ir.Value, start: ir.Value) -> ir.Value:
        shifted = arith.muli(transformed, build.constant(_INVERSE_OF_NINE, start.type))
        return arith.addi(arith.shrsi(shifted, build.constant(_LOST_BITS, start.type)), start)

    def _whole_filters(self) -> np.ndarray:
        """The inverse transform doubles the last point itself."""
        return self._transformed(np.vstack([_G[:-1], _G[-1] // 2]))


def _short() -> ir.Type:
    return ir.IntegerType.get_signless(16)


def numbers_of(generic: Generic, weights: np.ndarray, machine: Machine) -> Floats | None:
    """For a sum of products whose second factor holds `weights`, if its types suit."""
    elements = [str(operand.type.element_type) for operand in generic.operands]
    if elements == ["f32"] * 3 and is_sum_of_products(generic, casts=()):
        return Floats(weights)
    # Besides the product and the sum, there is room only for one extension of each factor.
    if len(generic.names) != 4 or not is_sum_of_products(generic, casts=_EXTENSIONS):
        return None
    if elements in (["bf16", "bf16", "f32"], ["f16", "f16", "f32"]):
        cost = _DOT_COST if elements[0] == "bf16" and has_dot_product(machine, "bf16") else 1
        growth = _growth(weights, 2, 4) + 4 * weights.size
        return Halves(weights.astype(np.float32), direct_cost=cost, growth=growth)
    if elements != ["i8", "i8", "i32"] or not has_dot_product(machine, "s16"):
        return None
    parts = [factor_parts(generic, side) for side in (0, 1)]
    bytes = weights.view(np.uint8 if parts[1].is_unsigned else np.int8)
    growth = 0 if wants_small_pairs(machine) else _growth(weights, 1, 2)
    return Bytes(bytes.astype(np.int16), parts[0].is_unsigned, direct_cost=_DOT_COST, growth=growth)


def _growth(weights: np.ndarray, old_bytes: int, new_bytes: int) -> int:
    return int(weights[0, 0].size * WINDOW**2 * new_bytes - weights.size * old_bytes)
