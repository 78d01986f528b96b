"""Every size and scalar of a program as a term, through branches, loops, calls and recursion.

The analysis is optimistic: a size is taken to be unchanged by a loop or a recursive call until
the body shows otherwise. That is what frees a result's size from a trip count that is data.
"""

from collections.abc import Iterator, Sequence

from mlir import ir

from flowir.analysis.control import blocks_of, exits, handed_over, operations
from flowir.analysis.shapes import result_size
from flowir.ir import constant_array, constant_value, has_data, is_pure, producer, terminator
from flowir.passes.buffers import structure
from flowir.passes.buffers.liveness import listed_sizes
from flowir.passes.buffers.program import Function, Program
from flowir.passes.buffers.structure import dynamic_axes
from flowir.passes.buffers.terms import (
    PENDING,
    SCALAR,
    Input,
    Opaque,
    Operator,
    Term,
    Terms,
    agreed,
    is_formula,
)

Answer = tuple[Function, int, int]
"""A function, the number of one of its results, and an axis."""


def axes_of(type: ir.Type) -> list[int]:
    """What there is to know about a value: its dynamic sizes, or itself if it is a scalar."""
    is_shaped = structure.is_tensor_type(type) or structure.is_memref_type(type)
    return dynamic_axes(type) if is_shaped else [SCALAR]


def answers_of(function: Function) -> Iterator[Answer]:
    for number, type in enumerate(function.type.results):
        yield from ((function, number, axis) for axis in axes_of(type))


