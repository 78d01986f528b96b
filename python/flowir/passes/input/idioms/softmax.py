"""Recognize `softmax(scale * scores + masks)` in a chain of generics, however it is cut up.

The matcher follows one element backwards. It passes from a body's argument into the body that
produced it, wherever both work on the same position of tensors of the same shape. It passes
over casts between f32 and the 16-bit floats, since the idiom is computed in f32 either way.
"""

import math
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import arith

from flowir.ir import constant_value, defining_op, is_pure, producer
from flowir.ir.generics import Generic, uniform_value
from flowir.ir.slices import RESHAPES, groups_of
from flowir.passes.input.idioms.matching import is_pointwise, operands_of, reads_in_place
from flowir.support.dtypes import record_of


class Mismatch(Exception):
    """The reason why the ops are not the idiom."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Mismatch(reason)


@dataclass
class SoftmaxMatcher:
    visited: set[ir.Operation] = field(default_factory=set)
    """The ops that the idiom is made of."""
    zero_masked_rows: bool = False
    zero_nan_rows: bool = False

    def softmax(self, probabilities: ir.Value) -> ir.Value:
        """The element that `probabilities` is the softmax of, along its last dimension."""
        element = self.element(probabilities)
        masked = None
        if select := operands_of(element, "arith.select"):
            require(constant_value(select[1]) == 0, "the select does not give zeros")
            masked, element = select[0], self.follow(select[2])
        power, total = self.operands(element, "arith.divf")
        require(self.reduced(total, 0, "arith.addf") == power, "the divisor is not the row's sum")
        (shifted,) = self.operands(power, "math.exp")
        score, peak = self.operands(shifted, "arith.subf")
        # A finite start changes nothing: a row of -inf gives 0 / 0 in place of exp(NaN).
        maximum = self.reduced(peak, -math.inf, "arith.maximumf", "arith.maxnumf")
        require(maximum == score, "the shift is not the row's maximum")
        if masked is not None and _is_comparison(test := self.follow(masked), "UNE", "UNO"):
            require(self.operands(test, "arith.cmpf") == [element] * 2, "the select is not for NaN")
            self.zero_nan_rows = True
        elif masked is not None:
            self._all_masked(masked, score)
        return score

    def _all_masked(self, condition: ir.Value, score: ir.Value) -> None:
        comparison = self.reduced(condition, True, "arith.andi")
        left, right = self.operands(comparison, "arith.cmpf")
        is_equality = _is_comparison(comparison, "OEQ")
        if operands_of(left, "arith.extf"):
            (left,) = self.operands(left, "arith.extf")
        tests_score = is_equality and left == score and constant_value(right) == -math.inf
        require(tests_score, "the select is not for rows of -inf")
        self.zero_masked_rows = True

    def operands(self, element: ir.Value, *names: str) -> list[ir.Value]:
        operands = operands_of(element, *names)
        require(operands, f"{names[0]} is missing")
        return [self.follow(operand) for operand in operands or ()]

    def element(self, tensor: ir.Value) -> ir.Value:
        """The scalar that computes each element of `tensor`, or else the tensor itself."""
        source = Generic.defining(tensor)
        if source is None or not is_pointwise(source) or not is_pure(source.op):
            return tensor
        self.visited.add(source.op)
        return self.follow(source.yielded[0])

    def follow(self, scalar: ir.Value) -> ir.Value:
        """Where `scalar` comes from, through casts and arguments that are read in place."""
        scalar = before_casts(scalar)
        if (source := argument_source(scalar)) and reads_in_place(*source):
            return self.element(source[0].operands[source[1]])
        return scalar

    def reduced(self, scalar: ir.Value, start: float, *combiners: str) -> ir.Value:
        """The element that `scalar` is a reduction of, along the last dimension."""
        if isinstance(scalar.type, ir.ShapedType):  # Rows of one element are read in place.
            raise Mismatch("the rows have one element")
        source = argument_source(scalar)
        if source is None:
            raise Mismatch("a reduction over the row is missing")
        reader, number = source
        last = reader.loop_count - 1
        require(reads_in_place(reader, number, last), "a row reads another row's reduction")
        row = reader.operands[number]
        if (reshape := defining_op(row)) is not None and reshape.name in RESHAPES:
            self.visited.add(reshape)
            before = reshape.operands[0]
            require(_same_rows(before, row, last), "a reshape mixes the rows")
            row = before

        reduction = Generic.defining(row)
        if reduction is None or not is_pure(reduction.op):
            raise Mismatch("a reduction over the row is missing")
        self.visited.add(reduction.op)
        result = list(reduction.op.results).index(row)
        init = reduction.input_count + result
        require(reduction.loop_count == last + 1, "the reduction has other loops")
        require(reads_in_place(reduction, init, last), "the reduction is not over the last loop")
        starts = [start, record_of(scalar.type).lowest] if start == -math.inf else [start]
        first = uniform_value(reduction.operands[init])
        require(first is not None and first in starts, "the reduction starts elsewhere")
        pair = operands_of(reduction.yielded[result], *combiners) or []
        require(reduction.arguments[init] in pair, f"the reduction is not {combiners[0]}")
        return self.follow(pair[1 - pair.index(reduction.arguments[init])])


def is_summed_in_f32(type: ir.Type) -> bool:
    return isinstance(type, ir.F16Type | ir.BF16Type | ir.F32Type)


def before_casts(scalar: ir.Value) -> ir.Value:
    while operands := operands_of(scalar, "arith.extf", "arith.truncf"):
        if not (is_summed_in_f32(scalar.type) and is_summed_in_f32(operands[0].type)):
            break
        scalar = operands[0]
    return scalar


def argument_source(scalar: ir.Value) -> tuple[Generic, int] | None:
    """The generic and the number of its input that `scalar` is an element of."""
    block = scalar.owner
    if not isinstance(block, ir.Block) or block.owner.operation.name != "linalg.generic":
        return None
    generic = Generic(block.owner)
    number = generic.arguments.index(scalar)
    return (generic, number) if number < generic.input_count else None


def _is_comparison(value: ir.Value, *predicates: str) -> bool:
    op = producer(value, "arith.cmpf")
    return op is not None and arith.CmpFPredicate(op.predicate.value).name in predicates


def _same_rows(before: ir.Value, after: ir.Value, rank: int) -> bool:
    """Whether a reshape only appends a unit dimension to the first `rank`."""
    if before.type.shape != after.type.shape[:rank]:
        return False
    op = after.owner.operation
    if op.name != "tensor.expand_shape":
        return bool(before.type == after.type)
    # With several dynamic sizes, equal types do not show that each size stayed in its place.
    return all(sum(after.type.shape[axis] != 1 for axis in group) <= 1 for group in groups_of(op))
