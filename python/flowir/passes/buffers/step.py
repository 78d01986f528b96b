"""What one op can ask for: a buffer to read, to write, to own or to share."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from mlir import ir
from mlir.dialects import memref

from flowir.dialects import mem
from flowir.ir import build
from flowir.ir.build import Size
from flowir.passes.buffers import buffers
from flowir.passes.buffers.ownership import UNDEFINED, Kind, Ledger, Placed, Storage
from flowir.passes.buffers.structure import dynamic_axes


def is_dense(tensor: Placed) -> bool:
    """Whether a tensor is row-major from the start of its allocation."""
    buffer = tensor.buffer
    return buffer is not None and not isinstance(buffer.type.layout, ir.StridedLayoutAttr)


class Step:
    """The holds of one op on its operands and temporaries, and every decision to copy."""

    def __init__(self, ledger: Ledger, explain: Callable[[str], None]) -> None:
        self.ledger = ledger
        self._explain = explain
        self._held: Counter[Storage] = Counter()

    def hold(self, tensor: Placed) -> Placed:
        self.ledger.hold(tensor.storage)
        self._held[tensor.storage] += 1
        return tensor

    def done_with(self, tensor: Placed) -> None:
        self._held[tensor.storage] -= 1
        self.ledger.drop(tensor.storage)

    def keep(self, storage: Storage) -> None:
        """Never let go of `storage` on this path: it is someone else's to free from here on."""
        self.ledger.hold(storage)

    def finish(self) -> None:
        for storage in self._held.elements():
            self.ledger.drop(storage)
        self._held.clear()

    def is_alone(self, tensor: Placed, *kinds: Kind, holders: int = 1) -> bool:
        """Whether `tensor` is dense, in storage of one of `kinds` that only this op holds."""
        storage = tensor.storage
        return (
            storage.kind in kinds and self.ledger.holders(storage) == holders and is_dense(tensor)
        )

    def allocate(
        self, type: ir.MemRefType, sizes: list[Size], goal: Placed | None = None
    ) -> Placed:
        """A buffer with any contents: `goal`, where the tensor is headed, if that is vacant."""
        if goal is None or not self.is_vacant(goal):
            buffer = buffers.allocate(type, sizes)
            return self.hold(Placed(type, sizes, buffer, Storage(Kind.OWNED, buffer)))
        # A bad reshape further on would be found only after the write had overrun the goal.
        message = "a tensor is reshaped to another number of elements"
        if type == goal.type and len(axes := dynamic_axes(type)) <= 1 and 0 not in type.shape:
            for axis in axes:
                buffers.assert_equal(sizes[axis], goal.sizes[axis], message)
            return self.hold(replace(goal, sizes=sizes))
        buffers.assert_equal(buffers.product(sizes), buffers.product(goal.sizes), message)
        view = buffers.reshape(goal.buffer, type, sizes)
        return self.hold(Placed(type, sizes, view, goal.storage))

    def is_vacant(self, goal: Placed) -> bool:
        return self.ledger.holders(goal.storage) == 0

    def copy(self, tensor: Placed, reason: str, goal: Placed | None = None) -> Placed:
        """Trade the hold on `tensor` for one on a copy."""
        copy = self.allocate(tensor.type, tensor.sizes, goal)
        self.copy_into(tensor, copy.buffer, reason)
        self.done_with(tensor)
        return copy

    def copy_into(self, tensor: Placed, buffer: ir.Value, reason: str) -> None:
        if tensor.storage is not UNDEFINED:
            self._explain(f"copy: {reason}")
            memref.CopyOp(tensor.buffer, buffer)

    def readable(self, tensor: Placed) -> Placed:
        """`tensor` in some buffer, maybe strided."""
        return self.copy(tensor, "") if tensor.storage is UNDEFINED else tensor

    def dense(self, tensor: Placed, goal: Placed | None = None) -> Placed:
        if is_dense(tensor):
            return tensor
        return self.copy(tensor, "a strided slice is needed in contiguous memory", goal)

    def writable(self, tensor: Placed, goal: Placed | None = None, holders: int = 1) -> Placed:
        """The contents of `tensor` in a buffer that may be overwritten.

        `holders` counts the operands through which the op can safely read it while it does so.
        """
        if self.is_alone(tensor, Kind.OWNED, Kind.LENT, holders=holders):
            return tensor
        if self.is_alone(tensor, Kind.COUNTED):
            return self._unshare(tensor, "it is written")
        return self.copy(tensor, f"it is written, but {self._obstacle(tensor)}", goal)

    def give(self, tensor: Placed, purpose: str) -> ir.Value:
        """A heap buffer with the contents of `tensor`, which the receiver must free."""
        if self.is_alone(tensor, Kind.COUNTED):
            tensor = self._unshare(tensor, purpose)
        elif not self.is_alone(tensor, Kind.OWNED):
            tensor = self.copy(tensor, f"{purpose}, but {self._obstacle(tensor)}")
        self.keep(tensor.storage)
        return tensor.buffer

    def countable(self, tensor: Placed, purpose: str) -> Placed:
        """`tensor` in a buffer that others may take references to."""
        if not is_dense(tensor) or not tensor.storage.start_counting():
            tensor = self.copy(tensor, f"{purpose}, but {self._obstacle(tensor)}")
            tensor.storage.start_counting()
        return tensor

    def share(self, tensor: Placed, purpose: str) -> ir.Value:
        """A reference to the contents of `tensor`, which the receiver must release."""
        if not self.is_alone(tensor, Kind.OWNED):
            tensor = self.countable(tensor, purpose)
        if self.is_alone(tensor, Kind.OWNED, Kind.COUNTED):
            self.keep(tensor.storage)  # The retain and our own release would cancel.
        else:
            mem.RetainOp(tensor.buffer)
            self.done_with(tensor)
        return tensor.buffer

    def deliver(self, moves: Sequence[tuple[Placed, Placed]], purpose: str) -> None:
        """Get each tensor into its goal, as if all at once: one may lie in another's goal."""
        waiting = [
            (t, goal) for t, goal in moves if t.storage is not goal.storage or not is_dense(t)
        ]
        spilled = False
        while waiting:
            blocked = []
            for tensor, goal in waiting:
                if self.is_vacant(goal):
                    self.copy_into(tensor, goal.buffer, f"{purpose}, but {self._obstacle(tensor)}")
                    self.done_with(tensor)
                    self.hold(goal)
                else:
                    blocked.append((tensor, goal))
            if len(blocked) == len(waiting):
                assert not spilled, "a goal is held by a tensor that is not being delivered"
                spilled = True
                blocked = [(self._spill(tensor, purpose), goal) for tensor, goal in blocked]
            waiting = blocked

    def _spill(self, tensor: Placed, purpose: str) -> Placed:
        if tensor.storage.kind not in (Kind.LENT, Kind.CHOICE):
            return tensor
        return self.copy(tensor, f"{purpose}, but it lies where another must go")

    def _unshare(self, tensor: Placed, purpose: str) -> Placed:
        def copy() -> list[ir.Value]:
            buffer = buffers.allocate(tensor.type, tensor.sizes)
            self.copy_into(tensor, buffer, f"{purpose}, and may be shared; made only if it is")
            mem.ReleaseOp(tensor.buffer)
            return [buffer]

        is_unique = mem.IsUniqueOp(tensor.buffer).result
        [buffer] = build.if_else(is_unique, [tensor.type], lambda: [tensor.buffer], copy)
        self.keep(tensor.storage)
        return self.hold(replace(tensor, buffer=buffer, storage=Storage(Kind.OWNED, buffer)))

    def _obstacle(self, tensor: Placed) -> str:
        storage = tensor.storage
        if storage.kind is Kind.BORROWED:
            return f"it is {storage.what}"
        if storage.kind is Kind.CHOICE:
            return "which buffer it is in is decided at run time"
        if not is_dense(tensor):
            return "it is a strided slice"
        if self.ledger.holders(storage) > 1:
            return "its old value is still to be read"
        if storage.kind is Kind.LENT:
            return "it lies in a buffer that is only lent"
        return "it could not be computed there"
