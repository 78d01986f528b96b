"""Compute at compile time what depends only on constants."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from mlir import ir
from mlir.dialects import arith

from flowir.ir import Pass, array_attribute, build, defining_op, has_uses, replace, walk
from flowir.passes.input.evaluate import FOLDABLE, Evaluator, compact, constant_of, scalar_op
from flowir.passes.input.generics import Generic, Operand, empty, is_tensor, loop_of, pointwise
from flowir.passes.input.numpy_ops import Array, NotConstant
from flowir.passes.input.slices import tensor_type

_COPY_BLOCK = 64


@dataclass(frozen=True)
class FoldConstants(Pass, flag="input-fold-constants"):
    """Fold ops on constants with NumPy, and move scalars and splats into the bodies that read them.

    A chain of transposes, reshapes and slices copies a weight at most once. A broadcast or a splat
    stays a generic that repeats a small constant. An op is left alone if NumPy might give other
    bits, or if it would fail.
    """

    small: int = field(
        default=2**16,
        metadata={"help": "most elements of a new constant that is larger than its sources"},
    )

    def run(self, op: ir.Operation) -> None:
        evaluator = Evaluator(self.small)
        folded: dict[ir.Operation, None] = {}
        for inner in _in_program_order(op):
            with suppress(NotConstant):
                _evaluate(inner, evaluator)
                for nested in walk(inner) if len(inner.regions) else ():
                    folded.pop(nested, None)
                folded[inner] = None
        # From the last, so that only the end of a chain is stored.
        for inner in reversed(folded):
            with ir.InsertionPoint(inner), inner.location:
                arrays = [evaluator.known.pop(result) for result in inner.results]
                pairs = zip(arrays, inner.results, strict=True)
                replace(inner, [_materialize(a, r.type) if has_uses(r) else None for a, r in pairs])
        for inner in walk(op, "linalg.generic"):
            with ir.InsertionPoint(inner), inner.location:
                _inline_uniform_inputs(Generic(inner))


def _in_program_order(root: ir.Operation) -> list[ir.Operation]:
    """The ops that may fold, each after the ops inside it."""
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name in FOLDABLE or op.name.startswith(("arith.", "math.")):
            found.append(op)
        return ir.WalkResult.ADVANCE

    root.walk(visit, ir.WalkOrder.POST_ORDER)
    return found


def _evaluate(op: ir.Operation, evaluator: Evaluator) -> None:
    if op.name in FOLDABLE:
        evaluator.evaluate(op)
    elif op.name != "arith.constant":
        evaluator.known.update(zip(op.results, scalar_op(op, evaluator.__getitem__), strict=True))
    elif is_tensor(op.result) and compact(array := constant_of(op.result)).size < array.size:
        evaluator.known[op.result] = array  # A splat becomes a fill, which takes no memory.
    else:
        raise NotConstant


def tensor_constant(array: Array, element: ir.Type) -> ir.Value:
    type = tensor_type(array.shape, element)
    return arith.ConstantOp(type, array_attribute(_contiguous(array), type)).result


def repeated_constant(array: Array, element: ir.Type) -> Operand:
    """An operand that reads like `array`, which has an axis for each loop, and has no repeats."""
    stored = compact(array)
    axes = tuple(axis for axis, size in enumerate(stored.shape) if size != 1)
    return tensor_constant(stored.reshape([stored.shape[axis] for axis in axes]), element), axes


def _contiguous(array: Array) -> Array:
    """NumPy's own copy of a transposed matrix misses the cache at every element."""
    if array.ndim != 2 or abs(array.strides[1]) <= abs(array.strides[0]):
        return np.asarray(array, order="C")
    result = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[1], _COPY_BLOCK):
        result[:, start : start + _COPY_BLOCK] = array[:, start : start + _COPY_BLOCK]
    return result


def _materialize(array: Array, type: ir.Type) -> ir.Value:
    if not isinstance(type, ir.RankedTensorType):
        return _scalar(array, type)
    stored, element = compact(array), type.element_type
    if stored.size == array.size or not array.size:
        return tensor_constant(array, element)
    source = repeated_constant(array, element)
    return pointwise([source], empty(type.shape, element), lambda value: value)


def _scalar(array: Array, type: ir.Type) -> ir.Value:
    if isinstance(type, ir.FloatType) and array != array:  # A Python float may change its bits.
        bits = build.constant(array.view(f"i{array.itemsize}").item(), _integer_like(type))
        return arith.bitcast(type, bits)
    return build.constant(array.item(), type)


def _integer_like(type: ir.Type) -> ir.Type:
    return ir.IntegerType.get_signless(type.width)


def _uniform_element(value: ir.Value) -> ir.Value | None:
    """A scalar that every element of `value` equals."""
    if not isinstance(value.type, ir.ShapedType):
        return value
    source, element = defining_op(value), value.type.element_type
    if source is None or getattr(element, "is_signless", True) is False:
        return None
    if source.name == "arith.constant" and compact(array := constant_of(value)).size == 1:
        return _scalar(compact(array).reshape(()), element)
    if source.name == "linalg.generic" and len(source.results) == 1:
        fill = Generic(source)
        if not fill.body and fill.overwrites(fill.input_count):
            return None if fill.yielded[0] in fill.arguments else fill.yielded[0]
    return None


def _inline_uniform_inputs(generic: Generic) -> None:
    if not len(generic.op.results):
        return
    dropped: set[int] = set()
    for number, value in enumerate(generic.inputs):
        # A product keeps both its operands, so that it is still recognized as one.
        if generic.reads(number) and not (generic.reductions and len(generic.maps[number].results)):
            if (scalar := _uniform_element(value)) is not None:
                generic.arguments[number].replace_all_uses_with(scalar)
        if not generic.reads(number) and _sizes_every_loop(generic, dropped | {number}):
            dropped.add(number)
    if dropped:
        kept = [number for number in range(generic.input_count) if number not in dropped]
        smaller = generic.with_inputs(
            [((generic.inputs[n], generic.maps[n]), generic.arguments[n]) for n in kept]
        )
        replace(generic.op, list(smaller.results))


def _sizes_every_loop(generic: Generic, without: set[int]) -> bool:
    maps = [map for number, map in enumerate(generic.maps) if number not in without]
    loops = {loop_of(expr) for map in maps for expr in map.results}
    return loops >= set(range(generic.loop_count))
