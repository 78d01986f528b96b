"""Reading and writing at positions that are data."""

from collections.abc import Callable, Sequence
from typing import Any

from flowir.frontends import ops
from flowir.frontends.ops import Size, Tensor
from flowir.frontends.torch.registry import aten, rule

Indices = Sequence[Tensor | None]
_COMBINE = {
    **{"sum": ops.add, "add": ops.add, "mean": ops.add, "amax": ops.maximum, "amin": ops.minimum},
    **{"prod": ops.multiply, "multiply": ops.multiply},
}


def _vector(x: Tensor) -> Tensor:
    """PyTorch indexes a tensor of rank 0 as one of a single element."""
    return x if x.rank else ops.reshape(x, [1])


def _flat(x: Tensor) -> Tensor:
    return ops.reshape(x, [x.count])


@rule(aten.embedding)
def embedding(table: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return ops.take(table, indices, 0, wrap=False)


@rule(aten.index_select.default)
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    taken = ops.take(_vector(x), _vector(index), dim, wrap=False)
    return taken if x.rank else ops.reshape(taken, [])


@rule(aten.gather.default)
def gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    if index.count == 0:
        return ops.empty(index.shape, x.dtype)
    return ops.reshape(
        ops.take_along_axis(_vector(x), _vector(index), dim, wrap=False), index.shape
    )


@rule(aten.take)
def take(x: Tensor, index: Tensor) -> Tensor:
    return ops.take(_flat(x), index, 0)


def _by_axis(x: Tensor, indices: Indices) -> tuple[dict[int, Tensor], int]:
    """The index of each axis, and how many of the other axes come before those of the indices."""
    found: dict[int, Tensor] = {}
    axis = 0
    for index in indices:
        columns = [index]
        if index is not None and index.dtype in (ops.BOOL, ops.U8):
            for size, expected in zip(index.shape, x.shape[axis:]):
                ops.require_equal(size, expected, "a mask does not have the shape of its tensor")
            columns = list(ops.coordinates(ops.true_positions(index), index.shape))
        found |= {axis + n: column for n, column in enumerate(columns) if column is not None}
        axis += len(columns)
    are_adjacent = max(found) - min(found) + 1 == len(found)
    return found, min(found) if are_adjacent else 0


def _is_single_mask(indices: Indices) -> bool:
    return any(i is not None and i.dtype is ops.BOOL and not i.rank for i in indices)


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(x: Tensor, indices: Indices) -> Tensor:
    if _is_single_mask(indices):
        raise ops.Unsupported("a mask has no axes")
    return ops.gather(x, *_by_axis(x, indices))


@rule(aten.index_put, aten._unsafe_index_put)
def index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool) -> Tensor:
    mask = indices[0] if len(indices) == 1 else None
    if mask is not None and mask.dtype is ops.BOOL and values.count == 1:  # No size is data.
        mask = ops.reshape(mask, [*mask.shape, *[1] * (x.rank - mask.rank)])
        value = ops.reshape(values, []).to(x.dtype)
        return ops.where(mask, x + value if accumulate else value, x)
    if _is_single_mask(indices):
        raise ops.Unsupported("a mask has no axes")
    found, place = _by_axis(x, indices)
    picked = ops.broadcast_shape(*(index.shape for index in found.values()))
    rank = x.rank - len(found) + len(picked)
    values = ops.reshape(values, [*[1] * rank, *values.shape][values.rank :])
    after = place + len(picked)
    values = ops.permute(values, [*range(place, after), *range(place), *range(after, rank)])
    return ops.scatter(x, found, values, ops.add if accumulate else None)


