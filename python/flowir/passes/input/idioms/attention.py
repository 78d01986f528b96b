"""Recognize a product with the softmax of a product as attention."""

from dataclasses import dataclass, field
from functools import reduce

from mlir import ir
from mlir.dialects import arith

from flowir.analysis.contractions import is_sum_of_products
from flowir.dialects import linalg_ext
from flowir.ir import NoMatch, Rewrite, build, constant_value, defining_op, pattern, users
from flowir.ir.generics import Generic, uniform_value
from flowir.ir.reshapes import regrouped
from flowir.ir.slices import RESHAPES
from flowir.ir.tensor_ops import Operand, cast, empty, filled, generic, pointwise, transposed, whole
from flowir.ir.values import element_type
from flowir.passes.input.idioms.matching import is_pointwise, operands_of, reads_in_place, size_of
from flowir.passes.input.idioms.softmax import (
    Mismatch,
    SoftmaxMatcher,
    argument_source,
    before_casts,
    is_summed_in_f32,
    require,
)
from flowir.passes.input.normalize.decompose_ext import converted


@dataclass
class _Product:
    """A batch of matrix products that starts from zero."""

    op: ir.Operation
    left: ir.Value
    right: ir.Value
    right_is_transposed: bool

    def right_matrix(self, batch: list[build.Size], transpose: bool) -> ir.Value:
        right, rows = _with_batch(self.right, batch), len(batch)
        if transpose == self.right_is_transposed:
            return right
        return transposed(right, [*range(rows), rows + 1, rows])


@dataclass
class _Scores:
    """`scale * product + masks`."""

    product: _Product
    scale: float | ir.Value = 1.0
    masks: list[Operand] = field(default_factory=list)
    types: set[ir.Type] = field(default_factory=set)
    """The types in which it is scaled and masked."""


@pattern("linalg.generic")
def raise_attention(op: ir.OpView) -> Rewrite:
    """Matches from the last product, whose left operand must be the softmax."""
    if len(op.operands) != 3 or len(op.results) != 1 or len(op.region.blocks[0].operations) < 3:
        return NoMatch("it is not a product")
    matcher = SoftmaxMatcher()
    try:
        last = _product(op.result)
        square, scores = _softmax_of_scores(last.left, matcher)
        _require_private(matcher.visited, op.operation)
        ranks = {scores.product.left.type.rank, square.type.rank, op.result.type.rank}
        require(len(ranks) == 1 or 2 not in ranks, "a reshape adds or drops the only batch")
        factor, element = _types(scores, last)
    except Mismatch as reason:
        return NoMatch(str(reason))

    *batch, rows, columns = build.dims(square)
    *last_batch, _, width = build.dims(last.op.operands[2])
    query = converted(_with_batch(scores.product.left, batch), factor)
    key = converted(scores.product.right_matrix(batch, transpose=True), factor)
    value = converted(last.right_matrix(batch, transpose=False), factor)

    def widened(scalar: ir.Value) -> ir.Value:
        return scalar if scalar.type == element else arith.extf(element, scalar)

    mask = None
    if scores.masks:
        mask = pointwise(
            scores.masks,
            empty([*batch, rows, columns], element),
            lambda *masks: reduce(arith.addf, map(widened, masks)),
        )
    scale = scores.scale
    scale = widened(scale) if isinstance(scale, ir.Value) else build.constant(scale, element)
    output = empty([*batch, rows, width], element)
    result = linalg_ext.attention(query, key, value, scale, output, mask, matcher.zero_masked_rows)
    if matcher.zero_nan_rows:
        result = _with_zero_weights_for_nan(result, converted(value, element), output)
    result = converted(result, element_type(op.result))
    return cast(_with_batch(result, last_batch), op.result.type)


def _types(scores: _Scores, last: _Product) -> tuple[ir.Type, ir.Type]:
    """The types for the factors and for all else. Neither rounds what the source does not."""
    products = scores.product, last
    factors = {element_type(value) for each in products for value in (each.left, each.right)}
    types = factors | scores.types | {element_type(each.op.result) for each in products}
    if len(types) == 1:
        return factors.pop(), types.pop()
    require(all(map(is_summed_in_f32, types)), "the types differ")
    f32 = ir.F32Type.get()
    return factors.pop() if len(factors) == 1 else f32, f32


def _softmax_of_scores(weights: ir.Value, matcher: SoftmaxMatcher) -> tuple[ir.Value, _Scores]:
    """The scores, and a tensor in the shape that their masks broadcast to."""
    probabilities = _before_reshapes(weights, matcher, kept=1)
    score = matcher.softmax(probabilities)
    square, rows = probabilities, size_of(weights, -2)
    if isinstance(score.type, ir.ShapedType):  # Older ONNX takes the softmax of flattened rows.
        before = _before_reshapes(score, matcher, kept=1)
        if matcher.element(before) != before or size_of(square, -2) != rows:
            square, score = before, matcher.element(before)
    require(size_of(square, -2) == rows, "a reshape mixes the rows")
    return square, _scores(score, matcher)


