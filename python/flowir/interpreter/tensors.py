"""Constants, and the `tensor` ops. Moving elements gives a view, and a broadcast stays one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from flowir.errors import CompileError
from flowir.interpreter.affine import affine_value, is_inside
from flowir.interpreter.elements import compact, dtype_of, wrapped
from flowir.interpreter.evaluator import Array, Evaluator, rule
from flowir.ir import constant_array, error_at, has_uses
from flowir.ir.slices import Slice, groups_of, padding_of
from flowir.ir.values import is_tensor, with_values


def constant(op: ir.Operation) -> Array:
    """The array of an `arith.constant`."""
    attribute = op.attributes["value"]
    if isinstance(op.result.type, ir.FloatType):
        return np.asarray(attribute.value).astype(dtype_of(op.result))
    if not isinstance(op.result.type, ir.ShapedType):
        return wrapped(int(attribute.value), op.result)
    try:
        return constant_array(attribute)
    except (CompileError, ValueError) as error:
        raise error_at(op, str(error)) from None


@rule("arith.constant")
def _constant(e: Evaluator, op: ir.Operation) -> Array:
    return e.view(constant, op)


@rule("arith.select")
def _select(e: Evaluator, op: ir.Operation) -> Array:
    condition, a, b = e.all(op.operands)
    if is_tensor(op.result) and not is_tensor(op.operands[0]):
        return a if condition else b
    return np.where(condition, a, b)


@rule("affine.apply", "affine.min", "affine.max")
def _affine(e: Evaluator, op: ir.Operation) -> Array:
    formulas, operands = op.attributes["map"].value, e.all(op.operands)
    dims, symbols = operands[: formulas.n_dims], operands[formulas.n_dims :]
    values = np.broadcast_arrays(*(affine_value(x, dims, symbols) for x in formulas.results))
    return np.min(values, 0) if op.name == "affine.min" else np.max(values, 0)


def _new_shape(e: Evaluator, op: ir.Operation, sizes: Sequence[ir.Value]) -> list[int]:
    shape = e.numbers(with_values(op.result.type.shape, sizes))
    e.check(min(shape, default=0) >= 0, op, f"{op.name}: a size is negative")
    return shape


@rule("tensor.empty")
def _empty(e: Evaluator, op: ir.Operation) -> Array:
    return np.broadcast_to(np.zeros((), dtype_of(op.result)), _new_shape(e, op, op.operands))


@rule("tensor.splat")
def _splat(e: Evaluator, op: ir.Operation) -> Array:
    return np.broadcast_to(e[op.operands[0]], _new_shape(e, op, op.operands[1:]))


@rule("tensor.generate")
def _generate(e: Evaluator, op: ir.Operation) -> Array:
    shape = _new_shape(e, op, op.operands)
    (values,) = e.call(op.regions[0], np.indices(shape, sparse=True), np.bool_(0 not in shape))
    return np.broadcast_to(values, shape)


@rule("tensor.from_elements")
def _from_elements(e: Evaluator, op: ir.Operation) -> Array:
    return np.array(e.all(op.operands), dtype_of(op.result)).reshape(op.result.type.shape)


@rule("tensor.dim")
def _dim(e: Evaluator, op: ir.Operation) -> Array:
    shape, axis = np.array(e.shape(op.operands[0]), np.int64), e[op.operands[1]]
    e.check(is_inside([axis], [len(shape)]), op, "tensor.dim: there is no such dimension")
    return shape.take(axis, mode="clip")


@rule("tensor.rank")
def _rank(e: Evaluator, op: ir.Operation) -> Array:
    return np.asarray(e[op.operands[0]].ndim, np.int64)


@rule("tensor.cast", "tensor.collapse_shape", "tensor.expand_shape", "tensor.reshape")
def _reshape(e: Evaluator, op: ir.Operation) -> Array:
    source, declared = e[op.operands[0]], op.result.type.shape
    if op.name == "tensor.cast":
        shape = list(source.shape)
    elif op.name == "tensor.collapse_shape":
        shape = [math.prod(source.shape[axis] for axis in group) for group in groups_of(op)]
    elif op.name == "tensor.expand_shape":
        shape = e.numbers(with_values(op.opview.static_output_shape, op.opview.output_shape))
    else:
        shape = e[op.operands[1]].tolist()
    fits = all(size >= 0 and (n < 0 or n == size) for n, size in zip(declared, shape, strict=True))
    cause = f"{op.name}: a tensor of shape {source.shape} does not fit the result"
    e.check(fits and source.size == math.prod(shape), op, cause)
    if (stored := compact(source)).size == 1:
        return np.broadcast_to(stored.reshape(()), shape)
    return source.reshape(shape)


@rule("tensor.extract")
def _extract(e: Evaluator, op: ir.Operation) -> Array:
    source, *indices = e.all(op.operands)
    inside = is_inside(indices, source.shape)
    e.check(inside, op, "tensor.extract: an index is out of range")
    if not source.size:
        return np.zeros((), source.dtype)
    return source[tuple(np.where(inside, index, 0) for index in indices)]


@rule("tensor.insert")
def _insert(e: Evaluator, op: ir.Operation) -> Array:
    element, whole, *indices = e.all(op.operands)
    e.check(is_inside(indices, whole.shape), op, "tensor.insert: an index is out of range")
    result = whole.copy()
    result[tuple(indices)] = element
    return result


def _slices(e: Evaluator, op: ir.Operation) -> tuple[tuple[slice, ...], list[int]]:
    """Where the part lies in the whole, and the part's shape."""
    view, slices = e.view(Slice, op), []
    columns = map(e.numbers, (view.offsets, view.sizes, view.strides))
    for first, count, step, size in zip(*columns, e.shape(view.whole), strict=True):
        last = first + (count - 1) * step
        fits = count == 0 or (count > 0 and 0 <= first < size and 0 <= last < size)
        e.check(fits and (step != 0 or count < 2), op, f"{op.name}: the slice is out of range")
        stop = last + 1 if step >= 0 else last - 1 if last else None
        slices.append(slice(first, stop, step or 1) if count else slice(0))
    return tuple(slices), e.numbers(view.kept_sizes)


