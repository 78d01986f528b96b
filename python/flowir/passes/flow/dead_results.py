"""Tell the dead results of a structured op from those that are merely internal.

A result that nobody reads may still be needed inside the op: an argmax cannot find its index
without the running maximum. Such a result stays, and the kernel keeps it in registers.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import linalg

from flowir.dialects import linalg_ext
from flowir.ir import (
    NoMatch,
    PatternPass,
    Rewrite,
    defining_op,
    erase,
    erase_dead_ops,
    has_side_effects,
    has_uses,
    pattern,
    replace,
    terminator,
)
from flowir.ir.generics import Generic
from flowir.ir.queries import is_dead, used_values
from flowir.support.graphs import post_order


def needed_values(block: ir.Block, roots: Iterable[ir.Value]) -> set[ir.Value]:
    """`roots`, and all that they are computed from by the ops of `block`."""

    def sources(value: ir.Value) -> list[ir.Value]:
        op = defining_op(value)
        return used_values(op) if op is not None and op.block == block else []

    return set(post_order(roots, sources))


def ops_with_effects(block: ir.Block) -> list[ir.Operation]:
    """The ops of `block`, its terminator aside, that must run even if nobody reads them."""
    return [op.operation for op in list(block.operations)[:-1] if has_side_effects(op)]


def _needed_operands(generic: Generic) -> list[int]:
    """The inputs that matter, and the outputs that are used or internal."""
    block, first = generic.block, generic.input_count
    arguments, yielded = generic.arguments, generic.yielded
    # Kernels are generated from their results, so an op that only asserts keeps one.
    live = {n for n, result in enumerate(generic.op.results) if has_uses(result)} or {0}
    asserted = [value for op in ops_with_effects(block) for value in used_values(op)]
    while True:
        needed = needed_values(block, [*asserted, *(yielded[n] for n in live)])
        internal = {n for n in range(len(yielded)) if arguments[first + n] in needed} - live
        if not internal:
            inputs = [n for n in range(first) if arguments[n] in needed]
            return inputs + [first + n for n in sorted(live)]
        live |= internal


def _size_operands(generic: Generic, kept: list[int]) -> list[int]:
    """Operands beyond `kept` that must stay only because they give a loop its trip count."""
    loops = [set(each) - {None} for each in generic.loops]
    known = set().union(*(loops[number] for number in kept))
    extra = []
    for number, given in enumerate(loops):
        if not given <= known:
            extra.append(number)
            known |= given
    return extra


@pattern(linalg.GenericOp)
def drop_dead_generic_results(generic: linalg.GenericOp) -> Rewrite:
    """Remove results that no used result depends on, and the inputs that only they needed."""
    first, operands = generic.attributes["operandSegmentSizes"][0], list(generic.operands)
    if not len(generic.results) or len(generic.results) != len(operands) - first:
        return NoMatch("it writes to buffers")
    # Nearly every op ends here. What only dead ops read is seen once the driver has erased those.
    arguments = list(generic.region.blocks[0].arguments)
    if len(operands) == first + 1 and all(map(has_uses, arguments[:first])):
        return NoMatch("every operand is needed")
    view = Generic(generic)
    needed = _needed_operands(view)
    inputs = sorted([n for n in needed if n < first] + _size_operands(view, needed))
    outputs = [n for n in needed if n >= first]
    if len(inputs) == first and len(outputs) == len(generic.results):
        return NoMatch("every operand is needed, if only to give a loop its size")

    kept = inputs + outputs
    smaller = linalg.GenericOp(
        [operands[n].type for n in outputs],
        [operands[n] for n in inputs],
        [operands[n] for n in outputs],
        ir.ArrayAttr.get([generic.indexing_maps[n] for n in kept]),
        generic.iterator_types,
    )
    for name, attribute in generic.attributes.items():
        if name not in smaller.attributes:
            smaller.attributes[name] = attribute
    view.block.append_to(smaller.region)
    end = terminator(view.block)
    linalg.YieldOp([end.operands[n - first] for n in outputs], ip=ir.InsertionPoint(end))
    erase(end)
    erase_dead_ops(smaller)
    reorder_arguments(view.block, kept)
    results = dict(zip(outputs, smaller.results, strict=True))
    return [results.get(number) for number in range(first, len(operands))]


@pattern(linalg_ext.ArgCompareOp)
def drop_unused_extreme_value(op: linalg_ext.ArgCompareOp) -> Rewrite:
    """Make the running value of an arg-compare internal if only the index is read."""
    if len(op.results) == 1 or has_uses(op.results[1]):
        return NoMatch("it has no unused value")
    smaller = ir.Operation.create(
        op.OPERATION_NAME,
        [op.results[0].type],
        list(op.operands),
        dict(op.attributes.items()),
        regions=1,
    )
    op.regions[0].blocks[0].append_to(smaller.regions[0])
    return [smaller.result, None]


def prune(block: ir.Block) -> None:
    """Take the dead ops and dead results out of `block`, in one pass from its end."""
    for op in reversed(list(block.operations)):
        if is_dead(op):
            erase(op)
            continue
        for each in DropDeadResults.patterns:
            if op.operation.name in each.roots:
                with ir.InsertionPoint(op), op.location:
                    values = each(op)
                if isinstance(values, list):
                    replace(op, values)


def reorder_arguments(block: ir.Block, kept: list[int]) -> None:
    """Leave `block` with only the arguments numbered `kept`, in that order."""
    old = list(block.arguments)
    for number in kept:
        old[number].replace_all_uses_with(
            block.add_argument(old[number].type, old[number].location)
        )
    for number in reversed(range(len(old))):
        block.erase_argument(number)


@dataclass(frozen=True)
class DropDeadResults(PatternPass, flag="flow-drop-dead-results", needs="generics"):
    """Remove the results of structured ops that nothing depends on, with their computation.

    A fixed point over the op's body finds the unused results that feed a used one, directly or
    through another. Those are internal and stay. The rest are dead. Assertions always stay.
    """

    patterns = (drop_dead_generic_results, drop_unused_extreme_value)
