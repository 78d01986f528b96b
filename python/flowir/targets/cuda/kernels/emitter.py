"""An emitter that knows of blocks, threads and shared memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import arith, gpu, llvm, memref, nvvm, scf

from flowir.ir import build
from flowir.kernel.arithmetic import Values, converted, same, storage_type
from flowir.kernel.emit import Emitter
from flowir.kernel.expr import Tensor
from flowir.kernel.index import ZERO, Index
from flowir.kernel.tensors import Buffer
from flowir.support.dtypes import byte_size
from flowir.targets.cuda.launches import WARP, block_size, create_launch

ACCESS_BYTES = 16
"""The widest access of one thread. Every buffer of a generated kernel is aligned to it."""

_MOST_UNROLLED = 8


def i32() -> ir.Type:
    return ir.IntegerType.get_signless(32)


class DeviceEmitter(Emitter):
    """Inside `launch`, `block` and `thread` are the indices of the running thread."""

    block: Index
    thread: Index
    threads: int

    @contextmanager
    def launch(self, blocks: Index, threads: int) -> Iterator[None]:
        shared_bytes = build.constant(0, i32())
        op = create_launch(self.index(blocks), threads, shared_bytes)
        self.threads, self._shared_used, self._shared_peak = threads, 0, 0
        with ir.InsertionPoint.at_block_begin(op.regions[0].blocks[0]), self.scope():
            bound = None if blocks.constant is None else min(max(blocks.constant, 1), 2**31)
            self.block = self.bind(gpu.block_id(gpu.Dimension.x, upper_bound=bound), blocks)
            self.thread = self.bind(gpu.thread_id(gpu.Dimension.x), Index.of(threads))
            yield
        shared_bytes.owner.attributes["value"] = ir.IntegerAttr.get(i32(), self._shared_peak)

    @contextmanager
    def each(self, count: Index) -> Iterator[Index]:
        """A launch with a thread for each index below `count`."""
        threads = block_size(count.constant)
        with self.launch(count.ceildiv(threads), threads):
            number = self.block * threads + self.thread
            with self.where(self.below((number, count))):
                yield self.named(number, count)

    def shared(self, size: int, element: ir.Type) -> Buffer:
        """New shared memory, which lives to the end of the enclosing `shared_scope`."""
        space = gpu.AddressSpace.Workgroup
        attribute = ir.AttrBuilder.get("GPU_AddressSpaceAttr")(space, context=ir.Context.current)
        i8, unknown = ir.IntegerType.get_signless(8), ir.ShapedType.get_dynamic_size()
        whole = gpu.dynamic_shared_memory(ir.MemRefType.get([unknown], i8, memory_space=attribute))
        type = ir.MemRefType.get([size], storage_type(element), memory_space=attribute)
        buffer = Buffer([Index.of(size)], element)
        self.buffers[buffer] = memref.view(type, whole, self.index(Index.of(self._shared_used)), [])
        self._shared_used += -(-size * byte_size(element) // ACCESS_BYTES) * ACCESS_BYTES
        self._shared_peak = max(self._shared_peak, self._shared_used)
        return buffer

    @contextmanager
    def shared_scope(self) -> Iterator[None]:
        """Shared memory taken inside is used again afterwards, so end with a barrier."""
        used = self._shared_used
        yield
        self._shared_used = used

    def pointer(self, tensor: Tensor, offset: ir.Value) -> ir.Value:
        """The address of an element, for the NVVM ops that take one."""
        buffer = self.buffers[tensor]
        size = self.constant(byte_size(tensor.element), self.index_type)
        base = memref.extract_aligned_pointer_as_index(buffer)
        address = same("arith.addi", base, same("arith.muli", offset, size))
        space = 1 if buffer.type.memory_space is None else 3
        integer = arith.index_cast(ir.IntegerType.get_signless(64), address)
        return llvm.inttoptr(llvm.PointerType.get(space), integer)

    def named(self, index: Index, extent: Index) -> Index:
        """`index` as one variable, where it is known to be below `extent`."""
        if extent == 1:
            return ZERO
        return index if index.constant is not None else self.bind(self.index(index), extent)

    def below(self, *limits: tuple[Index, Index]) -> ir.Value | None:
        """Whether each index is below its limit. None if that is certain."""
        tests = [self.compare("slt", i, n) for i, n in limits if not (n - 1 - i).is_natural()]
        return self.all_of(tests) if tests else None

    @contextmanager
    def where(self, condition: ir.Value | None) -> Iterator[None]:
        if condition is None:
            yield
            return
        with build.if_then(condition), self.scope():
            yield

    @contextmanager
    def vectors(self, width: int) -> Iterator[Index]:
        """Like `lanes`, but a width of 1 means scalars."""
        with self.lanes(width) as lane:
            yield lane if width > 1 else ZERO

    def share_out(
        self,
        count: Index,
        member: Index,
        members: int,
        body: Callable[[Index, Values], Values],
        carried: Values = (),
        unroll: bool = True,
    ) -> Values:
        """A loop to `count` that `members` threads take turns at, so that they read neighbours.

        A short one is unrolled in the current scope: what it loads stays in registers for later.
        """
        trips, rest = divmod(count.constant or 0, members)
        if count.constant is not None and not rest and trips <= (_MOST_UNROLLED if unroll else 1):
            for trip in range(trips):
                carried = body(member + trip * members, carried)
            return carried
        loop = scf.ForOp(*map(self.index, (member, count, Index.of(members))), list(carried))
        with ir.InsertionPoint(loop.body), self.scope():
            at = self.bind(loop.induction_variable, count)
            scf.YieldOp(list(body(at, list(loop.inner_iter_args))))
        return list(loop.results)

    def butterfly(
        self, values: Values, members: int, merge: Callable[[Values, Values], Values]
    ) -> Values:
        """Merge the values of each `members` neighbours in a warp. All of them get the result."""
        mask = self.constant(-1, i32())
        if 1 < members < WARP:
            first = arith.index_cast(i32(), self.index(self.thread % WARP - self.thread % members))
            mask = same("arith.shli", self.constant((1 << members) - 1, i32()), first)
        for step in range(members.bit_length() - 1):
            values = merge(values, [self._shuffle(value, 1 << step, mask) for value in values])
        return values

    def across(
        self, values: Values, members: int, merge: Callable[[Values, Values], Values]
    ) -> Values:
        """`butterfly`, where the `members` may also be all the warps of the block."""
        values, warps = self.butterfly(values, min(members, WARP), merge), members // WARP
        if warps <= 1:
            return values
        slots = [self.shared(warps, value.type) for value in values]
        with self.where(self.compare("eq", self.thread % WARP, 0)):
            for slot, value in zip(slots, values):
                self.store(slot, self.thread // WARP, value)
        gpu.barrier()
        return self.butterfly(
            [self.load(slot, self.thread % warps) for slot in slots], warps, merge
        )

    def exchanged(self, value: ir.Value, bits: int) -> ir.Value:
        """The value of the lane that differs from this one in `bits`. The whole warp must ask."""
        return self._shuffle(value, bits, self.constant(-1, i32()))

    def _shuffle(self, value: ir.Value, distance: int, mask: ir.Value) -> ir.Value:
        type = value.type
        if isinstance(type, ir.IndexType):
            integer = arith.index_cast(ir.IntegerType.get_signless(64), value)
            return arith.index_cast(type, self._shuffle(integer, distance, mask))
        if isinstance(type, ir.FloatType):
            integer = arith.bitcast(ir.IntegerType.get_signless(type.width), value)
            return arith.bitcast(type, self._shuffle(integer, distance, mask))
        if type.width > 32:
            half = self.constant(32, type)
            parts = (converted(part, i32()) for part in (value, same("arith.shrui", value, half)))
            low, high = (converted(self._shuffle(part, distance, mask), type) for part in parts)
            return same("arith.ori", low, same("arith.shli", high, half))
        operands = converted(value, i32()), self.constant(distance, i32()), self.constant(31, i32())
        return converted(nvvm.shfl_sync(i32(), mask, *operands, nvvm.ShflKind.bfly), type)

    def is_aligned(self, offset: Index) -> bool:
        """Whether the lanes at `offset` can move as one access."""
        if self.lane is None or self.lane not in offset.variables:
            return True
        start = offset - Index.of(self.lane)
        return offset.stride(self.lane) == 1 and start % self.width == 0

    def alignment(self, tensor: Tensor, offset: Index) -> int | None:
        size = min(ACCESS_BYTES, self.width * byte_size(tensor.element))
        return size if self.is_aligned(offset) else None
