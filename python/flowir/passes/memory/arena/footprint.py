"""How many bytes a buffer takes."""

import math
from collections.abc import Iterable

from mlir import ir

from flowir.memory.sizes import Size, as_size, maximum


def element_bytes(type: ir.Type) -> int | None:
    """The distance between elements of a type, as LLVM lays them out; None if it is not known."""
    if isinstance(type, ir.IndexType):
        return 8
    if isinstance(type, ir.IntegerType | ir.FloatType):
        return _power_of_two((type.width + 7) // 8)
    if isinstance(type, ir.ComplexType):
        return 2 * (element_bytes(type.element_type) or 0) or None
    if isinstance(type, ir.VectorType) and not type.scalable:
        lane = element_bytes(type.element_type)
        return lane and math.prod(type.shape[:-1]) * _power_of_two(
            math.prod(type.shape[-1:]) * lane
        )
    return None


def natural_alignment(type: ir.Type) -> int:
    """The alignment that loads of an element may assume, at most."""
    stride = element_bytes(type) or 1
    return stride & -stride


def buffer_bytes(dimensions: Iterable[Size], element: int) -> Size:
    # A dimension may be negative for shapes with which the allocation is never reached.
    return math.prod((maximum(size, 0) for size in dimensions), start=as_size(element))


def _power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()
