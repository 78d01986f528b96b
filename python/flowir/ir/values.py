"""Questions about values, their types and their sizes."""

import math
from collections.abc import Iterable

from mlir import ir

from flowir.support.dtypes import find_record

DYNAMIC = -(2**63)
"""What stands for a dynamic entry in a shape, or in a list of offsets or strides."""

MOST_ELEMENTS = 2**48
"""No tensor has more elements: no machine could hold it, and its byte offsets cannot overflow."""


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def is_buffer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType | ir.UnrankedMemRefType)


def is_ranked(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType | ir.MemRefType)


def element_type(value: ir.Value) -> ir.Type:
    return value.type.element_type if isinstance(value.type, ir.ShapedType) else value.type


def with_values(static: Iterable[int], values: Iterable[ir.Value]) -> list[int | ir.Value]:
    """Put the next of `values` at each place that `static` leaves dynamic."""
    remaining = iter(values)
    return [next(remaining) if number == DYNAMIC else number for number in static]


def element_bytes(type: ir.Type) -> int | None:
    """The distance between elements of a type, as LLVM lays them out; None if it is not known."""
    if record := find_record(type):
        return record.bytes
    if isinstance(type, ir.IntegerType | ir.FloatType):  # Such as the i128 of a wide product.
        return power_of_two((type.width + 7) // 8)
    if isinstance(type, ir.ComplexType):
        return 2 * (element_bytes(type.element_type) or 0) or None
    if isinstance(type, ir.VectorType) and not type.scalable:
        lane = element_bytes(type.element_type)
        return lane and math.prod(type.shape[:-1]) * power_of_two(math.prod(type.shape[-1:]) * lane)
    return None


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()
