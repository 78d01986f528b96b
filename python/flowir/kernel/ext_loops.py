"""Scalar loops on buffers for top-k, scan and scatter: every target's general path."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from mlir import ir
from mlir.dialects import arith, cf, memref, scf

from flowir.ir import build, clone, terminator
from flowir.ir.tensor_ops import index_cast

_Predicate = arith.CmpIPredicate
OUT_OF_RANGE = "scatter index is out of range"


def emit_loops(op: ir.Operation, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> None:
    """Emit the work of `op` at the current insertion point.

    `inputs` are buffers for the operands that are not inits. `outputs` are buffers for the results,
    and hold the inits. Booleans may be given as bytes.
    """
    emit = {"linalg_ext.topk": _topk, "linalg_ext.scan": _scan, "linalg_ext.scatter": _scatter}
    view = op.operation.opview
    types = [operand.type.element_type for operand in view.operands]
    emit[op.operation.name](view, *map(_Elements, [*inputs, *outputs], types))


class _Elements:
    """A buffer, read and written as elements of `type`."""

    def __init__(self, buffer: ir.Value, type: ir.Type) -> None:
        self.buffer, self.type = buffer, type
        self.sizes = build.dims(buffer)

    def __getitem__(self, position: Sequence[ir.Value]) -> ir.Value:
        stored = memref.load(self.buffer, list(position))
        return stored if stored.type == self.type else arith.trunci(self.type, stored)

    def __setitem__(self, position: Sequence[ir.Value], value: ir.Value) -> None:
        stored = self.buffer.type.element_type
        value = value if value.type == stored else arith.extui(stored, value)
        memref.store(value, self.buffer, list(position))


@contextmanager
def _nest(sizes: Sequence[build.Size], parallel: bool) -> Iterator[list[ir.Value]]:
    """Loops over `sizes`. If `parallel`, the outermost that may have several steps is a forall."""
    threaded = next((n for n, size in enumerate(sizes) if parallel and size not in (0, 1)), None)
    with ExitStack() as stack:
        # A forall cannot sit in another loop, so the loops before it, of one step, go inside.
        shared = None if threaded is None else stack.enter_context(build.forall(sizes[threaded]))
        yield [
            shared if n == threaded else stack.enter_context(build.for_range(0, size))
            for n, size in enumerate(sizes)
        ]


def _apply(op: ir.OpView, first: ir.Value, second: ir.Value) -> ir.Value:
    """Inline the region of `op`."""
    block = op.regions[0].blocks[0]
    mapping = dict(zip(block.arguments, (first, second), strict=True))
    for inner in list(block.operations)[:-1]:
        clone(inner, mapping)
    yielded = terminator(block).operands[0]
    return mapping.get(yielded, yielded)


def _scan(op: ir.OpView, source: _Elements, result: _Elements, total: _Elements) -> None:
    axis, exclusive = op.dimension.value, "exclusive" in op.attributes
    with _nest(total.sizes, parallel=True) as row:

        def step(along: ir.Value, running: list[ir.Value]) -> list[ir.Value]:
            position = [*row[:axis], along, *row[axis:]]
            following = _apply(op, running[0], source[position])
            result[position] = running[0] if exclusive else following
            return [following]

        (total[row],) = build.for_carrying(0, source.sizes[axis], 1, [total[row]], step)


def _scatter(op: ir.OpView, updates: _Elements, indices: _Elements, result: _Elements) -> None:
    index = ir.IndexType.get()
    slice_sizes = updates.sizes[1:]
    leading = len(result.sizes) - len(slice_sizes)

    def start_of(number: ir.Value) -> list[ir.Value]:
        start = [build.index(0)] * len(result.sizes)
        for column, axis in enumerate(op.dimension_map):
            start[axis] = index_cast(indices[number, build.index(column)], index)
        return start

    # All are checked first, since the result may be state that outlives a failure.
    with build.for_range(0, updates.sizes[0]) as number:
        start = start_of(number)
        for offset, extent, size in zip(
            start, [1] * leading + slice_sizes, result.sizes, strict=True
        ):
            spare = arith.subi(build.index(size), build.index(extent))
            starts = arith.maxsi(arith.addi(spare, build.index(1)), build.index(0))
            # As unsigned, a negative offset is too large.
            cf.AssertOp(arith.cmpi(_Predicate.ult, offset, starts), OUT_OF_RANGE)
    with build.for_range(0, updates.sizes[0]) as number:
        start = start_of(number)
        with _nest(slice_sizes, parallel=False) as within:
            position = start[:leading] + list(map(arith.addi, start[leading:], within))
            result[position] = _apply(op, updates[[number, *within]], result[position])


def _topk(op: ir.OpView, source: _Elements, values: _Elements, indices: _Elements) -> None:
    """Heapsort in the outputs: O(n log k), with no memory of its own."""
    axis = op.dimension.value
    length, count = build.index(source.sizes[axis]), build.index(values.sizes[axis])
    with _nest(source.sizes[:axis] + source.sizes[axis + 1 :], parallel=True) as row:
        heap = Heap(op, source.buffer, values.buffer, indices.buffer, row)
        heap.fill()
        is_empty = arith.cmpi(_Predicate.eq, count, build.index(0))
        with build.for_range(arith.select(is_empty, length, count), length) as along:
            heap.offer(along)
        heap.sort()


_Entry = tuple[ir.Value, ir.Value]  # an element and its position in the input


class Heap:
    """One row of top-k's outputs, as a binary heap whose root comes last in the order."""

    def __init__(
        self,
        op: ir.OpView,
        source: ir.Value,
        values: ir.Value,
        indices: ir.Value,
        row: list[ir.Value],
    ) -> None:
        types = [operand.type.element_type for operand in op.operands]
        self.source, self.values, self.indices = map(_Elements, (source, values, indices), types)
        self.op, self.row = op, row
        self.count = build.index(self.values.sizes[op.dimension.value])

    def fill(self) -> None:
        """Take in the first elements of the row."""
        with build.for_range(0, self.count) as along:
            self[along] = self.source[self.at(along)], along
        parents = arith.divui(self.count, build.index(2))
        with build.for_range(0, parents) as step:
            parent = arith.subi(arith.subi(parents, step), build.index(1))
            self.sink(self[parent], parent, self.count)

    def last(self) -> ir.Value:
        return self.values[self.at(build.index(0))]

    def offer(self, along: ir.Value) -> None:
        candidate, root = (self.source[self.at(along)], along), build.index(0)
        with build.if_then(self.precedes(candidate, self[root])):
            self.sink(candidate, root, self.count)

    def sort(self) -> None:
        with build.for_range(1, self.count) as step:
            end, root = arith.subi(self.count, step), build.index(0)
            displaced = self[end]
            self[end] = self[root]
            self.sink(displaced, root, end)

    def at(self, along: ir.Value) -> list[ir.Value]:
        axis = self.op.dimension.value
        return [*self.row[:axis], along, *self.row[axis:]]

    def __getitem__(self, slot: ir.Value) -> _Entry:
        position = self.indices[self.at(slot)]
        if position.type != ir.IndexType.get():
            position = arith.index_castui(ir.IndexType.get(), position)
        return self.values[self.at(slot)], position

    def __setitem__(self, slot: ir.Value, entry: _Entry) -> None:
        self.values[self.at(slot)] = entry[0]
        self.indices[self.at(slot)] = index_cast(entry[1], self.indices.type)

    def precedes(self, first: _Entry, second: _Entry) -> ir.Value:
        forwards = _apply(self.op, first[0], second[0])
        backwards = _apply(self.op, second[0], first[0])
        is_earlier = arith.cmpi(_Predicate.ult, first[1], second[1])
        return arith.select(arith.xori(forwards, backwards), forwards, is_earlier)

    def sink(self, entry: _Entry, slot: ir.Value, end: ir.Value) -> None:
        """Put `entry` at `slot` or below it, in the heap of the slots before `end`."""
        index, one = ir.IndexType.get(), build.index(1)
        last = arith.subi(end, one)
        loop = scf.WhileOp([index, index], [slot])
        before, after = loop.before.blocks.append(index), loop.after.blocks.append(index, index)
        with ir.InsertionPoint(before):
            hole = before.arguments[0]
            first_child = arith.addi(arith.addi(hole, hole), one)
            # A child that does not exist is read at the last slot, to no effect.
            left = arith.minui(first_child, last)
            right = arith.minui(arith.addi(first_child, one), last)
            child = arith.select(self.precedes(self[left], self[right]), right, left)
            has_child = arith.cmpi(_Predicate.ult, first_child, end)
            scf.ConditionOp(arith.andi(has_child, self.precedes(entry, self[child])), [hole, child])
        with ir.InsertionPoint(after):
            hole, child = after.arguments
            self[hole] = self[child]
            scf.YieldOp([child])
        self[loop.results[0]] = entry
