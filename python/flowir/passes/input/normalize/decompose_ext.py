"""Attention, arg-compare and softmax as `linalg.generic` ops."""

import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, linalg
from mlir.dialects import math as math_ops

from flowir.ir import Pass, build, replace, walk
from flowir.ir.editing import inline_results
from flowir.ir.tensor_ops import (
    cast,
    empty,
    empty_like,
    filled,
    generic,
    index_cast,
    pointwise,
    whole,
)


def decompose(op: ir.Operation) -> None:
    """Replace one `linalg_ext.attention` or `linalg_ext.arg_compare` by generics."""
    with ir.InsertionPoint(op), op.location:
        values = _DECOMPOSITIONS[op.operation.name](op.operation.opview)
    replace(op, values)


@dataclass(frozen=True)
class DecomposeLinalgExt(Pass, flag="linalg-ext-decompose"):
    """Rewrite attention and arg-compare as `linalg.generic` ops."""

    def run(self, op: ir.Operation) -> None:
        for inner in walk(op, _DECOMPOSITIONS):
            decompose(inner)


def softmax(scores: ir.Value, axis: int, zero_masked_rows: bool = False) -> ir.Value:
    """Softmax along `axis`. Types narrower than f32 are computed in f32 and rounded once."""
    element = scores.type.element_type
    if element.width < 32:
        return converted(softmax(_widened(scores), axis, zero_masked_rows), element)
    row = tuple(loop for loop in range(scores.type.rank) if loop != axis)
    rows = empty([build.dim(scores, loop) for loop in row], element)
    output = empty_like(scores)
    (peak,) = generic([whole(scores)], [(filled(rows, -math.inf), row)], arith.maximumf)
    powers = pointwise(
        [whole(scores), (peak, row)], output, lambda x, top: math_ops.exp(arith.subf(x, top))
    )
    (total,) = generic([whole(powers)], [(filled(rows, 0), row)], arith.addf)
    if not zero_masked_rows:
        return pointwise([whole(powers), (total, row)], output, arith.divf)

    lowest, zero = build.constant(-math.inf, element), build.constant(0, element)

    def normalize(power: ir.Value, divisor: ir.Value, top: ir.Value) -> ir.Value:
        is_masked = arith.cmpf(arith.CmpFPredicate.OEQ, top, lowest)
        return arith.select(is_masked, zero, arith.divf(power, divisor))

    return pointwise([whole(powers), (total, row), (peak, row)], output, normalize)


def _widened(value: ir.Value) -> ir.Value:
    return value if value.type.element_type.width >= 32 else converted(value, ir.F32Type.get())


def converted(value: ir.Value, element: ir.Type) -> ir.Value:
    if value.type.element_type == element:
        return value
    convert = arith.extf if element.width > value.type.element_type.width else arith.truncf
    return pointwise([whole(value)], empty_like(value, element), lambda x: convert(element, x))


def _multiply_add(a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    return arith.addf(total, arith.mulf(a, b))


def _attention(op: ir.OpView) -> list[ir.Value]:
    query, key, value = map(_widened, (op.query, op.key, op.value))
    element = query.type.element_type
    scale = op.scale if op.scale.type == element else arith.extf(element, op.scale)
    *batch, i, j, k = range(query.type.rank + 1)

    square = empty([*build.dims(query)[:-1], build.dim(key, i)], element)
    factors = [(query, (*batch, i, k)), (key, (*batch, j, k))]
    (scores,) = generic(factors, [whole(filled(square, 0))], _multiply_add)
    scores = pointwise([whole(scores)], square, lambda score: arith.mulf(score, scale))
    if op.softcap is not None:
        cap = build.constant(op.softcap.value, element)
        scores = pointwise(
            [whole(scores)], square, lambda s: arith.mulf(math_ops.tanh(arith.divf(s, cap)), cap)
        )
    if op.mask is not None:
        scores = pointwise([whole(scores), whole(_widened(op.mask))], square, arith.addf)
    weights = softmax(scores, j, "zero_masked_rows" in op.attributes)

    factors = [(weights, (*batch, i, k)), (value, (*batch, k, j))]
    (result,) = generic(factors, [whole(filled(empty_like(op.output, element), 0))], _multiply_add)
    return [cast(converted(result, op.scale.type), op.result.type)]


def _arg_compare(op: ir.OpView) -> list[ir.Value]:
    axis, block = op.dimension.value, op.body.blocks[0]
    row = tuple(loop for loop in range(op.input.type.rank) if loop != axis)

    def step(candidate: ir.Value, best: ir.Value, position: ir.Value) -> list[ir.Value]:
        best, wins = inline_results(block, [candidate, best])
        here = index_cast(linalg.IndexOp(axis).result, position.type)
        return [best, arith.select(wins, here, position)]

    value, index = generic([whole(op.input)], [(op.value_init, row), (op.index_init, row)], step)
    return [index, value][: len(op.results)]


_DECOMPOSITIONS = {"linalg_ext.attention": _attention, "linalg_ext.arg_compare": _arg_compare}
