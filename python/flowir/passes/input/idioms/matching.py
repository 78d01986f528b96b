"""Questions about the structure of generics, for the passes that recognize idioms."""

from mlir import ir

from flowir.analysis.shapes import Axis, Formula, shape_formulas
from flowir.ir import defining_op, producer
from flowir.ir.generics import Generic
from flowir.ir.slices import groups_of


def operands_of(value: ir.Value, *names: str) -> list[ir.Value] | None:
    """The operands of the op that defines `value`, if it has one of these names."""
    op = defining_op(value)
    return list(op.operands) if op is not None and op.name in names else None


def size_of(value: ir.Value, axis: int) -> Formula:
    """The earliest thing that a tensor's size is known to equal. Equal things mean equal sizes."""
    axis %= value.type.rank
    while value.type.is_dynamic_dim(axis):
        expansion = producer(value, "tensor.expand_shape")
        if expansion is not None and [axis] in (groups := groups_of(expansion)):
            # The op repeats this size as an operand, which would hide where it comes from.
            value, axis = expansion.operands[0], groups.index([axis])
        elif (formulas := shape_formulas(value)) is None:
            return Axis(value, axis)
        elif isinstance(formula := formulas[axis], Axis):
            value, axis = formula
        else:
            return formula
    return value.type.get_dim_size(axis)


def is_pointwise(generic: Generic) -> bool:
    """Whether it has one result, with a loop for each dimension in order, and ignores its init."""
    return (
        len(generic.op.results) == 1
        and generic.maps[-1] == ir.AffineMap.get_identity(generic.maps[-1].n_dims)
        and not generic.reads(generic.input_count)
    )


def copy_that_defines(value: ir.Value) -> Generic | None:
    """The pointwise generic that defines `value`, if its body only yields."""
    op = producer(value, "linalg.generic")
    if op is None or len(op.regions[0].blocks[0].operations) != 1:
        return None
    return generic if is_pointwise(generic := Generic(op)) else None


def reads_in_place(generic: Generic, number: int, loop_count: int | None = None) -> bool:
    """Whether dimension `i` of an operand goes with loop `i`, for all loops or the first few.

    Dimensions after those, and any whose loop has one step, may be read at index 0.
    """
    access = generic.accesses[number]
    count = generic.loop_count if loop_count is None else loop_count
    if access is None or not count <= len(access) <= generic.loop_count:
        return False
    return all(
        (loop == axis and axis < count)
        or (loop is None and size == 1 and (axis >= count or axis in generic.unit_loops))
        for axis, (loop, size) in enumerate(zip(access, generic.shapes[number], strict=True))
    )
