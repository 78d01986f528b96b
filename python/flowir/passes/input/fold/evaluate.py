"""Tensor ops on NumPy arrays. Moving elements about gives a view, and a broadcast stays one."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from mlir import ir

from flowir.ir import constant_array, constant_value, producer, terminator
from flowir.ir.generics import Access, Generic
from flowir.ir.slices import RESHAPES, Slice, padding_of
from flowir.ir.values import is_tensor
from flowir.passes.input.fold import numpy_ops
from flowir.passes.input.fold.numpy_ops import Array, NotConstant
from flowir.support.dtypes import find_record


def compact(array: Array) -> Array:
    """`array` with length 1 along the axes that only repeat it."""
    return array[(*(slice(None, None if stride else 1) for stride in array.strides), ...)]


def along_loops(array: Array, access: Access | None, loop_count: int) -> Array:
    """A view of an operand with one axis for each loop, of length 1 where it does not vary."""
    loops = [loop for loop in access or () if loop is not None]
    if access is None or len(set(loops)) < len(loops) or not array.size:
        raise NotConstant
    array = compact(array)[(*(0 if loop is None else slice(None) for loop in access), ...)]
    array = array.transpose(np.argsort(loops))
    return array[(*(slice(None) if loop in loops else None for loop in range(loop_count)), ...)]


def constant_of(value: ir.Value) -> Array:
    """The array of an `arith.constant`."""
    if (op := producer(value, "arith.constant")) is None:
        raise NotConstant
    if is_tensor(value):
        return constant_array(op.attributes["value"])
    record, number = find_record(value.type), constant_value(value)
    if record is None or number is None:
        raise NotConstant
    return np.asarray(number).astype(record.dtype)


class Evaluator:
    """Finds the values of ops whose operands are known."""

    def __init__(self, small: int) -> None:
        self.small = small
        self.known: dict[ir.Value, Array] = {}

    def __getitem__(self, value: ir.Value) -> Array:
        return self.known[value] if value in self.known else constant_of(value)

    def evaluate(self, op: ir.Operation) -> None:
        """Add the results of `op` to what is known, or raise `NotConstant`."""
        if not all(r.type.has_static_shape for r in op.results if is_tensor(r)):
            raise NotConstant
        arrays = _RULES[op.name](self, op) if op.name in _RULES else scalar_op(op, self.__getitem__)
        self.known.update(zip(op.results, arrays, strict=True))

    def _afford(self, count: int, sources: Sequence[Array]) -> None:
        """A new array may be small, or as large as the data it comes from."""
        if count > max(self.small, sum(compact(source).size for source in sources)):
            raise NotConstant

    def _generic(self, op: ir.Operation) -> list[Array]:
        generic = Generic(op)
        read = {n: self[value] for n, value in enumerate(generic.operands) if generic.reads(n)}
        sources, count = list(read.values()), generic.loop_count
        sizes, outputs = generic.static_sizes(), generic.maps[generic.input_count :]
        if not len(op.results) or sizes is None or 0 in sizes:
            raise NotConstant
        if not all(output.is_permutation for output in outputs):
            raise NotConstant
        body = generic.body
        sources += [self[inner.operands[0]] for inner in body if inner.name == "tensor.extract"]
        values = {
            generic.arguments[number]: along_loops(source, generic.accesses[number], count)
            for number, source in read.items()
        }
        for inner in body:
            if inner.name == "linalg.index":
                loop = inner.attributes["dim"].value
                self._afford(sizes[loop], sources)
                values[inner.result] = along_loops(np.arange(sizes[loop]), (loop,), count)
        self._afford(math.prod(np.broadcast_shapes(*(a.shape for a in values.values()))), sources)

        def lookup(value: ir.Value) -> Array:
            return values[value] if value in values else self[value]

        for inner in body:
            if inner.name != "linalg.index":
                values.update(zip(inner.results, scalar_op(inner, lookup), strict=True))
        return [
            np.broadcast_to(self._shrunk(lookup(value)), sizes).transpose(
                [expr.position for expr in output.results]
            )
            for value, output in zip(generic.yielded, outputs, strict=True)
        ]

    def _shrunk(self, array: Array) -> Array:
        """One element, if a small array has the same bits everywhere."""
        if array.size > self.small:
            return array
        bits = array.view(f"u{array.itemsize}")
        return np.asarray(array.flat[0]) if np.all(bits == bits.flat[0]) else array

    def _reshape(self, op: ir.Operation) -> list[Array]:
        source, shape = self[op.operands[0]], op.result.type.shape
        stored = compact(source)
        if source.size != math.prod(shape):
            raise NotConstant
        if stored.size == 1:
            return [np.broadcast_to(stored.reshape(()), shape)]
        # Adding or dropping unit dimensions never copies.
        if [size for size in source.shape if size != 1] != [size for size in shape if size != 1]:
            self._afford(source.size, [source])
        return [source.reshape(shape)]

    def _extract_slice(self, op: ir.Operation) -> list[Array]:
        part = self[op.operands[0]][_static_slices(op)]
        return [part.reshape(op.result.type.shape)]

    def _insert_slice(self, op: ir.Operation) -> list[Array]:
        part, whole = self[op.operands[0]], self[op.operands[1]]
        self._afford(whole.size, [part, whole])
        result, slices = whole.copy(), _static_slices(op)
        result[slices] = part.reshape(result[slices].shape)
        return [result]

    def _concat(self, op: ir.Operation) -> list[Array]:
        parts = [self[operand] for operand in op.operands]
        self._afford(sum(part.size for part in parts), parts)
        return [np.concatenate(parts, op.attributes["dim"].value)]

    def _pad(self, op: ir.Operation) -> list[Array]:
        source, shape = self[op.operands[0]], op.result.type.shape
        value = self[terminator(op.regions[0].blocks[0]).operands[0]]
        low, high = padding_of(op)
        if not all(isinstance(amount, int) and amount >= 0 for amount in low + high):
            raise NotConstant
        self._afford(math.prod(shape) // 2, [source])
        result = np.full(shape, value, source.dtype)
        inside = [slice(at, at + size) for at, size in zip(low, source.shape, strict=True)]
        result[tuple(inside)] = source
        return [result]


def scalar_op(op: ir.Operation, lookup: Callable[[ir.Value], Array]) -> list[Array]:
    """The results of a scalar op at many points at once. An op that would fail is left to fail."""
    if op.name == "arith.constant":
        return [constant_of(op.result)]
    operands = [lookup(operand) for operand in op.operands]
    if op.name == "cf.assert" and np.all(operands[0]):
        return []
    if op.name == "tensor.extract":
        source, *indices = operands
        if not all(np.all((i >= 0) & (i < n)) for i, n in zip(indices, source.shape, strict=True)):
            raise NotConstant
        return [np.asarray(source[tuple(indices)])]
    return [numpy_ops.evaluate(op, operands)]


def _static_slices(op: ir.Operation) -> tuple[slice, ...]:
    view = Slice(op)
    columns = list(zip(view.offsets, view.sizes, view.strides, view.whole.type.shape, strict=True))
    if not all(isinstance(number, int) for column in columns for number in column):
        raise NotConstant
    if not all(
        n > 0 and step > 0 and 0 <= at < whole - (n - 1) * step for at, n, step, whole in columns
    ):
        raise NotConstant
    return tuple(slice(at, at + (n - 1) * step + 1, step) for at, n, step, _ in columns)


_RULES: dict[str, Callable[[Evaluator, ir.Operation], list[Array]]] = {
    "linalg.generic": Evaluator._generic,
    **dict.fromkeys(RESHAPES, Evaluator._reshape),
    "tensor.extract_slice": Evaluator._extract_slice,
    "tensor.insert_slice": Evaluator._insert_slice,
    "tensor.concat": Evaluator._concat,
    "tensor.pad": Evaluator._pad,
}
FOLDABLE = (*_RULES, "tensor.extract")
