"""The bytes that are live at each op of a block on tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np
from mlir import ir

from flowir.analysis.control import blocks_of, operations
from flowir.ir import symbols, walk
from flowir.ir.functions import callee_name
from flowir.ir.queries import used_values
from flowir.ir.values import element_bytes, is_tensor
from flowir.memory.ordering import live_bytes
from flowir.passes.buffers.order import is_movable, storage_of
from flowir.passes.fitting.cuts import Body
from flowir.passes.workspace.shapes import Shapes
from flowir.symbolic.evaluation import greatest

UNBOUNDED = float(2**80)
"""The bytes of a tensor whose size has no bound."""


class Program:
    """A module of dispatches. `scratch` has the bytes that each executable's kernel asks for."""

    def __init__(self, module: ir.Operation, scratch: Mapping[str, int]) -> None:
        self.symbols = symbols(module)
        self.scratch = dict(scratch)
        self._body = cache(lambda name: Body(self.symbols[name]))

    def body(self, dispatch: ir.Operation) -> Body:
        return self._body(callee_name(dispatch))

    def functions(self) -> list[ir.Operation]:
        return [op for op in self.symbols.values() if op.name == "func.func"]


class Timeline:
    """A step is an op that touches a tensor, or that no dispatch may move across."""

    def __init__(self, program: Program, function: ir.Operation, block: ir.Block) -> None:
        self.program, self.function = program, function
        self.shapes = Shapes(function, walk(function, "flow.dispatch"), {}, itertools.count())
        self.ops = [op for op in operations(block) if _is_step(op)]
        self.readers: dict[ir.Value, list[int]] = {}
        for number, op in enumerate(self.ops):
            for value in used_values(op):
                self.readers.setdefault(value, []).append(number)
        self.row_bytes = cache(self._row_bytes)
        self.storage, steps, sizes, kept = storage_of(self.ops, program.symbols, self.bytes_of)
        self.sizes = np.array(sizes, float)
        """Of each buffer, but zero for one that lies in a result of the function."""
        self.first, self.last = np.zeros((2, len(sizes)), int)
        for number, step in enumerate(steps):
            self.first[list(step.makes)] = number
            self.last[[*step.reads, *step.makes]] = number
        self.last[list(kept)] = len(steps)  # Another block reads them.
        for number, step in reversed(list(enumerate(steps))):
            for made, donors in zip(step.makes, step.overwritable):
                dying = [donor for donor in donors if self.last[donor] == number]
                if dying and not self.sizes[made]:
                    self.sizes[dying[0]] = 0
        exact = [int(size) for size in self.sizes]  # Floats would lose small ones beside UNBOUNDED.
        live = live_bytes(steps, exact, kept, range(len(steps)))
        self.live = [held + self.scratch(op) for held, op in zip(live, self.ops)]
        self.entering = [
            float(self.sizes[(self.first < at) & (self.last >= at)].sum())
            for at in range(len(steps) + 1)
        ]

    def scratch(self, op: ir.Operation) -> int:
        return self.program.scratch.get(callee_name(op), 0) if op.name == "flow.dispatch" else 0

    def bytes_of(self, value: ir.Value) -> int:
        return int(self._row_bytes(value, None)) if is_tensor(value) else 0

    def _row_bytes(self, value: ir.Value, axis: int | None) -> float:
        """The most bytes in one row along `axis`, or in all of a tensor."""
        type = value.type
        shape = type.shape if type.has_static_shape else self.shapes.of(value)
        sizes = [size for at, size in enumerate(shape) if at != axis]
        element = element_bytes(type.element_type) or 1
        size = math.prod(sizes, start=element)
        return min(size if isinstance(size, int) else greatest(size), UNBOUNDED)

    def held(self, value: ir.Value) -> float:
        """The bytes of workspace that `value` takes."""
        return self.sizes[self.storage[value]] if value in self.storage else 0.0

    def last_read(self, value: ir.Value) -> int:
        """The last step that reads a tensor of this block, or a view of it."""
        return int(self.last[self.storage[value]]) if value in self.storage else -1

    def inner_blocks(self) -> Iterator[tuple[ir.Block, float]]:
        """The blocks in loops and branches, each with the bytes that are held around it."""
        for step, op in enumerate(self.ops):
            if len(op.regions) and walk(op, "flow.dispatch"):
                made, given = (sum(map(self.held, each)) for each in (op.results, op.operands))
                held = self.entering[step] + max(made - given, 0)
                yield from ((block, held) for block in blocks_of(op))


def is_barrier(op: ir.Operation) -> bool:
    # A check may come before or after a dispatch: the call fails either way.
    return not is_movable(op) and op.name != "cf.assert"


def _is_step(op: ir.Operation) -> bool:
    if op.name in ("arith.constant", "tensor.empty"):
        return False
    return is_barrier(op) or any(map(is_tensor, [*used_values(op), *op.results]))
