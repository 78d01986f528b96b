"""Builders for memrefs, their views and their sizes."""

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith, cf, memref

from flowir.ir import build
from flowir.ir.build import Size
from flowir.ir.slices import Slice, dynamic_part, static_part
from flowir.ir.values import DYNAMIC
from flowir.passes.buffers.structure import dynamic_axes, is_tensor_type


def buffer_type(type: ir.Type) -> ir.Type:
    """The row-major memref that holds a tensor. Other types stay as they are."""
    return ir.MemRefType.get(type.shape, type.element_type) if is_tensor_type(type) else type


def _fold(
    sizes: Sequence[Size], total: int, combine: Callable[[int, int], int], op: type[ir.OpView]
) -> Size:
    neutral, value = total, None
    for size in sizes:
        if isinstance(size, int):
            total = combine(total, size)
        else:
            value = size if value is None else op(value, size).result
    if value is None:
        return total
    return value if total == neutral else op(value, build.index(total)).result


def total(sizes: Sequence[Size]) -> Size:
    return _fold(sizes, 0, int.__add__, arith.AddIOp)


def product(sizes: Sequence[Size]) -> Size:
    return _fold(sizes, 1, int.__mul__, arith.MulIOp)


def assert_equal(first: Size, second: Size, message: str) -> None:
    if isinstance(first, int) != isinstance(second, int) or first != second:
        equal = arith.CmpIOp(arith.CmpIPredicate.eq, build.index(first), build.index(second))
        cf.AssertOp(equal.result, message)


def allocate(type: ir.MemRefType, sizes: Sequence[Size]) -> ir.Value:
    return memref.AllocOp(type, [build.index(sizes[a]) for a in dynamic_axes(type)], []).result


def reshape(buffer: ir.Value, type: ir.MemRefType, sizes: Sequence[Size]) -> ir.Value:
    """The first elements of a dense buffer, in another shape."""
    if buffer.type == type and type.has_static_shape:
        return buffer
    shape = [
        build.index(size) if fixed == DYNAMIC else fixed
        for fixed, size in zip(type.shape, sizes, strict=True)
    ]
    strides = [
        build.index(product(shape[axis + 1 :])) if fixed == DYNAMIC else fixed
        for axis, fixed in enumerate(type.get_strides_and_offset()[0])
    ]
    dynamic, static = map(dynamic_part, (shape, strides)), map(static_part, (shape, strides))
    return memref.reinterpret_cast(type, buffer, [], *dynamic, [0], *static)


def subview(
    buffer: ir.Value,
    offsets: Sequence[Size],
    sizes: Sequence[Size],
    steps: Sequence[Size],
    kept: Sequence[int],
) -> ir.Value:
    """A strided window on a buffer, with only the `kept` axes."""

    def times(left: int, right: int) -> int:
        if 0 in (left, right):
            return 0
        return DYNAMIC if DYNAMIC in (left, right) else left * right

    lists = offsets, sizes, steps
    dynamic, static = map(dynamic_part, lists), list(map(static_part, lists))
    strides, start = buffer.type.get_strides_and_offset()
    parts = [start, *map(times, static[0], strides)]
    layout = ir.StridedLayoutAttr.get(
        DYNAMIC if DYNAMIC in parts else sum(parts),
        [times(static[2][axis], strides[axis]) for axis in kept],
    )
    type = ir.MemRefType.get([static[1][axis] for axis in kept], buffer.type.element_type, layout)
    return memref.SubViewOp(type, buffer, *dynamic, *static).result


def sliced(buffer: ir.Value, window: Slice) -> ir.Value:
    return subview(buffer, window.offsets, window.sizes, window.strides, window.kept_axes)
