"""The rule for each op. A rule's signature says all that it reads.

```python
@rule("Squeeze")
def squeeze(x: Tensor, axes: Sizes | None = None, *, node: Node) -> Tensor: ...
```

Positional parameters are the inputs, converted as their annotations say: `Tensor`, `Sizes` and
`Size` (integers, which may be symbolic), `Array` and `Value` (as they are), or `Items`. Where an
older opset has an attribute in place of an input, give the parameter that attribute's name.
Keyword-only parameters are the attributes, and `node`. A rule returns its results, as a tuple if
there are several. An input, attribute or result that a rule leaves out is refused.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeVar, get_args

import numpy as np
import onnx

from flowir.frontends.onnx import values
from flowir.frontends.onnx.values import Known, Value
from flowir.frontends.ops import Unsupported

MICROSOFT = "com.microsoft"
F = TypeVar("F", bound=Callable[..., Any])


class Subgraph(Protocol):
    """The value of an attribute that is a graph. A call builds it at the insertion point."""

    proto: onnx.GraphProto

    def __call__(self, *arguments: Value) -> list[Value]: ...


@dataclass(frozen=True)
class Node:
    op: str
    opset: int
    """The version of the op's domain. For the default domain it is 7 or more."""
    outputs: Sequence[str]

    def wants(self, result: int) -> bool:
        return result < len(self.outputs) and bool(self.outputs[result])


def _converter(annotation: object) -> Callable[[Any], Any]:
    converters: dict[object, Callable[[Any], Any]] = {
        values.Tensor: values.as_tensor,
        values.Sizes: values.as_sizes,
        values.Size: values.as_size,
        values.Array: values.as_array,
        values.Known: values.as_array,
        values.Items: values.as_items,
        values.Value: lambda value: value,
    }
    return next(f for kind, f in converters.items() if annotation in (kind, kind | None))  # type: ignore[operator]


@dataclass(frozen=True)
class _Input:
    name: str
    convert: Callable[[Any], Any]
    default: Any
    may_be_none: bool


class Rule:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self._function, eval_str=True).parameters

    @cached_property
    def _inputs(self) -> list[_Input]:
        return [
            _Input(p.name, _converter(p.annotation), p.default, _allows_none(p.annotation))
            for p in self._parameters.values()
            if p.kind is not p.KEYWORD_ONLY
        ]

    @cached_property
    def _is_variadic(self) -> bool:
        return any(p.kind is p.VAR_POSITIONAL for p in self._parameters.values())

    def problems(self, inputs: Sequence[object], attributes: Sequence[str]) -> list[str]:
        """What a node has that this rule does not read. An input that is left out is false."""
        unread = [name for name in attributes if name not in self._parameters or name == "node"]
        found = [f"the attribute '{name}' is not supported" for name in unread]
        if not self._is_variadic:
            extra = range(len(self._inputs), len(inputs))
            found += [f"input {number} is not supported" for number in extra if inputs[number]]
        return found

    def __call__(self, node: Node, inputs: Sequence[Value | None], attributes: Mapping) -> Any:
        if problems := self.problems([x is not None for x in inputs], list(attributes)):
            raise Unsupported(problems[0])
        keywords, parameters = dict(attributes), self._inputs
        if self._is_variadic:
            parameters = parameters[:-1] + parameters[-1:] * (len(inputs) - len(parameters) + 1)
        arguments = []
        for number, parameter in enumerate(parameters):
            given = inputs[number] if number < len(inputs) else None
            if parameter.name in keywords:
                if given is not None:
                    raise Unsupported(f"'{parameter.name}' is both an input and an attribute")
                given = _as_constant(keywords.pop(parameter.name))
            arguments.append(_argument(parameter, given))
        for name, each in self._parameters.items():
            if name == "node":
                keywords[name] = node
            elif each.kind is each.KEYWORD_ONLY and each.default is each.empty:
                if name not in keywords:
                    raise Unsupported(f"the attribute '{name}' is missing")
        return self._function(*arguments, **keywords)


def _allows_none(annotation: object) -> bool:
    return type(None) in get_args(annotation)


def _as_constant(attribute: Any) -> Known:
    array = np.asarray(attribute, np.int64 if attribute == [] else None)
    return Known.of(array.astype(np.float32) if array.dtype.kind == "f" else array)


def _argument(parameter: _Input, given: Value | None) -> Any:
    if given is not None:
        return parameter.convert(given)
    if parameter.default is not inspect.Parameter.empty:
        return parameter.default
    if not parameter.may_be_none:
        raise Unsupported(f"the input '{parameter.name}' is missing")
    return None


RULES: dict[tuple[str, str], Rule] = {}
FOLDS: dict[tuple[str, str], Rule] = {}


def _adding_to(table: dict[tuple[str, str], Rule], names: Sequence[str], domain: str) -> Any:
    def add(function: F) -> F:
        table.update(dict.fromkeys(((domain, name) for name in names), Rule(function)))
        return function

    return add


def rule(*names: str, domain: str = "") -> Callable[[F], F]:
    """Register a function as the rule of ops. Modules under `rules/` are found by import."""
    return _adding_to(RULES, names, domain)


def fold(*names: str) -> Callable[[F], F]:
    """Register what is tried first if all inputs are small and known. It may give None."""
    return _adding_to(FOLDS, names, "")


def apply(op: str, *inputs: Value | None, opset: int | None = None, **attributes: Any) -> Any:
    """The first result of an op of the default domain, for rules that are made of others."""
    if ("", op) not in RULES:
        raise Unsupported(f"there is no rule for {op}")
    node = Node(op, opset or onnx.defs.onnx_opset_version(), ["result"])
    given = {name: value for name, value in attributes.items() if value is not None}
    results = RULES["", op](node, inputs, given)
    return values.as_tensor(results[0] if isinstance(results, tuple | list) else results)


def chosen(attribute: str, value: Any, choices: dict[Any, Any]) -> Any:
    """What the value of an attribute stands for."""
    if value not in choices:
        raise Unsupported(f"{attribute}={value!r} is not supported")
    return choices[value]
