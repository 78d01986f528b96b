"""The mixed static and dynamic operands of `tensor` ops, as lists of ints and values."""

from collections.abc import Iterable, Sequence

from mlir import ir
from mlir.dialects import tensor

from flowir.ir import build
from flowir.ir.queries import defining_op
from flowir.ir.values import DYNAMIC, with_values

_RESHAPES = ("cast", "collapse_shape", "expand_shape")
RESHAPES = tuple(f"tensor.{name}" for name in _RESHAPES)
"""Ops that give the elements of their first operand, in the same order, another type."""
ANY_RESHAPES = (*RESHAPES, "tensor.reshape")
"""With the one whose shape is data, so that nothing says which axes it splits or merges."""
MEMREF_RESHAPES = tuple(f"memref.{name}" for name in _RESHAPES)


def static_part(sizes: Iterable[object]) -> list[int]:
    return [size if isinstance(size, int) else DYNAMIC for size in sizes]


def dynamic_part(sizes: Iterable[build.Size]) -> list[ir.Value]:
    return [size for size in sizes if not isinstance(size, int)]


def tensor_type(sizes: Iterable[object], element: ir.Type) -> ir.Type:
    return ir.RankedTensorType.get(static_part(sizes), element)


class Slice:
    """A view of an op that reads or writes a slice of a tensor, or of a `memref.subview`."""

    def __init__(self, op: ir.Operation) -> None:
        view = op.opview
        self.offsets = with_values(view.static_offsets, view.offsets)
        self.sizes = with_values(view.static_sizes, view.sizes)
        self.strides = with_values(view.static_strides, view.strides)
        is_read = op.name in ("tensor.extract_slice", "memref.subview")
        self.whole, self.part = (view.source, view.result) if is_read else (view.dest, view.source)

    @property
    def kept_axes(self) -> list[int]:
        """The axes of the whole that the part's type keeps. The others have size 1."""
        shape = self.part.type.shape
        kept: list[int] = []
        for axis, static in enumerate(static_part(self.sizes)):
            if len(kept) < len(shape) and static == shape[len(kept)]:
                kept.append(axis)
        return kept

    @property
    def kept_sizes(self) -> list[build.Size]:
        return [self.sizes[axis] for axis in self.kept_axes]


def _slice_operands(*lists: Sequence[build.Size]) -> list[list[int] | list[ir.Value]]:
    return [*map(dynamic_part, lists), *map(static_part, lists)]


def extract_corner(source: ir.Value, sizes: Sequence[build.Size]) -> ir.Value:
    """The first `sizes` elements along each dimension."""
    operands = _slice_operands([0] * len(sizes), sizes, [1] * len(sizes))
    return tensor.extract_slice(tensor_type(sizes, source.type.element_type), source, *operands)


def extract_slice(
    whole: ir.Value,
    offsets: Sequence[build.Size],
    sizes: Sequence[build.Size],
    strides: Sequence[build.Size],
    type: ir.Type,
) -> ir.Value:
    return tensor.extract_slice(type, whole, *_slice_operands(offsets, sizes, strides))


def insert_slice(
    part: ir.Value,
    whole: ir.Value,
    offsets: Sequence[build.Size],
    sizes: Sequence[build.Size],
    strides: Sequence[build.Size],
) -> ir.Value:
    return tensor.insert_slice(part, whole, *_slice_operands(offsets, sizes, strides))


def padding_of(op: ir.Operation) -> tuple[list[build.Size], list[build.Size]]:
    """The low and high amounts of a `tensor.pad`."""
    view = op.opview
    return with_values(view.static_low, view.low), with_values(view.static_high, view.high)


def groups_of(op: ir.Operation) -> list[list[int]]:
    """The reassociation of a `collapse_shape` or `expand_shape`."""
    return [[axis.value for axis in group] for group in op.attributes["reassociation"]]


def before_reshapes(value: ir.Value) -> ir.Value:
    """The first tensor in a chain that only gives the same elements other shapes."""
    while (op := defining_op(value)) is not None and op.name in RESHAPES:
        value = op.operands[0]
    return value
