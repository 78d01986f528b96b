"""The ops of `linalg_ext`, as their descriptions define them."""

from collections.abc import Iterator

import numpy as np
from mlir import ir

from flowir.interpreter.elements import dtype_of, signed, wrapped
from flowir.interpreter.evaluator import Array, Evaluator, rule

# Lavin and Gray's transposed B and A for F(4x4, 3x3).
_SPREAD = np.array([
    [4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
], np.float64)  # fmt: skip
_GATHER = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], np.float64
)
_STEP, _WINDOW = _GATHER.shape


@rule("linalg_ext.attention")
@np.errstate(all="ignore")
def _attention(e: Evaluator, op: ir.Operation) -> Array:
    view = op.opview
    parts = e.all((view.query, view.key, view.value, view.scale))
    query, key, value, scale = (part.astype(np.float64) for part in parts)
    batches = {part.shape[:-2] for part in (query, key, value)}
    fits = query.shape[-1] == key.shape[-1] and key.shape[-2] == value.shape[-2]
    e.check(fits and len(batches) == 1, op, "attention: the operands' shapes do not agree")
    scores = scale * (query @ key.mT)
    if view.softcap is not None:
        scores = view.softcap.value * np.tanh(scores / view.softcap.value)
    if view.mask is not None:
        e.check(e[view.mask].shape == scores.shape, op, "attention: the mask has another shape")
        scores += e[view.mask].astype(np.float64)
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - peak)
    weights /= weights.sum(-1, keepdims=True)
    if "zero_masked_rows" in op.attributes:
        weights = np.where(peak == -np.inf, 0, weights)
    return (weights @ value).astype(dtype_of(op.result))


def _along(e: Evaluator, op: ir.Operation) -> tuple[Array, int]:
    """The input with the op's dimension first, and that dimension."""
    axis = op.attributes["dimension"].value
    return np.moveaxis(e[op.operands[0]], axis, 0), axis


@rule("linalg_ext.arg_compare")
def _arg_compare(e: Evaluator, op: ir.Operation) -> list[Array]:
    (rows, _), (best, index) = _along(e, op), e.all(op.operands[1:])
    for position, candidate in enumerate(rows):
        best, wins = e.call(op.regions[0], [candidate, best])
        index = np.where(wins, wrapped(position, op.results[0]), index)
    return [np.broadcast_to(x, rows.shape[1:]) for x in (index, best)][: len(op.results)]


@rule("linalg_ext.scan")
def _scan(e: Evaluator, op: ir.Operation) -> list[Array]:
    (rows, axis), total = _along(e, op), e[op.operands[2]]
    result = np.empty(rows.shape, total.dtype)
    for position, element in enumerate(rows):
        before, (total,) = total, e.call(op.regions[0], [total, element])
        result[position] = before if "exclusive" in op.attributes else total
    return [np.moveaxis(result, 0, axis), np.broadcast_to(total, rows.shape[1:])]


def _sorting_network(count: int) -> Iterator[tuple[Array, Array]]:
    """The rounds of Batcher's merge exchange, as the lower and the upper place of each pair."""
    for run in (1 << level for level in range(max(count - 1, 0).bit_length())):
        for gap in (run >> level for level in range(run.bit_length())):
            low = np.arange(gap % run, count - gap)
            low = low[(low - gap % run) // gap % 2 == 0]
            low = low[low // (2 * run) == (low + gap) // (2 * run)]
            yield low, low + gap


@rule("linalg_ext.topk")
def _topk(e: Evaluator, op: ir.Operation) -> list[Array]:
    rows, axis = _along(e, op)
    count = e.shape(op.operands[1])[axis]
    e.check(count <= len(rows), op, "topk: k is larger than the dimension")
    values, positions = rows.copy(), np.indices(rows.shape)[0]
    for low, high in _sorting_network(len(rows)):
        (stays,) = e.call(op.regions[0], [values[low], values[high]])
        (moves,) = e.call(op.regions[0], [values[high], values[low]])
        swaps = np.where(stays == moves, positions[low] > positions[high], moves)
        for array in (values, positions):
            a, b = array[low], array[high]
            array[low], array[high] = np.where(swaps, b, a), np.where(swaps, a, b)
    return [np.moveaxis(x[:count], 0, axis) for x in (values, wrapped(positions, op.results[1]))]


@rule("linalg_ext.scatter")
def _scatter(e: Evaluator, op: ir.Operation) -> Array:
    updates, indices, original = e.all(op.operands)
    e.check(len(updates) == len(indices), op, "scatter: there must be an index for each update")
    result, axes = original.copy(), list(op.attributes["dimension_map"])
    sizes = (1,) * (original.ndim - updates.ndim + 1) + updates.shape[1:]
    for update, row in zip(updates, signed(indices).tolist(), strict=True):
        offsets = dict(zip(axes, row, strict=True))
        starts = [offsets.get(axis, 0) for axis in range(original.ndim)]
        fits = all(0 <= at <= n - size for at, size, n in zip(starts, sizes, original.shape))
        e.check(fits, op, "scatter: an index is out of range")
        place = tuple(slice(at, at + size) for at, size in zip(starts, sizes, strict=True))
        (result[place],) = e.call(op.regions[0], [update, result[place]])
    return result


def _windows(image: Array, grid: tuple[int, ...], size: int, step: int) -> Array:
    """A grid of windows, as `N x rows x columns x C x size x size`. They are zero outside."""
    height, width = ((count - 1) * step + size for count in grid)
    extra = [max(n - have, 0) for n, have in zip((0, height, width, 0), image.shape, strict=True)]
    padded = np.pad(image, [(0, n) for n in extra])[:, :height, :width]
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::step, ::step]


@rule("linalg_ext.winograd_transform")
@np.errstate(all="ignore")
def _winograd(e: Evaluator, op: ir.Operation) -> Array:
    (source, *direct), shape = e.all(op.operands[:-1]), e.shape(op.operands[-1])
    wide, last = (np.int64, 2) if source.dtype.kind == "i" else (np.float64, 1)
    spread, gather = (x.astype(wide) for x in (_SPREAD, _GATHER * [1, 1, 1, 1, 1, last]))
    if "inverse" not in op.attributes:
        tiles = spread @ _windows(source, shape[1:3], _WINDOW, _STEP) @ spread.T
        return np.moveaxis(tiles, 3, -1).astype(source.dtype)
    blocks = (gather @ np.moveaxis(source, -1, 3) @ gather.T).transpose(0, 1, 4, 2, 5, 3)
    count, rows, _, columns, _, channels = blocks.shape
    image = blocks.reshape(count, rows * _STEP, columns * _STEP, channels).astype(source.dtype)
    image = image[:, : shape[1], : shape[2]]
    if direct and not np.isfinite(image).all():
        again = np.einsum("nhwcij,ijcf->nhwf", _windows(direct[0], shape[1:3], 3, 1), direct[1])
        image = np.where(np.isfinite(image), image, again)
    return image
