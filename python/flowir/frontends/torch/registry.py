"""How PyTorch's operators are built: by a rule of ours, or else by a decomposition.

A rule is called with every positional argument of the operator's schema, defaults filled in, and
with the keyword-only ones that the graph gives, except those about layout and device. Tensors come
as `ops.Tensor`, symbolic ints as `ops.Size`, other symbolic numbers as `ops.Scalar`, and dtypes as
`ops.DType`. It returns a tensor or a sequence of them, which are then converted to the dtypes that
PyTorch gives. It raises `ops.Unsupported` to refuse, or returns `NotImplemented` to have the
operator decomposed.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from flowir.frontends import ops

aten, prims, higher_order = torch.ops.aten, torch.ops.prims, torch.ops.higher_order

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)

_DTYPES = {
    getattr(torch, dtype.numpy_name): dtype
    for dtype in (
        *(ops.BOOL, ops.I8, ops.I16, ops.I32, ops.I64, ops.U8, ops.U16, ops.U32, ops.U64),
        *(ops.F16, ops.BF16, ops.F32, ops.F64),
    )
}


def dtype_from_torch(dtype: torch.dtype) -> ops.DType:
    """For a complex dtype it is the type of the parts."""
    real = dtype.to_real() if dtype.is_complex else dtype
    if real not in _DTYPES:
        raise ops.Unsupported(f"FlowIR has no elements of type {dtype}")
    return _DTYPES[real]


def named(names: str) -> list[Any]:
    """The operators or overloads with these names, in either of PyTorch's two namespaces."""
    found = []
    for name in names.split():
        packet, _, overload = name.partition(".")
        packets = [getattr(space, packet) for space in (aten, prims) if hasattr(space, packet)]
        found += [getattr(p, overload) for p in packets if overload in p.overloads()]
        found += [] if overload else packets
    return found


class Table:
    """A decorator that files a function under operators, or under all overloads of a name.

    An operator of a library that may not be loaded is given as text, such as "library::name".
    """

    def __init__(self) -> None:
        self._entries: dict[Any, Rule] = {}

    def __call__(self, *operators: Any) -> Callable[[R], R]:
        def register(function: R) -> R:
            for operator in operators:
                if operator in self._entries:
                    raise ValueError(f"{operator} is registered twice")
                self._entries[operator] = function
            return function

        return register

    def find(self, operator: Any) -> Rule | None:
        packet = getattr(operator, "overloadpacket", None)
        keys = operator, packet, getattr(operator, "_name", None)
        return next((self._entries[key] for key in keys if key in self._entries), None)


rule = Table()
"""For real tensors."""
complex_rule = Table()
"""For a call in which an argument or a result is complex. Those are `ops.Complex`."""
decomposition = Table()
"""Written with PyTorch's own functions, for operators that PyTorch does not decompose well."""


@dataclass(frozen=True)
class Call:
    """The call that a rule is building, as PyTorch saw it: with fake tensors."""

    operator: Any
    arguments: tuple[Any, ...]
    result: Any
    size_of: Callable[[Any], ops.Size]


active_call: ContextVar[Call] = ContextVar("call")


def _result(number: int) -> torch.Tensor:
    result = active_call.get().result
    return result[number] if isinstance(result, tuple | list) else result


def result_dtype(number: int = 0) -> ops.DType:
    """The type that PyTorch gives a result of the operator that is being built."""
    return dtype_from_torch(_result(number).dtype)


def result_shape(number: int = 0) -> list[ops.Size]:
    """The shape that PyTorch gives a result of the operator that is being built."""
    return list(map(active_call.get().size_of, _result(number).shape))
