"""Let generics read scalars and constants directly, in place of broadcasts of them."""

from dataclasses import dataclass

from mlir import ir

from flowir.interpreter.elements import compact
from flowir.ir import Pass, producer, replace, walk
from flowir.ir.generics import Generic, loop_of
from flowir.ir.tensor_ops import with_inputs
from flowir.passes.input.fold.constants import scalar_constant
from flowir.passes.input.fold.evaluate import constant_of
from flowir.passes.input.idioms.matching import copy_that_defines

_Input = tuple[ir.Value, ir.AffineMap]


@dataclass(frozen=True)
class InlineInputs(Pass, flag="input-inline-inputs", needs="generics"):
    """Move scalars, splats and broadcasts of constants into the generics that read them.

    An input that is no longer read is dropped, unless a loop takes its size from it.
    """

    def run(self, op: ir.Operation) -> None:
        for inner in walk(op, "linalg.generic"):
            if len(inner.results):
                with ir.InsertionPoint(inner), inner.location:
                    _inline_inputs(Generic(inner))


def _inline_inputs(generic: Generic) -> None:
    original = dict(enumerate(zip(generic.operands, generic.maps, strict=True)))
    operands = dict(original)
    for number, value in enumerate(generic.inputs):
        # A product keeps both its operands, so that it is still recognized as one.
        if generic.reads(number) and not (generic.reductions and len(generic.maps[number].results)):
            if (scalar := _uniform_element(value)) is not None:
                generic.arguments[number].replace_all_uses_with(scalar)
        changed = {n: operand for n, operand in operands.items() if n != number}
        if generic.reads(number):
            if (source := _before_broadcast(*operands[number])) is None:
                continue
            changed[number] = source
        sized = {loop_of(expr) for _, map in changed.values() for expr in map.results}
        if sized >= set(range(generic.loop_count)):
            operands = changed
    if operands != original:
        kept = [number for number in range(generic.input_count) if number in operands]
        smaller = with_inputs(generic, [(operands[n], generic.arguments[n]) for n in kept])
        replace(generic.op, list(smaller.results))


def _uniform_element(value: ir.Value) -> ir.Value | None:
    """A scalar that every element of `value` equals."""
    if not isinstance(value.type, ir.ShapedType):
        return value
    element = value.type.element_type
    if isinstance(element, ir.IntegerType) and not element.is_signless:
        return None
    if producer(value, "arith.constant") and (stored := compact(constant_of(value))).size == 1:
        return scalar_constant(stored.reshape(()), element)
    fill = copy_that_defines(value)
    return None if fill is None or fill.yielded[0] in fill.arguments else fill.yielded[0]


def _before_broadcast(value: ir.Value, reading: ir.AffineMap) -> _Input | None:
    """The constant that `value` repeats, and how to read it."""
    copy = copy_that_defines(value)
    if copy is None or copy.input_count != 1 or copy.yielded != copy.arguments[:1]:
        return None
    if not producer(copy.inputs[0], "arith.constant") or copy.accesses[0] is None:
        return None
    indices = [expr.compose(reading) for expr in copy.maps[0].results]
    return copy.inputs[0], ir.AffineMap.get(reading.n_dims, 0, indices)
