"""Rules for ops that write a tensor: dispatches, destination-style ops and the like."""

import numpy as np
from mlir import ir
from mlir.dialects import func, linalg, memref

from flowir.analysis.control import blocks_of
from flowir.dialects import flow
from flowir.ir import build, error_at, terminator
from flowir.ir.build import Size
from flowir.ir.slices import Slice, padding_of
from flowir.ir.values import with_values
from flowir.passes.buffers import buffers
from flowir.passes.buffers.buffers import buffer_type
from flowir.passes.buffers.ownership import UNDEFINED, Kind, Placed
from flowir.passes.buffers.placer import Placer, rule
from flowir.passes.buffers.step import Step
from flowir.passes.buffers.structure import DISPATCHES, Output


def _place_outputs(
    placer: Placer, op: ir.Operation, step: Step, sizes: list[list[Size]]
) -> dict[int, Placed]:
    """Bind the results of `op`. Returns where its tensor operands lie, by number."""
    outputs = placer.routes.outputs.get(op, [])
    given = {n: placer.tensors[v] for n, v in enumerate(op.operands) if v in placer.tensors}
    tied: dict[int, Placed] = {}
    for number, (result, output) in enumerate(zip(op.results, outputs, strict=True)):
        goal = placer.goal(result)
        if output.tied is None or not output.keeps:
            place = _reuse(step, output, given, buffer_type(result.type), goal)
            place = place or step.allocate(buffer_type(result.type), sizes[number], goal)
        else:
            source = given[output.tied]
            if output.tied in tied:  # A second result that starts from the same operand.
                source = step.hold(tied[output.tied])
            place = step.writable(source, goal, _readers(source, output, given))
        if output.tied is not None:
            tied.setdefault(output.tied, place)
        placer.bind(result, place)
    return given | tied


def _readers(tensor: Placed, output: Output, given: dict[int, Placed]) -> int:
    """How many operands are this very tensor, and are read only where the output is written."""
    return sum(placed is tensor for number, placed in given.items() if number in output.donors)


def _reuse(
    step: Step, output: Output, given: dict[int, Placed], type: ir.MemRefType, goal: Placed | None
) -> Placed | None:
    """An operand that dies here, whose buffer can take a result that starts from nothing."""
    operands = [given[n] for n in output.donors if n in given]
    free = [
        tensor
        for tensor in operands
        if tensor.type == type
        and step.is_alone(tensor, Kind.OWNED, Kind.LENT, holders=_readers(tensor, output, given))
    ]
    if goal is not None:
        if in_goal := [tensor for tensor in free if tensor.storage is goal.storage]:
            return in_goal[0]
        if step.is_vacant(goal):
            return None
    # Lent storage is left for the tensor that is headed there. If the buffer from a loop went on to
    # escape, every trip would have to allocate from the heap.
    spare = [t for t in free if t.storage.kind is Kind.OWNED and not t.storage.is_from_loop]
    return spare[0] if spare else None


@rule(*DISPATCHES)
def _dispatch(placer: Placer, op: ir.Operation, step: Step) -> None:
    dims = iter(op.opview.result_dims)
    sizes = [with_values(type.shape, dims) for type in op.results.types]
    operands = _place_outputs(placer, op, step, sizes)
    arguments = [
        step.dense(operands[number]).buffer if number in operands else value
        for number, value in enumerate(op.opview.arguments)
    ]
    outputs, callee = [placer.tensors[r].buffer for r in op.results], op.attributes["callee"]
    if op.name == "flow.dispatch":
        flow.LaunchOp(callee, arguments, outputs)
    else:
        func.CallOp([], callee, arguments + outputs)


@rule("linalg")
def _structured(placer: Placer, op: ir.Operation, step: Step) -> None:
    operands = list(op.operands)
    sizes = [placer.tensors[init].sizes for init in operands[len(operands) - len(op.results) :]]
    for number, tensor in _place_outputs(placer, op, step, sizes).items():
        operands[number] = step.readable(tensor).buffer
    placer.run_regions(op)
    placer.rebuild(op, operands, [])


@rule("tensor.insert")
def _insert(placer: Placer, op: ir.Operation, step: Step) -> None:
    element, _, *indices = op.operands
    memref.StoreOp(element, _place_outputs(placer, op, step, [])[1].buffer, indices)


@rule("tensor.insert_slice")
def _insert_slice(placer: Placer, op: ir.Operation, step: Step) -> None:
    part, whole = (placer.tensors[value] for value in op.operands[:2])
    target = step.writable(whole, placer.goal(op.result))
    view = buffers.sliced(target.buffer, Slice(op))
    step.copy_into(part, view, "a slice is inserted")
    placer.bind(op.result, target)


def _copy_at(step: Step, part: Placed, whole: Placed, offsets: list[Size], reason: str) -> None:
    if part.storage is not UNDEFINED and 0 not in part.type.shape:
        rank = len(offsets)
        view = buffers.subview(whole.buffer, offsets, part.sizes, [1] * rank, range(rank))
        step.copy_into(part, view, reason)


def _allocate_result(placer: Placer, op: ir.Operation, step: Step, sizes: list[Size]) -> Placed:
    type = buffer_type(op.result.type)
    for axis, fixed in enumerate(type.shape):
        if not type.is_dynamic_dim(axis):
            buffers.assert_equal(
                sizes[axis], fixed, f"the parts do not add up to a {op.result.type}"
            )
            sizes[axis] = fixed
    result = step.allocate(type, sizes, placer.goal(op.result))
    placer.bind(op.result, result)
    return result


@rule("tensor.concat")
def _concat(placer: Placer, op: ir.Operation, step: Step) -> None:
    parts, axis = [placer.tensors[value] for value in op.operands], op.attributes["dim"].value
    sizes = list(parts[0].sizes)
    sizes[axis] = buffers.total([part.sizes[axis] for part in parts])
    whole = _allocate_result(placer, op, step, sizes)
    offsets: list[Size] = [0] * len(sizes)
    for part in parts:
        _copy_at(step, part, whole, offsets, "it is a part of a concatenation")
        offsets[axis] = buffers.total([offsets[axis], part.sizes[axis]])


def fill_of(pad: ir.Operation) -> ir.Value | None:
    """The value that a `tensor.pad` fills in, if it is one value from outside its region."""
    body = blocks_of(pad)[0]
    padding = terminator(body).operands[0]
    return padding if len(body.operations) == 1 and padding not in list(body.arguments) else None


@rule("tensor.pad")
def _pad(placer: Placer, op: ir.Operation, step: Step) -> None:
    source, padding = placer.tensors[op.operands[0]], fill_of(op)
    if padding is None:
        raise error_at(op, "cannot place buffers for a 'tensor.pad' that computes its padding")
    low, high = padding_of(op)
    sizes = [buffers.total(each) for each in zip(low, source.sizes, high, strict=True)]
    whole = _allocate_result(placer, op, step, sizes)
    linalg.fill(padding, outs=[whole.buffer])
    _copy_at(step, source, whole, low, "it is padded")


@rule("tensor.from_elements")
def _from_elements(placer: Placer, op: ir.Operation, step: Step) -> None:
    type = buffer_type(op.result.type)
    if op.result not in placer.liveness.readers:  # Such as the shape of a reshape.
        placer.bind(op.result, Placed(type, list(type.shape), None, UNDEFINED))
        return
    result = _allocate_result(placer, op, step, list(type.shape))
    for indices, element in zip(np.ndindex(*type.shape), op.operands, strict=True):
        memref.StoreOp(element, result.buffer, [build.index(each) for each in indices])
