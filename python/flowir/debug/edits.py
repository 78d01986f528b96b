"""The ways to make a program smaller. Each changes a module in place, and may leave it invalid."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from mlir import ir
from mlir.dialects import arith, func, tensor

from flowir.interpreter.elements import dtype_of
from flowir.ir import (
    array_attribute,
    build,
    constant_array,
    erase,
    erase_dead_ops,
    has_data,
    has_uses,
    replace,
    symbols,
    terminator,
    users,
    walk,
)
from flowir.ir.functions import callee_name, is_entry
from flowir.ir.queries import used_values
from flowir.ir.tensor_ops import generic, whole
from flowir.ir.values import is_tensor
from flowir.support.dtypes import is_number

Filler = Callable[[ir.Operation, ir.Value], ir.Value]
"""Gives a value to stand in for one of a function's."""

_SIZE_ATTRIBUTES = ("static_output_shape", "static_sizes")
_MOST_WHOLE = 4


class Inapplicable(Exception):
    """The edit has nothing to change, or cannot change it."""


def body_of(function: ir.Operation) -> ir.Block:
    return function.regions[0].blocks[0]


def open_functions(module: ir.Operation) -> list[ir.Operation]:
    """The entry functions whose signatures may change: they have one block and no caller."""
    called = set(map(callee_name, walk(module, "func.call")))
    entries = [op for name, op in symbols(module).items() if is_entry(op) and name not in called]
    return [function for function in entries if len(function.regions[0].blocks) == 1]


def statements(function: ir.Operation) -> list[ir.Operation]:
    """The ops that do a function's work. The others go when nothing needs them."""
    *ops, _ = (op.operation for op in body_of(function).operations)
    return [
        op
        for op in ops
        if op.name not in ("arith.constant", "tensor.empty")
        and (not len(op.results) or len(op.regions) or any(map(is_tensor, op.results)))
    ]


def _retype(function: ir.Operation) -> None:
    block = body_of(function)
    sides = [[v.type for v in side] for side in (block.arguments, terminator(block).operands)]
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*sides))


def _edit_notes(function: ir.Operation, key: str, edit: Callable[[list], list]) -> None:
    if key in function.attributes:
        function.attributes[key] = ir.ArrayAttr.get(edit(list(function.attributes[key])))


def return_values(function: ir.Operation, values: Sequence[ir.Value]) -> None:
    end = terminator(body_of(function))
    if list(values) != list(end.operands) and "res_attrs" in function.attributes:
        del function.attributes["res_attrs"]
    func.ReturnOp(list(values), ip=ir.InsertionPoint(end))
    erase(end)
    _retype(function)


def new_argument(function: ir.Operation, like: ir.Value) -> ir.Value:
    argument = body_of(function).add_argument(like.type, like.location)
    _edit_notes(function, "arg_attrs", lambda notes: [*notes, ir.DictAttr.get()])
    _retype(function)
    return argument


def drop_arguments(function: ir.Operation) -> None:
    """Drop the arguments that nothing uses."""
    block = body_of(function)
    kept = [has_uses(argument) for argument in block.arguments]
    for number in reversed(range(len(kept))):
        if not kept[number]:
            block.erase_argument(number)
    _edit_notes(function, "arg_attrs", lambda notes: [n for n, keep in zip(notes, kept) if keep])
    _retype(function)


def made_up(function: ir.Operation, like: ir.Value) -> ir.Value:
    """Small numbers. If they can, they depend on an argument, so that they are not folded away."""
    type = like.type
    if not (is_tensor(like) and type.has_static_shape and is_number(type.element_type)):
        if not is_number(type):
            raise Inapplicable
        return build.constant(1, type)
    most = _MOST_WHOLE if isinstance(type.element_type, ir.FloatType) else 1
    numbers = np.random.default_rng(0).integers(most > 1, most + 1, type.shape)
    constant = arith.constant(type, array_attribute(numbers.astype(dtype_of(like)), type))
    tensors = filter(is_tensor, body_of(function).arguments)
    source = next((x for x in tensors if is_number(x.type.element_type)), None)
    if source is None or 0 in source.type.shape:
        return constant

    def disguised(number: ir.Value) -> ir.Value:
        first = tensor.extract(source, [build.index(0)] * source.type.rank)
        rare = build.constant(127, first.type)
        if isinstance(first.type, ir.FloatType):
            is_rare = arith.cmpf(arith.CmpFPredicate.OEQ, first, rare)
        else:
            is_rare = arith.cmpi(arith.CmpIPredicate.eq, first, rare)
        return arith.select(is_rare, build.constant(0, number.type), number)

    return generic([], [whole(constant)], disguised)[0]


