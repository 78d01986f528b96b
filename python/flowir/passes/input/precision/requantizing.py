"""Merge the scales, shifts and clamps before a rounding into one multiply-add for each tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects import arith

from flowir.analysis.contractions import definition_of
from flowir.interpreter import Array
from flowir.interpreter.elements import unsigned
from flowir.ir import build, clone, constant_value, producer, replace, users
from flowir.ir.editing import clone_body
from flowir.ir.generics import Generic
from flowir.ir.tensor_ops import Operand, empty_like, pointwise
from flowir.kernel.arithmetic import converted
from flowir.passes.input.fold.constants import repeated_constant
from flowir.passes.input.fold.evaluate import Folder, NotConstant, constant_along_loops, constant_of
from flowir.passes.input.idioms.matching import is_pointwise, reads_in_place
from flowir.passes.input.precision.codes import decoding, is_byte

_Predicate, _MAY_FUSE = arith.CmpFPredicate, arith.FastMathFlags.contract
_WIDENING = ("arith.sitofp", "arith.uitofp", "arith.extsi", "arith.extui")


class _NotLinear(Exception):
    pass


class _Term(NamedTuple):
    tensor: Operand
    factor: Array
    is_unsigned: bool = False


@dataclass(frozen=True)
class _Line:
    """A sum of tensors times constants, clamped. Arrays are f64, with an axis for each loop."""

    terms: Sequence[_Term]
    shift: Array
    low: float = -math.inf
    high: float = math.inf

    @property
    def is_clamped(self) -> bool:
        return (self.low, self.high) != (-math.inf, math.inf)

    @property
    def constant(self) -> Array:
        if self.terms or self.is_clamped:
            raise _NotLinear
        return self.shift

    def times(self, factor: Array) -> _Line:
        terms = [term._replace(factor=term.factor * factor) for term in self.terms]
        if not self.is_clamped:
            return _Line(terms, self.shift * factor)
        if factor.size != 1 or not 0 < factor.item() < math.inf:
            raise _NotLinear
        return _Line(
            terms, self.shift * factor, self.low * factor.item(), self.high * factor.item()
        )

    def plus(self, other: _Line) -> _Line:
        if self.is_clamped or other.is_clamped:
            raise _NotLinear
        return _Line([*self.terms, *other.terms], self.shift + other.shift)

    def clamped(self, bound: _Line, is_low: bool) -> _Line:
        if bound.constant.size != 1 or math.isnan(number := bound.constant.item()):
            raise _NotLinear
        pick = max if is_low else min
        return _Line(self.terms, self.shift, pick(self.low, number), pick(self.high, number))


def merge_before_rounding(view: Generic) -> ir.Value | None:
    """Rewrite an op that rounds f32 to integers, and give its new result.

    This changes the last bits of what is rounded, as the order of a product's sums does.
    """
    if not (tail := _from_rounding(view)):
        return None
    rounded = tail[0].operands[0]
    try:
        with np.errstate(all="ignore"):
            line = _without_narrowing(_line(rounded, view))
            arrays = [x.astype(np.float32) for x in (line.shift, *(t.factor for t in line.terms))]
    except (_NotLinear, NotConstant):
        return None
    if not line.terms or not all(np.isfinite(array).all() for array in arrays):
        return None

    def element(*elements: ir.Value) -> ir.Value:
        given = iter(elements[len(line.terms) :])
        shift, *factors = (
            next(given) if array.size > 1 else build.constant(array.item(), rounded.type)
            for array in arrays
        )
        mapping = {rounded: _clamped(_sum(line.terms, elements, factors, shift), line)}
        for op in tail:
            clone(op, mapping)
        return mapping[view.yielded[0]]

    constants = [repeated_constant(array, rounded.type) for array in arrays if array.size > 1]
    result = pointwise([*(term.tensor for term in line.terms), *constants], view.inits[0], element)
    replace(view.op, [result])
    return result


def lower_bound(value: ir.Value) -> float:
    """What a clamp keeps a tensor's numbers from falling under, or `-inf`."""
    view = Generic.defining(value)
    with suppress(_NotLinear, NotConstant), np.errstate(all="ignore"):
        if view and is_pointwise(view):
            return _line(view.yielded[0], view).low
    return -math.inf


def _from_rounding(view: Generic) -> list[ir.Operation]:
    """The ops from a body's one rounding on, if they read only constants besides."""
    if view.names.count("math.roundeven") != 1:
        return []
    tail = view.body[view.names.index("math.roundeven") :]
    made = {result for op in tail for result in op.results}
    others = {x for op in tail[1:] for x in op.operands} - made
    if any(constant_value(x) is None or x.owner.operation.block == view.block for x in others):
        return []
    is_single = isinstance(tail[0].result.type, ir.F32Type)
    return tail if is_single and view.yielded[0] in made else []


def _without_narrowing(line: _Line) -> _Line:
    """Bytes that are decoded as soon as they are made, as for a residual sum, can stay floats.

    If two terms are like that, one of them will be stored, and should be so as bytes.
    """
    found = []
    for term in line.terms:
        with suppress(_NotLinear, NotConstant):
            found.append((term, *_levels(term.tensor[0], term.is_unsigned)))
    if len(found) != 1:
        return line
    ((old, levels, zero),) = found
    new = _Term((levels, old.tensor[1]), old.factor)
    terms = [new if term is old else term for term in line.terms]
    return _Line(terms, line.shift + zero * old.factor, line.low, line.high)


