"""Keep the tensors between convolutions with their channels innermost."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from flowir.analysis.contractions import contraction_roles, depthwise_channel
from flowir.dialects import flow
from flowir.ir import Pass, terminator, users, walk
from flowir.ir.generics import Generic
from flowir.ir.slices import groups_of
from flowir.ir.tensor_ops import transposed
from flowir.kernel.analysis import Contraction
from flowir.kernel.expr import Load, find
from flowir.kernel.lift import can_lift, lift
from flowir.kernel.rows import needed_rows
from flowir.kernel.structured import is_liftable
from flowir.kernel.tensors import Reduction, Stage

Channels = dict[ir.Value, int]

_LARGE = 64  # What a dynamic size counts as.
_FEWEST = 8  # A shorter axis would leave most lanes idle.


@dataclass(frozen=True)
class ChooseLayouts(Pass, flag="cpu-choose-layouts", needs="regions"):
    """Move the channel dimension of dispatch results to the end, where convolutions want it.

    The producer gains a transpose and each consumer the opposite one. Both are only changes of
    indices inside their kernels. Norms, resizes and pools keep the order of what they read. A
    tensor that the host program sees keeps its layout.
    """

    def run(self, op: ir.Operation) -> None:
        channels: Channels = {}
        regions = walk(op, "flow.dispatch_region")
        for region in regions:
            _follow_channels(region, channels)
        moved: set[ir.Value] = set()
        for region in regions:
            if len(region.results) != 1:
                continue
            axis = channels.get(region.result)
            if axis is None and _may_read_crosswise(region, moved):
                axis = _axis_along_operands(region)
            if axis is not None and _can_transpose(region, axis):
                _transpose_result(region, axis)
                moved.add(region.result)


def _may_read_crosswise(region: ir.Operation, moved: set[ir.Value]) -> bool:
    if region.result.type.rank < 3:
        return False
    return not moved.isdisjoint(region.operands) or bool(walk(region, "tensor.extract"))


def _axis_along_operands(region: ir.Operation) -> int | None:
    """The result's axis along which the least of what it is computed from is scattered."""
    kernel = lift(region)
    if kernel is None or not all(map(_is_plain_fold, kernel.stages)):
        return None
    probe = kernel.values[0].probe()
    exprs = [kernel.values[0].at(probe)]
    exprs += [expr for stage, row in needed_rows(exprs, ()) for expr in stage.exprs(row)]
    votes: Counter[int] = Counter()
    gathers: Counter[int] = Counter()
    largest = 0
    for load in find(Load, *exprs):
        size = math.prod(extent.constant or _LARGE for extent in load.tensor.shape)
        largest = max(largest, size)
        for axis, index in enumerate(probe):
            stride = load.offset.stride(index.variable) if index.variable else 0
            if stride != 0:
                (votes if stride == 1 else gathers)[axis] += size
    best = max(votes, key=lambda axis: (-gathers[axis], votes[axis], axis), default=None)
    if best is None or votes[best] * _FEWEST < largest:  # Such as the indices into a packed table.
        return None
    return best if (kernel.values[0].shape[best].constant or _LARGE) >= _FEWEST else None


def _is_plain_fold(stage: Stage) -> bool:
    return isinstance(stage, Reduction) and Contraction.match(stage) is None


def _follow_channels(region: ir.Operation, channels: Channels) -> None:
    block = region.regions[0].blocks[0]
    outer = dict(zip(block.arguments, region.operands))
    channels.update((inner, channels[value]) for inner, value in outer.items() if value in channels)
    for op in (op.operation for op in block.operations):
        if op.name == "linalg_ext.winograd_transform" and "inverse" in op.attributes:
            channels[op.result] = 3
        elif op.name in ("tensor.pad", "tensor.cast", "tensor.extract_slice", "tensor.concat"):
            source = op.operands[0]
            if source in channels and source.type.rank == op.result.type.rank:
                channels[op.result] = channels[source]
        elif op.name == "tensor.collapse_shape" and op.operands[0] in channels:
            _follow_groups(op, channels)
        elif op.name == "linalg.generic" and len(op.results) == 1:
            _follow_generic(op, channels, outer)
    returned = zip(terminator(block).operands, region.results)
    channels.update((result, channels[inner]) for inner, result in returned if inner in channels)


def _follow_groups(collapse: ir.Operation, channels: Channels) -> None:
    """A grouped convolution's channels are its groups and their features, joined."""
    inner = channels[collapse.operands[0]]
    for axis, group in enumerate(groups_of(collapse)):
        if len(group) > 1 and group[-1] == inner and collapse.result.type.rank > 2:
            channels[collapse.result] = axis


def _follow_generic(op: ir.Operation, channels: Channels, outer: dict[ir.Value, ir.Value]) -> None:
    if op.result.type.rank < 3:
        return
    generic = Generic(op)
    if not is_liftable(generic):
        return
    inputs = range(generic.input_count)
    loops: Sequence[int | None] = [
        generic.loops[n][channels[op.operands[n]]] for n in inputs if op.operands[n] in channels
    ]
    roles = contraction_roles(generic)
    if (channel := depthwise_channel(generic)) is not None:
        loops = [channel]
        if channel in generic.loops[0] and op.operands[0] in outer:
            channels.setdefault(outer[op.operands[0]], generic.loops[0].index(channel))
    elif roles and None in generic.loops[0]:
        # A convolution: the image has the window, and the filter alone has the output channels.
        loops = sorted(roles.n)
        summed = [axis for axis, loop in enumerate(generic.loops[0]) if loop in generic.reduced]
        if len(summed) == 1 and op.operands[0] in outer:
            channels.setdefault(outer[op.operands[0]], summed[0])
    elif roles:
        loops = []
    for loop in loops:
        if loop in generic.parallel:
            channels[op.result] = generic.loops[-1].index(loop)
            return


def _is_plain(region: ir.Operation) -> bool:
    """Whether kernel generators will inline a transpose that is added to `region`."""
    if region.name != "flow.dispatch_region" or set(region.opview.tied_operands) - {flow.UNTIED}:
        return False
    return all(can_lift(op.operation) for op in list(region.regions[0].blocks[0].operations)[:-1])


def _can_transpose(region: ir.Operation, axis: int) -> bool:
    result = region.results[0]
    moves = any(extent != 1 for extent in result.type.shape[axis + 1 :])
    return moves and all(map(_is_plain, [region, *users(result)]))


def _transpose_result(region: ir.Operation, axis: int) -> None:
    result = region.results[0]
    rank = result.type.rank
    order = [other for other in range(rank) if other != axis] + [axis]
    dynamic = [other for other in range(rank) if result.type.is_dynamic_dim(other)]
    sizes = dict(zip(dynamic, region.opview.result_dims))
    first_size = len(region.operands) - len(sizes)
    for number, size in enumerate(sizes[other] for other in order if other in sizes):
        region.operands[first_size + number] = size

    end = terminator(region.regions[0].blocks[0])
    with ir.InsertionPoint(end), region.location:
        end.operands[0] = transposed(end.operands[0], order)
    result.set_type(end.operands[0].type)
    for use in list(result.uses):
        block = use.owner.regions[0].blocks[0]
        argument = block.arguments[use.operand_number]
        reads = [(read.owner, read.operand_number) for read in argument.uses]
        argument.set_type(result.type)
        with ir.InsertionPoint.at_block_begin(block), region.location:
            original = transposed(argument, [order.index(other) for other in range(rank)])
        for reader, number in reads:
            reader.operands[number] = original
