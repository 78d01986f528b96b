"""Both sides of a call: the call site, and the callee's returns."""

from mlir import ir

from flowir.ir import build
from flowir.ir.values import with_values
from flowir.passes.buffers.buffers import buffer_type
from flowir.passes.buffers.conventions import Leaves
from flowir.passes.buffers.ownership import Kind
from flowir.passes.buffers.placer import Placer, placed, rule
from flowir.passes.buffers.step import Step
from flowir.passes.buffers.structure import dynamic_axes
from flowir.passes.buffers.terms import SCALAR, Input

_RECEIVED_AS = {Leaves.ESCAPE: Kind.OWNED, Leaves.REFCOUNT: Kind.COUNTED}
_IN_PLACE = (Leaves.OUT_PARAM, Leaves.TIED)


@rule("func.call")
def _call(placer: Placer, op: ir.Operation, step: Step) -> None:
    callee, given, results = placer.program.callee(op), list(op.operands), list(op.results)
    convention, operands = placer.conventions[callee], list(given)
    for tied, number in callee.ties.items():
        tensor = step.writable(placer.tensors[given[number]], placer.goal(results[tied]))
        placer.bind(results[tied], tensor)
        operands[number] = tensor.buffer
    for number, value in enumerate(given):
        if value in placer.tensors and number not in callee.ties.values():
            tensor = step.dense(placer.tensors[value])
            if number in convention.returned_arguments:
                tensor = step.countable(tensor, f"@{callee.name} may return it")
            operands[number] = tensor.buffer

    def size(wanted: Input) -> ir.Value:
        value = given[wanted.argument]
        if wanted.axis == SCALAR:
            return value
        if value in placer.tensors:
            return build.index(placer.tensors[value].sizes[wanted.axis])
        return build.index(build.dim(value, wanted.axis))

    for number in convention.out_params:
        type = buffer_type(results[number].type)
        dims = [
            placer.shape_functions.compute((callee, number, a), size) for a in dynamic_axes(type)
        ]
        result = step.allocate(type, with_values(type.shape, dims), placer.goal(results[number]))
        placer.bind(results[number], result)
        operands.append(result.buffer)
    returned = [n for n, leaves in enumerate(convention.results) if leaves not in _IN_PLACE]
    values = placer.rebuild(op, operands, [results[number] for number in returned]).results
    for number, value in zip(returned, values, strict=True):
        if (kind := _RECEIVED_AS.get(convention.results[number])) is not None:
            placer.bind(results[number], placed(value, kind))


def finish_return(placer: Placer, op: ir.Operation, step: Step) -> None:
    """Hand each result to the caller, and free all else."""
    values, moves = [], []
    leaves = placer.conventions[placer.function].results
    goals = placer.routes.out_params | placer.routes.tied
    for number, value in enumerate(op.operands):
        if leaves[number] in _IN_PLACE:
            goal = goals[number].place
            assert goal is not None
            moves.append((placer.tensors[value], goal))
        elif leaves[number] is Leaves.ESCAPE:
            values.append(step.give(placer.tensors[value], "the caller must own it alone"))
        elif leaves[number] is Leaves.REFCOUNT:
            values.append(step.share(placer.tensors[value], "it is returned"))
        else:
            values.append(value)
    for storage in placer.frozen:
        placer.ledger.drop(storage)
    where = "an out-parameter or as state" if placer.routes.tied else "an out-parameter"
    step.deliver(moves, f"it is returned in {where}")
    placer.end_block(op, values, step)
