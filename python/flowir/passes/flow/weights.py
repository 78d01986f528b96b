"""What the passes that store constants in another form have in common."""

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith, cf

from flowir.ir import build, constant_value, producer, replace


def is_weight(value: ir.Value) -> bool:
    is_constant = producer(value, "arith.constant") is not None
    return (
        is_constant
        and isinstance(value.type, ir.RankedTensorType)
        and constant_value(value) is None
    )


def per_byte(element: ir.Type) -> int:
    """How many elements of a packed constant share a byte."""
    return (
        8 // element.width if isinstance(element, ir.IntegerType) and element.width in (2, 4) else 1
    )


def inlined(value: ir.Value) -> ir.Value:
    """Mark an op as one for each of its readers to compute."""
    value.owner.attributes["flow.inline"] = ir.UnitAttr.get()
    return value


def reread(read: ir.Operation, element: Callable[[Sequence[ir.Value]], ir.Value]) -> None:
    """Replace a `tensor.extract` by `element(indices)`, which must not be let into padding."""
    source, *indices = read.operands
    with ir.InsertionPoint(read), read.location:
        for axis, (index, size) in enumerate(zip(indices, source.type.shape, strict=True)):
            is_inside = arith.cmpi(arith.CmpIPredicate.ult, index, build.index(size))
            cf.AssertOp(is_inside, f"tensor.extract: an index is out of range in dimension {axis}")
        replace(read, [element(indices)])
