"""Rewrite one function, op by op. New ops go before the old, which are erased at the end."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from mlir import ir

from flowir.analysis.control import blocks_of
from flowir.ir import build, erase, error_at, remark_at
from flowir.ir.remarks import explain
from flowir.ir.values import is_tensor
from flowir.passes.buffers.buffers import buffer_type
from flowir.passes.buffers.conventions import Convention
from flowir.passes.buffers.liveness import Liveness
from flowir.passes.buffers.ownership import Kind, Ledger, Placed, Storage
from flowir.passes.buffers.program import Function, Program
from flowir.passes.buffers.routes import Routes
from flowir.passes.buffers.shape_functions import ShapeFunctions
from flowir.passes.buffers.step import Step
from flowir.passes.buffers.structure import BRANCHES

Rule = Callable[["Placer", ir.Operation, Step], None]
"""Builds what replaces an op and binds its results. The step holds all that the op reads."""

RULES: dict[str, Rule] = {}
"""By op name, or by dialect name for any of its other ops."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def placed(buffer: ir.Value, storage: Storage | Kind, what: str = "") -> Placed:
    """The tensor that fills a dense buffer."""
    if isinstance(storage, Kind):
        storage = Storage(storage, buffer, what)
    return Placed(buffer.type, build.dims(buffer), buffer, storage)


@dataclass
class Placer:
    """The state of the rewrite of one function."""

    function: Function
    program: Program
    conventions: Mapping[Function, Convention]
    shape_functions: ShapeFunctions
    liveness: Liveness
    routes: Routes
    explain_copies: bool
    ledger: Ledger = field(default_factory=Ledger)
    tensors: dict[ir.Value, Placed] = field(default_factory=dict)
    adopted: dict[ir.Value, Placed] = field(default_factory=dict)
    """Memrefs of the source that will become tensors."""
    exposed: list[ir.Value] = field(default_factory=list)
    """Buffers that were handed to code on memrefs, and still need a free."""
    bequests: dict[ir.Operation, list[ir.Value]] = field(default_factory=dict)
    """For each branching op, the tensors from outside that nothing reads after it."""
    frozen: list[Storage] = field(default_factory=list)
    """State that nothing may write before the function returns."""
    _replaced: list[ir.Operation] = field(default_factory=list)
    unused_arguments: list[ir.BlockArgument] = field(default_factory=list)

    def bind(self, value: ir.Value, tensor: Placed) -> None:
        self.tensors[value] = tensor
        self.ledger.hold(tensor.storage)

    def goal(self, value: ir.Value) -> Placed | None:
        """The buffer that `value` is headed for."""
        goal = self.routes.goals.get(value)
        return None if goal is None else goal.place

    def end_block(self, end: ir.Operation, operands: Sequence[ir.Value], step: Step) -> None:
        """Free what `step` still holds, and replace the terminator `end`."""
        step.finish()
        self.rebuild(end, operands, [])
        self._replaced.append(end)

    def erase_retired(self) -> None:
        for op in reversed(self._replaced):
            erase(op)
        for argument in self.unused_arguments:
            argument.owner.erase_argument(argument.arg_number)

    def run_block(self, block: ir.Block, inherited: Collection[ir.Value] = ()) -> Step:
        """Rewrite a block up to its terminator. Returns the step that holds what that reads.

        Its arguments are bound already. It lets go of its own tensors and the `inherited` ones.
        """
        uses = self.liveness.blocks[block]
        mortal = {*inherited, *uses.defined} - uses.live_out.keys()
        with ir.InsertionPoint(uses.steps[0]), uses.steps[0].location:
            for value in [*inherited, *block.arguments]:
                if value in mortal and value not in uses.last:
                    self.ledger.drop(self.tensors[value].storage)
        for position, op in enumerate(uses.steps):
            reads = self.liveness.reads[op]
            dying = [v for v in dict.fromkeys(reads) if uses.last[v] == position and v in mortal]
            with ir.InsertionPoint(op), op.location:
                step = self._begin(op, dying)
                if op is uses.steps[-1]:
                    return step
                self._replaced.append(op)
                self._apply_rule(op, step)
                step.finish()
                for result in op.results:
                    if result in mortal and result not in uses.last:
                        self.ledger.drop(self.tensors[result].storage)
        raise AssertionError("a block ends in a terminator")

    def _begin(self, op: ir.Operation, dying: Sequence[ir.Value]) -> Step:
        tell = remark_at if self.explain_copies else partial(explain, "copies")
        step = Step(self.ledger, partial(tell, op))
        if op.name in BRANCHES and len(blocks_of(op)) > 1:  # Each lets go at its own last read.
            self.bequests[op] = list(dying)
            return step
        for value in self.liveness.reads[op]:
            step.hold(self.tensors[value])
        for value in dying:
            self.ledger.drop(self.tensors[value].storage)
        return step

    def _apply_rule(self, op: ir.Operation, step: Step) -> None:
        has_tensors = any(v in self.tensors for v in op.operands) or any(map(is_tensor, op.results))
        found = RULES.get(op.name) or (has_tensors and RULES.get(op.name.partition(".")[0]))
        if found:
            found(self, op, step)
        elif has_tensors:
            raise error_at(op, f"cannot place buffers for '{op.name}' on tensors")
        else:
            self.run_regions(op)
            self.rebuild(op, list(op.operands), list(op.results))

    def run_regions(self, op: ir.Operation) -> None:
        """Rewrite regions that may run any number of times, and pass no tensor in or out."""
        for region in op.regions:
            for block in region.blocks:
                uses = self.liveness.blocks[block]
                if not self.liveness.has_work(uses):
                    continue
                passed = [*block.arguments, *uses.steps[-1].operands]
                if len(region.blocks) > 1 or any(is_tensor(value) for value in passed):
                    raise error_at(op, f"cannot place buffers for the tensors inside '{op.name}'")
                self.run_block(block)

    def rebuild(
        self,
        op: ir.Operation,
        operands: Sequence[ir.Value],
        kept: Sequence[ir.Value],
        extra: Sequence[ir.Type] = (),
    ) -> ir.Operation:
        """An op like `op` that takes its regions, with the `kept` results and `extra` ones."""
        new = ir.Operation.create(
            op.name,
            [*(buffer_type(result.type) for result in kept), *extra],
            list(operands),
            dict(op.attributes),
            list(op.successors),
            len(op.regions),
        )
        for old_region, region in zip(op.regions, new.regions, strict=True):
            for block in list(old_region.blocks):
                block.append_to(region)
        for old, result in zip(kept, new.results, strict=False):
            if not is_tensor(old):
                old.replace_all_uses_with(result)
        return new.operation
