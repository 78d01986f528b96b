"""How many bytes a buffer takes."""

import math
from collections.abc import Iterable

from mlir import ir

from flowir.ir.values import element_bytes
from flowir.symbolic.sizes import Size, as_size, maximum


def natural_alignment(type: ir.Type) -> int:
    """The alignment that loads of an element may assume, at most."""
    stride = element_bytes(type) or 1
    return stride & -stride


def buffer_bytes(dimensions: Iterable[Size], element: int) -> Size:
    # A dimension may be negative for shapes with which the allocation is never reached.
    return math.prod((maximum(size, 0) for size in dimensions), start=as_size(element))
