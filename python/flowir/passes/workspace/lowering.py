"""Lower workspaces to upstream's byte buffers."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import memref

from flowir.analysis.control import receivers
from flowir.dialects import mem
from flowir.ir import Pass, build, error_at, replace, walk
from flowir.passes.workspace.contract import bytes_type

_OPS = ("mem.view", "mem.slice", "mem.size", "mem.wrap", "mem.scratch")


@dataclass(frozen=True)
class LowerWorkspace(Pass, flag="lower-workspace"):
    """Turn `!mem.workspace` into `memref<?xi8>`, and its ops into `memref` ops.

    Functions keep the attribute `mem.workspace`, which still describes their last argument.
    """

    def run(self, op: ir.Operation) -> None:
        sources = walk(op, ("func.func", *_OPS))
        retyping = _Retyping(mem.workspace_type(), bytes_type())
        for source in sources:
            if source.name == "func.func":
                retyping.function(source)
            elif source.name in ("mem.slice", "mem.wrap"):
                retyping.value(source.result)
        for source in sources:
            if source.name in _OPS:
                with ir.InsertionPoint(source), source.location:
                    replace(source, [_lowered(source)])


class _Retyping:
    """Changes types in place, following uses, so that the cost is that of the workspaces alone."""

    def __init__(self, old: ir.Type, new: ir.Type) -> None:
        self._old, self._new = old, new

    def function(self, function: ir.Operation) -> None:
        type = function.attributes["function_type"].value
        inputs, results = (
            [self._new if each == self._old else each for each in types]
            for types in (type.inputs, type.results)
        )
        function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))
        for block in function.regions[0].blocks:
            for argument in block.arguments:
                self.value(argument)

    def value(self, value: ir.Value) -> None:
        pending = [value]
        while pending:
            value = pending.pop()
            if value.type == self._old:
                value.set_type(self._new)
                for use in value.uses:
                    user = use.owner.operation
                    pending += receivers(user, use.operand_number) or user.results


def _lowered(op: ir.Operation) -> ir.Value:
    source = next(iter(op.operands), None)
    match op.name:
        case "mem.view" | "mem.slice":
            _, offset, *sizes = op.operands
            return memref.ViewOp(op.result.type, source, offset, sizes).result
        case "mem.size":
            return memref.DimOp(source, build.index(0)).result
        case "mem.wrap":
            return memref.CastOp(op.result.type, source).result
    raise error_at(op, "'mem.scratch' has no memory until --allocate-workspace has run")