@rule(aten.put)
def put(x: Tensor, index: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    combine = ops.add if accumulate else None
    return ops.reshape(ops.scatter(_flat(x), {0: _flat(index)}, _flat(values), combine), x.shape)


Writer = Callable[[Tensor, Tensor, ops.Operation | None], Tensor]
"""Takes a tensor, updates for it, and how to combine the two."""


def _reduced(write: Writer, x: Tensor, updates: Tensor, how: str, include_self: bool) -> Tensor:
    wide = ops.computed_in(x.dtype)
    x, updates = x.to(wide), updates.to(wide)
    if not include_self:
        low, high = ops.limits(wide)
        neutral = {"prod": 1, "amax": low, "amin": high}.get(how, 0)
        x = write(x, ops.full(updates.shape, neutral, wide), None)
    total = write(x, updates, _COMBINE[how])
    if how != "mean":
        return total
    start, ones = ops.full(x.shape, include_self, ops.I64), ops.full(updates.shape, 1, ops.I64)
    counts = ops.maximum(write(start, ones, ops.add), 1)
    return total / counts if wide.kind == "float" else total // counts


@rule(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
@rule(aten.scatter_reduce.two)
def scatter(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Any,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Tensor:
    if index.count == 0:
        return x
    if not isinstance(source, Tensor):
        source = ops.full(index.shape, source, x.dtype)

    def write(x: Tensor, updates: Tensor, combine: ops.Operation | None) -> Tensor:
        operands = _vector(x), _vector(index), _vector(updates)
        return ops.reshape(ops.scatter_along_axis(*operands, dim, combine, wrap=False), x.shape)

    return (
        write(x, source, None)
        if reduce is None
        else _reduced(write, x, source, reduce, include_self)
    )


@rule(aten.scatter_add.default)
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter(x, dim, index, source, "sum")


def _slice_writer(dim: int, index: Tensor, wrap: bool = False) -> Writer:
    def write(x: Tensor, updates: Tensor, combine: ops.Operation | None) -> Tensor:
        axis = ops.axis_of(dim, x.rank or 1)
        slices = ops.move_axis(updates, axis, 0) if updates.rank else updates
        return ops.reshape(
            ops.scatter(_vector(x), {axis: _vector(index)}, slices, combine, wrap=wrap), x.shape
        )

    return write


@rule(aten.index_copy.default)
def index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _slice_writer(dim, index)(x, source, None)


@rule(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    value = value if isinstance(value, Tensor) else ops.full([], value, x.dtype)
    return _slice_writer(dim, index, wrap=True)(x, value, None)


@rule(aten.index_add.default)
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    source = source if alpha == 1 else source * ops.scalar(alpha, x.dtype)
    return _reduced(_slice_writer(dim, index), x, source, "sum", True)


@rule(aten.index_reduce)
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    return _reduced(_slice_writer(dim, index), x, source, reduce, include_self)


rule(aten.nonzero)(ops.nonzero)


@rule(aten.nonzero_static)
def nonzero_static(x: Tensor, *, size: Size, fill_value: int = -1) -> Tensor:
    found = ops.nonzero(x)
    return ops.pad(found, [0, 0], [size - found.shape[0], 0], fill_value)


@rule(aten.masked_select)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    shape = ops.broadcast_shape(x.shape, mask.shape)
    return ops.compress(_flat(ops.expand(x, shape)), ops.expand(mask, shape), 0)


@rule(aten.masked_scatter)
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = ops.broadcast_shape(x.shape, mask.shape)
    mask = ops.expand(mask, shape)
    taken = ops.reshape(ops.scan(_flat(mask).to(ops.I64), 0, ops.add), shape)
    # The place before the first is what the elements outside the mask read.
    values = ops.take(ops.pad(_flat(source), [1], [0]), taken, 0, wrap=False)
    return ops.where(mask, values, x)


@rule(aten.repeat_interleave.Tensor)
def repeat_interleave(repeats: Tensor, *, output_size: Size | None = None) -> Tensor:
    repeats = repeats.to(ops.I64)
    ops.check(ops.item(ops.reduce_all(repeats >= 0, None)), "a number of repeats is negative")
    count = ops.size_max(ops.as_size(ops.item(ops.reduce_sum(repeats, None))), 0)
    if output_size is not None:
        ops.require_equal(count, output_size, "output_size is not the sum of the repeats")
        count = output_size
    return ops.search_sorted(ops.scan(repeats, 0, ops.add), ops.iota([count], 0, ops.I64), True)
