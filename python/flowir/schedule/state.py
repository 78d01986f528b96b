"""A schedule's IR, handles and trace, and how a call changes all of them or none."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from numbers import Integral
from typing import Any

from mlir import ir

from flowir.errors import CompileError, ScheduleError
from flowir.ir import run_pipeline, symbols, walk
from flowir.ir.editing import duplicate
from flowir.schedule import blocks
from flowir.schedule.analysis.names import loop_name, name_of
from flowir.schedule.analysis.structure import BLOCK, DISJOINT, enclosing, kind_of, variable_of
from flowir.schedule.form_blocks import FormBlocks
from flowir.schedule.handles import BlockHandle, Handle, LoopHandle
from flowir.schedule.layers import layers_in, op_of_layer, similar_layers
from flowir.schedule.primitives.kinds import check_marked, marked_loops
from flowir.schedule.trace import Step, Variable

_HANDLE = "sched.handle"
_QUERIES = ("get_block", "get_loops")
_ORDER_KEEPING = ("split", "unroll", "blockize", "unsafe_hide_buffer_access", "hide_index_accesses")


class State:
    """Each primitive works on a copy of the module, which replaces it only on success."""

    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self.steps: tuple[Step, ...] = ()
        self._numbers = count()
        self._token = object()
        _drop_handles(module)
        run_pipeline(module, [FormBlocks()])

    def snapshot(self) -> ir.Module:
        """A copy of the module without the attributes that tie it to handles."""
        copy = duplicate(self.module.operation)
        _drop_handles(copy)
        return copy

    def inspect(self, handle: Handle, describe: Callable[[ir.Operation], Any]) -> Any:
        with self.module.context, ir.Location.unknown():
            return describe(self._resolve(handle, self.module))

    def apply(self, primitive: str, arguments: Sequence[object], act: Callable[..., Any]) -> Any:
        """Call `act` with ops for the handles in `arguments`; give handles for the ops it gives."""
        is_query = primitive in _QUERIES
        module = self.module if is_query else duplicate(self.module.operation)
        with module.context:
            resolved = [self._resolve(x, module) if isinstance(x, Handle) else x for x in arguments]
            targets = [op for op in resolved if isinstance(op, ir.Operation)]
            function = enclosing(targets[0], "func.func")[0] if targets else None
            with targets[0].location if targets else ir.Location.unknown():
                result = act(*resolved)
                if isinstance(result, list):
                    result = list(map(self._handle_of, result))
                elif result is not None:
                    result = self._handle_of(result)
                if function is not None and not is_query:
                    _finish(function, primitive)
        recorded = tuple(Variable(x.variable) if isinstance(x, Handle) else x for x in arguments)
        self.module = module
        self.steps += (Step(primitive, recorded, _variables_of(result)),)
        return result

    def form_layer(self, name: str, function: str | None) -> None:
        """If no block has that name but a layer has, make a block of the layer's op."""
        if not isinstance(name, str) or name in map(blocks.block_name, walk(self.module, BLOCK)):
            return
        module = duplicate(self.module.operation)
        with module.context:
            if (op := op_of_layer(_layers_of(module, function), name)) is None:
                return
            op.attributes[blocks.MARK] = ir.StringAttr.get(name)
        try:
            run_pipeline(module, [FormBlocks()])
        except CompileError as error:
            raise ScheduleError(str(error)) from None
        self.module = module

    def find_block(self, name: str, function: str | None) -> ir.Operation:
        found = walk(self.module, BLOCK)
        if function is not None:
            found = [block for block in found if _function_name(block) == function]
        matches = [block for block in found if blocks.block_name(block) == name]
        if not matches:
            place = f" in function {function!r}" if function is not None else ""
            known = ", ".join(map(repr, map(blocks.block_name, found)))
            hint = f"there are {known}" if found else 'mark a loop with {sched.block = "name"}'
            if similar := similar_layers(_layers_of(self.module, function), str(name)):
                hint += f", or name a layer, such as {', '.join(map(repr, similar))}"
            raise ScheduleError(f"there is no block named {name!r}{place}; {hint}")
        if len(matches) > 1:
            places = ", ".join(map(repr, map(_function_name, matches)))
            raise ScheduleError(f"there are blocks named {name!r} in {places}; name the function")
        return matches[0]

    def _handle_of(self, op: ir.Operation) -> Handle:
        is_block = op.name == BLOCK
        if _HANDLE not in op.attributes:
            variable = f"{'b' if is_block else 'l'}{next(self._numbers)}"
            op.attributes[_HANDLE] = ir.StringAttr.get(variable)
        variable = op.attributes[_HANDLE].value
        if is_block:
            return BlockHandle(variable, blocks.block_name(op), self._token)
        return LoopHandle(variable, name_of(variable_of(op)), self._token)

    def _resolve(self, handle: Handle, module: ir.Module) -> ir.Operation:
        kind = "block" if isinstance(handle, BlockHandle) else "loop"
        if handle.owner is not self._token:
            raise ScheduleError(f"the handle of {kind} {handle.name} is from another schedule")
        for op in walk(module, (BLOCK, "scf.for")):
            if _HANDLE in op.attributes and op.attributes[_HANDLE].value == handle.variable:
                return op
        raise ScheduleError(
            f"the handle of {kind} {handle.name} is stale: an earlier primitive replaced it"
        )


def _variables_of(result: Handle | Sequence[Handle] | None) -> str | tuple[str, ...] | None:
    if isinstance(result, Handle):
        return result.variable
    return None if result is None else tuple(handle.variable for handle in result)


def _finish(function: ir.Operation, primitive: str) -> None:
    """Tidy up, and make sure that each marked loop may still run as it is marked."""
    run_pipeline(function, ["cse"])
    if primitive not in _ORDER_KEEPING:
        function.attributes[DISJOINT] = ir.UnitAttr.get()
    for loop in marked_loops(function):
        try:
            check_marked(loop)
        except ScheduleError as error:
            if primitive in (kind_of(loop), "bind"):
                raise
            cause = f"{loop_name(loop)} could not stay '{kind_of(loop)}': {error}"
            raise ScheduleError(cause) from None


def _layers_of(module: ir.Module, function: str | None) -> dict[str, list[ir.Operation]]:
    root = module.operation if function is None else symbols(module).get(function)
    return {} if root is None else layers_in(root)


def _function_name(op: ir.Operation) -> str:
    return str(enclosing(op, "func.func")[0].attributes["sym_name"].value)


def _drop_handles(module: ir.Module) -> None:
    for op in walk(module, (BLOCK, "scf.for")):
        if _HANDLE in op.attributes:
            del op.attributes[_HANDLE]


def as_integer(value: Any, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ScheduleError(f"{what} must be an integer, not {value!r}")
    return int(value)


def as_list(values: Any, what: str) -> list[Any]:
    is_list = isinstance(values, Iterable) and getattr(values, "ndim", None) != 0
    if not is_list or isinstance(values, str | bytes | dict):
        raise ScheduleError(f"{what} must be a list of integers, not {values!r}")
    return list(values)
