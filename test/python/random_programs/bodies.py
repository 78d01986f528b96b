"""Random `linalg.generic` ops. A scalar in a body is an array with one axis for each loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowir.support.dtypes import numpy_dtype
from random_programs.program import FLOATS, INTEGERS, Program, Tensor, held, literal, require, typed

Index = int | None | tuple[str, Callable[..., Any]]
"""A loop, the constant 0, or an affine expression as text and as a function of the loops."""


@dataclass(frozen=True)
class Scalar:
    name: str
    element: str
    array: np.ndarray


def _unsigned(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: function(a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}"))


BOOLEAN_OPS = {"andi": np.bitwise_and, "ori": np.bitwise_or, "xori": np.bitwise_xor}
INTEGER_OPS = {
    **{"addi": np.add, "subi": np.subtract, "muli": np.multiply},
    **{"maxsi": np.maximum, "minsi": np.minimum, **BOOLEAN_OPS},
    **{"maxui": _unsigned(np.maximum), "minui": _unsigned(np.minimum)},
}
FLOAT_OPS = {
    **{"addf": np.add, "subf": np.subtract, "mulf": np.multiply},
    **{"maximumf": np.maximum, "minimumf": np.minimum, "maxnumf": np.fmax, "minnumf": np.fmin},
}
_BY_A_CONSTANT = {
    **{"divui": _unsigned(np.floor_divide), "remui": _unsigned(np.remainder), "remsi": np.fmod},
    **{"shrui": _unsigned(np.right_shift), "shrsi": np.right_shift, "shli": np.left_shift},
}
_FLOAT_UNARY = {"arith.negf": np.negative, "math.absf": np.abs, "math.floor": np.floor}
_ORDERS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}


def binary_ops(element: str) -> dict[str, Any]:
    return FLOAT_OPS if element in FLOATS else BOOLEAN_OPS if element == "i1" else INTEGER_OPS


def comparisons(element: str) -> dict[str, Callable[..., Any]]:
    """Each ordering comparison of a type, as op text and as a function."""
    if element == "i1":
        return {f"cmpi u{name}": order for name, order in _ORDERS.items()}
    if element not in FLOATS:
        signed = {f"cmpi s{name}": order for name, order in _ORDERS.items()}
        return signed | {f"cmpi u{name}": _unsigned(order) for name, order in _ORDERS.items()}

    def or_unordered(order: Callable[..., Any]) -> Callable[..., Any]:
        return lambda a, b: order(a, b) | np.isnan(a) | np.isnan(b)

    ordered = {f"cmpf o{name}": order for name, order in _ORDERS.items()}
    return ordered | {f"cmpf u{name}": or_unordered(order) for name, order in _ORDERS.items()}


class Body:
    """A generic under construction, whose loops have the given sizes."""

    def __init__(self, program: Program, loops: Sequence[int]) -> None:
        require(np.prod(loops) <= 20 * program.most_elements)
        self.program, self.loops = program, list(loops)
        self.grid = np.indices(loops, sparse=True)
        self.lines: list[str] = []
        self.operands: list[tuple[Tensor, Sequence[Index], str]] = []
        self.inputs: list[Scalar] = []

    def read(self, tensor: Tensor, access: Sequence[Index]) -> Scalar:
        """Add an input."""
        name = self.write(tensor, access)
        position = [
            0 if at is None else self.grid[at] if isinstance(at, int) else at[1](*self.grid)
            for at in access
        ]
        if 0 in self.loops:
            array = np.zeros(self.loops, tensor.array.dtype)
        else:
            array = np.asarray(tensor.array[tuple(position)])
        self.inputs.append(Scalar(name, tensor.element, array))
        return self.inputs[-1]

    def write(self, tensor: Tensor, access: Sequence[Index]) -> str:
        """Add an init, after all inputs. Returns the name of its element."""
        self.operands.append((tensor, access, self.program.name()))
        return self.operands[-1][2]

    def emit(self, text: str) -> str:
        name = self.program.name()
        self.lines.append(f"{name} = {text}")
        return name

    def op(self, text: str, element: str, array: Any) -> Scalar:
        return Scalar(self.emit(text), element, held(array, element))

    def constant(self, number: Any, element: str) -> Scalar:
        return self.op(f"arith.constant {literal(number, element)} : {element}", element, number)

    def index(self, loop: int, element: str) -> Scalar:
        counter = self.emit(f"linalg.index {loop} : index")
        return self.op(f"arith.index_cast {counter} : index to {element}", element, self.grid[loop])

    def binary(self, name: str, a: Scalar, b: Scalar) -> Scalar:
        array = binary_ops(a.element)[name](a.array, b.array)
        return self.op(f"arith.{name} {a.name}, {b.name} : {a.element}", a.element, array)

    def compare(self, a: Scalar, b: Scalar) -> Scalar:
        text, order = self.program.pick(list(comparisons(a.element).items()))
        return self.op(
            f"arith.{text}, {a.name}, {b.name} : {a.element}", "i1", order(a.array, b.array)
        )

    def convert(self, x: Scalar, element: str) -> Scalar:
        if x.element == element:
            return x
        if element == "i1":
            return self.compare(x, self.constant(0, x.element))
        widths = [numpy_dtype(name).itemsize for name in (x.element, element)]
        widens = widths[0] < widths[1]
        if x.element in FLOATS and element in FLOATS:
            if widths[0] == widths[1]:
                return self.convert(self.convert(x, "f32"), element)
            name = "extf" if widens else "truncf"
        elif x.element in FLOATS:
            require(np.abs(x.array) < 127)
            name = "fptosi"
        elif element in FLOATS:
            require(np.abs(x.array.astype(np.float64)) < 2**53)
            name = "uitofp" if x.element == "i1" else "sitofp"
        else:
            name = "extui" if x.element == "i1" else "extsi" if widens else "trunci"
        if name in ("sitofp", "extsi") and x.element != "i64" and self.program.chance(0.25):
            name = "uitofp" if element in FLOATS else "extui"
            x = Scalar(x.name, x.element, x.array.view(f"u{x.array.itemsize}"))
        return self.op(f"arith.{name} {x.name} : {x.element} to {element}", element, x.array)

    def expression(self, element: str, depth: int) -> Scalar:
        """A random function of the inputs."""
        program = self.program
        if depth == 0:
            if program.chance(0.15) or not self.inputs:
                return self.constant(
                    program.pick([0, 1] if element == "i1" else [-2, 0, 1, 3]), element
                )
            if self.loops and program.chance(0.1):
                return self.convert(
                    self.index(program.pick(range(len(self.loops))), "i32"), element
                )
            return self.convert(program.pick(self.inputs), element)
        a = self.expression(element, depth - 1)
        if element in FLOATS and program.chance(0.15):
            name, function = program.pick(list(_FLOAT_UNARY.items()))
            return self.op(f"{name} {a.name} : {element}", element, function(a.array))
        if element != "i1" and program.chance(0.1):
            name = "divf" if element in FLOATS else "floordivsi"
            array = a.array / 2 if element in FLOATS else a.array // 2
            return self.op(
                f"arith.{name} {a.name}, {self.constant(2, element).name} : {element}",
                element,
                array,
            )
        if element in INTEGERS and program.chance(0.15):
            name, function = program.pick(list(_BY_A_CONSTANT.items()))
            by = self.constant(program.pick([1, 3, 4, 7]), element)
            text = f"arith.{name} {a.name}, {by.name} : {element}"
            return self.op(text, element, function(a.array, by.array))
        b = self.expression(element, program.pick(range(depth)))
        if program.chance(0.2):
            condition = self.compare(a, self.expression(element, 0))
            text = f"arith.select {condition.name}, {a.name}, {b.name} : {element}"
            return self.op(text, element, np.where(condition.array, a.array, b.array))
        return self.binary(program.pick(list(binary_ops(element))), a, b)

    def full(self, x: Scalar) -> np.ndarray:
        return np.broadcast_to(x.array, self.loops)

    def finish(self, yielded: Sequence[str], arrays: Sequence[np.ndarray]) -> list[Tensor]:
        """Add the op to the program. Each array has the shape of its init."""
        count = len(self.operands) - len(yielded)
        tensors = [tensor for tensor, _, _ in self.operands]
        inits = tensors[count:]
        loops = ", ".join(f"d{loop}" for loop in range(len(self.loops)))
        maps = ", ".join(
            f"affine_map<({loops}) -> ({', '.join(map(_index_text, access))})>"
            for _, access, _ in self.operands
        )
        kept = self.operands[-1][1]
        kinds = ", ".join(
            '"parallel"' if loop in kept else '"reduction"' for loop in range(len(self.loops))
        )
        arguments = ", ".join(f"{name}: {tensor.element}" for tensor, _, name in self.operands)
        last = f"linalg.yield {', '.join(yielded)} : {', '.join(t.element for t in inits)}"
        text = (
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}\n      "
            + (f"ins({typed(*tensors[:count])}) " if count else "")
            + f"outs({typed(*inits)}) {{\n  ^bb0({arguments}):\n    "
            + "\n    ".join([*self.lines, last])
            + f"\n  }} -> ({', '.join(t.type for t in inits)})"
        )
        return self.program.define(text, inits, arrays)


def _index_text(index: Index) -> str:
    return "0" if index is None else f"d{index}" if isinstance(index, int) else index[0]