def _levels(codes: ir.Value, is_unsigned: bool) -> tuple[ir.Value, int]:
    """What `codes` were as floats once rounded, and what was added to those."""
    view = Generic.defining(codes)
    if view is None or not (is_byte(view.yielded[0].type) and is_pointwise(view)):
        raise _NotLinear
    if not (tail := _from_rounding(view)) or len(users(codes)) > 1:
        raise _NotLinear
    if any(len(users(result)) > 1 for result in users(codes)[0].results if decoding(result)):
        raise _NotLinear
    line, e = _line(tail[0].operands[0], view), Folder()
    if not line.high - line.low < 256:
        raise _NotLinear
    e[tail[0].result] = levels = np.arange(round(line.low), round(line.high) + 1, dtype=np.float32)
    for op in tail[1:]:
        e.run(op)
    bytes = e[view.yielded[0]]
    zeros = (unsigned(bytes, view.yielded[0].type.width) if is_unsigned else bytes) - levels
    if (zeros != zeros[0]).any():
        raise _NotLinear

    def level(*elements: ir.Value) -> ir.Value:
        return clone_body(view.block, [*elements, view.arguments[-1]])[tail[0].result]

    output = empty_like(codes, tail[0].result.type)
    return pointwise(list(zip(view.inputs, view.maps)), output, level), int(zeros[0])


def _sum(
    terms: Sequence[_Term],
    elements: Sequence[ir.Value],
    factors: Sequence[ir.Value],
    total: ir.Value,
) -> ir.Value:
    for term, element, factor in zip(terms, elements, factors):
        if isinstance(element.type, ir.IntegerType):
            element = (arith.uitofp if term.is_unsigned else arith.sitofp)(total.type, element)
        product = arith.mulf(converted(element, total.type), factor, fastmath=_MAY_FUSE)
        total = arith.addf(product, total, fastmath=_MAY_FUSE)
    return total


def _clamped(x: ir.Value, line: _Line) -> ir.Value:
    for number, predicate in ((line.low, _Predicate.OGT), (line.high, _Predicate.OLT)):
        bound = build.constant(number, x.type)
        x = arith.select(arith.cmpf(predicate, x, bound), x, bound)
    return x


def _line(scalar: ir.Value, view: Generic, is_unsigned: bool = False) -> _Line:
    if (number := constant_value(scalar)) is not None and not is_unsigned:
        return _Line([], np.array(float(number)))
    if scalar in view.arguments:
        return _line_of_input(view, view.arguments.index(scalar), is_unsigned)
    name, operands = definition_of(scalar)
    if is_unsigned or getattr(scalar.type, "width", 0) < 32:
        raise _NotLinear
    if name in _WIDENING:
        return _line(operands[0], view, name in ("arith.uitofp", "arith.extui"))
    if name == "arith.select":
        return _selected(view, *operands)
    if len(operands) != 2 or name is None or not name.startswith("arith."):
        raise _NotLinear
    left, right = (_line(operand, view) for operand in operands)
    match name.removeprefix("arith."):
        case "addf" | "addi":
            return left.plus(right)
        case "subf" | "subi":
            return left.plus(right.times(np.array(-1.0)))
        case "mulf":
            return right.times(left.constant) if right.terms else left.times(right.constant)
        case "divf":
            return left.times(1 / right.constant)
        case "maximumf" | "minimumf":
            return left.clamped(right, name == "arith.maximumf")
    raise _NotLinear


def _selected(view: Generic, condition: ir.Value, chosen: ir.Value, other: ir.Value) -> _Line:
    """A clamp, whichever way round its comparison is."""
    test = producer(condition, "arith.cmpf")
    if test is None or set(test.operands) != {chosen, other}:
        raise _NotLinear
    order = _Predicate(test.attributes["predicate"].value).name[1:]
    if order not in ("GT", "GE", "LT", "LE"):
        raise _NotLinear
    takes_larger = order.startswith("G") == (test.operands[0] == chosen)
    x, bound = (other, chosen) if constant_value(other) is None else (chosen, other)
    return _line(x, view).clamped(_line(bound, view), takes_larger)


def _line_of_input(view: Generic, number: int, is_unsigned: bool) -> _Line:
    value, access, type = view.operands[number], view.accesses[number], view.arguments[number].type
    if access is None or not isinstance(value.type, ir.ShapedType) or 0 in value.type.shape:
        raise _NotLinear
    if producer(value, "arith.constant"):
        array = constant_along_loops(constant_of(value), access, view.loop_count)
        return _Line([], (unsigned(array, type.width) if is_unsigned else array).astype(np.float64))
    source = Generic.defining(value)
    if source and is_pointwise(source) and not is_unsigned and "cf.assert" not in source.names:
        is_alike = source.loop_count == view.loop_count and reads_in_place(view, number)
        if is_alike and (len(users(value)) == 1 or decoding(value)):
            with suppress(_NotLinear):
                return _line(source.yielded[0], source)
    return _Line([_Term((value, access), np.array(1.0), is_unsigned)], np.array(0.0))
