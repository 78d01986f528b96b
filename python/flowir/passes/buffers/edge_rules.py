"""Tensors that cross an edge into a block: the trips of a loop, and `cf` branches."""

from dataclasses import replace

from mlir import ir

from flowir.analysis.control import blocks_of, exits, handed_over, handoff
from flowir.ir.values import is_tensor
from flowir.passes.buffers.buffers import buffer_type
from flowir.passes.buffers.ownership import Kind, Placed, Storage
from flowir.passes.buffers.placer import Placer, placed, rule
from flowir.passes.buffers.step import Step
from flowir.passes.buffers.structure import LOOPS

_BORROWED = "an argument or a constant"


def _pass_on(placer: Placer, step: Step, value: ir.Value, receiver: ir.Value) -> ir.Value:
    if value not in placer.tensors:
        return value
    tensor, kind = placer.tensors[value], placer.routes.carrier(receiver)
    if kind is Kind.BORROWED:
        return tensor.buffer
    if kind is Kind.COUNTED:
        return step.share(tensor, "it is passed to a loop or a block")
    return step.give(tensor, "the loop or block that it is passed to must own it")


def _carried(placer: Placer, op: ir.Operation, step: Step) -> list[ir.Value]:
    """The new operands of `op`: all but the pinned tensors."""
    edge = handoff(op)
    assert edge is not None
    pins, pairs = placer.routes.pins, handed_over(op)
    return edge.control + [_pass_on(placer, step, v, r) for v, r in pairs if r not in pins]


def _pinned(placer: Placer, op: ir.Operation) -> list[tuple[Placed, ir.Value]]:
    pins = placer.routes.pins
    return [(placer.tensors[v], receiver) for v, receiver in handed_over(op) if receiver in pins]


def _pinned_place(placer: Placer, value: ir.Value) -> Placed:
    place = placer.routes.pins[value].place
    assert place is not None
    return place


def receive(placer: Placer, block: ir.Block) -> None:
    """Turn the tensor arguments of a block into buffers, and bind them."""
    first = placer.liveness.blocks[block].steps[0]
    with ir.InsertionPoint.at_block_begin(block), first.location:
        for argument in block.arguments:
            if argument in placer.routes.pins:
                placer.bind(argument, _pinned_place(placer, argument))
            elif is_tensor(argument):
                argument.set_type(buffer_type(argument.type))
                placer.bind(argument, placed(argument, placer.routes.carrier(argument), _BORROWED))


def finish_edge(placer: Placer, op: ir.Operation, step: Step) -> None:
    """Rewrite a terminator that passes its operands to a block."""
    operands = _carried(placer, op, step)
    moves = [(tensor, _pinned_place(placer, receiver)) for tensor, receiver in _pinned(placer, op)]
    step.deliver(moves, "the loop keeps it in one buffer")
    placer.end_block(op, operands, step)


@rule(*LOOPS)
def _loop(placer: Placer, op: ir.Operation, step: Step) -> None:
    pins, pairs = placer.routes.pins, exits(op)
    # All that the body reads from outside is held by `step`, so the loop cannot be given it.
    for initial, receiver in _pinned(placer, op):
        pin = pins[receiver]
        tensor = step.writable(initial, placer.goal(pin.result))
        placer.bind(pin.result, tensor)
        pin.place = replace(tensor, storage=Storage(Kind.LENT))
    operands = _carried(placer, op, step)
    for block in blocks_of(op):
        receive(placer, block)
        end, last = placer.liveness.blocks[block].steps[-1], placer.run_block(block)
        with ir.InsertionPoint(end), end.location:
            finish_edge(placer, end, last)
    kept = [(result, argument) for result, argument in pairs if result not in pins]
    new = placer.rebuild(op, operands, [result for result, _ in kept])
    # Taken from the new op, since the bindings tie a value to the op that it was reached through.
    for argument in (argument for block in blocks_of(new) for argument in block.arguments):
        if argument in pins:
            placer.unused_arguments.append(ir.BlockArgument(argument))
    for (result, argument), value in zip(kept, new.results, strict=True):
        if is_tensor(result):
            storage = Storage(placer.routes.carrier(argument), value, _BORROWED, is_from_loop=True)
            placer.bind(result, placed(value, storage))
