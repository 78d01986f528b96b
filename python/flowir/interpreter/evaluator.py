"""Run ops on NumPy arrays, by one rule for each name.

A scalar is an array too. In the body of a structured op it has an axis for each loop, so the body
runs at many points at once. No array is changed after it is made.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
from mlir import ir

from flowir.errors import ExecutionError
from flowir.ir import error_at, symbols, walk
from flowir.ir.declared import DECLARED
from flowir.ir.functions import callee_name, has_body
from flowir.ir.values import is_buffer

Array = np.ndarray[Any, Any]
Rule = Callable[["Evaluator", ir.Operation], Array | Sequence[Array]]
RULES: dict[str, Rule] = {}
ANY_DECLARED = "any declared op"
T = TypeVar("T")

# Terminators and symbols, which the rule of another op reads.
_PASSIVE_OPS = {
    *("func.func", "func.return", "flow.executable", "flow.return", "ml_program.global"),
    *("linalg.yield", "linalg_ext.yield", "tensor.yield", "scf.yield", "scf.condition"),
    *("cf.br", "cf.cond_br"),
}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def add(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return add


def first_unsupported(module: ir.Operation) -> ir.Operation | None:
    """An op that cannot be interpreted, if there is one."""
    named = symbols(module)
    for op in walk(module):
        if op.name not in RULES and op.name not in _PASSIVE_OPS and not _has_evaluate(op):
            return op
        if any(map(is_buffer, op.operands)):
            return op
        if op.name == "func.call" and not has_body(named[callee_name(op)]):
            return op
    return None


def _has_evaluate(op: ir.Operation) -> bool:
    return op.name in DECLARED and DECLARED[op.name].evaluate is not None


class Statements(NamedTuple):
    """A block, as lists that are quicker to go through than the IR is."""

    arguments: list[ir.Value]
    ops: list[ir.Operation]
    terminator: ir.Operation

    @staticmethod
    def of(block: ir.Block) -> "Statements":
        *ops, last = (op.operation for op in block.operations)
        return Statements(list(block.arguments), ops, last)


class Evaluator:
    """The values of a running program. The constant folder overrides what it may not do."""

    def __init__(self, module: ir.Operation | None = None) -> None:
        self.symbols = {} if module is None else symbols(module)
        self.globals: dict[str, Array] = {}
        self.known: dict[ir.Value, Array] = {}
        self._scopes = [self.known]
        self._views: dict[tuple[object, object], Any] = {}
        self.active: Any = True
        """Which of the points of a body have taken the branches that lead here."""
        self.loop_index: Callable[[int], Array] | None = None

    def __getitem__(self, value: ir.Value) -> Array:
        for scope in reversed(self._scopes):
            if (array := scope.get(value)) is not None:
                return array
        return self.unknown(value)

    def __setitem__(self, value: ir.Value, array: Array) -> None:
        self._scopes[-1][value] = array

    def unknown(self, value: ir.Value) -> Array:
        raise error_at(value, "a value is used before it is computed")

    def all(self, values: Iterable[ir.Value]) -> list[Array]:
        return [self[value] for value in values]

    def numbers(self, sizes: Iterable[int | ir.Value]) -> list[int]:
        return [size if isinstance(size, int) else int(self[size].item()) for size in sizes]

    def shape(self, value: ir.Value) -> tuple[int, ...]:
        """The shape of a value whose elements may not be known."""
        type = value.type
        if not isinstance(type, ir.ShapedType):
            return ()
        return tuple(type.shape) if type.has_static_shape else self[value].shape

    def check(self, holds: Any, op: ir.Operation, cause: str) -> None:
        """The program fails if `holds` is false at a point that it reaches."""
        if holds is not True and not np.all(holds | np.logical_not(self.active)):
            raise ExecutionError(str(error_at(op, cause)))

    def assume(self, holds: Any) -> None:
        """Where `holds` is false, generated code may give other bits than this result has."""

    def view(self, read: Callable[[Any], T], subject: Any) -> T:
        """`read(subject)`, computed once however often a loop comes by."""
        key = read, subject
        if key not in self._views:
            self._views[key] = read(subject)
        return self._views[key]

    def run(self, op: ir.Operation) -> None:
        results = (RULES.get(op.name) or RULES[ANY_DECLARED])(self, op)
        arrays = results if isinstance(results, list | tuple) else [results]
        self._scopes[-1].update(zip(op.results, map(np.asarray, arrays), strict=True))

    @contextmanager
    def scope(self, values: Iterable[ir.Value], arrays: Iterable[Array]) -> Iterator[None]:
        """Give `values` these arrays, and afterwards forget all that was computed from them."""
        self._scopes.append(dict(zip(values, map(np.asarray, arrays))))
        try:
            yield
        finally:
            self._scopes.pop()

    def call(self, region: ir.Region, arguments: Sequence[Array], where: Any = True) -> list[Array]:
        """Run a region at the points `where`, and give the operands of its last terminator."""
        before = self.active
        self.active = before if where is True else before & where
        try:
            with self.scope((), ()):
                return self._run_blocks(region.blocks[0], arguments)
        finally:
            self.active = before

    def _run_blocks(self, block: ir.Block, arguments: Sequence[Array]) -> list[Array]:
        while True:
            body = self.view(Statements.of, block)
            self._scopes[-1].update(zip(body.arguments, map(np.asarray, arguments)))
            for op in body.ops:
                self.run(op)
            end, arguments = body.terminator, self.all(body.terminator.operands)
            if end.name == "cf.br":
                block = end.successors[0]
            elif end.name == "cf.cond_br":
                split = 1 + len(end.successors[0].arguments)
                block = end.successors[0 if arguments[0] else 1]
                arguments = arguments[1:split] if arguments[0] else arguments[split:]
            else:
                return arguments
