"""Update a tensor directly, where a program takes a slice, updates that and puts it back."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, tensor

from flowir.dialects import linalg_ext
from flowir.ir import Pass, build, defining_op, erase_dead_ops, producer, replace, walk
from flowir.ir.editing import inline_results
from flowir.ir.slices import Slice, before_reshapes, extract_slice, insert_slice
from flowir.ir.state import tied_results
from flowir.ir.tensor_ops import empty, index_cast, pointwise


@dataclass(frozen=True)
class FlattenUpdates(Pass, flag="input-flatten-updates"):
    """In functions that change state, make an update of a slice an update of the whole.

    PyTorch's `cache[layer, :, position] = row` takes out the layer, writes the row and puts the
    layer back, which would copy the layer twice. Run this after the guards, which keep the row
    inside the layer.
    """

    def run(self, op: ir.Operation) -> None:
        for function in filter(tied_results, walk(op, "func.func")):
            for outer in walk(function, "tensor.insert_slice"):
                _flatten(outer)
            erase_dead_ops(function)


def _flatten(outer: ir.Operation) -> None:
    box, updated = Slice(outer), before_reshapes(outer.operands[0])
    inner = defining_op(updated)
    if inner is None or inner.name not in _UPDATES or inner.block != outer.block:
        return
    destination, rewrite = _UPDATES[inner.name]
    taken = producer(before_reshapes(inner.operands[destination]), "tensor.extract_slice")
    if taken is None or not _is_same_box(Slice(taken.operation), box):
        return
    if (axes := _axes_in(updated.type.shape, box.sizes)) is None:
        return
    with ir.InsertionPoint(inner), inner.location:
        if (whole := rewrite(inner, box, axes)) is None:
            return
        part = extract_slice(whole, box.offsets, box.sizes, box.strides, updated.type)
    outer.result.replace_all_uses_with(whole)
    replace(inner, [part])


def _is_same_box(first: Slice, second: Slice) -> bool:
    def key(box: Slice) -> set[tuple[object, ...]]:  # A value does not compare with an int.
        return {(box.whole, *box.offsets, *box.sizes, *box.strides)}

    return key(first) == key(second) and set(first.strides) <= {1}


def _axes_in(shape: Sequence[int], sizes: Sequence[build.Size]) -> list[int] | None:
    """The axes of a static box that `shape` keeps, if it only drops ones."""
    if not all(isinstance(size, int) for size in sizes):
        return None
    axes: list[int] = []
    for axis in reversed(range(len(sizes))):
        if len(axes) < len(shape) and sizes[axis] == shape[-1 - len(axes)]:
            axes.insert(0, axis)
        elif sizes[axis] != 1:
            return None
    return axes if len(axes) == len(shape) else None


def _insert(op: ir.Operation, box: Slice, axes: list[int]) -> ir.Value:
    inner, offsets, sizes, strides = Slice(op), [*box.offsets], [*box.sizes], [*box.strides]
    for axis, *along in zip(axes, inner.offsets, inner.sizes, inner.strides, strict=True):
        offset, sizes[axis], strides[axis] = along
        offsets[axis] = arith.addi(build.index(offsets[axis]), build.index(offset))
    return insert_slice(inner.part, box.whole, offsets, sizes, strides)


def _scatter(op: ir.Operation, box: Slice, axes: list[int]) -> ir.Value | None:
    """The box must only fix leading axes, which become more columns of the indices."""
    updates, indices, original = op.operands
    fixed, element = box.whole.type.rank - len(axes), indices.type.element_type
    if original.type.shape != box.whole.type.shape[fixed:] or axes[:1] != [fixed]:
        return None
    if getattr(element, "width", 64) < 64 and max(box.whole.type.shape) >> (element.width - 1):
        return None
    count = build.dim(indices, 0)
    columns = [
        pointwise(
            [], empty([count, 1], element), lambda at=at: index_cast(build.index(at), element)
        )
        for at in box.offsets[:fixed]
    ]
    type = ir.RankedTensorType.get(
        [indices.type.shape[0], fixed + len(op.opview.dimension_map)], element
    )
    mapped = [*range(fixed), *(fixed + axis for axis in op.opview.dimension_map)]
    block = op.regions[0].blocks[0]
    return linalg_ext.scatter(
        updates,
        tensor.concat(type, 1, [*columns, indices]),
        box.whole,
        mapped,
        lambda *elements: inline_results(block, elements),
    )


_UPDATES = {"tensor.insert_slice": (1, _insert), "linalg_ext.scatter": (2, _scatter)}
