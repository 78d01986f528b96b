"""The dimensions of what an allocation or a view gives, from those of its operands."""

import math
from collections.abc import Callable, Iterable, Sequence

from mlir import ir

from flowir.symbolic.sizes import Size, as_size

_FactsOf = Callable[[ir.Value], Sequence[Size]]
_SAME_SHAPE = frozenset(
    {
        "builtin.unrealized_conversion_cast",
        "memref.assume_alignment",
        "memref.cast",
        "memref.memory_space_cast",
        "tensor.cast",
    }
)


def mixed_sizes(static: Iterable[int], dynamic: Iterable[ir.Value], facts: _FactsOf) -> list[Size]:
    """A list of numbers in which MLIR's placeholder stands for the next dynamic operand."""
    operands = iter(dynamic)
    placeholder = ir.ShapedType.get_dynamic_size()
    return [facts(next(operands))[0] if n == placeholder else as_size(n) for n in static]


def view_dimensions(op: ir.Operation, facts: _FactsOf) -> Sequence[Size] | None:
    """The dimensions of the one ranked result of `op`, if they are known."""
    view, type = op.opview, op.results[0].type
    match op.name:
        case "memref.alloc" | "memref.alloca" | "tensor.empty":
            return mixed_sizes(type.shape, view.dynamicSizes, facts)
        case "memref.view" | "mem.view":
            return mixed_sizes(type.shape, list(op.operands)[2:], facts)
        case "memref.reinterpret_cast":
            return mixed_sizes(view.static_sizes, view.sizes, facts)
        case "memref.subview":
            # Only static dimensions of one can be dropped, so the dynamic ones keep their order.
            dynamic = sum(map(type.is_dynamic_dim, range(type.rank)))
            return (
                mixed_sizes(type.shape, view.sizes, facts) if dynamic == len(view.sizes) else None
            )
        case "memref.expand_shape":
            return mixed_sizes(view.static_output_shape, view.output_shape, facts)
        case "memref.collapse_shape":
            source = facts(op.operands[0])
            groups = ([source[axis.value] for axis in group] for group in view.reassociation)
            return [math.prod(group, start=as_size(1)) for group in groups]
        case "memref.transpose":
            source = facts(op.operands[0])
            return [source[ir.AffineDimExpr(e).position] for e in view.permutation.value.results]
        case name if name in _SAME_SHAPE and len(op.operands) == 1:
            before = op.operands[0].type
            ranked = isinstance(before, ir.MemRefType | ir.RankedTensorType)
            same = ranked and (before.shape == type.shape or name.endswith(".cast"))
            return facts(op.operands[0]) if same else None
    return None
