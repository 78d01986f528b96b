"""Give each entry function the C interface that the runtime calls."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import func, memref

from flowir.ir import Pass, build, constant_array, erase, symbols
from flowir.ir.state import state_arguments, state_globals, state_layout
from flowir.passes.buffers.buffers import buffer_type
from flowir.passes.input.fold.evaluate import compact
from flowir.passes.workspace.contract import workspace_of
from flowir.runtime.signature import Signature, Value
from flowir.targets.host.native_types import (
    Descriptor,
    element_pointer,
    load_word,
    memref_at,
    pointer,
    store_word,
)
from flowir.targets.host.runtime_calls import Runtime
from flowir.targets.host.signatures import entry_functions, signature_of

ENTRY_POINT = "flowir.entry_point"


@dataclass(frozen=True)
class AddEntryPoints(Pass, flag="host-add-entry-points", needs="bytes"):
    """Wrap each public function in one that reads and writes arrays of 64-bit words.

    A buffer is read as its address and its dimensions, and the workspace follows. Last comes the
    address of the state, of which each global is a part; its initial value becomes a constant. The
    functions that give the shapes of results and the size of the workspace are wrapped likewise.
    """

    def run(self, op: ir.Operation) -> None:
        runtime, table = Runtime(op), symbols(op)
        offsets = {tensor.name: tensor.offset for tensor in state_layout(op)}
        with ir.InsertionPoint(op.regions[0].blocks[0]):
            for number, function in enumerate(entry_functions(op).values()):
                if ENTRY_POINT not in function.attributes:
                    with function.location:
                        _wrap(function, signature_of(function, number), table, offsets, runtime)
        for declaration in state_globals(op).values():
            _keep_initial_value(declaration)


def _keep_initial_value(declaration: ir.Operation) -> None:
    """Zeros need not be stored."""
    attributes = declaration.attributes
    if "value" in attributes and not _is_zero(constant_array(attributes["value"])):
        type = buffer_type(attributes["type"].value)
        with ir.InsertionPoint(declaration), declaration.location:
            memref.GlobalOp(
                attributes["sym_name"], type, initial_value=attributes["value"], constant=True
            )
    erase(declaration)


def _is_zero(array: np.ndarray) -> bool:
    return not np.ascontiguousarray(compact(array)).view(np.uint8).any()


class _Words:
    """Where each argument of a function lies among the words."""

    def __init__(self, words: ir.Value, values: Sequence[Value]) -> None:
        self._words, self._values = words, values
        self._starts = [0]
        for value in values:
            self._starts.append(self._starts[-1] + value.word_count)

    def _index(self, number: int, position: int) -> ir.Value:
        return load_word(self._words, self._starts[number] + position, ir.IndexType.get())

    def size(self, number: int, axis: int) -> ir.Value:
        """A dimension of an argument. Axis -1 is the value of an integer argument."""
        return self._index(number, 1 + axis)

    def dynamic_sizes(self, number: int) -> list[ir.Value]:
        shape = self._values[number].shape
        return [self.size(number, axis) for axis, size in enumerate(shape) if size is None]

    def part_of_state(self, offset: int, type: ir.Type) -> ir.Value:
        block = load_word(self._words, self._starts[-1], pointer())
        return memref_at(type, element_pointer(block, ir.IntegerType.get_signless(8), offset), [])

    def argument(self, number: int, type: ir.Type) -> ir.Value:
        value, start = self._values[number], self._starts[number]
        if value.kind == "scalar":
            return load_word(self._words, start, type)
        strides = [
            self._index(number, 1 + len(value.shape) + axis)
            for axis, stride in enumerate(value.strides or ())
            if stride is None
        ]
        address = load_word(self._words, start, pointer())
        return memref_at(type, address, self.dynamic_sizes(number), strides)


@contextmanager
def _entry_point(symbol: str, values: Sequence[Value]) -> Iterator[tuple[_Words, ir.Value]]:
    attributes = {ENTRY_POINT: ir.UnitAttr.get()}
    with build.function(symbol, [pointer()] * 2, public=True, attributes=attributes) as wrapper:
        yield _Words(wrapper.arguments[0], values), wrapper.arguments[1]


def _call_and_store(
    callee: ir.Operation, arguments: list[ir.Value], results: ir.Value, runtime: Runtime
) -> None:
    words = []
    for result in func.CallOp(callee.opview, arguments).results:
        if isinstance(result.type, ir.MemRefType):
            buffer = Descriptor(result)
            block = runtime.call("flowir_hand_over", [buffer.block()], pointer())
            words += [block, buffer.address(), *buffer.sizes(), *buffer.strides()]
        else:
            words.append(result)
    for position, value in enumerate(words):
        store_word(value, results, position)


def _wrap(
    function: ir.Operation,
    signature: Signature,
    table: dict[str, ir.Operation],
    offsets: dict[str, int],
    runtime: Runtime,
) -> None:
    workspace, types = workspace_of(function), list(function.opview.type.inputs)
    values = [*signature.arguments, *(value for value in signature.results if value.out_param)]
    values.append(Value("the workspace", "memref", "i8", (None,)))
    state = state_arguments(function)

    def given(argument: int) -> int:
        """The number among `values`, which lack the state."""
        return argument - sum(number < argument for number in state)

    with _entry_point(signature.symbol, values) as (words, results):
        arguments = [
            words.part_of_state(offsets[state[n]], type)
            if n in state
            else words.argument(given(n), type)
            for n, type in enumerate(types)
        ]
        _call_and_store(function, arguments, results, runtime)

    if signature.shape_symbol:
        with _entry_point(signature.shape_symbol, values) as (words, results):
            arguments = []
            for number, value in enumerate(signature.arguments):
                if value.kind == "scalar":
                    arguments.append(words.argument(number, types[number]))
                arguments += words.dynamic_sizes(number)
            callee = table[function.attributes["flowir.shape_function"].value]
            _call_and_store(callee, arguments, results, runtime)

    if signature.workspace_symbol and workspace and workspace.size_function:
        with _entry_point(signature.workspace_symbol, values) as (words, results):
            arguments = [words.size(given(number), axis) for number, axis in workspace.inputs]
            _call_and_store(table[workspace.size_function], arguments, results, runtime)
    function.attributes["sym_visibility"] = ir.StringAttr.get("private")
