"""Run a function with state on its input piece by piece, as a decoder reads a long prompt."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import arith, scf

from flowir.analysis.control import blocks_of, operations
from flowir.ir import Pass, build, clone, defining_op, error_at, tensor_ops
from flowir.ir.queries import used_values
from flowir.ir.savings import Saving, record_saving
from flowir.ir.slices import extract_slice
from flowir.ir.state import PIECES, tied_results
from flowir.ir.values import is_tensor
from flowir.passes.buffers.order_state import is_harmless
from flowir.passes.fitting.timeline import Program, Timeline
from flowir.support.graphs import post_order

_LONGEST = 512


@dataclass(frozen=True)
class FeedInPieces(Pass, flag="feed-in-pieces", needs="executables"):
    """Turn a function that has `flowir.pieces = array<i64: ARGUMENT, AXIS>` into a loop.

    The attribute promises that calls on consecutive pieces of that dynamic axis leave the same
    state as one call, and that the last of them gives its results. The pieces are as long as
    `budget` allows. The checks that come before any update also run first on the whole argument.
    """

    budget: int = field(default=0, metadata={"help": "most bytes of live tensors"})

    def run(self, op: ir.Operation) -> None:
        feed_in_pieces(op, self.budget, {})


def feed_in_pieces(module: ir.Operation, budget: int, scratch: Mapping[str, int]) -> None:
    program = Program(module, scratch)
    for function in program.functions():
        if PIECES not in function.attributes:
            continue
        argument, axis = _promised(function)
        if max(Timeline(program, function, argument.owner).live) <= budget:
            continue
        del function.attributes[PIECES]
        length, loop = _loop(function, argument, axis)
        peak = max(Timeline(program, function, loop.body).live)
        rows = int(max(1, min(_LONGEST, _LONGEST * budget // max(peak, 1))))
        length.attributes["value"] = ir.IntegerAttr.get(ir.IndexType.get(), rows)
        text = f"it takes {argument.type} in pieces of {rows} along axis {axis}"
        record_saving(function, Saving("sliced", text, [function]))


def _promised(function: ir.Operation) -> tuple[ir.Value, int]:
    given, blocks = function.attributes[PIECES], blocks_of(function)
    if isinstance(given, ir.DenseI64ArrayAttr) and len(given) == 2 and len(blocks) == 1:
        (number, axis), arguments = given, blocks[0].arguments
        results = operations(blocks[0])[-1].operands
        if (
            0 <= number < len(arguments)
            and is_tensor(arguments[number])
            and 0 <= axis < arguments[number].type.rank
            and arguments[number].type.is_dynamic_dim(axis)
            and all(is_tensor(result) and result.type.has_static_shape for result in results)
        ):
            return arguments[number], axis
    raise error_at(
        function,
        f"{PIECES} must name a dynamic axis of an argument, "
        "in a function of one block whose results are tensors of static shapes",
    )


def _loop(function: ir.Operation, whole: ir.Value, axis: int) -> tuple[ir.Operation, scf.ForOp]:
    """Move the body into a loop. Also returns the constant that is the length of a piece."""
    block = whole.owner
    *body, end = operations(block)
    states = {number: block.arguments[at] for number, at in tied_results(function).items()}
    uses = {
        value: [(use.owner, use.operand_number) for use in value.uses if use.owner.operation != end]
        for value in (whole, *states.values())
    }
    with ir.InsertionPoint(end), function.location:
        _copy_first_checks(body)
        starts = [
            states.get(number) or tensor_ops.empty(result.type.shape, result.type.element_type)
            for number, result in enumerate(end.operands)
        ]
        sizes, length = build.dims(whole), build.index(_LONGEST)
        # An empty argument is still one piece.
        loop = scf.ForOp(build.index(0), arith.maxsi(sizes[axis], build.index(1)), length, starts)
    with ir.InsertionPoint(loop.body), function.location:
        offsets: list[build.Size] = [0] * len(sizes)
        offsets[axis] = loop.induction_variable
        sizes[axis] = arith.minsi(arith.subi(sizes[axis], loop.induction_variable), length)
        inside = {whole: extract_slice(whole, offsets, sizes, [1] * len(sizes), whole.type)}
        inside |= {state: loop.inner_iter_args[number] for number, state in states.items()}
        for op in body:
            loop.body.append(op)
        scf.YieldOp([inside.get(result, result) for result in end.operands])
    for value, places in uses.items():
        for user, number in places:
            user.operands[number] = inside[value]
    for number, result in enumerate(loop.results):
        end.operands[number] = result
    return length.owner.operation, loop


def _copy_first_checks(body: list[ir.Operation]) -> None:
    """A cache that the last piece would overflow is refused before the first one changes it."""
    position = {op: number for number, op in enumerate(body)}
    mapping: dict[ir.Value, ir.Value] = {}
    copied: set[ir.Operation] = set()

    def sources(op: ir.Operation) -> list[ir.Operation]:
        return [each for each in map(defining_op, used_values(op)) if each and each not in copied]

    for check in (op for op in body if op.name == "cf.assert"):
        *needed, _ = sorted(post_order([check], sources), key=position.__getitem__)
        if all(map(is_harmless, needed)):
            copied.update(needed)
            for op in (*needed, check):
                clone(op, mapping)