def cut(function: ir.Operation, part: slice, fill: Filler) -> None:
    """Remove some statements. What only they read is returned in their place."""
    ops, end = statements(function), terminator(body_of(function))
    removed = ops[part]
    staying = {result for op in ops if op not in removed for result in op.results}
    read = dict.fromkeys(value for op in removed for value in used_values(op) if value in staying)
    gone = {result for op in removed for result in op.results}
    return_values(function, [value for value in end.operands if value not in gone])
    for op in reversed(removed):
        with ir.InsertionPoint(op), op.location:
            replace(op, [fill(function, r) if _is_needed(r) else None for r in op.results])
    loose = [value for value in read if not has_uses(value)]
    return_values(function, [*terminator(body_of(function)).operands, *loose])


def _is_needed(value: ir.Value) -> bool:
    for user in users(value):
        if len(user.results) and not len(user.regions) and not any(map(is_tensor, user.results)):
            if not any(map(_is_needed, user.results)):
                erase(user)
    return has_uses(value)


def bypass(op: ir.Operation) -> None:
    """Replace an op by operands of its results' types."""
    values = [next((v for v in op.operands if v.type == r.type), None) for r in op.results]
    if op.name.endswith(("return", "yield", "condition", "br")) or "sym_name" in op.attributes:
        raise Inapplicable
    if any(value is None and has_uses(r) for value, r in zip(values, op.results, strict=True)):
        raise Inapplicable
    replace(op, values)


def static_sizes(module: ir.Operation) -> set[int]:
    shapes = [value.type.shape for value in _values(module) if is_tensor(value)]
    return {size for shape in shapes for size in shape if size > 1}


def _values(module: ir.Operation) -> list[ir.Value]:
    ops = walk(module)
    blocks = [block for op in ops for region in op.regions for block in region]
    return [*(r for op in ops for r in op.results), *(a for b in blocks for a in b.arguments)]


def resize(module: ir.Operation, smaller: Callable[[int], int]) -> None:
    """Change each static size of a tensor. Constants keep their first elements."""

    def resized(sizes: Sequence[int]) -> list[int]:
        return [smaller(size) if size > 1 else size for size in sizes]

    for value in filter(is_tensor, _values(module)):
        value.set_type(ir.RankedTensorType.get(resized(value.type.shape), value.type.element_type))
    for op in walk(module):
        for key in _SIZE_ATTRIBUTES:
            if key in op.attributes:
                op.attributes[key] = ir.DenseI64ArrayAttr.get(resized(list(op.attributes[key])))
        if op.name == "func.func" and len(op.regions[0].blocks) == 1:
            _retype(op)
    for op in weights(module):
        corner = tuple(map(slice, op.result.type.shape))
        reweigh(op, lambda array: array[corner])  # noqa: B023


def weights(module: ir.Operation) -> list[ir.Operation]:
    return [op for op in walk(module, "arith.constant") if has_data(op.attributes["value"])]


def reweigh(op: ir.Operation, change: Callable[[np.ndarray], np.ndarray]) -> None:
    array = change(constant_array(op.attributes["value"]))
    op.attributes["value"] = array_attribute(array, op.result.type)


def weight_count(module: ir.Operation) -> int:
    """The elements of tensors, with those of constants that are not all the same counted twice."""
    stored = [constant_array(op.attributes["value"]) for op in weights(module)]
    shapes = [value.type.shape for value in _values(module) if is_tensor(value)]
    elements = sum(math.prod(size for size in shape if size > 0) for shape in shapes)
    return elements + sum(array.size for array in stored if any(array.strides))


def tidy(module: ir.Operation) -> None:
    """Erase dead ops, and private functions that nothing calls."""
    erase_dead_ops(module)
    called = set(map(callee_name, walk(module, ("func.call", "flow.dispatch", "flow.launch"))))
    for name, op in symbols(module).items():
        if op.name in ("func.func", "flow.executable") and name not in called and not is_entry(op):
            erase(op)
