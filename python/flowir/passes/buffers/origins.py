"""Which buffers a tensor could be, if nothing were ever copied."""

from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir

from flowir.analysis.control import exits, handed_over, handoff
from flowir.ir.slices import ANY_RESHAPES
from flowir.ir.values import is_tensor
from flowir.passes.buffers.program import Function, Program
from flowir.passes.buffers.structure import LOOPS, is_tensor_type


@dataclass(frozen=True)
class Origin:
    """A set of places where a tensor may come from."""

    arguments: frozenset[int] = frozenset()
    constant: bool = False
    fresh: bool = False
    through_call: bool = False

    def __or__(self, other: "Origin") -> "Origin":
        return Origin(
            self.arguments | other.arguments,
            self.constant or other.constant,
            self.fresh or other.fresh,
            self.through_call or other.through_call,
        )

    @property
    def is_borrowed(self) -> bool:
        """Whether it is always a view of an argument or a constant, with no reference counted."""
        return not self.fresh and not self.through_call

    @property
    def may_be_borrowed(self) -> bool:
        return self.constant or bool(self.arguments)


_FRESH = Origin(fresh=True)


class Origins:
    """The origin of each tensor in a program, and of each function's results."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._values: dict[ir.Value, Origin] = {}
        self.results = {
            function: [Origin()] * len(function.type.results) for function in program.functions
        }
        program.summarize(self._update)

    def of(self, value: ir.Value) -> Origin:
        return self._values.get(value, Origin())

    def _update(self, function: Function) -> bool:
        results = self.results[function]
        if not function.blocks:
            tensors = [n for n, type in enumerate(function.type.inputs) if is_tensor_type(type)]
            updated = [Origin(frozenset(tensors), constant=True, fresh=True)] * len(results)
        else:
            if function.has_tensors:
                self._propagate(function)
            updated = results
            for op in function.returns:
                updated = [old | self.of(v) for old, v in zip(updated, op.operands, strict=True)]
        updated = [_FRESH if n in function.ties else each for n, each in enumerate(updated)]
        self.results[function] = updated
        return updated != results

    def _propagate(self, function: Function) -> None:
        # State changes later, so nothing may go on referring to it as it could to an argument.
        work = [
            (argument, _FRESH if number in function.state else Origin(frozenset({number})))
            for number, argument in enumerate(function.blocks[0].arguments)
        ]
        flows: dict[ir.Value, list[ir.Value]] = {}
        for op in function.ops:
            for source, target in self._sources(op):
                if isinstance(source, Origin):
                    work.append((target, source))
                else:
                    flows.setdefault(source, []).append(target)
        values: dict[ir.Value, Origin] = {}
        while work:
            value, origin = work.pop()
            known = values.get(value)
            joined = origin if known is None else known | origin
            if joined != known:
                values[value] = joined
                work.extend((target, joined) for target in flows.get(value, ()))
        self._values.update(values)

    def _sources(self, op: ir.Operation) -> Iterator[tuple[ir.Value | Origin, ir.Value]]:
        if handoff(op) is not None:
            yield from handed_over(op)
            if op.name in LOOPS:
                yield from ((argument, result) for result, argument in exits(op))
            return
        for number, result in enumerate(op.results):
            if not is_tensor(result):
                continue
            if op.name in ANY_RESHAPES:
                yield op.operands[0], result
            elif op.name == "arith.select":
                yield from ((value, result) for value in op.operands[1:])
            elif op.name == "arith.constant":
                yield Origin(constant=True), result
            elif op.name == "func.call":
                callee = self.results[self._program.callee(op)][number]
                yield Origin(frozenset(), callee.constant, callee.fresh, True), result
                yield from ((op.operands[each], result) for each in sorted(callee.arguments))
            else:
                yield _FRESH, result
                if op.name == "tensor.extract_slice":  # A view, unless it has to be copied.
                    yield op.operands[0], result
