"""Store constants of `i4` and `i2` with several elements in each byte."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from mlir import ir
from mlir.dialects import arith, linalg, tensor

from flowir.ir import Pass, build, constant_array, has_uses, users, walk
from flowir.ir.slices import extract_corner, tensor_type
from flowir.ir.tensor_ops import empty, index_cast, pointwise
from flowir.passes.flow.weights import inlined, is_weight, per_byte, reread
from flowir.passes.input.fold.constants import tensor_constant


@dataclass(frozen=True)
class PackBits(Pass, flag="flow-pack-bits", needs="generics"):
    """Turn each constant of `i4` or `i2` into bytes, which its readers unpack in registers.

    Neighbours along the last dimension share a byte, the first in its low bits. With `planes`,
    the start of that dimension takes the low bits of all its bytes, so neighbours have neighbouring
    bytes and one shift.
    """

    planes: bool = field(default=False, metadata={"help": "keep neighbours in different bytes"})

    def run(self, op: ir.Operation) -> None:
        for constant in walk(op, "arith.constant"):
            type = constant.result.type
            if is_weight(constant.result) and per_byte(type.element_type) > 1:
                if type.rank and 0 not in type.shape:
                    with ir.InsertionPoint(constant), constant.location:
                        _pack(constant.result, self.planes)
                    constant.erase()


def _pack(constant: ir.Value, planes: bool) -> None:
    element, (*outer, length) = constant.type.element_type, constant.type.shape
    count = per_byte(element)
    numbers = constant_array(constant.owner.attributes["value"]).view(np.uint8)
    size = -(-length // count)
    bytes = np.zeros((*outer, size), np.uint8)
    for place in range(count):
        taken = slice(place * size, (place + 1) * size) if planes else slice(place, None, count)
        part = numbers[..., taken] & ((1 << element.width) - 1)
        bytes[..., : part.shape[-1]] |= part << (place * element.width)
    packed = tensor_constant(bytes.view(np.int8), ir.IntegerType.get_signless(8))
    for read in users(constant):
        if read.name == "tensor.extract":
            reread(read, partial(_element, packed, element, planes))
    if has_uses(constant):
        constant.replace_all_uses_with(_unpacked(packed, constant.type, planes))


def _bits(byte: ir.Value, place: ir.Value, element: ir.Type) -> ir.Value:
    shift = arith.muli(index_cast(place, byte.type), build.constant(element.width, byte.type))
    return arith.trunci(element, arith.shrui(byte, shift))


def _element(
    packed: ir.Value, element: ir.Type, planes: bool, indices: Sequence[ir.Value]
) -> ir.Value:
    divisor = build.index(packed.type.shape[-1] if planes else per_byte(element))
    digits = arith.divui(indices[-1], divisor), arith.remui(indices[-1], divisor)
    byte, place = digits[::-1] if planes else digits
    return _bits(tensor.extract(packed, [*indices[:-1], byte]), place, element)


def _unpacked(packed: ir.Value, type: ir.Type, planes: bool) -> ir.Value:
    element, rank, (*outer, bytes) = type.element_type, type.rank, packed.type.shape
    place, shape = rank - planes, [*outer, bytes]
    shape.insert(place, per_byte(element))
    places = pointwise(
        [(packed, tuple(loop for loop in range(rank + 1) if loop != place))],
        empty(shape, element),
        lambda byte: _bits(byte, linalg.IndexOp(place).result, element),
    )
    groups = [*([axis] for axis in range(rank - 1)), [rank - 1, rank]]
    joined = tensor_type([*outer, bytes * per_byte(element)], element)
    whole = tensor.collapse_shape(joined, inlined(places), groups)
    return whole if joined == type else extract_corner(whole, type.shape)
