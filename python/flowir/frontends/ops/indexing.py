"""Reading and writing at positions that are data. One that is out of range fails at run time."""

from collections.abc import Mapping

from flowir.dialects import linalg_ext
from flowir.frontends.ops.arithmetic import Operation, Scalar, pointwise, where
from flowir.frontends.ops.dtypes import I64
from flowir.frontends.ops.movement import expand, extract_slice, reshape, stack
from flowir.frontends.ops.reductions import scalar_region
from flowir.frontends.ops.refusals import Unsupported
from flowir.frontends.ops.sizes import axis_of, require_at_most
from flowir.frontends.ops.tensors import (
    Tensor,
    broadcast_operand,
    broadcast_shape,
    compute,
    iota,
    position,
    whole,
)
from flowir.symbolic.polynomial import Size, product


@pointwise
def wrapped(index: Scalar, size: Size) -> Scalar:
    """An index in which -1 is the last, as one that counts from the start."""
    index = index.to(I64)
    return where(index < 0, index + size, index)


def gather(
    x: Tensor, indices: Mapping[int, Tensor], place: int = 0, *, wrap: bool = True
) -> Tensor:
    """NumPy's indexing with an array for each of some axes, which may not be negative.

    The arrays broadcast, and their axes come after the first `place` of those that are left.
    With `wrap`, negative indices count from the end.
    """
    picked = broadcast_shape(*(index.shape for index in indices.values()))
    kept = [axis for axis in range(x.rank) if axis not in indices]
    sizes = [x.shape[axis] for axis in kept]
    leading = [*sizes[:place], *picked]

    def element(*found: Scalar) -> Scalar:
        at = {axis: position(n + len(picked) * (n >= place)) for n, axis in enumerate(kept)}
        for axis, index in zip(indices, found):
            at[axis] = wrapped(index, x.shape[axis]) if wrap else index
        return x.at(*(at[axis] for axis in range(x.rank)))

    inputs = [broadcast_operand(index, leading) for index in indices.values()]
    return compute([*leading, *sizes[place:]], inputs, element)


def take(x: Tensor, index: Tensor, axis: int, *, wrap: bool = True) -> Tensor:
    """As `numpy.take`: the axes of `index` replace one of `x`."""
    axis = axis_of(axis, x.rank)
    return gather(x, {axis: index}, axis, wrap=wrap)


def take_along_axis(x: Tensor, index: Tensor, axis: int, *, wrap: bool = True) -> Tensor:
    """The result has the shape of `index`, which along the other axes may be smaller than `x`."""
    axis = axis_of(axis, x.rank)
    if index.rank != x.rank:
        raise Unsupported("the indices and the tensor differ in rank")

    def element(found: Scalar) -> Scalar:
        found = wrapped(found, x.shape[axis]) if wrap else found
        return x.at(*(found if loop == axis else position(loop) for loop in range(x.rank)))

    return compute(index.shape, [whole(index)], element)


def scatter(
    x: Tensor,
    indices: Mapping[int, Tensor],
    updates: Tensor,
    combine: Operation | None = None,
    *,
    wrap: bool = True,
) -> Tensor:
    """`x` with what `gather(x, indices)` reads replaced by `updates`, which broadcasts to that.

    Updates are applied in order. `combine(current, update)` gives the new element.
    """
    picked = broadcast_shape(*(index.shape for index in indices.values()))
    count, axes = product(picked), sorted(indices)
    kept = [axis for axis in range(x.rank) if axis not in indices]
    updates = expand(updates.to(x.dtype), [*picked, *(x.shape[axis] for axis in kept)])
    if 0 in updates.shape:
        return x
    box = [1 if a in indices else x.shape[a] for a in range(min(kept, default=x.rank), x.rank)]
    columns = [wrapped(indices[a], x.shape[a]) if wrap else indices[a].to(I64) for a in axes]
    rows = stack([reshape(expand(column, picked), [count]) for column in columns], 1)

    def element(update: Scalar, current: Scalar) -> Scalar:
        return update if combine is None else combine(current, update)

    body = scalar_region(element, x.dtype, x.dtype)
    slices = reshape(updates, [count, *box])
    return Tensor(
        linalg_ext.scatter(slices.value, rows.value, x.value, axes, body), x.shape, x.dtype
    )


def scatter_along_axis(
    x: Tensor,
    index: Tensor,
    updates: Tensor,
    axis: int,
    combine: Operation | None = None,
    *,
    wrap: bool = True,
) -> Tensor:
    """The inverse of `take_along_axis`. What `updates` has beyond `index` is left out."""
    axis = axis_of(axis, x.rank)
    if not index.rank == updates.rank == x.rank:
        raise Unsupported("the indices, the updates and the tensor differ in rank")
    for size, most in zip(index.shape, updates.shape):
        require_at_most(size, most, "there are more indices than updates")
    index = wrapped(index, x.shape[axis]) if wrap else index
    indices = {a: index if a == axis else iota(index.shape, a, I64) for a in range(x.rank)}
    updates = extract_slice(updates, [0] * x.rank, index.shape)
    return scatter(x, indices, updates, combine, wrap=False)
