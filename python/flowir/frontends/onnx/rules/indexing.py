"""Reading and writing at positions that are data."""

from collections.abc import Callable

from flowir.frontends import ops
from flowir.frontends.onnx.registry import chosen, rule
from flowir.frontends.onnx.rules.constants import checked_shape
from flowir.frontends.onnx.values import Array, Known, as_size, as_tensor
from flowir.frontends.ops import Scalar, Size, Tensor, Unsupported, selection

_COMBINERS = {
    "none": None,
    "add": ops.add,
    "mul": ops.multiply,
    "max": ops.maximum,
    "min": ops.minimum,
}


def _integers(indices: Array) -> Tensor:
    if indices.dtype.kind not in ("signed", "unsigned"):
        raise Unsupported(f"indices must be integers, not {indices.dtype.numpy_name}")
    return as_tensor(indices)


@rule("Gather")
def gather(x: Tensor, indices: Array, *, axis: int = 0) -> Tensor:
    if isinstance(indices, Known) and indices.rank == 0:
        return ops.select(x, axis, as_size(indices))
    return ops.take(x, _integers(indices), axis)


@rule("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.take_along_axis(x, _integers(indices), axis)


def _columns(indices: Tensor, first: int, rank: int) -> dict[int, Tensor]:
    """The last axis of `indices` has an entry for each axis of a tensor, from `first` on."""
    count = ops.simplified(indices.shape[-1]) if indices.rank else None
    if not isinstance(count, int) or first + count > rank:
        raise Unsupported("the last size of the indices must be static, and at most the rank")
    return {first + n: ops.select(_integers(indices), -1, n) for n in range(count)}


@rule("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not 0 <= batch_dims < min(x.rank, indices.rank):
        raise Unsupported(f"batch_dims={batch_dims} is out of range")
    columns = _columns(indices, batch_dims, x.rank)
    for axis in range(batch_dims):
        ops.require_equal(x.shape[axis], indices.shape[axis], "shapes do not agree in the batch")
        columns[axis] = ops.iota(indices.shape[:-1], axis, ops.I64)
    return ops.gather(x, columns) if columns else ops.expand(x, [*indices.shape[:-1], *x.shape])


def _reduced(scatter: Callable[..., Tensor], x: Tensor, updates: Tensor, reduction: str) -> Tensor:
    if reduction != "mean":
        return scatter(x, updates, chosen("reduction", reduction, _COMBINERS))
    wide = ops.computed_in(x.dtype) if x.dtype.kind == "float" else ops.I64
    counts = scatter(*(ops.full(each.shape, 1, wide) for each in (x, updates)), ops.add)
    totals = scatter(x.to(wide), updates, ops.add)
    return (totals // counts if wide is ops.I64 else totals / counts).to(x.dtype)


@rule("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    def scatter(x: Tensor, updates: Tensor, combine: ops.Operation | None) -> Tensor:
        return ops.scatter_along_axis(x, _integers(indices), updates, axis, combine)

    return _reduced(scatter, x, updates, reduction)


@rule("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    columns = _columns(indices, 0, x.rank)
    shape = [*indices.shape[:-1], *x.shape[len(columns) :]]
    if updates.rank != len(shape):
        raise Unsupported(f"the updates must have rank {len(shape)}")
    for size, expected in zip(updates.shape, shape):
        ops.require_equal(size, expected, "shapes do not agree between indices and updates")

    def scatter(x: Tensor, updates: Tensor, combine: ops.Operation | None) -> Tensor:
        if columns:
            return ops.scatter(x, columns, updates, combine)
        everything = {0: ops.full(indices.shape[:-1], 0, ops.I64)}
        return ops.squeeze(ops.scatter(ops.unsqueeze(x, 0), everything, updates, combine), [0])

    return _reduced(scatter, x, updates, reduction)


@rule("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    axis = ops.axis_of(axis, cache.rank)
    wraps = chosen("mode", mode, {"linear": False, "circular": True})
    if axis == 0 or update.rank != cache.rank:
        raise Unsupported("the axis may not be the batch, and the ranks must be equal")
    leading = update.shape[: axis + 1]

    def place(*at: Scalar) -> Scalar:
        found = at[axis].to(ops.I64) + (0 if starts is None else starts.at(at[0]))
        return found % cache.shape[axis] if wraps else found

    places = {n: ops.iota(leading, n, ops.I64) for n in range(axis)}
    return ops.scatter(cache, {**places, axis: ops.generate(leading, place)}, update, wrap=False)


@rule("OneHot")
def one_hot(indices: Tensor, depth: Array, values: Tensor, *, axis: int = -1) -> Tensor:
    axis = ops.axis_of(axis, indices.rank + 1)
    count: Size
    if depth.dtype.kind != "float":
        count = as_size(depth)
    elif isinstance(depth, Known):
        count = int(depth.array.item())
    else:
        count = ops.as_size(ops.item(depth).to(ops.I64))
    shape = checked_shape([*indices.shape[:axis], count, *indices.shape[axis:]])
    off, on = (ops.item(ops.select(values, 0, n)) for n in (0, 1))

    def element(index: Scalar) -> Scalar:
        return ops.where(ops.equal(ops.wrapped(index, count), ops.position(axis)), on, off)

    loops = tuple(loop for loop in range(len(shape)) if loop != axis)
    return ops.compute(shape, [(indices, loops)], element)


@rule("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return ops.permute(selection.nonzero(x), [1, 0])


@rule("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return selection.compress(
        ops.reshape(x, [x.count]) if axis is None else x, condition, axis or 0
    )


@rule("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    along = axis or 0
    found = selection.unique(ops.reshape(x, [x.count]) if axis is None else x, along)
    if sorted:
        return tuple(found)
    first, order = ops.sort(found.first, 0)
    inverse = ops.take(ops.sort(order, 0)[1], found.inverse, 0)
    return ops.take(found.values, order, along), first, inverse, ops.take(found.counts, order, 0)
