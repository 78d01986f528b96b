"""Memrefs that the source program manages itself.

Its frees are left as they are. A buffer that it never frees gets a free after its last use, if it
provably goes nowhere else; any other is the caller's, or is reclaimed when the call ends.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import memref

from flowir.analysis.aliases import VIEWS, Aliasing, Fate, root_of
from flowir.analysis.control import operations
from flowir.ir import defining_op, error_at
from flowir.ir.values import is_buffer
from flowir.passes.buffers.buffers import buffer_type
from flowir.passes.buffers.program import Function, Program
from flowir.passes.buffers.structure import is_memref_type

_PLAIN_DIALECTS = ("arith.", "bufferization.", "cf.", "flow.", "linalg.", "scf.", "vector.")
_PLAIN_OPS = VIEWS | {"func.return", "memref.copy", "memref.dim", "memref.load", "memref.store"}


def _is_in_plain_sight(fate: Fate) -> bool:
    """If not, as after a call, a buffer that seems to leave on some paths may do so on all."""
    names = {op.name for op in fate.users} - _PLAIN_OPS
    return all(name.startswith(_PLAIN_DIALECTS) for name in names)


def check_returns(function: Function) -> None:
    """Refuse to return a memref that is certainly gone."""
    for op in function.returns:
        returned = {root_of(v): n for n, v in enumerate(op.operands) if is_buffer(v)}
        for value, number in returned.items():
            if (maker := defining_op(value)) is not None and maker.name == "memref.alloca":
                raise error_at(op, f"result {number} of @{function.name} is on its stack")
        for free in operations(op.block) if returned else ():
            if free.name == "memref.dealloc" and (value := root_of(free.operands[0])) in returned:
                cause = f"this frees result {returned[value]} of @{function.name}"
                raise error_at(free, f"{cause}, which the caller must own")


class SourceBuffers:
    """Adds the missing frees. Give it callees before their callers."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._follow = Aliasing(program.graph, placing=True).fate
        self._fresh: dict[Function, set[int]] = {}
        """The memref results that are always a new buffer, which only the caller holds."""
        self._positions: dict[ir.Block, dict[ir.Operation, int]] = {}

    def owned_by(self, function: Function) -> list[ir.Value]:
        """The buffers that a function, as the source gave it, is in charge of."""
        owned = [op.result for op in function.ops if op.name == "memref.alloc"]
        for op in function.ops:
            if op.name == "func.call":
                fresh = self._fresh.get(self._program.callee(op), ())
                owned.extend(op.results[number] for number in sorted(fresh))
        return owned

    def summarize(self, function: Function) -> None:
        """Note what callers need to know of a function, before it is rewritten."""
        owned, returns = set(self.owned_by(function)), function.returns
        self._fresh[function] = {
            number
            for number, type in enumerate(function.type.results)
            if returns
            and is_memref_type(type)
            and all(self._is_only_way_out(op, number, owned) for op in returns)
        }

    def _is_only_way_out(self, op: ir.Operation, number: int, owned: set[ir.Value]) -> bool:
        base = root_of(op.operands[number])
        if base not in owned:
            return False
        fate = self._follow(base)
        return not fate.is_taken and fate.users.count(op) == 1

    def managed(self, function: Function) -> dict[ir.Value, ir.Value]:
        """The memrefs that can share a tensor's buffer, by each of their views and themselves.

        They are read-only views of a tensor, and buffers whose last use is to become a tensor.
        """
        self._positions.clear()
        managed: dict[ir.Value, ir.Value] = {}
        for op in function.ops:
            if op.name == "bufferization.to_buffer" and "read_only" in op.attributes:
                buffer, maker = op.result, op
            elif op.name == "bufferization.to_tensor":
                buffer, maker = op.operands[0], defining_op(op.operands[0])
                if maker is None or maker.name != "memref.alloc" or maker.block != op.block:
                    continue
                if buffer.type != buffer_type(op.result.type):
                    continue
            else:
                continue
            fate = self._follow(buffer)
            if fate.is_taken or fate.returned or any(root_of(a) != buffer for a in fate.aliases):
                continue
            if maker == op or self._last_use(maker, fate.users) == op:
                managed.update(dict.fromkeys(fate.aliases, buffer))
        return managed

    def free_unowned(self, buffers: Sequence[ir.Value], must_decide: bool = False) -> None:
        """Free each of `buffers` after its last use, unless it goes somewhere."""
        self._positions.clear()
        frees = []
        for buffer in buffers:
            fate, maker = self._follow(buffer), defining_op(buffer)
            assert maker is not None
            if fate.is_taken:
                continue
            if not fate.returned and (last := self._last_use(maker, fate.users)) is not None:
                frees.append((buffer, last))
            elif must_decide and _is_in_plain_sight(fate) and not self._is_always_returned(buffer):
                cause = "cannot decide who owns this buffer: it leaves its block on some paths only"
                raise error_at(maker, f"{cause}; copy it into a memref.alloc and free that")
        for buffer, last in frees:
            memref.DeallocOp(buffer, ip=ir.InsertionPoint.after(last), loc=last.location)

    def _is_always_returned(self, buffer: ir.Value) -> bool:
        end = operations(buffer.owner.operation.block)[-1]
        return end.name == "func.return" and root_of(buffer) in map(root_of, end.operands)

    def _last_use(self, maker: ir.Operation, uses: list[ir.Operation]) -> ir.Operation | None:
        block = maker.block
        if block not in self._positions:
            self._positions[block] = {op: n for n, op in enumerate(operations(block))}
        positions, last = self._positions[block], maker
        for op in uses:
            while op not in positions:
                if op.name == "func.func":
                    return None
                op = op.parent
            last = max(last, op, key=positions.__getitem__)
        return last if positions[last] < len(positions) - 1 else None
