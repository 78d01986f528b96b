"""Shrink a program for as long as it still shows a fault."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from mlir import ir

from flowir.debug import edits
from flowir.debug.edits import Inapplicable, body_of, open_functions, statements
from flowir.errors import CompileError
from flowir.ir import erase_dead_ops, terminator, walk
from flowir.ir.diagnostics import verification_error
from flowir.ir.editing import duplicate
from flowir.ir.erasure import editing
from flowir.ir.queries import fingerprint

Edit = Callable[[ir.Operation], None]


def size_of(module: ir.Operation) -> tuple[int, int, int]:
    """What an edit must lower, the first before the others: statements, ops and uses, data."""
    count = sum(len(statements(function)) for function in open_functions(module))
    uses = sum(1 + len(op.operands) for op in walk(module))
    return count, uses, edits.weight_count(module)


class Reducer:
    """`module` is the smallest program so far. `still_fails` is asked about valid ones only."""

    def __init__(
        self,
        module: ir.Module,
        still_fails: Callable[[ir.Operation], bool],
        on_progress: Callable[[ir.Operation], None],
    ) -> None:
        self.module, self._still_fails, self._on_progress = module, still_fails, on_progress
        self._tried: set[bytes] = set()

    def run(self) -> None:
        with self.module.context, ir.Location.unknown():
            self._attempt(lambda module: None)
            before = None
            while before != (before := size_of(self.module.operation)):
                for number in range(len(open_functions(self.module.operation))):
                    self._shrink_function(number)
                self._shrink_shapes()
                self._shrink_weights()
                self._bypass_ops()

    def _edited(self, edit: Edit) -> ir.Module | None:
        copy = duplicate(self.module.operation)
        with suppress(Inapplicable, CompileError):
            with editing(copy.operation):
                edit(copy.operation)
                if verification_error(copy.operation):
                    return None
                edits.tidy(copy.operation)
            return copy
        return None

    def _attempt(self, edit: Edit) -> bool:
        """Keep an edit if it makes the program smaller, and the fault stays."""
        copy = self._edited(edit)
        if copy is None or size_of(copy.operation) >= size_of(self.module.operation):
            return False
        if (key := fingerprint(copy.operation)) in self._tried:
            return False
        self._tried.add(key)
        if not self._still_fails(copy.operation):
            return False
        self.module = copy
        self._on_progress(copy.operation)
        return True

    def _shrink_function(self, number: int) -> None:
        def function() -> ir.Operation:
            return open_functions(self.module.operation)[number]

        def on_function(edit: Callable[..., None], *arguments: object) -> Edit:
            return lambda module: edit(open_functions(module)[number], *arguments)

        # A test with inputs of its own fails in another way once the arguments differ.
        widened = self._edited(on_function(_add_unused_argument))
        is_open = widened is not None and self._still_fails(widened.operation)
        length = len(statements(function()))
        while length := (length + 1) // 2 if length > 1 else 0:
            stop = len(statements(function()))
            while stop > 0:
                part = slice(max(stop - length, 0), stop)
                self._attempt(on_function(_cut, part, is_open))
                stop = min(part.start, len(statements(function())))
        for result in reversed(range(len(terminator(body_of(function())).operands))):
            self._attempt(on_function(_drop_result, result, is_open))
        if is_open:
            self._attempt(on_function(edits.drop_arguments))

    def _shrink_shapes(self) -> None:
        done: set[int] = set()
        while size := max(edits.static_sizes(self.module.operation) - done, default=0):
            done.add(size)
            # A size that a reshape splits only shrinks along with one of its factors.
            for new in (new for new in dict.fromkeys((1, 2, 4, size // 2)) if new < size):
                changes = (partial(change, size, new) for change in (_replaced, _scaled))
                if any(self._attempt(partial(edits.resize, smaller=each)) for each in changes):
                    break

    def _shrink_weights(self) -> None:
        def to_ones(part: slice, module: ir.Operation) -> None:
            for op in edits.weights(module)[part]:
                edits.reweigh(op, lambda x: np.broadcast_to(np.ones((), x.dtype), x.shape))

        if not self._attempt(partial(to_ones, slice(None))):
            for number in range(len(edits.weights(self.module.operation))):
                self._attempt(partial(to_ones, slice(number, number + 1)))

    def _bypass_ops(self) -> None:
        """One op at a time, at any depth: so also in bodies, branches and called functions."""
        number = len(walk(self.module))
        while (number := min(number, len(walk(self.module))) - 1) >= 0:
            self._attempt(lambda module: edits.bypass(walk(module)[number]))  # noqa: B023


def _add_unused_argument(function: ir.Operation) -> None:
    for value in [*body_of(function).arguments, *terminator(body_of(function)).operands][:1]:
        edits.new_argument(function, value)


def _cut(function: ir.Operation, part: slice, is_open: bool) -> None:
    edits.cut(function, part, edits.new_argument if is_open else edits.made_up)
    _finish(function, is_open)


def _drop_result(function: ir.Operation, number: int, is_open: bool) -> None:
    results = list(terminator(body_of(function)).operands)
    edits.return_values(function, results[:number] + results[number + 1 :])
    _finish(function, is_open)


def _finish(function: ir.Operation, is_open: bool) -> None:
    erase_dead_ops(function)
    if is_open:
        edits.drop_arguments(function)


def _replaced(old: int, new: int, size: int) -> int:
    return new if size == old else size


def _scaled(old: int, new: int, size: int) -> int:
    return size if size % old else size // old * new
