"""Top-k: a heap behind a vector test if few are kept, and otherwise a sort of the whole row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.dialects import arith, math, vector

from flowir.kernel.arithmetic import Values, converted, create, lane_of, like, same
from flowir.kernel.expr import Tensor
from flowir.kernel.ext_loops import Heap
from flowir.kernel.index import ZERO, Index, Indices, delinearize, product
from flowir.kernel.loops import branch, fold, loop
from flowir.kernel.regions import Region
from flowir.support.dtypes import byte_size
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.sorting import Each, Network
from flowir.targets.cpu.kernels.tasks import GRAIN, parallel_loop, share, tasks
from flowir.targets.cpu.kernels.vectors import for_vectors

# With fewer elements than this for each one that is kept, too many would enter the heap.
_FEWEST_FOR_EACH_KEPT = 32
_SIFT_COST, _SORT_COST = 4, 128
_LONG_ROW = 1 << 15


def emit_top_k(e: CpuEmitter, op: ir.OpView, region: Region, *buffers: ir.Value) -> None:
    source, values, indices = (
        e.view(buffer, e.shape_of(buffer), operand.type.element_type)
        for buffer, operand in zip(buffers, op.operands, strict=True)
    )
    top = _TopK(e, region, source, values, indices, op.dimension.value)
    sift = partial(top.sift, partial(Heap, op, *buffers))
    slack = top.length - top.count * _FEWEST_FOR_EACH_KEPT
    if slack.constant is not None:
        (sift if slack.constant >= 0 else top.sorter())()
    else:
        branch(e, e.compare("sge", slack, 0), sift, top.sorter())


@dataclass
class _TopK:
    e: CpuEmitter
    region: Region
    source: Tensor
    values: Tensor
    indices: Tensor
    axis: int

    def __post_init__(self) -> None:
        shape, machine = self.source.shape, self.e.machine
        self.length, self.count = shape[self.axis], self.values.shape[self.axis]
        self.rows = shape[: self.axis] + shape[self.axis + 1 :]
        self.width = machine.vector_bytes // max(4, byte_size(self.source.element))

    def _at(self, row: Index, along: Index) -> Indices:
        at = delinearize(row, self.rows)
        return (*at[: self.axis], along, *at[self.axis :])

    def sift(self, heap_of: Callable[[list[ir.Value]], Heap]) -> None:
        """Few elements come before the last one kept, so whole vectors are passed over."""
        e, rows = self.e, product(self.rows)

        def offer(along: Index) -> None:
            elements = e.value(self.source.at(self._at(row, self.count + along)))
            last = heap.last()
            enters = arith.andi(
                self.region(elements, last), _negated(e, self.region(last, elements))
            )
            if e.lane is None:
                return heap.offer(e.index(self.count + along))
            first = self.count + along - Index.of(e.lane)
            if e.mask is not None:
                enters = arith.andi(enters, e.mask)

            def index(number: ir.Value) -> Index:
                return e.bind(arith.index_castui(e.index_type, number))

            def offer_lowest(_: Index, waiting: Values) -> Values:
                (bits,) = waiting
                heap.offer(e.index(first + index(math.cttz(bits))))
                return [arith.andi(bits, arith.subi(bits, e.constant(1, bits.type)))]

            word = ir.VectorType.get([1], ir.IntegerType.get_signless(e.width))
            bits = lane_of(create("vector.bitcast", word, e.spread(enters)), 0)
            fold(e, index(math.ctpop(bits)), [bits], offer_lowest)

        rows = rows * e.minimum(self.count, 1)  # An empty heap has no last entry.
        with parallel_loop(e, rows, self.length * _SIFT_COST) as row:
            heap = heap_of([e.index(index) for index in delinearize(row, self.rows)])
            heap.fill()
            for_vectors(e, self.length - self.count, self.width, offer)
            heap.sort()

    def sorter(self) -> Callable[[], None]:
        """Take the scratch for a sort, and give the function that emits it."""
        e, rows, threads = self.e, product(self.rows), self.e.machine.threads
        is_long = (self.length.constant or _LONG_ROW) >= _LONG_ROW
        shares_rows = is_long and 2 * (rows.constant or threads) <= threads
        slots = 1 if shares_rows else threads
        is_short = self.length.constant is not None and self.length.constant < 1 << 30
        position = ir.IntegerType.get_signless(32 if is_short else 64)
        shape = (slots, self.length.ceildiv(self.width), self.width)
        scratch = [e.new_buffer(shape, element) for element in (self.source.element, position)]

        def emit() -> None:
            if shares_rows:
                with loop(e, rows) as row:
                    self._sort_row(row, scratch, ZERO, partial(parallel_loop, e))
                return
            count = e.minimum(self.source.size * _SORT_COST // GRAIN + 1, rows)
            with tasks(e, count, True) as (task, worker), share(e, rows, task, count) as row:
                self._sort_row(row, scratch, worker, lambda steps, _: loop(e, steps))

        return emit

    def _sort_row(self, row: Index, scratch: Sequence[Tensor], slot: Index, each: Each) -> None:
        e, width = self.e, self.width

        def active(count: Index, number: Index) -> Index | None:
            return None if count % width == 0 else count - number * width

        def read(number: Index) -> Values:
            with e.lanes(width, active(self.length, number)) as lane:
                elements = e.value(self.source.at(self._at(row, number * width + lane)))
                steps = vector.step(e.vector_of(e.index_type))
                positions = arith.addi(steps, e.spread(e.index(number * width)))
                type = e.vector_of(scratch[1].element)
                return [e.spread(elements), arith.index_cast(type, positions)]

        network = Network(e, self.region, self.length, width, scratch, slot, each)
        network.sort(read)
        with each(self.count.ceildiv(width), Index.of(width)) as number:
            elements, positions = network.load(number)
            if isinstance(self.indices.element, ir.IndexType):
                positions = arith.index_cast(like(positions.type, e.index_type), positions)
            entry = elements, converted(positions, self.indices.element)
            with e.lanes(width, active(self.count, number)) as lane:
                for tensor, value in zip((self.values, self.indices), entry):
                    e.store(tensor, tensor.offset(self._at(row, number * width + lane)), value)


def _negated(e: CpuEmitter, test: ir.Value) -> ir.Value:
    return same("arith.xori", test, e.constant(1, test.type))