@rule("tensor.extract_slice")
def _extract_slice(e: Evaluator, op: ir.Operation) -> Array:
    whole = e[op.operands[0]]
    slices, shape = _slices(e, op)
    return np.reshape(whole[slices] if slices else whole, shape)


@rule("tensor.insert_slice")
def _insert_slice(e: Evaluator, op: ir.Operation) -> Array:
    part, whole = e.all(op.operands[:2])
    slices, shape = _slices(e, op)
    e.check(part.shape == tuple(shape), op, "tensor.insert_slice: the part has another shape")
    result = whole.copy()
    result[slices] = part.reshape(result[slices].shape)
    return result


@rule("tensor.concat")
def _concat(e: Evaluator, op: ir.Operation) -> Array:
    parts, axis = e.all(op.operands), op.attributes["dim"].value
    others = {part.shape[:axis] + part.shape[axis + 1 :] for part in parts}
    e.check(len(others) == 1, op, "tensor.concat: the operands have different shapes")
    return np.concatenate(parts, axis)


@rule("tensor.pad")
def _pad(e: Evaluator, op: ir.Operation) -> Array:
    source, region = e[op.operands[0]], op.regions[0]
    low, high = map(e.numbers, padding_of(op))
    e.check(min(low + high, default=0) >= 0, op, "tensor.pad: an amount is negative")
    shape = list(map(sum, zip(low, source.shape, high, strict=True)))
    inside = tuple(slice(at, at + size) for at, size in zip(low, source.shape, strict=True))
    is_padding: Any = True
    if any(map(has_uses, region.blocks[0].arguments)):
        is_padding = np.ones(shape, bool)
        is_padding[inside] = False
    (padding,) = e.call(region, np.indices(shape, sparse=True), is_padding)
    result = np.full(shape, padding, source.dtype)
    result[inside] = source
    return result