class Shapes:
    """The terms of a program's values, and formulas for the results of its functions."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.formulas: dict[Answer, Term | None] = {
            answer: PENDING if function.blocks else None
            for function in program.functions
            for answer in answers_of(function)
        }
        """None where it takes more than a formula."""
        self._make = Terms()
        self._terms: dict[tuple[ir.Value, int], Term] = {}
        self._varying: set[tuple[ir.Value, int]] = set()
        if not program.has_dynamic_shapes:
            return
        program.summarize(self._update)
        if endless := [answer for answer, term in self.formulas.items() if term is PENDING]:
            self.formulas.update(dict.fromkeys(endless))
            program.summarize(self._update)

    def term(self, value: ir.Value | int, axis: int = SCALAR) -> Term:
        if isinstance(value, int):
            return value
        if axis != SCALAR and not value.type.is_dynamic_dim(axis):
            return value.type.get_dim_size(axis)
        return self._terms.get((value, axis), Opaque(value, axis))

    def sizes(self, value: ir.Value) -> list[Term]:
        return [self.term(value, axis) for axis in range(value.type.rank)]

    def _update(self, function: Function) -> bool:
        if not function.blocks:
            return False
        self._varying.clear()
        for number, argument in enumerate(function.blocks[0].arguments):
            for axis in axes_of(argument.type):
                self._terms[argument, axis] = Input(number, axis)
        self._blocks(function.blocks)
        changed, returns = False, function.returns
        for answer in answers_of(function):
            _, number, axis = answer
            if (old := self.formulas[answer]) is not None:
                new = agreed([old, *(self.term(op.operands[number], axis) for op in returns)])
                if new is not None and new is not PENDING and not is_formula(new):
                    new = None
                self.formulas[answer] = new
                changed |= new != old
        return changed

    def _blocks(self, blocks: Sequence[ir.Block]) -> None:
        settled = False
        while not settled:
            settled, entered = True, set()
            for block in blocks:
                self._block(block)
                if (jump := terminator(block)).name == "cf.br":
                    if jump.successors[0] in entered:
                        settled &= self._confirm(jump)
                    else:
                        entered.add(jump.successors[0])
                        self._assume(jump)

    def _passed(self, op: ir.Operation) -> Iterator[tuple[tuple[ir.Value, int], Term]]:
        for value, receiver in handed_over(op):
            for axis in axes_of(receiver.type):
                yield (receiver, axis), self.term(value, axis)

    def _assume(self, op: ir.Operation) -> None:
        """Take the block arguments that `op` feeds to be what it passes, unless known to vary."""
        for key, term in list(self._passed(op)):
            self._terms[key] = Opaque(*key) if key in self._varying else term

    def _confirm(self, op: ir.Operation) -> bool:
        """Whether another edge into those arguments bears the assumption out."""
        refuted = [
            key
            for key, term in self._passed(op)
            if key not in self._varying and agreed([term, self._terms[key]]) is None
        ]
        self._varying.update(refuted)
        self._terms.update((key, Opaque(*key)) for key in refuted)
        return not refuted

    def _block(self, block: ir.Block) -> None:
        for op in operations(block):
            if op.name in structure.LOOPS:
                self._loop(op)
            elif op.name in structure.BRANCHES:
                self._branch(op)
            else:
                if op.name not in ("linalg.generic", "tensor.pad"):
                    for inner in blocks_of(op):
                        self._block(inner)
                for number, result in enumerate(op.results):
                    for axis in axes_of(result.type):
                        self._set(result, axis, self._result(op, number, axis))

    def _set(self, value: ir.Value, axis: int, term: Term | None) -> None:
        self._terms[value, axis] = Opaque(value, axis) if term is None else term

    def _branch(self, op: ir.Operation) -> None:
        blocks = blocks_of(op)
        for block in blocks:
            self._block(block)
        yields = [terminator(block).operands for block in blocks]
        for number, result in enumerate(op.results):
            for axis in axes_of(result.type):
                self._set(result, axis, agreed([self.term(y[number], axis) for y in yields]))

    def _loop(self, op: ir.Operation) -> None:
        *before, body = blocks_of(op)
        outside = {term for _, term in self._passed(op)}
        while True:
            self._assume(op)
            for block in before:
                self._block(block)
                for key, term in list(self._passed(terminator(block))):
                    # A term of the first region means nothing outside it.
                    self._set(*key, term if term in outside or is_formula(term) else None)
            self._block(body)
            if self._confirm(terminator(body)):
                break
        for result, argument in exits(op):
            for axis in axes_of(result.type):
                term = self.term(argument, axis)
                self._set(result, axis, None if term == Opaque(argument, axis) else term)

    def _result(self, op: ir.Operation, number: int, axis: int) -> Term | None:
        if op.name == "func.call":
            formula = self.formulas[self.program.callee(op), number, axis]
            if formula is None:
                return None
            operands = op.operands
            return self._make.substitute(formula, lambda i: self.term(operands[i.argument], i.axis))
        return self._scalar(op, number) if axis == SCALAR else self._size(op, number, axis)

    def _scalar(self, op: ir.Operation, number: int) -> Term | None:
        name, operands = op.name, list(op.operands)
        if name == "arith.constant" and isinstance(op.result.type, ir.IndexType):
            return op.attributes["value"].value
        if name in ("tensor.dim", "memref.dim"):
            axis, type = self.term(operands[1]), operands[0].type
            if isinstance(axis, int) and type.has_rank and 0 <= axis < type.rank:
                return self.term(operands[0], axis)
        elif name == "tensor.rank":
            return operands[0].type.rank
        elif name == "tensor.extract" and len(operands) == 2:
            elements = producer(operands[0], "tensor.from_elements")
            at = constant_value(operands[1])
            if elements is not None and isinstance(at, int) and 0 <= at < len(elements.operands):
                return self.term(elements.operands[at])
        elif (
            all(axes_of(value.type) == [SCALAR] for value in [*operands, *op.results])
            and not len(op.regions)
            and is_pure(op)
        ):
            return self._make.apply(Operator.of(op, number), [self.term(v) for v in operands])
        return None

    def _size(self, op: ir.Operation, number: int, axis: int) -> Term | None:
        name, operands, make = op.name, op.operands, self._make
        if name == "tensor.reshape":
            return self._listed_size(op, axis)
        if name == "arith.select" and axes_of(operands[0].type) == [SCALAR]:
            choices = [self.term(operands[1], axis), self.term(operands[2], axis)]
            same = agreed(choices)
            return make.on_indices(name, self.term(operands[0]), *choices) if same is None else same
        return result_size(op.results[number], axis, self.term, self.term, make.add, make.multiply)

    def _listed_size(self, reshape: ir.Operation, axis: int) -> Term | None:
        if (sizes := listed_sizes(reshape)) is not None:
            term, is_index = self.term(sizes[axis]), isinstance(sizes[axis].type, ir.IndexType)
            return term if is_index else self._make.on_indices("arith.index_cast", term)
        constant = producer(reshape.operands[1], "arith.constant")
        if constant is not None and has_data(constant.attributes["value"]):
            return int(constant_array(constant.attributes["value"])[axis])
        return None
