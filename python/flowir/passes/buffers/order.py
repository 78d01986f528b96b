"""Order independent dispatches so that fewer bytes are live at the peak."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from flowir.analysis.control import operations
from flowir.ir import Pass, is_pure, symbols, walk
from flowir.ir.queries import used_values
from flowir.ir.slices import ANY_RESHAPES
from flowir.ir.values import element_bytes
from flowir.memory.ordering import Step, lowest_peak_order
from flowir.passes.buffers.structure import DISPATCHES, INSERTS, outputs_of

_WITHOUT_STORAGE = ("arith.constant", "tensor.empty")
# The order only has to be good, so an unknown dimension counts as a typical one.
_TYPICAL_EXTENT = 128


@dataclass(frozen=True)
class OrderDispatches(Pass, flag="order-dispatches", needs="executables"):
    """Reorder independent dispatches on tensors to lower the most bytes that are live at once.

    Nothing moves across an op with side effects, such as a call or an assertion, and the order
    stays as it is unless another has a lower peak.
    """

    def run(self, op: ir.Operation) -> None:
        callees = symbols(op)
        for block in dict.fromkeys(dispatch.block for dispatch in walk(op, DISPATCHES)):
            *body, last = operations(block)
            run: list[ir.Operation] = []
            for inner in body:
                if is_movable(inner):
                    run.append(inner)
                else:
                    _reorder(run, inner, callees)
                    run = []
            _reorder(run, last, callees)


def is_movable(op: ir.Operation) -> bool:
    # A dispatch may fail an assertion, but then the call fails in whichever order.
    on_values = not any(
        isinstance(value.type, ir.MemRefType) for value in (*op.operands, *op.results)
    )
    return on_values and (op.name in DISPATCHES or is_pure(op))


def typical_elements(type: ir.Type) -> int:
    if not isinstance(type, ir.RankedTensorType):
        return 0
    return math.prod(_TYPICAL_EXTENT if extent < 0 else extent for extent in type.shape)


def typical_bytes(type: ir.Type) -> int:
    count = typical_elements(type)
    return count and count * (element_bytes(type.element_type) or 1)


def _reorder(run: list[ir.Operation], end: ir.Operation, callees: dict[str, ir.Operation]) -> None:
    """Reorder consecutive movable ops, which `end` follows."""
    if sum(op.name in DISPATCHES for op in run) < 2:
        return
    _, steps, sizes, kept = storage_of(run, callees, lambda value: typical_bytes(value.type))
    order = lowest_peak_order(steps, sizes, kept)
    if order != list(range(len(run))):
        for index in order:
            run[index].move_before(end)


def storage_of(
    run: list[ir.Operation], callees: dict[str, ir.Operation], bytes_of: Callable[[ir.Value], int]
) -> tuple[dict[ir.Value, int], list[Step], list[int], set[int]]:
    """Each tensor's buffer, a step for each op, the buffers' bytes, and those read after `run`."""
    number = {op: index for index, op in enumerate(run)}
    producers = {result: index for index, op in enumerate(run) for result in op.results}
    sizes: list[int] = []
    storage: dict[ir.Value, int] = {}  # Tensors from before the run have none: they count as fixed.
    steps = []
    for op in run:
        operands = list(op.operands)
        inputs = used_values(op)
        made, overwritable = [], []
        if op.name in ANY_RESHAPES:
            if operands[0] in storage:
                storage[op.result] = storage[operands[0]]
        elif op.name not in _WITHOUT_STORAGE:
            outputs = outputs_of(op, callees) if op.name in DISPATCHES | INSERTS else None
            for index, result in enumerate(op.results):
                if size := bytes_of(result):
                    storage[result] = len(sizes)
                    made.append(len(sizes))
                    sizes.append(size)
                    donors = [operands[n] for n in outputs[index].donors] if outputs else []
                    overwritable.append(tuple(storage[d] for d in donors if d in storage))
        reads = tuple(dict.fromkeys(storage[value] for value in inputs if value in storage))
        after = tuple(dict.fromkeys(producers[value] for value in inputs if value in producers))
        steps.append(Step(after, reads, tuple(made), tuple(overwritable)))

    def is_inside(user: ir.Operation | None) -> bool:
        while user is not None and user not in number:
            user = user.parent
        return user is not None

    kept: set[int] = set()
    for value, buffer in storage.items():
        for user in (use.owner.operation for use in value.uses):
            if not is_inside(user):
                kept.add(buffer)
            if user.name == "func.return":
                sizes[buffer] = 0  # A result is the caller's memory.
    return storage, steps, sizes, kept
