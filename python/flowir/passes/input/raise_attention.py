"""Recognize a product with the softmax of a product as attention."""

from dataclasses import dataclass, field
from functools import reduce

from mlir import ir
from mlir.dialects import arith

from flowir.dialects import linalg_ext
from flowir.ir import NoMatch, Rewrite, build, constant_value, defining_op, pattern, users
from flowir.passes.input.generics import (
    Generic,
    Operand,
    cast,
    empty,
    pointwise,
    transposed,
    uniform_value,
)
from flowir.passes.input.matching import is_sum_of_products, operands_of
from flowir.passes.input.reshapes import RESHAPES, regrouped
from flowir.passes.input.slices import groups_of
from flowir.passes.input.softmax_matcher import Mismatch, SoftmaxMatcher, as_operand, require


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


@pattern("linalg.generic")
def raise_attention(op: ir.OpView) -> Rewrite:
    """Matches from the last product, whose left operand must be the softmax."""
    if len(op.operands) != 3 or len(op.results) != 1:
        return NoMatch("it is not a product")
    matcher = SoftmaxMatcher()
    try:
        last = _product(op.result)
        probabilities = _before_batch_reshapes(last.left, matcher)
        scores = _scores(matcher.softmax(probabilities), matcher)
        _require_private(matcher.visited, op.operation)
        ranks = {scores.product.left.type.rank, probabilities.type.rank, op.result.type.rank}
        require(len(ranks) == 1 or 2 not in ranks, "a reshape adds or drops the only batch")
        require(
            scores.product.left.type.element_type == op.result.type.element_type, "types differ"
        )
    except Mismatch as reason:
        return NoMatch(str(reason))

    # The op takes the softmax's batch dimensions, which are those that its masks broadcast over.
    *batch, rows, columns = build.dims(probabilities)
    element = probabilities.type.element_type
    query = _with_batch(scores.product.left, batch)
    key = scores.product.right_matrix(batch, transpose=True)
    value = last.right_matrix(batch, transpose=False)
    mask = None
    if scores.masks:
        square = empty([*batch, rows, columns], element)
        mask = pointwise(scores.masks, square, lambda *terms: reduce(arith.addf, terms))
    scale = (
        scores.scale
        if isinstance(scores.scale, ir.Value)
        else build.constant(scores.scale, element)
    )
    output = empty([*batch, rows, build.dims(last.op.operands[2])[-1]], element)
    result = linalg_ext.attention(query, key, value, scale, output, mask, matcher.zero_masked_rows)
    return cast(_with_batch(result, build.dims(last.op.operands[2])[:-2]), op.result.type)


def _product(result: ir.Value) -> _Product:
    generic = Generic.defining(result) if isinstance(result.type, ir.ShapedType) else None
    require(generic and is_sum_of_products(generic), "a product is missing")
    assert generic is not None
    output = generic.accesses[2] or ()
    require(len(output) >= 2 and len(generic.reductions) == 1, "it is not a matrix product")
    *batch, row, column = output
    (inner,) = generic.reductions
    require({*output, inner} == set(range(len(output) + 1)), "it is not a matrix product")
    require(uniform_value(generic.inits[0]) == 0, "the product does not start from zero")
    rights = [(*batch, inner, column), (*batch, column, inner)]
    for left, right in ((0, 1), (1, 0)):
        if generic.accesses[left] == (*batch, row, inner) and generic.accesses[right] in rights:
            is_transposed = generic.accesses[right] == rights[1]
            return _Product(generic.op, generic.inputs[left], generic.inputs[right], is_transposed)
    raise Mismatch("it is not a batch of matrix products")


def _scores(element: ir.Value, matcher: SoftmaxMatcher, scaled: bool = False) -> _Scores:
    if isinstance(element.type, ir.ShapedType):
        before = _before_batch_reshapes(element, matcher)
        if before != element and not isinstance(matcher.element(before).type, ir.ShapedType):
            raise Mismatch("the scores are scaled or masked in another shape")
        product = _product(before)
        matcher.visited.add(product.op)
        return _Scores(product)

    op = defining_op(element)
    require(op and op.name in ("arith.addf", "arith.mulf", "arith.divf"), "a product is missing")
    assert op is not None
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
        if op.name != "arith.addf":
            scores.scale = _scale(other, op)
        elif (mask := as_operand(other)) is not None:
            scores.masks.append(mask)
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


def _before_batch_reshapes(value: ir.Value, matcher: SoftmaxMatcher) -> ir.Value:
    """Look through reshapes that keep the last two dimensions."""
    while operands := operands_of(value, *RESHAPES):
        op, source = value.owner.operation, operands[0]
        require(source.type.rank >= 2 and value.type.rank >= 2, "a reshape flattens the scores")
        if op.name != "tensor.cast":
            ends = source.type.shape[-2:]
            is_static_match = min(ends) > 0 and ends == value.type.shape[-2:]
            are_alone = [len(group) for group in groups_of(op)[-2:]] == [1, 1]
            require(is_static_match or are_alone, "a reshape mixes the rows or columns")
        matcher.visited.add(op)
        value = source
    return value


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
