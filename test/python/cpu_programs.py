"""Write small tensor programs for the tests of CPU kernels, and check them against NumPy."""

import numpy as np

import flowir
from flowir.support.dtypes import type_name


class Value:
    def __init__(self, name, array, dynamic=()):
        self.name, self.array, self.dynamic = name, np.asarray(array), dynamic
        self.element = type_name(self.array.dtype)
        sizes = ["?" if axis in dynamic else n for axis, n in enumerate(self.array.shape)]
        self.type = f"tensor<{''.join(f'{size}x' for size in sizes)}{self.element}>"


class Program:
    """Each op is given with the NumPy array that it should compute."""

    def __init__(self, dynamic=False):
        self.arguments, self.lines, self.is_dynamic = [], [], dynamic

    def _value(self, array, dynamic=()):
        dynamic = range(np.ndim(array)) if self.is_dynamic else dynamic
        return Value(f"%v{len(self.arguments)}_{len(self.lines)}", array, tuple(dynamic))

    def argument(self, array, dynamic=()):
        self.arguments.append(self._value(array, dynamic))
        return self.arguments[-1]

    def constant(self, array):
        value = Value(f"%c{len(self.lines)}", array)
        data = np.ascontiguousarray(array).tobytes().hex()
        self.lines.append(f'{value.name} = arith.constant dense<"0x{data}"> : {value.type}')
        return value

    def op(self, array, text, dynamic=()):
        """`TYPE` in the text stands for the result's type."""
        value = self._value(array, dynamic)
        self.lines.append(f"{value.name} = {text.replace('TYPE', value.type)}")
        return value

    def scalar(self, number, element):
        name = f"%s{len(self.lines)}"
        self.lines.append(f"{name} = arith.constant {number} : {element}")
        return name

    def size(self, number):
        """A size that is not known before the run."""
        holder = self.argument(np.zeros((number, 0), np.int8))
        name, zero = f"%n{len(self.lines)}", self.scalar(0, "index")
        self.lines.append(f"{name} = tensor.dim {holder.name}, {zero} : {holder.type}")
        return name

    def empty(self, like):
        sizes = [self.size(n) for n in np.shape(like)] if self.is_dynamic else []
        return self.op(like, f"tensor.empty({', '.join(sizes)}) : TYPE")

    def filled(self, like, number=None):
        empty = self.empty(like)
        number = number or ("0.0" if empty.element[0] in "fb" else "0")
        scalar = self.scalar(number, empty.element)
        return self.op(like, f"linalg.fill ins({scalar} : {empty.element}) {outs(empty)} -> TYPE")

    def named(self, array, name, operands, attributes="", init=None):
        init = init or self.filled(array)
        return self.op(array, f"linalg.{name} {attributes} {ins(*operands)} {outs(init)} -> TYPE")

    def generic(self, array, subscripts, operands, body, init=None):
        """`subscripts` are einsum's. The body gets %a, %b, ... and %out, and yields %r."""
        sources, result = subscripts.split("->")
        loops = list(dict.fromkeys(result + sources.replace(",", "")))
        init = init or self.filled(array)
        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(letters)})>"
            for letters in [*sources.split(","), result]
        )
        kinds = ", ".join('"parallel"' if loop in result else '"reduction"' for loop in loops)
        names = "".join(f"%{n}: {v.element}, " for n, v in zip("abcdef", operands, strict=False))
        return self.op(
            array,
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
            f"{ins(*operands)} {outs(init)} {{ ^bb0({names}%out: {init.element}):\n"
            f"{body}\nlinalg.yield %r : {init.element} }} -> TYPE",
            init.dynamic,
        )

    def text(self, *results):
        arguments = ", ".join(f"{value.name}: {value.type}" for value in self.arguments)
        types = ", ".join(value.type for value in results)
        end = f"return {', '.join(value.name for value in results)} : {types}"
        return "\n".join([f"func.func @main({arguments}) -> ({types}) {{", *self.lines, end, "}"])

    def check(self, *results, tolerance=0.0, **options):
        """Compile, run under the checking allocator, and compare. Returns @main's report."""
        executable = flowir.compile(self.text(*results), **{"threads": 2, **options})
        with flowir.runtime.checking():
            actual = executable(*(value.array for value in self.arguments))
        for got, value in zip(actual if len(results) > 1 else [actual], results, strict=True):
            assert got.dtype == value.array.dtype
            expected = value.array.astype(np.float64)
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(got.astype(np.float64), expected, 0, tolerance * largest)
        return executable.report()["functions"]["main"]


def _listed(values):
    return f"({', '.join(v.name for v in values)} : {', '.join(v.type for v in values)})"


def ins(*values):
    return "ins" + _listed(values)


def outs(*values):
    return "outs" + _listed(values)


def whole_numbers(*shape, dtype=np.float32, seed=0):
    """Small enough that sums are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
