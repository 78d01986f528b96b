"""Follow small tensors while importing, so that the shapes they compute are static or polynomial.

A fold gives None for what it cannot tell, and the op's rule then builds it.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from flowir.frontends import ops
from flowir.frontends.onnx.axes import static
from flowir.frontends.onnx.registry import Node, fold
from flowir.frontends.onnx.rules.constants import range_of_integers
from flowir.frontends.onnx.rules.slices import slice_bounds
from flowir.frontends.onnx.values import MOST_FOLLOWED, Known, Sizes, as_sizes, element_type
from flowir.frontends.ops import Size


def _quotient(a: Size, b: Size) -> Size | None:
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else None
    if not ops.at_most(0, a) or not ops.at_most(0, b) or b == 0:
        return None
    ops.require_at_most(1, b, "integer division by zero")
    return ops.size_div(a, b)


def _less(a: Size, b: Size) -> bool | None:
    return False if ops.at_most(b, a) else True if ops.at_most(a + 1, b) else None


def _equal(a: Size, b: Size) -> bool | None:
    return True if ops.same_size(a, b) else False if _less(a, b) or _less(b, a) else None


def _not(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


# For each op: what it does to sizes, and to floats and booleans.
_ELEMENTWISE: dict[str, tuple[Callable[..., Any] | None, Callable[..., Any]]] = {
    "Add": (operator.add, np.add),
    "Sub": (operator.sub, np.subtract),
    "Mul": (operator.mul, np.multiply),
    "Div": (_quotient, np.divide),
    "Neg": (operator.neg, np.negative),
    "Abs": (lambda a: ops.size_max(a, -a), np.abs),
    "Min": (lambda *all: reduce(ops.size_min, all), lambda *all: reduce(np.minimum, all)),
    "Max": (lambda *all: reduce(ops.size_max, all), lambda *all: reduce(np.maximum, all)),
    "Floor": (None, np.floor),
    "Ceil": (None, np.ceil),
    "Sqrt": (None, np.sqrt),
    "Reciprocal": (None, np.reciprocal),
    "Not": (None, np.logical_not),
    "And": (None, np.logical_and),
    "Or": (None, np.logical_or),
}
_COMPARISONS: dict[str, tuple[Callable[..., Any] | None, Callable[..., Any]]] = {
    "Equal": (_equal, np.equal),
    "Less": (_less, np.less),
    "Greater": (lambda a, b: _less(b, a), np.greater),
    "LessOrEqual": (lambda a, b: _not(_less(b, a)), np.less_equal),
    "GreaterOrEqual": (lambda a, b: _not(_less(a, b)), np.greater_equal),
}


def _of_sizes(function: Callable[..., Any], inputs: tuple[Known, ...], dtype: Any) -> Known | None:
    arrays = np.broadcast_arrays(*(x.array.astype(object) for x in inputs))
    results = [function(*map(ops.simplified, at)) for at in zip(*(a.flat for a in arrays))]
    if any(size is None for size in results):
        return None
    return _fitted(np.array(results, object).reshape(arrays[0].shape), np.dtype(dtype))


def _fitted(sizes: np.ndarray, dtype: np.dtype) -> Known | None:
    """A symbolic size does not wrap around, so in 32 bits it is checked to fit."""
    result = Known.of(sizes, dtype)
    if result.is_symbolic and dtype != np.int64:
        if dtype != np.int32:
            return None
        for size in as_sizes(result):
            ops.require_at_most(-(2**31), size, "a size does not fit in 32 bits")
            ops.require_at_most(size, 2**31 - 1, "a size does not fit in 32 bits")
    return result


def _agree(*inputs: Known) -> bool:
    """Whether the shapes broadcast. If not, the rule says so."""
    columns = zip(*([1] * (MOST_FOLLOWED - x.rank) + list(x.shape) for x in inputs))
    return all(len(set(column) - {1}) <= 1 for column in columns)


@fold(*_ELEMENTWISE, *_COMPARISONS)
def elementwise(*inputs: Known, node: Node) -> Known | None:
    of_sizes, of_others = _ELEMENTWISE.get(node.op) or _COMPARISONS[node.op]
    if len({x.numpy_type for x in inputs}) != 1 or not _agree(*inputs):
        return None
    dtype = inputs[0].numpy_type
    if dtype.kind in "iu":
        return of_sizes and _of_sizes(of_sizes, inputs, bool if node.op in _COMPARISONS else dtype)
    with np.errstate(all="ignore"):
        return Known.of(of_others(*(x.array for x in inputs)))


@fold("Mod")
def mod(a: Known, b: Known, *, fmod: int = 0) -> Known | None:
    def rest(a: Size, b: Size) -> Size | None:
        if not fmod and isinstance(b, int) and b > 0:
            return ops.size_mod(a, b)
        return None if not ops.at_most(0, b) or (n := _quotient(a, b)) is None else a - n * b

    is_plain = a.numpy_type.kind in "iu" and _agree(a, b) and fmod in (0, 1)
    return _of_sizes(rest, (a, b), a.numpy_type) if is_plain else None


def _moved(array: Any, like: Known) -> Known:
    """The result of an op that only moves the elements of `like`."""
    return Known.of(array, like.numpy_type if like.is_symbolic else None)


@fold("Where")
def where(condition: Known, a: Known, b: Known) -> Known | None:
    if a.numpy_type != b.numpy_type or not _agree(condition, a, b):
        return None
    return _moved(np.where(condition.array, a.array, b.array), a if a.is_symbolic else b)


def _converted(x: Known, dtype: np.dtype) -> Known | None:
    if x.is_symbolic:
        return _fitted(x.array, dtype) if dtype.kind == "i" else None
    if x.numpy_type.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not all(limits.min <= number <= limits.max for number in x.array.reshape(-1).tolist()):
            return None
    with np.errstate(all="ignore"):
        return Known.of(x.array.astype(dtype))


@fold("Cast")
def cast(x: Known, *, to: int, saturate: int = 1, round_mode: str = "up") -> Known | None:
    return _converted(x, element_type(to).dtype)


@fold("CastLike")
def cast_like(x: Known, like: Known, *, saturate: int = 1, round_mode: str = "up") -> Known | None:
    return _converted(x, like.numpy_type)


@fold("Gather")
def gather(x: Known, indices: Known, *, axis: int = 0) -> Known | None:
    size, found = x.shape[ops.axis_of(axis, x.rank)], static(as_sizes(indices))
    if not found or not all(-size <= index < size for index in found):
        return None
    return _moved(np.take(x.array, indices.array, axis), x)


@fold("Transpose")
def transpose(x: Known, *, perm: list[int] | None = None) -> Known | None:
    is_valid = perm is None or sorted(perm) == list(range(x.rank))
    return _moved(x.array.transpose(perm), x) if is_valid else None


@fold("Slice")
def slice_(
    x: Known, starts: Sizes, ends: Sizes, axes: Sizes | None = None, steps: Sizes | None = None
) -> Known | None:
    if static([*starts, *ends, *(axes or []), *(steps or [])]) is None:
        return None
    array = x.array
    for axis, (first, count, step) in enumerate(slice_bounds(x.shape, starts, ends, axes, steps)):
        array = np.take(array, [first + n * step for n in range(operator.index(count))], axis)  # type: ignore[arg-type]
    return _moved(array, x)


@fold("Range")
def range_(start: Known, limit: Known, delta: Known, *, stash_type: int = 1) -> Known | None:
    if start.numpy_type.kind == "f":
        return None
    first, count, step = range_of_integers(start, limit, delta)
    if not isinstance(count, int) or count > MOST_FOLLOWED:
        return None
    return _fitted(np.array([first + n * step for n in range(count)], object), start.numpy_type)


@fold("ReduceProd", "ReduceSum", "ReduceMax", "ReduceMin")
def reduce_vector(
    x: Known,
    axes: Sizes | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    node: Node,
) -> Known | None:
    is_whole = axes in ([0], [-1]) or (not axes and not noop_with_empty_axes)
    if x.rank != 1 or not x.array.size or x.numpy_type.kind != "i" or not is_whole:
        return None
    combiners = {
        "Prod": operator.mul,
        "Sum": operator.add,
        "Max": ops.size_max,
        "Min": ops.size_min,
    }
    total = reduce(combiners[node.op.removeprefix("Reduce")], as_sizes(x))
    return _fitted(np.array([total] if keepdims else total, object), x.numpy_type)