def _with_zero_weights_for_nan(result: ir.Value, value: ir.Value, output: ir.Value) -> ir.Value:
    """What the last product gives if NaN weights are replaced by zero.

    A softmax makes a whole row NaN or none of it. Such a row becomes the sum of `0 * value`. Any
    other NaN comes from a column of `value` that is not finite, and that sum is NaN there too.
    """
    *batch, _, column = range(value.type.rank)
    element, by_column = value.type.element_type, (*batch, column)
    zero = build.constant(0, element)
    start = filled(empty([build.dim(value, axis) for axis in by_column], element), 0)
    (sums,) = generic(
        [whole(value)],
        [(start, by_column)],
        lambda v, total: arith.addf(total, arith.mulf(v, zero)),
    )
    return pointwise(
        [whole(result), (sums, by_column)],
        output,
        lambda x, other: arith.select(arith.cmpf(arith.CmpFPredicate.UNO, x, x), other, x),
    )


def _product(result: ir.Value) -> _Product:
    op = Generic.defining(result)
    if op is None or not is_sum_of_products(op, casts=["arith.extf"]):
        raise Mismatch("a product is missing")
    output = op.accesses[2] or ()
    require(len(output) >= 2 and len(op.reductions) == 1, "it is not a matrix product")
    *batch, row, column = output
    (inner,) = op.reductions
    require({*output, inner} == set(range(len(output) + 1)), "it is not a matrix product")
    require(uniform_value(op.inits[0]) == 0, "the product does not start from zero")
    rights = [(*batch, inner, column), (*batch, column, inner)]
    for left, right in ((0, 1), (1, 0)):
        if op.accesses[left] == (*batch, row, inner) and op.accesses[right] in rights:
            return _Product(
                op.op, op.inputs[left], op.inputs[right], op.accesses[right] == rights[1]
            )
    raise Mismatch("it is not a batch of matrix products")


def _scores(element: ir.Value, matcher: SoftmaxMatcher, scaled: bool = False) -> _Scores:
    if isinstance(element.type, ir.ShapedType):
        product = _product(_before_reshapes(element, matcher, kept=2))
        matcher.visited.add(product.op)
        return _Scores(product)

    op = defining_op(element)
    if op is None or op.name not in ("arith.addf", "arith.mulf", "arith.divf"):
        raise Mismatch("a product is missing")
    require(not scaled, "a mask or a second scale is under the scale")
    left, right = op.operands
    for rest, other in (
        [(left, right)] if op.name == "arith.divf" else [(left, right), (right, left)]
    ):
        visited = set(matcher.visited)
        try:
            scores = _scores(matcher.follow(rest), matcher, scaled=op.name != "arith.addf")
        except Mismatch:
            matcher.visited = visited
            continue
        scores.types.add(op.result.type)
        (other,) = operands_of(other, "arith.extf") or [other]
        if op.name != "arith.addf":
            scores.scale = _scale(other, op)
        elif source := argument_source(other):
            reader, number = source
            scores.masks.append((reader.operands[number], reader.maps[number]))
        else:
            # A mask of zeros was folded to a scalar.
            require(constant_value(other) == 0, "the mask is not a tensor")
        return scores
    raise Mismatch("the scores are not a scaled and masked product")


def _scale(factor: ir.Value, op: ir.Operation) -> float | ir.Value:
    number = constant_value(factor)
    if op.name == "arith.divf":
        # Outside this range, the reciprocal of an f16 is not a normal f16.
        require(number and 2**-14 <= abs(number) <= 2**14, "the divisor has no good reciprocal")
        return 1 / (number or 1)
    owner = factor.owner
    is_outside = (owner if isinstance(owner, ir.Block) else owner.operation.block) != op.block
    require(number is not None or is_outside, "the scale is not the same everywhere")
    return factor if number is None else number


def _before_reshapes(value: ir.Value, matcher: SoftmaxMatcher, kept: int) -> ir.Value:
    """Look through casts and reshapes, which must keep the last `kept` dimensions."""
    source = value
    while operands := operands_of(source, *RESHAPES) or _cast_operands(source):
        matcher.visited.add(source.owner.operation)
        source = operands[0]
    require(min(source.type.rank, value.type.rank) >= 2, "a reshape flattens the scores")
    for axis in range(-kept, 0):
        require(size_of(source, axis) == size_of(value, axis), "a reshape mixes rows or columns")
    return source


def _cast_operands(value: ir.Value) -> list[ir.Value] | None:
    """The input of the generic that defines `value`, if all it does is change the precision."""
    op = Generic.defining(value)
    if op is None or len(op.names) != 1 or not is_pointwise(op) or not reads_in_place(op, 0):
        return None
    is_cast = op.is_copy and before_casts(op.yielded[0]) == op.arguments[0]
    return op.inputs if is_cast else None


def _require_private(ops: set[ir.Operation], last: ir.Operation) -> None:
    """Scores that something else reads would be computed twice."""
    require(all(op.block == last.block for op in ops), "the ops are in different blocks")
    readers = {user for op in ops for result in op.results for user in users(result)}
    require(readers <= {*ops, last}, "the scores or the probabilities have another use")


def _with_batch(value: ir.Value, batch: list[build.Size]) -> ir.Value:
    """`value` with its batch dimensions regrouped."""
    if not batch:
        return value
    grouping = [(value.type.rank - 2, len(batch)), (1, 1), (1, 1)]
    return regrouped(value, [*batch, *build.dims(value)[-2:]], grouping)
