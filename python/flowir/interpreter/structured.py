"""`linalg.generic` and the named ops.

The loops that each result has run all at once, as axes. The others go step by step, in order,
unless the body only accumulates by an op whose order does not matter.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects import linalg

from flowir.interpreter.affine import affine_value, along_loops, is_inside, is_plain
from flowir.interpreter.elements import dtype_of, signed, wrapped
from flowir.interpreter.evaluator import Array, Evaluator, rule
from flowir.ir import defining_op
from flowir.ir.generics import Generic

_MOST_POINTS = 1 << 24
_IN_ANY_ORDER = {
    f"arith.{name}"
    for name in "addf mulf maximumf minimumf maxnumf minnumf addi muli maxsi minsi maxui minui "
    "andi ori xori".split()
}
_PRODUCTS = {("arith.addf", "arith.mulf"), ("arith.addi", "arith.muli")}
_OTHER_OPS = ("index", "yield", "softmax", "pack", "unpack")
_CLASSES = [item for item in vars(linalg).values() if isinstance(item, type)]
_NAMED_OPS = [
    name
    for name in (vars(item).get("OPERATION_NAME", "") for item in _CLASSES)
    if name.startswith("linalg.") and name[7:] not in _OTHER_OPS and "winograd" not in name
]


class _Sum(NamedTuple):
    """A result that is only `combine(total, term)`. `product` gives the term, if it is one."""

    combine: ir.Operation
    total: ir.Value
    term: ir.Value
    product: ir.Operation | None


def _sums(op: ir.Operation) -> list[_Sum] | None:
    def is_used_once(value: ir.Value) -> bool:
        return len(list(value.uses)) == 1

    generic, sums = Generic(op), []
    for total, value in zip(generic.arguments[generic.input_count :], generic.yielded):
        combine = defining_op(value)
        if combine is None or combine.name not in _IN_ANY_ORDER or total not in combine.operands:
            return None
        if not (is_used_once(total) and is_used_once(value)):
            return None
        (term,) = (operand for operand in combine.operands if operand != total)
        source = defining_op(term)
        is_product = (
            source is not None and (combine.name, source.name) in _PRODUCTS and is_used_once(term)
        )
        sums.append(_Sum(combine, total, term, source if is_product else None))
    return sums or None


def is_quick_sum(generic: Generic, sizes: Sequence[int]) -> bool:
    """Whether it only adds up terms, few enough to take at once, with the same bits on any machine.

    A sum of products goes to BLAS, whose order depends on the CPU.
    """
    sums = _sums(generic.op) or []
    if any(each.product or isinstance(each.term.type, ir.F16Type | ir.BF16Type) for each in sums):
        return False
    adds = {each.combine.name for each in sums} in ({"arith.addf"}, {"arith.addi"})
    return adds and math.prod(sizes) <= _MOST_POINTS


def _loop_sizes(e: Evaluator, generic: Generic) -> list[int]:
    sizes: dict[int, int] = {}
    for loops, operand in zip(generic.loops, generic.operands, strict=True):
        for loop, size in zip(loops, e.shape(operand), strict=True):
            if loop is not None and sizes.setdefault(loop, size) != size:
                e.check(False, generic.op, f"operands disagree on the size of loop {loop}")
    return [sizes[loop] for loop in range(generic.loop_count)]


def _axis(loop: int, sizes: Sequence[int]) -> Array:
    return np.arange(sizes[loop]).reshape([-1 if n == loop else 1 for n in range(len(sizes))])


def _places(e: Evaluator, generic: Generic, number: int, sizes: Sequence[int]) -> list[Array]:
    """For each dimension of an operand, the index that each point of the loops reads."""
    grid = [_axis(loop, sizes) for loop in range(len(sizes))]
    origin = np.zeros((1,) * len(sizes), np.int64)
    places = [origin + affine_value(expr, grid) for expr in generic.subscripts[number]]
    for place, size in zip(places, e.shape(generic.operands[number]), strict=True):
        e.check(is_inside([place], [size]), generic.op, f"operand {number} is too small")
    return places


def _spread(e: Evaluator, generic: Generic, number: int, sizes: Sequence[int]) -> Array:
    """An operand with an axis for each loop. One that the body does not read is never looked at."""
    if not generic.reads(number):
        return np.zeros((1,) * len(sizes))
    array, access = e[generic.operands[number]], generic.accesses[number]
    if access is not None and is_plain(access) and array.size:
        return along_loops(array, access, len(sizes))
    return np.asarray(array[tuple(_places(e, generic, number, sizes))])


def _at(array: Array, point: tuple[slice, ...]) -> Array:
    slices = tuple(at if n > 1 else slice(None) for at, n in zip(point, array.shape))
    return array[slices] if slices else array


@contextmanager
def _looping(e: Evaluator, sizes: Sequence[int], point: tuple[slice, ...] = ()) -> Iterator[None]:
    before, e.loop_index = e.loop_index, lambda loop: _at(_axis(loop, sizes), point)
    try:
        yield
    finally:
        e.loop_index = before


@rule("linalg.index")
def _index(e: Evaluator, op: ir.Operation) -> Array:
    e.check(e.loop_index is not None, op, "linalg.index is outside a structured op")
    assert e.loop_index is not None
    return e.loop_index(op.attributes["dim"].value)


@rule(*_NAMED_OPS)
def _structured(e: Evaluator, op: ir.Operation) -> list[Array]:
    generic = e.view(Generic, op)
    sizes, outputs = _loop_sizes(e, generic), generic.maps[generic.input_count :]
    if 0 in sizes:
        return e.all(generic.inits)
    if not all(output.is_permutation for output in outputs):
        return _reduce(e, generic, sizes)
    arguments = [_spread(e, generic, number, sizes) for number in range(len(generic.operands))]
    with _looping(e, sizes):
        values = e.call(op.regions[0], arguments)
    pairs = zip(values, generic.loops[generic.input_count :], strict=True)
    return [np.broadcast_to(value, sizes).transpose(loops) for value, loops in pairs]  # type: ignore[arg-type]


def _reduce(e: Evaluator, generic: Generic, sizes: list[int]) -> list[Array]:
    inits = range(generic.input_count, len(generic.operands))
    loops, sums = range(len(sizes)), e.view(_sums, generic.op)
    stepped = [loop for loop in loops if any(loop not in generic.loops[n] for n in inits)]
    summed: list[int] = []
    while sums and stepped and all(stepped[-1] not in generic.loops_read(n) for n in inits):
        points = math.prod(sizes[loop] for loop in loops if loop not in stepped[:-1])
        if points > _MOST_POINTS and not all(each.product for each in sums):
            break
        summed.insert(0, stepped.pop())
    inputs = [_spread(e, generic, number, sizes) for number in range(generic.input_count)]
    results = [np.array(init) for init in e.all(generic.inits)]
    places = [_places(e, generic, number, sizes) for number in inits]
    for position in np.ndindex(*(sizes[loop] for loop in stepped)):
        steps = {loop: slice(at, at + 1) for loop, at in zip(stepped, position, strict=True)}
        point = tuple(steps.get(loop, slice(None)) for loop in loops)
        keys = [tuple(_at(place, point) for place in each) for each in places]
        arguments = [_at(array, point) for array in inputs]
        arguments += [result[key] for result, key in zip(results, keys, strict=True)]
        with _looping(e, sizes, point):
            if sums and summed:
                values = _accumulate(e, generic, sums, arguments, {n: sizes[n] for n in summed})
            else:
                values = e.call(generic.op.regions[0], arguments)
        for result, key, value in zip(results, keys, values, strict=True):
            result[key] = value if key else value.reshape(())
    return results


def _accumulate(
    e: Evaluator, generic: Generic, sums: list[_Sum], arguments: list[Array], summed: dict[int, int]
) -> list[Array]:
    """The next totals, after all steps of the loops `summed`."""

    def spanning(value: ir.Value) -> Array:
        shape = [summed.get(loop, 1) for loop in range(generic.loop_count)]
        return np.broadcast_to(e[value], np.broadcast_shapes(e[value].shape, shape))

    skipped = {op for each in sums for op in (each.combine, each.product)}
    with e.scope(generic.arguments, arguments):
        for op in generic.body:
            if op not in skipped:
                e.run(op)
        totals = []
        for each in sums:
            if each.product is None:
                part = _pairwise(e, each, spanning(each.term), list(summed))
            else:
                left, right = map(spanning, each.product.operands)
                part = _contract(left, right, list(summed), each.term)
            totals.append(_combine(e, each, e[each.total], part))
    return totals


def _combine(e: Evaluator, each: _Sum, total: Array, term: Array) -> Array:
    with e.scope((each.total, each.term), (total, term)):
        e.run(each.combine)
        return e[each.combine.result]


def _pairwise(e: Evaluator, each: _Sum, terms: Array, axes: list[int]) -> Array:
    for axis in axes:
        terms = np.moveaxis(terms, axis, 0)
        while half := len(terms) // 2:
            pairs = _combine(e, each, terms[:half], terms[half : 2 * half])
            terms = np.concatenate([pairs, terms[-1:]]) if len(terms) % 2 else pairs
        terms = np.moveaxis(terms, 0, axis)
    return terms


def _contract(left: Array, right: Array, axes: list[int], like: ir.Value) -> Array:
    """The sum of `left * right` along `axes`, in f64 or with integers that wrap around."""
    is_float = isinstance(like.type, ir.FloatType)
    operands: list[Any] = []
    for factor in (left, right):
        wide = np.float64 if is_float else object if factor.dtype == object else np.int64
        factor = (factor if is_float else signed(factor)).astype(wide)
        operands += [factor.squeeze(), [n for n, size in enumerate(factor.shape) if size != 1]]
    whole = np.broadcast_shapes(left.shape, right.shape)
    shape = [1 if n in axes else size for n, size in enumerate(whole)]
    with np.errstate(all="ignore"):
        kept = [n for n, size in enumerate(shape) if size != 1]
        total = np.reshape(np.einsum(*operands, kept, optimize=True), shape)
        return total.astype(dtype_of(like)) if is_float else wrapped(total, like)
