"""Build the executable that makes one trip's rows of another's results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from mlir import ir
from mlir.dialects import arith, tensor

from flowir.analysis.shapes import evaluate, shape_formulas
from flowir.dialects import flow
from flowir.ir import build, clone, constant_value, erase_dead_ops, walk
from flowir.ir.generics import Generic
from flowir.ir.slices import Slice, dynamic_part, extract_slice, padding_of, static_part
from flowir.ir.slices import tensor_type as type_of_sizes
from flowir.ir.values import DYNAMIC, is_tensor, with_values
from flowir.passes.fitting.cuts import Body, Cut, OpCut
from flowir.passes.fitting.spans import Span


class Trip(Protocol):
    """The numbers that change from one trip of a loop to the next."""

    def each(self, numbers: np.ndarray) -> build.Size:
        """This trip's entry of `numbers`."""

    def extent(self, span: Span) -> build.Size:
        """How many rows of `span` this trip has."""


class Window(NamedTuple):
    """A tensor that holds `span` of a larger one, or all of it if that is None."""

    value: ir.Value
    span: Span | None = None

    def rows(self, need: Span, trip: Trip) -> ir.Value:
        if need == self.span:
            return self.value
        starts = need.starts - self.span.starts if self.span else need.starts
        sizes = build.dims(self.value)
        offsets: list[build.Size] = [0] * len(sizes)
        # Tiles are only ever taken from a tensor whose elements are all the same.
        offsets[need.axis] = trip.each(starts) if need.tile == 1 else 0
        sizes[need.axis] = trip.extent(need)
        type = type_of_sizes(sizes, self.value.type.element_type)
        return extract_slice(self.value, offsets, sizes, [1] * len(sizes), type)


