"""Generate the functions that tell a caller how large to make dynamic out-parameters."""

from collections import ChainMap
from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import func

from flowir.analysis.control import blocks_of, handoff, operations
from flowir.ir import build, terminator
from flowir.passes.buffers.program import Function
from flowir.passes.buffers.shape_slices import Slices
from flowir.passes.buffers.shapes import Answer, axes_of
from flowir.passes.buffers.structure import dynamic_axes
from flowir.passes.buffers.terms import SCALAR, Input, Opaque, Term, emit

Scope = ChainMap[Term, ir.Value]


def _type_of(type: ir.Type, axis: int) -> ir.Type:
    return type if axis == SCALAR else ir.IndexType.get()


class ShapeFunctions:
    """Builds shape functions. They read the source, so all are made before it is rewritten."""

    def __init__(self, slices: Slices) -> None:
        self.slices = slices
        self._program = slices.shapes.program
        self._helpers: dict[Answer, func.FuncOp] = {}
        self._unfilled: list[Answer] = []

    def define(self, function: Function, results: Sequence[int]) -> str:
        """Make the function from all of `function`'s sizes and scalars to those results' sizes."""
        type = function.type
        inputs = [Input(n, axis) for n, each in enumerate(type.inputs) for axis in axes_of(each)]
        answers = [(function, n, axis) for n in results for axis in dynamic_axes(type.results[n])]
        op = self._declare(f"{function.name}.shape", inputs, answers)
        with ir.InsertionPoint(op.add_entry_block()), function.op.location:
            values = dict(zip(inputs, op.arguments, strict=True))
            func.ReturnOp([self.compute(answer, values.__getitem__) for answer in answers])
        while self._unfilled:
            answer = self._unfilled.pop()
            with answer[0].op.location:
                _Mirror(self, answer).fill(self._helpers[answer])
        return op.name.value

    def compute(self, answer: Answer, inputs: Callable[[Input], ir.Value]) -> ir.Value:
        """Build what gives `answer` for these inputs: its formula, or a call."""
        if (formula := self.slices.shapes.formulas[answer]) is not None:
            return emit(formula, lambda term: inputs(term) if isinstance(term, Input) else None, {})
        function, number, axis = answer
        parameters = self.slices.of(answer).parameters
        if answer not in self._helpers:
            suffix = f"result{number}" + (f".size{axis}" if axis != SCALAR else "")
            self._helpers[answer] = self._declare(f"{function.name}.{suffix}", parameters, [answer])
            self._unfilled.append(answer)
        return func.CallOp(self._helpers[answer], [inputs(each) for each in parameters]).result

    def _declare(self, stem: str, inputs: list[Input], answers: list[Answer]) -> func.FuncOp:
        function, name = answers[0][0], self._program.fresh_name(stem)
        with ir.InsertionPoint(function.op), function.op.location:
            op = build.declare_function(
                name,
                [_type_of(function.type.inputs[each.argument], each.axis) for each in inputs],
                [_type_of(function.type.results[number], axis) for _, number, axis in answers],
                attributes={"flowir.shapes_only": ir.UnitAttr.get()},
            )
        self._program.symbols[name] = op.operation
        return op


class _Mirror:
    """Copies the control flow of a slice, with sizes in place of tensors."""

    def __init__(self, functions: ShapeFunctions, answer: Answer) -> None:
        self._functions, self._answer = functions, answer
        self._shapes = functions.slices.shapes
        self._slice = functions.slices.of(answer)
        self._values: dict[Term, ir.Value] = {}
        self._blocks: dict[ir.Block, ir.Block] = {}

    def fill(self, helper: func.FuncOp) -> None:
        entry, *others = self._answer[0].blocks
        self._blocks[entry] = helper.add_entry_block()
        self._values.update(zip(self._slice.parameters, helper.arguments, strict=True))
        for block in others:
            self._add_block(block, helper.body)
        for block in [entry, *others]:
            self._fill_block(block, ChainMap())

    def _needed(self, values: Sequence[ir.Value]) -> list[tuple[int, Opaque]]:
        terms = [(n, Opaque(v, axis)) for n, v in enumerate(values) for axis in axes_of(v.type)]
        return [(number, term) for number, term in terms if term in self._slice.opaque]

    def _add_block(self, block: ir.Block, region: ir.Region) -> None:
        terms = [term for _, term in self._needed(list(block.arguments))]
        if block.owner.operation.name == "scf.for":
            terms = list(dict.fromkeys([Opaque(block.arguments[0], SCALAR), *terms]))
        copy = region.blocks.append(*(_type_of(term.value.type, term.axis) for term in terms))
        self._blocks[block] = copy
        self._values.update(zip(terms, copy.arguments, strict=True))

    def _value(self, value: ir.Value, axis: int, scope: Scope) -> ir.Value:
        def known(term: Term) -> ir.Value | None:
            return self._values[term] if term in self._values else scope.get(term)

        built: dict[Term, ir.Value] = {}
        result = emit(self._shapes.term(value, axis), known, built)
        scope.update(built)
        return result

    def _fill_block(self, block: ir.Block, outer: Scope) -> None:
        scope, end = outer.new_child(), terminator(block)
        with ir.InsertionPoint(self._blocks[block]):
            for op in operations(block):
                if op.name == "func.return":
                    _, number, axis = self._answer
                    func.ReturnOp([self._value(op.operands[number], axis, scope)])
                elif op.name == "func.call" and op in self._slice.ops:
                    self._copy_call(op, scope)
                elif op in self._slice.ops or op == end:
                    self._copy_control(op, scope)

    def _copy_call(self, call: ir.Operation, scope: Scope) -> None:
        for number, term in self._needed(list(call.results)):
            self._values[term] = self._functions.compute(
                (self._shapes.program.callee(call), number, term.axis),
                lambda each: self._value(call.operands[each.argument], each.axis, scope),
            )

    def _copy_control(self, op: ir.Operation, scope: Scope) -> None:
        edge = handoff(op)
        assert edge is not None
        operands = [self._value(value, SCALAR, scope) for value in edge.control]
        for number, term in self._needed(edge.receivers):
            operands.append(self._value(edge.passed[number], term.axis, scope))
        results = [term for _, term in self._needed(list(op.results))]
        copy = ir.Operation.create(
            op.name,
            [_type_of(term.value.type, term.axis) for term in results],
            operands,
            dict(op.attributes),
            [self._blocks[block] for block in op.successors],
            len(op.regions),
        )
        self._values.update(zip(results, copy.results, strict=True))
        for block, region in zip(blocks_of(op), copy.regions, strict=False):
            self._add_block(block, region)
            self._fill_block(block, scope)
