"""Find the operands that a kernel may overwrite with its result."""

from dataclasses import dataclass

from mlir import ir

from flowir.ir import Pass, walk
from flowir.kernel.expr import Expr, Guarded, Load, find
from flowir.kernel.lift import lift
from flowir.kernel.rows import RowPlan, plan_rows
from flowir.kernel.tensors import Buffer, Kernel


@dataclass(frozen=True)
class MarkReusableOperands(Pass, flag="flow-mark-reusable-operands", needs="executables"):
    """List, in `flow.reusable`, the operands whose buffer an executable's result may take over.

    That is safe when each element is read only on the way to the same element of the result, or
    by a reduction over the row that it lies in. Only a first result does so.
    """

    def run(self, op: ir.Operation) -> None:
        for executable in walk(op, "flow.executable"):
            signature = executable.attributes["function_type"].value
            if not signature.results or signature.results[0] not in signature.inputs:
                continue
            kernel = lift(executable, in_steps=len(signature.results) > 1)
            numbers = [
                number
                for number, buffer in (kernel.inputs.items() if kernel else ())
                if kernel and signature.inputs[number] == signature.results[0]
                if _is_reusable(kernel, buffer)
            ]
            if numbers:
                marks = ir.DictAttr.get({"flow.reusable": ir.DenseI64ArrayAttr.get(numbers)})
                others = [ir.DictAttr.get({})] * (len(signature.results) - 1)
                executable.attributes["res_attrs"] = ir.ArrayAttr.get([marks, *others])


def _loads(buffer: Buffer, exprs: list[Expr]) -> list[Load]:
    return [load for load in find(Load, *exprs) if load.tensor is buffer]


def _is_reusable(kernel: Kernel, buffer: Buffer) -> bool:
    stored = [pair for step in kernel.steps for pair in zip(step.buffers, step.values)]
    values, output = dict([*zip(kernel.outputs, kernel.values), *stored]), kernel.outputs[0]
    value = values.pop(output)
    if buffer.shape != output.shape or _loads(buffer, [x.at(x.probe()) for x in values.values()]):
        return False
    probe = value.probe()
    if any(load.offset != output.offset(probe) for load in _loads(buffer, [value.at(probe)])):
        return False
    if not any(_loads(buffer, stage.exprs()) for stage in kernel.stages):
        return True
    plan = plan_rows([value], ())
    if values or not isinstance(plan, RowPlan):
        return False
    leading = plan.probe[: max(plan.axes, default=-1) + 1]
    if any(index != 0 and axis not in plan.axes for axis, index in enumerate(leading)):
        return False
    # On a GPU every thread of a row reads its start, and nothing that they exchange depends on it.
    if any(_loads(buffer, list(stage.starts(row))) for stage, row in plan.rows):
        return False
    row_loops = {index.variable for index in leading}
    exprs = [expr for stage, row in plan.rows for expr in stage.exprs(row)]
    return not find(Guarded, *exprs) and all(
        row_loops.isdisjoint((load.offset - output.offset(plan.probe)).variables)
        and load.offset.is_affine()
        and find(Load, load) == [load]
        for load in _loads(buffer, exprs)
    )
