"""The `python` back end: NumPy callables as kernels, for prototypes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from mlir import ir

from flowir.backends.backend import Backend, CompiledModule, Pattern
from flowir.backends.function import Function, Unsupported
from flowir.backends.products import find_product
from flowir.ir.generics import Generic, uniform_value
from flowir.ir.values import is_tensor
from flowir.runtime.python_kernels import Kernel, Slot, bind
from flowir.support.dtypes import numpy_dtype

_MATMUL = "matmul"


def _is_elementwise(view: Generic, name: str) -> bool:
    """Whether it applies the op `name` to its inputs, in order, all of the result's shape."""
    body = view.body
    return (
        len(view.inits) == len(body) == 1
        and body[0].name == name
        and list(body[0].operands) == view.arguments[: view.input_count]
        and view.yielded == list(body[0].results)
        and view.overwrites(view.input_count)
        and len(set(view.accesses)) == 1
        and all(
            value.type.shape == view.inits[0].type.shape
            for value in view.inputs
            if is_tensor(value)
        )
    )


def _match(key: str, op: ir.Operation) -> list[ir.Operation] | None:
    view = Generic.of(op)
    if view is None or any(uniform_value(value) is not None for value in view.inputs):
        return None
    if key == _MATMUL:
        product = find_product(op)
        return [op] if product and product.is_plain else None
    return [op] if _is_elementwise(view, key) else None


@dataclass(frozen=True)
class Python(Backend):
    """Calls back into Python, so an executable that uses it cannot be saved."""

    name = "python"
    merges = False

    kernels: Mapping[str, Callable[..., Any]] = field(default_factory=lambda: {_MATMUL: np.matmul})
    """By the symbol of a marked function, by the name of an elementwise op, or for "matmul"."""

    def __post_init__(self) -> None:
        if not isinstance(self.kernels, Mapping) or not all(map(callable, self.kernels.values())):
            raise TypeError(f"option 'kernels' must be a dict of callables, not {self.kernels!r}")

    @property
    def patterns(self) -> Sequence[Pattern]:  # type: ignore[override]
        return [Pattern(key, partial(_match, key)) for key in self.kernels]

    def compile(self, functions: Iterable[Function]) -> CompiledModule:
        kernels = {}
        for function in functions:
            with function.declining():
                kernels[function.symbol] = self._kernel(function)
        return CompiledModule(partial(bind, kernels))

    def _kernel(self, function: Function) -> Kernel:
        if function.symbol in self.kernels:
            key, values = function.symbol, function.arguments
        elif len(function.patterns) == 1 and function.patterns[0] in self.kernels:
            key, matched = function.patterns[0], function.results[0].owner
            values = list(matched.operands)[:-1]
        else:
            raise Unsupported(f"the option 'kernels' has no callable for '{function.symbol}'")
        inputs = [
            function.constants[value].name
            if value in function.constants
            else _slot(function.word(value), value.type)
            for value in values
        ]
        types = enumerate(function.result_types)
        results = [_slot(function.result_word(number), type) for number, type in types]
        return Kernel(key, self.kernels[key], inputs, results)


def _slot(word: int, type: ir.Type) -> Slot:
    if isinstance(type, ir.RankedTensorType):
        return Slot(word, numpy_dtype(type.element_type), type.rank)
    return Slot(word, numpy_dtype(type), None)
