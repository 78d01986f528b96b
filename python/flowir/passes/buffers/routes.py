"""Where tensors are headed, so that their producers can write there in the first place.

All of this is advice. Whether a buffer may be written is decided from its holders alone, and a
wrong guess here costs a copy.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from mlir import ir

from flowir.analysis.control import blocks_of, exits, handed_over, handoff, received
from flowir.ir import defining_op, producer, terminator
from flowir.ir.slices import ANY_RESHAPES
from flowir.ir.values import is_tensor
from flowir.passes.buffers import structure
from flowir.passes.buffers.conventions import Convention, Leaves
from flowir.passes.buffers.liveness import Liveness
from flowir.passes.buffers.origins import Origins
from flowir.passes.buffers.ownership import Kind, Placed
from flowir.passes.buffers.program import Function
from flowir.passes.buffers.shapes import Shapes
from flowir.passes.buffers.structure import BRANCHES, LOOPS
from flowir.passes.buffers.terms import Term
from flowir.support.graphs import post_order

_VIEWS = (*ANY_RESHAPES, "tensor.extract_slice", "arith.select")

_Read = tuple[ir.Value, ir.Operation]
"""A tensor, and an op that has it as an operand."""


@dataclass(eq=False)
class Goal:
    """A buffer that some tensor must end up in. It is known once the rewrite gets that far."""

    place: Placed | None = None


@dataclass(eq=False)
class Pin(Goal):
    """One buffer that holds a loop-carried tensor on every trip, so need not be carried."""

    initial: ir.Value | None = None
    result: ir.Value | None = None


class Routes:
    """Goals for the tensors of a function, and the way each block argument gets its tensor."""

    def __init__(
        self,
        function: Function,
        conventions: Mapping[Function, Convention],
        liveness: Liveness,
        shapes: Shapes,
        origins: Origins,
    ) -> None:
        self._conventions, self._liveness = conventions, liveness
        self._program, self._shapes, self._origins = shapes.program, shapes, origins
        convention = conventions[function]
        self.counts = convention.counts
        self.out_params = {number: Goal() for number in convention.out_params}
        self.tied = {number: Goal() for number in function.ties}
        self.pins: dict[ir.Value, Pin] = {}
        """By the block arguments and the result of the loop."""
        self.goals: dict[ir.Value, Goal] = {}
        self.outputs = {
            op: outputs
            for op in liveness.reads
            if (outputs := structure.outputs_of(op, self._program.symbols)) is not None
        }
        self._shared = {
            receiver
            for op in liveness.reads
            if self.counts
            for value, receiver in handed_over(op)
            if is_tensor(value) and not self._is_last_holder(value, op)
        }
        loops = [op for op in function.ops if op.name in LOOPS and op in liveness.reads]
        for loop in reversed(loops):
            self._pin(loop)
        for number, goal in (self.tied | self.out_params).items():
            self._steer([(op.operands[number], op) for op in function.returns], goal)
        for end in (terminator(block) for loop in loops for block in blocks_of(loop)):
            for value, receiver in handed_over(end):
                if receiver in self.pins:
                    self._steer([(value, end)], self.pins[receiver])
        self.consumed = set(post_order(self._consumed(function), self._chosen_from))
        """The tensors that are overwritten or given away, so are best held alone."""

    def carrier(self, receiver: ir.Value) -> Kind:
        """The kind of storage that a block argument without a pin is given."""
        origin = self._origins.of(receiver)
        if origin.is_borrowed:
            return Kind.BORROWED
        may_be_shared = origin.may_be_borrowed or origin.through_call or receiver in self._shared
        return Kind.COUNTED if self.counts and may_be_shared else Kind.OWNED

    def _steer(self, reads: list[_Read], goal: Goal) -> None:
        """Head the tensors that end up as one of `reads` for `goal`."""
        sizes = [self._shapes.sizes(value) for value, _ in reads]
        is_certain = all(each == sizes[0] for each in sizes)
        for read in reads:
            for value in self._trace(read, sizes[0] if is_certain else None)[0]:
                self.goals[value] = goal

    def _heads(self, value: ir.Value, reader: ir.Operation) -> list[ir.Value]:
        return self._trace((value, reader), self._shapes.sizes(value))[1]

    def _trace(
        self, last: _Read, sizes: list[Term] | None
    ) -> tuple[list[ir.Value], list[ir.Value]]:
        """The tensors that can take turns in one buffer of `sizes`, and the first ones of those."""
        chain: dict[ir.Value, None] = {}
        heads, work = [], [(last, False)]
        while work:
            (value, reader), overwritten = work.pop()
            if value in chain or value in self.goals:
                continue
            op = defining_op(value)
            # If another path may be taken, the buffer may have been sized for that one.
            if op is None or (op.block != reader.block and self._shapes.sizes(value) != sizes):
                heads.append(value)
                continue
            chain[value] = None
            earlier = list(self._predecessors(op, value, overwritten))
            work.extend(earlier)
            if not earlier:
                heads.append(value)
        return list(chain), list(dict.fromkeys(heads))

    def _predecessors(
        self, op: ir.Operation, value: ir.Value, overwritten: bool
    ) -> Iterator[tuple[_Read, bool]]:
        """What may precede `value` in its buffer, and whether it is then written over."""
        number = ir.OpResult(value).result_number
        if op.name in ANY_RESHAPES:
            if not overwritten or self._is_last_holder(op.operands[0], op):
                yield (op.operands[0], op), overwritten
        elif op.name in BRANCHES:
            for end in map(terminator, blocks_of(op)):
                if self._is_last_holder(end.operands[number], end):
                    yield (end.operands[number], end), overwritten
        elif op.name == "bufferization.to_tensor" and op.operands[0] in self._liveness.managed:
            yield (op.operands[0], op), overwritten
        elif value in self.pins:
            if self._is_last_holder(self.pins[value].initial, op):
                yield (self.pins[value].initial, op), True
        elif op.name == "func.call":
            if (argument := self._program.callee(op).ties.get(number)) is not None:
                if self._is_last_holder(op.operands[argument], op):
                    yield (op.operands[argument], op), True
        elif op in self.outputs:
            output, operands = self.outputs[op][number], op.operands
            allowed = [operands[n] for n in output.donors]
            for source in allowed[:1] if output.keeps else allowed:
                if (
                    producer(source, "tensor.empty") is None
                    and structure.is_like(source.type, value.type)
                    and source not in self.goals
                    and not self._origins.of(source).is_borrowed
                    and self._is_last_holder(source, op, allowed.count(source))
                ):
                    yield (source, op), True
                    return

    def _is_last_holder(self, value: ir.Value, op: ir.Operation, times: int = 1) -> bool:
        """Whether `op` is the last to read `value`, and no view of it can outlast `op`."""
        liveness = self._liveness
        if not liveness.is_last_read(value, op) or liveness.reads[op].count(value) != times:
            return False
        position = liveness.position[op]
        return all(
            reader == op
            or reader.name not in _VIEWS
            or (reader.block == op.block and self._last_read(reader.result, op.block) < position)
            for reader in liveness.readers[value]
        )

    def _last_read(self, value: ir.Value, block: ir.Block) -> int:
        """The last step of `block` that reads `value` or a view of it."""
        readers, last = self._liveness.readers, self._liveness.blocks[block].last

        def views(source: ir.Value) -> list[ir.Value]:
            return [op.result for op in readers.get(source, ()) if op.name in _VIEWS]

        return max(last.get(each, -1) for each in post_order([value], views))

    def _pin(self, loop: ir.Operation) -> None:
        first, body = blocks_of(loop)[0], blocks_of(loop)[-1]
        entry, back = handoff(loop), handoff(terminator(body))
        assert entry is not None and back is not None
        routes = {argument: pair for pair in exits(loop) for argument in pair[1:]}
        if loop.name == "scf.while":  # Find the argument of the body that each one becomes.
            forwarded = list(terminator(first).operands)[1:]
            routes = {}
            for value, pair in reversed(list(zip(forwarded, exits(loop), strict=True))):
                if is_tensor(value) and len(heads := self._heads(value, terminator(first))) == 1:
                    routes[heads[0]] = pair
        for initial, argument, last in zip(entry.passed, entry.receivers, back.passed, strict=True):
            if not is_tensor(argument) or argument not in routes:
                continue
            result, inner = routes[argument]
            sizes = self._shapes.sizes(initial)
            if (
                self.carrier(argument) is not Kind.BORROWED
                and all(self._shapes.sizes(each) == sizes for each in (argument, inner))
                and inner.type == argument.type
                and self._stays_in_place(inner, last, body)
            ):
                pin = Pin(initial=initial, result=result)
                self.pins.update(dict.fromkeys([argument, inner, result], pin))

    def _stays_in_place(self, argument: ir.Value, last: ir.Value, body: ir.Block) -> bool:
        """Whether the body can leave its next value in the buffer of the one before."""
        heads = self._heads(last, terminator(body))
        if self.counts and heads != [argument] and self._origins.of(argument).may_be_borrowed:
            return False
        for head in heads:
            if head != argument and head in received(body):
                return False
            if (op := defining_op(head)) is not None and op.block == body:
                position = self._liveness.position[op]
                if op.name in LOOPS or self._is_allocated_by_callee(op, head):
                    return False
                if self._last_read(argument, body) >= position and op.name not in BRANCHES:
                    return False
        return True

    def _is_allocated_by_callee(self, op: ir.Operation, result: ir.Value) -> bool:
        if op.name != "func.call":
            return False
        results = self._conventions[self._program.callee(op)].results
        return results[ir.OpResult(result).result_number] not in (Leaves.OUT_PARAM, Leaves.TIED)

    def _consumed(self, function: Function) -> Iterator[ir.Value]:
        for op in self._liveness.reads:
            if op in self.outputs:
                yield from (op.operands[each.tied] for each in self.outputs[op] if each.keeps)
            elif op.name == "func.call":
                yield from (op.operands[n] for n in self._program.callee(op).ties.values())
            elif op.name == "func.return":
                leaves = self._conventions[function].results
                yield from (v for n, v in enumerate(op.operands) if leaves[n] is Leaves.ESCAPE)
            elif (edge := handoff(op)) and not (
                op.name == "scf.yield" and op.parent.name in BRANCHES
            ):
                yield from edge.passed

    @staticmethod
    def _chosen_from(value: ir.Value) -> list[ir.Value]:
        op = defining_op(value)
        if op is not None and op.name in BRANCHES:
            number = ir.OpResult(value).result_number
            return [terminator(block).operands[number] for block in blocks_of(op)]
        return [op.operands[0]] if op is not None and op.name in ANY_RESHAPES else []
