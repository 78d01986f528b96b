"""The `python` back end: NumPy callables as kernels, for prototypes."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from mlir import ir

from flowir.backends.backend import Backend, CompiledModule, Pattern
from flowir.backends.function import Function, Unsupported
from flowir.backends.products import find_product
from flowir.ir.custom import UNSIGNED, custom_op, numbers_on
from flowir.ir.generics import Generic, uniform_value
from flowir.ir.values import element_type, is_tensor
from flowir.runtime.python_kernels import Fill, Kernel, Slot, bind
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
    if custom := custom_op(op):
        return [op] if custom.name == key else None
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
    """By the symbol of a marked function, the name of an elementwise or custom op, or "matmul"."""

    def __post_init__(self) -> None:
        if not isinstance(self.kernels, Mapping) or not all(map(callable, self.kernels.values())):
            raise TypeError(f"option 'kernels' must be a dict of callables, not {self.kernels!r}")
        for key in self.kernels:
            if not isinstance(key, str):
                raise TypeError(f"a key of 'kernels' is a name such as 'mylib::op', not {key!r}")

    @property
    def patterns(self) -> Sequence[Pattern]:  # type: ignore[override]
        return [Pattern(key, partial(_match, key)) for key in self.kernels]

    def unused_options(self, used: Collection[str]) -> list[str]:
        is_default = dict(self.kernels) == {_MATMUL: np.matmul}
        keys = [] if is_default else [key for key in self.kernels if key not in used]
        return [f"the key {key!r} of the option 'kernels' matches nothing" for key in keys]

    def compile(self, functions: Iterable[Function]) -> CompiledModule:
        kernels = {}
        for function in functions:
            with function.declining():
                kernels[function.symbol] = self._kernel(function)
        return CompiledModule(partial(bind, kernels))

    def _kernel(self, function: Function) -> Kernel:
        key, values, results = function.symbol, function.arguments, _result_slots(function)
        if key in self.kernels:
            return Kernel(key, self.kernels[key], [_input(function, x) for x in values], results)
        if len(function.patterns) != 1 or function.patterns[0] not in self.kernels:
            raise Unsupported(f"the option 'kernels' has no callable for '{function.symbol}'")
        key, matched = function.patterns[0], function.results[0].owner.operation
        inputs, call = list(matched.operands), self.kernels[key]
        if custom := custom_op(matched):
            call = partial(call, **custom.attributes)
        else:
            inputs.pop()  # The init.
        slots = [*map(dict(zip(function.results, results)).get, matched.results)]
        unsigned = numbers_on(matched, UNSIGNED)
        return Kernel(key, call, [_input(function, x) for x in inputs], slots, unsigned)


def _input(function: Function, value: ir.Value) -> Slot | Fill | str:
    if value in function.constants:
        return function.constants[value].name
    if (number := uniform_value(value)) is not None:
        shape = function.sizes.shape(value) if is_tensor(value) else []
        return Fill(number, numpy_dtype(element_type(value)), shape)
    return _slot(function.word(value), value.type)


def _result_slots(function: Function) -> list[Slot]:
    return [_slot(function.result_word(n), type) for n, type in enumerate(function.result_types)]


def _slot(word: int, type: ir.Type) -> Slot:
    if isinstance(type, ir.RankedTensorType):
        return Slot(word, numpy_dtype(type.element_type), type.rank)
    return Slot(word, numpy_dtype(type), None)
