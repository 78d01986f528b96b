"""Fold a scale for each output channel into the constant weights of the product before it."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import arith

from flowir.analysis.contractions import is_sum_of_products
from flowir.interpreter import Array
from flowir.ir import Pass, erase, users, walk
from flowir.ir.generics import Generic, uniform_value
from flowir.ir.tensor_ops import empty_like, filled, pointwise, whole
from flowir.passes.input.fold.constants import repeated_constant, tensor_constant
from flowir.passes.input.fold.evaluate import Folder, NotConstant, constant_along_loops, constant_of
from flowir.passes.input.idioms.matching import copy_that_defines, is_pointwise, reads_in_place


@dataclass(frozen=True)
class FoldBatchNorm(Pass, flag="input-fold-batch-norm", needs="generics"):
    """Turn a convolution or matrix product and the batch norm after it into a product and a bias.

    Any chain of elementwise ops that scales and shifts by constants along the weights' own
    dimensions counts. It applies to f32 and f64, and only if every new constant is finite.
    """

    def run(self, op: ir.Operation) -> None:
        ops = walk(op, "linalg.generic")
        short = [Generic(each) for each in ops if len(each.regions[0].blocks[0].operations) == 3]
        for product in [each for each in short if is_sum_of_products(each, casts=())]:
            with suppress(NotConstant), np.errstate(all="ignore"):
                _fold(Generic(product.op))


@dataclass(frozen=True)
class _Line:
    """`scale * sum + shift`, in f64. The arrays have an axis for each dimension of the sum."""

    scale: Array
    shift: Array


def _fold(product: Generic) -> None:
    result = product.op.result
    element, rank = result.type.element_type, result.type.rank
    number = next((n for n in (1, 0) if _is_private_constant(product.inputs[n])), None)
    if number is None or not isinstance(element, ir.F32Type | ir.F64Type):
        raise NotConstant
    weight_loops, output_loops = product.accesses[number], product.accesses[2]
    if weight_loops is None or output_loops is None or None in weight_loops + output_loops:
        raise NotConstant
    if len(set(weight_loops)) < len(weight_loops) or len(set(output_loops)) < rank:
        raise NotConstant
    channels = {axis for axis, loop in enumerate(output_loops) if loop in weight_loops}

    line = _Line(np.ones([1] * rank), _starting_value(product.inits[0]).astype(np.float64))
    chain: list[Generic] = []
    with suppress(NotConstant):
        while True:
            step = _only_pointwise_user(result)
            line = _through(step, result, line, channels)
            chain.append(step)
            result = step.op.result
    if np.all(line.scale == 1):
        raise NotConstant

    weights = constant_of(product.inputs[number])
    scale = constant_along_loops(line.scale, output_loops, product.loop_count)
    # Drops unit axes only.
    scale = np.einsum(scale, list(range(product.loop_count)), list(weight_loops))
    scaled = np.multiply(weights, scale, out=np.empty(weights.shape, weights.dtype))
    shift = line.shift.astype(weights.dtype)
    if not (np.isfinite(scaled).all() and np.isfinite(shift).all()):
        raise NotConstant

    with ir.InsertionPoint(product.op), product.op.location:
        product.op.operands[number] = tensor_constant(scaled, element)
        if uniform_value(product.inits[0]) != 0:
            product.op.operands[2] = filled(empty_like(product.inits[0]), 0)
    last = chain[-1]
    with ir.InsertionPoint(last.op), last.op.location:
        operands = [whole(product.op.result), repeated_constant(shift, element)]
        result.replace_all_uses_with(pointwise(operands, last.inits[0], arith.addf))
    for step in reversed(chain):
        erase(step.op)


def _is_private_constant(value: ir.Value) -> bool:
    """Scaling a weight that has other readers would store it twice."""
    with suppress(NotConstant):
        return constant_of(value).size > 0 and len(list(value.uses)) == 1
    return False


def _starting_value(init: ir.Value) -> Array:
    """What a sum starts from, if that is a constant or a broadcast of one."""
    if (number := uniform_value(init)) is not None:
        return np.full([1] * init.type.rank, number)
    source = copy_that_defines(init)
    if source is None or source.yielded != source.arguments[:1]:
        return constant_of(init)
    return constant_along_loops(
        constant_of(source.operands[0]), source.accesses[0], source.loop_count
    )


def _only_pointwise_user(value: ir.Value) -> Generic:
    readers = users(value)
    if len(readers) != 1 or readers[0].name != "linalg.generic":
        raise NotConstant
    step = Generic(readers[0])
    if not is_pointwise(step) or step.op.result.type != value.type or value in step.inits:
        raise NotConstant
    return step


def _through(step: Generic, source: ir.Value, line: _Line, channels: set[int]) -> _Line:
    """The line that the body of `step` makes of `line`."""
    lines: dict[ir.Value, _Line] = {}
    arrays = Folder()
    for number, (operand, argument) in enumerate(zip(step.inputs, step.arguments, strict=False)):
        if operand == source and reads_in_place(step, number):
            lines[argument] = line
        else:
            array = constant_along_loops(
                constant_of(operand), step.accesses[number], step.loop_count
            )
            if any(size > 1 and axis not in channels for axis, size in enumerate(array.shape)):
                raise NotConstant
            arrays[argument] = array

    for op in step.body:
        varying = [operand in lines for operand in op.operands]
        if not any(varying):
            arrays.run(op)
        elif varying in ([True, False], [False, True]):
            side = varying.index(True)
            other = arrays[op.operands[1 - side]].astype(np.float64)
            lines[op.result] = _apply(op.name, lines[op.operands[side]], other, side == 0)
        else:
            raise NotConstant
    if step.yielded[0] not in lines:
        raise NotConstant
    return lines[step.yielded[0]]


def _apply(name: str, line: _Line, other: Array, line_is_left: bool) -> _Line:
    match name, line_is_left:
        case "arith.addf", _:
            return _Line(line.scale, line.shift + other)
        case "arith.subf", True:
            return _Line(line.scale, line.shift - other)
        case "arith.subf", False:
            return _Line(-line.scale, other - line.shift)
        case "arith.mulf", _:
            return _Line(line.scale * other, line.shift * other)
        case "arith.divf", True:
            return _Line(line.scale / other, line.shift / other)
    raise NotConstant
