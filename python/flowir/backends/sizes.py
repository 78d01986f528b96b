"""Dynamic sizes inside a function, as polynomials in the words of its native call."""

import operator
from functools import reduce

from mlir import ir
from mlir.dialects import arith

from flowir.analysis.shapes import result_size
from flowir.ir import build, constant_value, defining_op
from flowir.ir.values import is_tensor
from flowir.symbolic.polynomial import Size, symbol, terms_of

_ARITHMETIC = {"arith.addi": operator.add, "arith.subi": operator.sub, "arith.muli": operator.mul}


class Unsupported(Exception):
    """A back end cannot take a function, for the reason given."""


class Sizes:
    """A native call's words are each tensor's address and dimensions, and each scalar's value."""

    def __init__(self, arguments: list[ir.Value], result_types: list[ir.Type]) -> None:
        self.arguments = arguments
        self.words = [0]
        """The first word of each argument, of each result, and of the workspace."""
        for type in [argument.type for argument in arguments] + result_types:
            self.words.append(self.words[-1] + 1 + getattr(type, "rank", 0))
        self._sources: dict[int, tuple[int, int | None]] = {}
        self._known: dict[tuple[ir.Value, int | None], Size] = {}
        for number, argument in enumerate(arguments):
            if isinstance(argument.type, ir.IndexType):
                self._define(self.words[number], number, None)
            for axis in range(argument.type.rank if is_tensor(argument) else 0):
                if argument.type.is_dynamic_dim(axis):
                    self._define(self.words[number] + 1 + axis, number, axis)

    def _define(self, word: int, number: int, axis: int | None) -> None:
        self._sources[word] = number, axis
        self._known[self.arguments[number], axis] = symbol(word)

    def shape(self, tensor: ir.Value) -> list[Size]:
        return [self.dim(tensor, axis) for axis in range(tensor.type.rank)]

    def dim(self, tensor: ir.Value, axis: int) -> Size:
        if not tensor.type.is_dynamic_dim(axis):
            return tensor.type.get_dim_size(axis)
        if (tensor, axis) not in self._known:
            size = result_size(tensor, axis, self.dim, self.index)
            if size is None:
                name = tensor.owner.name
                raise Unsupported(f"the shape of '{name}' does not follow from the arguments")
            self._known[tensor, axis] = size
        return self._known[tensor, axis]

    def index(self, value: build.Size) -> Size:
        """A scalar of type index."""
        if isinstance(value, int):
            return value
        if (value, None) in self._known:
            return self._known[value, None]
        if (number := constant_value(value)) is not None:
            return int(number)
        op = defining_op(value)
        if op is not None and op.name in _ARITHMETIC:
            size = _ARITHMETIC[op.name](*map(self.index, op.operands))
        elif op and op.name == "tensor.dim" and constant_value(op.operands[1]) is not None:
            size = self.dim(op.operands[0], int(self.index(op.operands[1])))  # type: ignore[arg-type]
        else:
            raise Unsupported("a size is not a sum of products of the arguments' sizes")
        self._known[value, None] = size
        return size

    def emit(self, size: Size, operands: list[ir.Value]) -> ir.Value:
        """Compute `size` where the function is called with `operands`."""

        def read(word: int) -> ir.Value:
            number, axis = self._sources[word]
            operand = operands[number]
            return operand if axis is None else build.index(build.dim(operand, axis))

        terms = []
        for words, factor in terms_of(size):
            scale = [] if factor == 1 and words else [build.index(factor)]
            terms.append(reduce(arith.muli, [*scale, *map(read, words)]))
        return reduce(arith.addi, terms)

    def affine_map(self, size: Size) -> ir.AffineMap:
        """`size` over the symbols of `mem.need`: the dynamic dimensions and index arguments."""
        symbols = {word: ir.AffineSymbolExpr.get(n) for n, word in enumerate(self._sources)}
        terms = [
            reduce(operator.mul, map(symbols.get, words), ir.AffineConstantExpr.get(factor))
            for words, factor in terms_of(size)
        ]
        return ir.AffineMap.get(0, len(symbols), [reduce(operator.add, terms)])