class WindowBuilder:
    """`operands` are the host's tensors for a call of `body`, and gain the numbers it needs."""

    def __init__(
        self,
        body: Body,
        operands: Sequence[Window],
        trip: Trip,
        whole_size: Callable[[int, int], ir.Value],
    ) -> None:
        """`whole_size` builds, in the host, the size of an operand that is passed in part."""
        self._body, self._trip, self._whole_size = body, trip, whole_size
        self.operands = [window.value for window in operands]
        self._given = operands

    def make(self, name: str, cut: Cut, spans: Sequence[Span]) -> list[Window]:
        """Make the executable. Returns its results, which may have more rows than `spans`."""
        old, types = self._body.executable, [value.type for value in self.operands]
        with ir.InsertionPoint(old), old.location:
            self.executable = flow.ExecutableOp(name, _signature(types, [])).operation
            self._block = self.executable.regions[0].blocks.append(*types)
        self._windows = {
            value: Window(argument, given.span)
            for value, argument, given in zip(
                self._body.block.arguments, self._block.arguments, self._given
            )
        }
        self._wholes = {old: new.value for old, new in self._windows.items() if new.span is None}
        with ir.InsertionPoint(self._block), old.location:
            for op in self._body.ops:
                with op.location:
                    self._copy(op, cut.ops.get(op))
            results = [self._result(*pair) for pair in zip(self._body.returned, spans)]
            flow.ReturnOp([result.value for result in results])
        erase_dead_ops(self.executable)
        inputs = [argument.type for argument in self._block.arguments]
        outputs = [result.value.type for result in results]
        self.executable.attributes["function_type"] = _signature(inputs, outputs)
        return results

    def each(self, numbers: np.ndarray) -> build.Size:
        return self._passed(self._trip.each(numbers))

    def extent(self, span: Span) -> build.Size:
        return self._passed(self._trip.extent(span))

    def _passed(self, number: build.Size) -> build.Size:
        if isinstance(number, int):
            return number
        if number not in self.operands:
            self.operands.append(number)
            self._block.add_argument(number.type, ir.Location.current)
        return self._block.arguments[self.operands.index(number)]

    def _result(self, value: ir.Value, span: Span) -> Window:
        window = self._windows[value]
        return window if window.span else Window(window.rows(span, self), span)

    def _size(self, value: ir.Value, axis: int) -> ir.Value:
        """The size that a tensor of the old body has."""
        if not value.type.is_dynamic_dim(axis):
            return build.index(value.type.shape[axis])
        if (formulas := shape_formulas(value)) is not None:
            return evaluate(formulas[axis], self._size, self._scalar, arith.addi, arith.muli)
        window = self._windows[value]
        if window.span is None or window.span.axis != axis:
            return build.index(build.dim(window.value, axis))
        return self._passed(self._whole_size(value.arg_number, axis))

    def _scalar(self, size: build.Size) -> ir.Value:
        return build.index(self._wholes.get(size, size))

    def _copy(self, op: ir.Operation, cut: OpCut | None) -> None:
        if op.name == "tensor.dim":
            self._wholes[op.result] = self._size(
                op.operands[0], int(constant_value(op.operands[1]) or 0)
            )
        elif cut is None:
            copy = clone(op, self._wholes)
            self._windows.update(zip(op.results, map(Window, copy.results)))
        else:
            cut = self._widened(op, cut)
            operands = {
                number: self._windows[op.operands[number]].rows(need, self)
                for number, need in cut.needs.items()
            }
            results, span = self._rebuilt(op, cut, operands)
            self._windows.update((old, Window(new, span)) for old, new in zip(op.results, results))

    def _widened(self, op: ir.Operation, cut: OpCut) -> OpCut:
        """A transpose takes a padded window as it is, which lets a kernel store it in pieces."""
        generic = Generic(op) if op.name == "linalg.generic" else None
        if generic is None or not generic.is_copy or generic.input_count != 1:
            return cut
        given = self._windows[op.operands[0]].span if is_tensor(op.operands[0]) else None
        is_plain = generic.is_one_to_one(0) and self._windows[op.operands[1]].span is None
        if given is None or not is_plain or len(op.results) != 1 or 0 not in cut.needs:
            return cut
        span = replace(given, axis=cut.span.axis)
        return OpCut(span, {0: given, 1: span})

    def _rebuilt(
        self, op: ir.Operation, cut: OpCut, operands: dict[int, ir.Value]
    ) -> tuple[list[ir.Value], Span]:
        span = cut.span
        if op.name == "tensor.extract_slice":
            return [self._sliced(op, span, operands[0])], span
        if op.name == "tensor.expand_shape":
            return [self._expanded(op, span, operands[0])], span
        if op.name == "tensor.pad":
            # Its margins are only read where the window ends with the tensor.
            low, high = (side[span.axis] for side in padding_of(op))
            span = replace(cut.needs[0], size=cut.needs[0].size + low + high)
        if op.name == "linalg.generic":
            loop = Generic(op).loops[-1][span.axis]
            has_index = any(
                each.attributes["dim"].value == loop for each in walk(op, "linalg.index")
            )
            start = build.index(self.each(span.starts)) if has_index else None
        extent = self._trip.extent(span)
        copy = clone(op, dict(self._wholes))
        for number, value in operands.items():
            copy.operands[number] = value
        for result in copy.results:
            shape = result.type.shape
            shape[span.axis] = extent if isinstance(extent, int) else DYNAMIC
            result.set_type(ir.RankedTensorType.get(shape, result.type.element_type))
        if op.name == "linalg.generic" and start is not None:
            _count_from(copy, loop, start)
        return list(copy.results), span

    def _sliced(self, op: ir.Operation, span: Span, source: ir.Value) -> ir.Value:
        view = Slice(op)
        offsets, sizes, strides = (
            [self._wholes.get(each, each) for each in numbers]
            for numbers in (view.offsets, view.sizes, view.strides)
        )
        axis = view.kept_axes[span.axis]
        offsets[axis], sizes[axis] = 0, span.size
        type = type_of_sizes([sizes[at] for at in view.kept_axes], source.type.element_type)
        return extract_slice(source, offsets, sizes, strides, type)

    def _expanded(self, op: ir.Operation, span: Span, source: ir.Value) -> ir.Value:
        given = [self._wholes[size] for size in op.opview.output_shape]
        sizes = with_values(op.opview.static_output_shape, given)
        sizes[span.axis] = self.extent(span)
        type = type_of_sizes(sizes, source.type.element_type)
        groups = op.attributes["reassociation"]
        return tensor.expand_shape(type, source, groups, dynamic_part(sizes), static_part(sizes))


def _signature(inputs: list[ir.Type], results: list[ir.Type]) -> ir.TypeAttr:
    return ir.TypeAttr.get(ir.FunctionType.get(inputs, results))


def _count_from(generic: ir.Operation, loop: int | None, start: ir.Value) -> None:
    for index in walk(generic, "linalg.index"):
        if index.attributes["dim"].value == loop:
            with ir.InsertionPoint.after(index):
                moved = arith.addi(index.result, start)
            index.result.replace_all_uses_except(moved, moved.owner.operation)
