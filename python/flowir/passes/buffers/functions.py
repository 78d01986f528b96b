"""Rewrite the body of a function."""

from mlir import ir

from flowir.analysis.control import blocks_after, handoff
from flowir.ir import error_at, symbols, walk
from flowir.ir.functions import is_public
from flowir.ir.state import is_counter
from flowir.ir.values import is_tensor

# Importing these registers their rules.
from flowir.passes.buffers import branch_rules, memref_rules, view_rules  # noqa: F401
from flowir.passes.buffers.buffers import buffer_type
from flowir.passes.buffers.call_rules import finish_return
from flowir.passes.buffers.compute_rules import fill_of
from flowir.passes.buffers.edge_rules import finish_edge, receive
from flowir.passes.buffers.liveness import Values
from flowir.passes.buffers.ownership import Kind, Ledger
from flowir.passes.buffers.placer import RULES, Placer, placed
from flowir.passes.buffers.structure import is_tensor_type

_TERMINATORS = ("func.return", "scf.yield", "scf.condition", "cf.br", "cf.cond_br", "cf.switch")


def has_ops_without_rules(module: ir.Operation) -> bool:
    """Whether some function works on tensors in a way that must first be put more simply."""

    def lacks_rule(op: ir.Operation) -> bool:
        name = op.name
        if name == "arith.select":
            return is_tensor(op.operands[0])
        if name == "tensor.pad":
            return fill_of(op) is None
        if (
            name in RULES
            or name in _TERMINATORS
            or (name.startswith("linalg.") and len(op.regions))
        ):
            return False
        return any(map(is_tensor_type, (value.type for value in [*op.operands, *op.results])))

    functions = [op for op in symbols(module).values() if op.name == "func.func"]
    return any(lacks_rule(op) for function in functions for op in walk(function))


def rewrite_body(placer: Placer) -> None:
    """Replace every tensor in the placer's function."""
    blocks, uses = placer.function.blocks, placer.liveness.blocks
    # Each edge of a fork has a block of its own, which frees what only the other edges need.
    alive: dict[ir.Block, Values] = {
        target: uses[block].live_out for block in blocks for target in blocks_after(block)
    }
    may_share = placer.routes.counts or any(
        placer.conventions[placer.program.callee(op)].returned_arguments
        for op in placer.function.ops
        if len(blocks) > 1 and op.name == "func.call"
    )
    for block in blocks:
        placer.ledger, inherited = Ledger(), alive.get(block, {})
        for value in inherited:
            placer.ledger.hold(placer.tensors[value].storage)
        if block is blocks[0]:
            _receive_arguments(placer, block)
        else:
            receive(placer, block)
        for storage in placer.frozen:
            placer.ledger.hold(storage)
        end, step = uses[block].steps[-1], placer.run_block(block, inherited)
        with ir.InsertionPoint(end), end.location:
            if end.name == "func.return":
                finish_return(placer, end, step)
            elif handoff(end) is None:
                raise error_at(end, f"cannot place buffers in a function that uses '{end.name}'")
            else:
                finish_edge(placer, end, step)
        if may_share:  # A block that runs earlier, but is rewritten later, may share them.
            for value in uses[block].live_out:
                placer.tensors[value].storage.start_counting()
    placer.erase_retired()


def _receive_state(placer: Placer, number: int, argument: ir.Value) -> None:
    argument.set_type(buffer_type(argument.type))
    place = placed(argument, Kind.LENT)
    placer.bind(argument, place)
    result = next((r for r, tied in placer.function.ties.items() if tied == number), None)
    if result is not None:
        placer.routes.tied[result].place = place
    # A counter is written last, so that a call that fails has not moved it.
    if result is None or (is_counter(argument.type) and is_public(placer.function.op)):
        placer.frozen.append(place.storage)


def _receive_arguments(placer: Placer, block: ir.Block) -> None:
    function = placer.function
    with ir.InsertionPoint.at_block_begin(block), function.op.location:
        for number, argument in enumerate(list(block.arguments)):
            if number in function.state:
                _receive_state(placer, number, argument)
            elif is_tensor(argument):
                argument.set_type(buffer_type(argument.type))
                placer.bind(argument, placed(argument, Kind.BORROWED, "an argument"))
        for number, goal in placer.routes.out_params.items():
            type = buffer_type(function.type.results[number])
            goal.place = placed(block.add_argument(type, function.op.location), Kind.LENT)
