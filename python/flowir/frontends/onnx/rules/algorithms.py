"""Ops that are small algorithms: determinants, box suppression, n-grams and mel filters."""

import math
from functools import reduce

import numpy as np
import onnx

from flowir.frontends import ops
from flowir.frontends.onnx.registry import chosen, rule
from flowir.frontends.onnx.rules.constants import checked_shape
from flowir.frontends.onnx.values import element_type
from flowir.frontends.ops import Scalar, Size, Tensor, Unsupported, control, selection
from flowir.frontends.ops.elimination import determinant

rule("Det")(determinant)


def _overlap(a: list[Scalar], b: list[Scalar], is_centered: bool) -> Scalar:
    """The intersection of two boxes over their union."""

    def span(box: list[Scalar], axis: int) -> tuple[Scalar, Scalar]:
        first, second = box[axis], box[axis + 2]
        if is_centered:
            return first - second / 2, first + second / 2
        return ops.minimum(first, second), ops.maximum(first, second)

    def area(box: list[Scalar]) -> Scalar:
        (top, bottom), (left, right) = span(box, 0), span(box, 1)
        return (bottom - top) * (right - left)

    def common(axis: int) -> Scalar:
        (a_low, a_high), (b_low, b_high) = span(a, axis), span(b, axis)
        return ops.relu(ops.minimum(a_high, b_high) - ops.maximum(a_low, b_low))

    both = common(0) * common(1)
    return both / (area(a) + area(b) - both)


@rule("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Size = 0,
    overlap: Tensor | None = None,
    least_score: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    if boxes.rank != 3 or scores.rank != 3:
        raise Unsupported("boxes and scores must have three axes")
    batch, classes, count = scores.shape
    for size, expected in zip(boxes.shape, (batch, count, 4)):
        ops.require_equal(size, expected, "shapes do not agree between boxes and scores")
    if 0 in scores.shape:
        return ops.empty([0, 3], ops.I64)
    limit = 0.0 if overlap is None else ops.item(overlap)
    trips = ops.size_min(ops.size_max(most, 0), count)

    def goes_on(state: list[Tensor]) -> Scalar:
        return (ops.item(state[2]) < trips) & ops.item(ops.reduce_any(state[0], None))

    def take_best(state: list[Tensor]) -> list[Tensor]:
        is_open, taken, trip = state
        best = ops.arg_extreme(ops.where(is_open, scores, -math.inf), 2, largest=True)[1]

        def stays_open(n: Scalar, c: Scalar, i: Scalar) -> Scalar:
            pair = [[boxes.at(n, box, k) for k in range(4)] for box in (i, best.at(n, c))]
            is_near = _overlap(pair[0], pair[1], bool(center_point_box)) > limit
            return is_open.at(n, c, i) & ~is_near & ops.not_equal(i, best.at(n, c))

        found = ops.where(ops.reduce_any(is_open, [2]), best, -1)
        taken = ops.insert_slice(
            taken, ops.unsqueeze(found, 2), [0, 0, ops.as_size(ops.item(trip))]
        )
        return [ops.generate(scores.shape, stays_open), taken, trip + 1]

    is_open = scores > (-math.inf if least_score is None else ops.reshape(least_score, []))
    initial = [is_open, ops.full([batch, classes, trips], -1, ops.I64), ops.full([], 0, ops.I64)]
    taken = control.while_loop(goes_on, take_best, initial)[1]
    places = selection.true_positions(taken >= 0)
    rows, kinds, _ = selection.coordinates(places, taken.shape)
    return ops.stack([rows, kinds, ops.take(ops.reshape(taken, [taken.count]), places, 0)], 1)


def _occurrences(rows: Tensor, grams: np.ndarray, distance: int) -> Tensor:
    """How often each row has each n-gram, with its tokens `distance` apart."""
    starts = ops.size_max(rows.shape[1] - distance * (grams.shape[1] - 1), 0)
    table = ops.constant(grams)

    def matches(row: Scalar, gram: Scalar, start: Scalar) -> Scalar:
        tokens = range(grams.shape[1])
        same = [ops.equal(rows.at(row, start + n * distance), table.at(gram, n)) for n in tokens]
        return reduce(ops.bitwise_and, same)

    found = ops.generate([rows.shape[0], len(grams), starts], matches)
    return ops.reduce_sum(found, [2], dtype=ops.F32)


@rule("TfIdfVectorizer")
def tf_idf(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int],
    weights: list[float] | None = None,
) -> Tensor:
    if x.rank not in (1, 2):
        raise Unsupported("its input must be a vector or a matrix")
    rows, parts = ops.unsqueeze(x, 0) if x.rank == 1 else x, []
    for length, pool in enumerate(np.split(np.array(pool_int64s, np.int64), ngram_counts[1:]), 1):
        grams = pool.reshape(-1, length)
        parts.append(ops.full([rows.shape[0], len(grams)], 0, ops.F32))
        if min_gram_length <= length <= max_gram_length:
            for skip in range(max_skip_count + 1 if length > 1 else 1):
                parts[-1] += _occurrences(rows, grams, skip + 1)
    counts = ops.permute(ops.concat(parts, 1), [1, 0])
    zeros = ops.full([max(ngram_indexes) + 1, rows.shape[0]], 0, ops.F32)
    places = {0: ops.constant(np.array(ngram_indexes, np.int64))}
    counts = ops.permute(ops.scatter(zeros, places, counts, ops.add), [1, 0])
    if chosen("mode", mode, {"TF": False, "TFIDF": False, "IDF": True}):
        counts = ops.minimum(counts, 1)
    if weights and mode != "TF":
        counts *= ops.constant(np.array(weights, np.float32))
    return ops.squeeze(counts, [0]) if x.rank == 1 else counts


@rule("MelWeightMatrix")
def mel_weight_matrix(
    bands: Size,
    length: Size,
    rate: Size,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: int = onnx.TensorProto.FLOAT,
) -> Tensor:
    low, high = (ops.log10(ops.item(x).to(ops.F64) / 700 + 1) for x in (lowest, highest))

    def edge(number: Scalar) -> Scalar:
        mel = number.to(ops.F64) * ((high - low) / (bands + 2)) + low
        return ops.floor((ops.power(10.0, mel) - 1) * 700 * (length + 1) / rate)

    def weight(frequency: Scalar, band: Scalar) -> Scalar:
        at, (left, middle, right) = frequency.to(ops.F64), (edge(band + n) for n in range(3))
        side = ops.where(
            at < middle, (at - left) / (middle - left), (right - at) / (right - middle)
        )
        inside = ops.where((at > left) & (at < right), side, 0)
        return ops.where(ops.equal(at, middle), 1, inside).to(element_type(output_datatype))

    return ops.generate(checked_shape([ops.size_div(length, 2) + 1, bands]), weight)
