"""Replace a chain of dispatches by a loop over its slices."""

from __future__ import annotations

from collections import Counter
from itertools import count

import numpy as np
from mlir import ir
from mlir.dialects import arith, scf

from flowir.analysis.dimensions import size_of
from flowir.dialects import flow
from flowir.ir import build, erase, tensor_ops
from flowir.ir.functions import callee_name
from flowir.ir.slices import dynamic_part, insert_slice
from flowir.ir.values import with_values
from flowir.passes.fitting.chains import Chain
from flowir.passes.fitting.spans import Span
from flowir.passes.fitting.windows import Window, WindowBuilder


class Loop:
    """Takes all that it needs from a chain at once, since building one loop outdates the others."""

    def __init__(self, chain: Chain) -> None:
        self._chain, self._overwritten = chain, chain.overwritten()
        self.peak = chain.peak()
        self._numbers: dict[object, ir.Value] = {}

    def make(self, replaced: dict[ir.Value, ir.Value]) -> ir.Block:
        """Returns the body. `replaced` has the results of earlier loops, and gains its own."""
        chain, members = self._chain, list(reversed(self._chain.members))
        inputs = {out: replaced.get(value, value) for out, value in self._overwritten.items()}
        with ir.InsertionPoint(members[-1]), members[-1].location:
            wholes = [
                inputs.get(output) or tensor_ops.empty(_sizes(output), output.type.element_type)
                for output in chain.outputs
            ]
            self._loop = scf.ForOp(build.index(0), self._trip_count(), build.index(1), wholes)
        carried = dict(zip(chain.outputs, self._loop.inner_iter_args))
        windows = {value: Window(carried[output]) for output, value in inputs.items()}
        with ir.InsertionPoint(self._loop.body):
            filled = []
            for op in members:
                with op.location:
                    self._dispatch(op, windows)
            for output, whole in carried.items():
                with output.owner.location:
                    filled.append(self._insert(windows[output], chain.spans[output], whole))
            scf.YieldOp(filled)
        for output, result in zip(chain.outputs, self._loop.results):
            output.replace_all_uses_with(result)
            replaced[output] = result
        return self._loop.body

    def erase_members(self) -> None:
        for op in self._chain.members:
            erase(op)

    def _trip_count(self) -> ir.Value:
        span = self._chain.span
        if not span.is_open:
            return build.index(len(span.starts))
        size = size_of(self._chain.root, span.axis)
        self._parts = arith.divui(size, build.index(span.size // span.parts))
        return arith.ceildivui(self._parts, build.index(span.parts))

    def each(self, numbers: np.ndarray) -> build.Size:
        if (numbers == numbers[0]).all():
            return int(numbers[0])
        if (key := numbers.tobytes()) not in self._numbers:
            with ir.InsertionPoint(self._loop.body):
                self._numbers[key] = _entry(numbers, self._loop.induction_variable)
        return self._numbers[key]

    def extent(self, span: Span) -> build.Size:
        if span.parts <= 1:
            return span.extent
        if span.size not in self._numbers:
            with ir.InsertionPoint(self._loop.body):
                step = build.index(span.parts)
                left = arith.subi(self._parts, arith.muli(self._loop.induction_variable, step))
                rows = build.index(span.size // span.parts)
                self._numbers[span.size] = arith.muli(arith.minsi(left, step), rows)
        return self._numbers[span.size]

    def _dispatch(self, op: ir.Operation, windows: dict[ir.Value, Window]) -> None:
        program, arguments = self._chain.timeline.program, list(op.opview.arguments)

        def whole_size(number: int, axis: int) -> ir.Value:
            with ir.InsertionPoint(self._loop):
                return size_of(arguments[number], axis)

        operands = [windows.get(value) or Window(value) for value in arguments]
        builder = WindowBuilder(program.body(op), operands, self, whole_size)
        old = callee_name(op)
        name = next(n for i in count() if (n := f"{old}_slice{i or ''}") not in program.symbols)
        spans = [self._chain.spans[result] for result in op.results]
        made = builder.make(name, self._chain.members[op], spans)
        program.symbols[name] = builder.executable
        program.scratch[name] = program.scratch.get(old, 0)
        dims = []
        for result, window in zip(op.results, made):
            assert window.span is not None
            sizes = _sizes(result)
            sizes[window.span.axis] = self.extent(window.span)
            dims += dynamic_part(sizes)
        types, ties = [window.value.type for window in made], op.attributes["tied_operands"]
        call = flow.DispatchOp(types, name, builder.operands, dims, ties)
        for result, new, window in zip(op.results, call.results, made):
            windows[result] = Window(new, window.span)

    def _insert(self, window: Window, span: Span, whole: ir.Value) -> ir.Value:
        part = window.rows(span, self)
        offsets: list[build.Size] = [0] * part.type.rank
        offsets[span.axis] = self.each(span.starts)
        return insert_slice(part, whole, offsets, build.dims(part), [1] * len(offsets))


def _sizes(result: ir.Value) -> list[build.Size]:
    dims = flow.dims_by_result(result.owner.opview)[ir.OpResult(result).result_number]
    return with_values(result.type.shape, dims)


def _entry(numbers: np.ndarray, trip: ir.Value) -> ir.Value:
    """`numbers[trip]`. They lie on a line, but for a few at the ends of a tensor."""
    trips = np.arange(len(numbers))
    ((step, _),) = Counter(np.diff(numbers).tolist()).most_common(1)
    ((base, _),) = Counter((numbers - step * trips).tolist()).most_common(1)
    value = arith.addi(arith.muli(trip, build.index(step)), build.index(base))
    for at in np.flatnonzero(numbers != base + step * trips).tolist():
        is_there = arith.cmpi(arith.CmpIPredicate.eq, trip, build.index(at))
        value = arith.select(is_there, build.index(int(numbers[at])), value)
    return value
