"""The part of a function that a size depends on, and whether any of it is data."""

from dataclasses import dataclass, field

from mlir import ir

from flowir.analysis.control import blocks_of, exits, handed_over, handoff
from flowir.ir import defining_op, terminator
from flowir.passes.buffers.program import Function
from flowir.passes.buffers.shapes import Answer, Shapes
from flowir.passes.buffers.structure import BRANCHES, LOOPS
from flowir.passes.buffers.terms import Input, Opaque, Term, operands_of


@dataclass
class Slice:
    """What must be computed to get one answer."""

    inputs: set[Input] = field(default_factory=set)
    opaque: set[Opaque] = field(default_factory=set)
    ops: set[ir.Operation] = field(default_factory=set)
    """The branches, loops and calls that give the opaque terms."""
    data: ir.Operation | None = None
    """An op whose result is needed, and cannot be known without running the function."""

    @property
    def parameters(self) -> list[Input]:
        return sorted(self.inputs, key=lambda each: (each.argument, each.axis))


class Slices:
    """The slice of each answer, found on demand."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self._slices: dict[Answer, Slice] = {}
        self._dependents: dict[Answer, dict[Answer, None]] = {}
        self._stale: list[Answer] = []
        self._incoming: dict[Function, dict[ir.Value, list[ir.Value]]] = {}

    def of(self, answer: Answer) -> Slice:
        self._lookup(answer)
        while self._stale:  # Slices only grow, so this ends even with recursion.
            stale = self._stale.pop()
            old, new = self._slices[stale], self._find(stale)
            self._slices[stale] = new
            if old.inputs != new.inputs or (old.data is None) != (new.data is None):
                self._stale.extend(self._dependents[stale])
        return self._slices[answer]

    def _lookup(self, answer: Answer) -> Slice:
        if answer not in self._slices:
            self._slices[answer], self._dependents[answer] = Slice(), {}
            self._stale.append(answer)
        return self._slices[answer]

    def _find(self, answer: Answer) -> Slice:
        function, number, axis = answer
        found, term = Slice(), self.shapes.term
        if (formula := self.shapes.formulas[answer]) is not None:
            work = [formula]
        elif not function.blocks:
            return Slice(data=function.op)
        else:
            work = [term(op.operands[number], axis) for op in function.returns]
            for end in map(terminator, function.blocks):
                if (edge := handoff(end)) is not None:
                    work.extend(map(term, edge.control))
                elif end.name != "func.return":
                    return Slice(data=end)
        seen: set[Term] = set()
        while work and found.data is None:
            if (each := work.pop()) in seen:
                continue
            seen.add(each)
            work.extend(operands_of(each))
            if isinstance(each, Input):
                found.inputs.add(each)
            elif isinstance(each, Opaque):
                found.opaque.add(each)
                work.extend(self._explain(answer, each, found))
        return found if found.data is None else Slice(data=found.data)

    def _explain(self, answer: Answer, opaque: Opaque, found: Slice) -> list[Term]:
        """The terms that `opaque` is computed from."""
        value, axis, term = opaque.value, opaque.axis, self.shapes.term
        op = defining_op(value) or value.owner.owner.operation
        if op.name == "func.call":
            called = (self.shapes.program.callee(op), ir.OpResult(value).result_number, axis)
            inner = self._lookup(called)
            self._dependents[called][answer] = None
            found.ops.add(op)
            found.data = inner.data
            return [term(op.operands[each.argument], each.axis) for each in inner.inputs]
        needed = [term(source, axis) for source in self._sources(answer[0]).get(value, ())]
        if op.name in LOOPS:
            for pair in exits(op):
                if value in pair:
                    needed.extend(Opaque(each, axis) for each in pair)
        if op.name in LOOPS or op.name in BRANCHES:
            found.ops.add(op)
            for edge in map(handoff, [op, *map(terminator, blocks_of(op))]):
                needed.extend(map(term, edge.control if edge else ()))
        elif op.name != "func.func":
            found.data = op
        return needed

    def _sources(self, function: Function) -> dict[ir.Value, list[ir.Value]]:
        if function not in self._incoming:
            incoming = self._incoming[function] = {}
            for op in function.ops:
                for value, receiver in handed_over(op):
                    incoming.setdefault(receiver, []).append(value)
        return self._incoming[function]
