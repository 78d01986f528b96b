"""Compute at compile time what depends only on constants."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from mlir import ir
from mlir.dialects import arith

from flowir.analysis.contractions import is_sum_of_products
from flowir.interpreter import Array
from flowir.interpreter.elements import compact
from flowir.ir import (
    Pass,
    array_attribute,
    build,
    clone,
    defining_op,
    erase,
    has_uses,
    producer,
    replace,
    walk,
)
from flowir.ir.generics import Generic
from flowir.ir.slices import tensor_type
from flowir.ir.tensor_ops import Operand, empty, pointwise
from flowir.ir.values import is_tensor
from flowir.passes.input.fold.evaluate import FOLDABLE, Folder, NotConstant, constant_of
from flowir.passes.input.idioms.matching import is_pointwise

_COPY_BLOCK = 64
_WIDENING = ("arith.extf", "arith.extsi", "arith.extui")


@dataclass(frozen=True)
class FoldConstants(Pass, flag="input-fold-constants", needs="generics"):
    """Fold ops on constants with NumPy: on whole tensors, and on scalars inside bodies.

    A chain of transposes, reshapes and slices copies a weight at most once. A broadcast or a splat
    stays a generic that repeats a small constant. An op is left alone if NumPy might give other
    bits, but for the order of a sum, or if it would fail. The transpose of a large weight that only
    products read goes into their maps, since a target lays such a weight out in its own way. No
    large constant grows in bytes: a narrow weight stays narrow, and its products convert it.
    """

    small: int = field(
        default=2**16,
        metadata={"help": "most elements of a new constant that is larger than its sources"},
    )

    def run(self, op: ir.Operation) -> None:
        for inner in walk(op, "linalg.generic"):
            _merge_into_products(inner, self.small)
        evaluator = Folder(self.small)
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
        # What is left of a weight's copies widens it. From the last, which the products read.
        for inner in reversed(walk(op, "linalg.generic")):
            _merge_into_products(inner, 0, _WIDENING)


def _weight_copy(op: ir.Operation | None, casts: Collection[str]) -> Generic | None:
    """`op`, if it transposes a constant or makes one of `casts`, alone or after others that do."""
    if op is None or op.name != "linalg.generic" or len(op.operands) != 2 or len(op.results) != 1:
        return None
    source = op.operands[0]
    if not is_tensor(source) or len(op.regions[0].blocks[0].operations) > 2:
        return None
    if not (producer(source, "arith.constant") or _weight_copy(defining_op(source), casts)):
        return None
    copy = Generic(op)
    if not is_pointwise(copy) or not copy.maps[0].is_permutation:
        return None
    if not copy.body:
        return copy if copy.moved == source else None
    (cast,) = copy.body
    is_cast = cast.name in casts and cast.operands[0] == copy.arguments[0]
    return copy if is_cast and copy.yielded[0] == cast.result else None


def _merge_into_products(op: ir.Operation, small: int, casts: Collection[str] = ()) -> None:
    copy = _weight_copy(op, casts)
    if copy is None or math.prod(copy.shapes[0]) <= small:
        return
    source = copy.inputs[0]
    places = [(use.owner.operation, use.operand_number) for use in op.result.uses]
    if all(
        user.name == "linalg.generic" and number < 2 and is_sum_of_products(Generic(user))
        for user, number in places
    ):
        for user, number in places:
            product = Generic(user)
            indices = [expr.compose(product.maps[number]) for expr in copy.maps[0].results]
            product.set_operand(number, source, indices)
            for cast in copy.body:
                argument = product.arguments[number]
                argument.set_type(source.type.element_type)
                with ir.InsertionPoint.at_block_begin(product.block):
                    wide = clone(cast, {copy.arguments[0]: argument})
                argument.replace_all_uses_except(wide.result, wide)
        erase(op)


def _in_program_order(root: ir.Operation) -> list[ir.Operation]:
    """The ops that may fold, each after the ops inside it."""
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name in FOLDABLE or op.name.startswith(("arith.", "math.")):
            found.append(op)
        return ir.WalkResult.ADVANCE

    root.walk(visit, ir.WalkOrder.POST_ORDER)
    return found


def _evaluate(op: ir.Operation, evaluator: Folder) -> None:
    if op.name != "arith.constant":
        evaluator.run(op)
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
        return scalar_constant(array, type)
    stored, element = compact(array), type.element_type
    if stored.size == array.size or not array.size:
        return tensor_constant(array, element)
    source = repeated_constant(array, element)
    return pointwise([source], empty(type.shape, element), lambda value: value)


def scalar_constant(array: Array, type: ir.Type) -> ir.Value:
    if isinstance(type, ir.FloatType) and array != array:  # A Python float may change its bits.
        integer = ir.IntegerType.get_signless(type.width)
        return arith.bitcast(type, build.constant(array.view(f"i{array.itemsize}").item(), integer))
    return build.constant(array.item(), type)
