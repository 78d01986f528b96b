"""How functions take and give state, once `--input-thread-state` has run.

An argument with `flowir.state = @g` is the value of the global `@g` before the call. A result with
the same attribute is its value afterwards, and is tied to that argument. Both come last.
"""

import math

from mlir import ir

from flowir.ir.queries import symbols
from flowir.ir.values import element_bytes
from flowir.runtime.state import StateTensor, state_bytes

STATE = "flowir.state"
PIECES = "flowir.pieces"
"""On a function: the argument and the axis along which it may be given its input in pieces."""

_COUNTER_BYTES = 64


def _marked(function: ir.Operation, side: str) -> dict[int, str]:
    notes = function.attributes.get(side, ())
    return {number: note[STATE].value for number, note in enumerate(notes) if STATE in note}


def state_arguments(function: ir.Operation) -> dict[int, str]:
    """The name of the global, by the number of each argument that is state."""
    return _marked(function, "arg_attrs")


def tied_results(function: ir.Operation) -> dict[int, int]:
    """The number of the argument, by the number of each result that is state. Only on tensors."""
    results = _marked(function, "res_attrs")
    arguments = {name: n for n, name in state_arguments(function).items()} if results else {}
    return {number: arguments[name] for number, name in results.items() if name in arguments}


def is_counter(type: ir.Type) -> bool:
    """Whether a tensor is so small that a copy of it costs nothing, as a position is."""
    if not type.has_static_shape:
        return False
    return math.prod(type.shape) * (element_bytes(type.element_type) or 1) <= _COUNTER_BYTES


def state_globals(module: ir.Operation) -> dict[str, ir.Operation]:
    """The globals that make up a state, by name."""
    return {name: op for name, op in symbols(module).items() if op.name == "ml_program.global"}


def state_layout(module: ir.Operation) -> list[StateTensor]:
    """Where each global lies in the block that holds a state."""
    tensors: list[StateTensor] = []
    for name, op in state_globals(module).items():
        type = op.attributes["type"].value
        tensors.append(StateTensor(name, str(type.element_type), type.shape, state_bytes(tensors)))
    return tensors
