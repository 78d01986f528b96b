"""Rules for ops that make or look at a tensor without computing anything."""

from dataclasses import replace

from mlir import ir
from mlir.dialects import arith, memref

from flowir.ir import build, constant_value, error_at
from flowir.ir.build import Size
from flowir.ir.slices import ANY_RESHAPES, Slice, groups_of
from flowir.ir.tensor_ops import index_cast
from flowir.ir.values import with_values
from flowir.passes.buffers import buffers
from flowir.passes.buffers.buffers import buffer_type
from flowir.passes.buffers.liveness import listed_sizes
from flowir.passes.buffers.ownership import UNDEFINED, Kind, Placed, Storage
from flowir.passes.buffers.placer import Placer, placed, rule
from flowir.passes.buffers.step import Step, is_dense
from flowir.passes.buffers.structure import dynamic_axes


@rule("tensor.empty")
def _empty(placer: Placer, op: ir.Operation, step: Step) -> None:
    type = buffer_type(op.result.type)
    placer.bind(op.result, Placed(type, with_values(type.shape, op.operands), None, UNDEFINED))


@rule("arith.constant")
def _constant(placer: Placer, op: ir.Operation, step: Step) -> None:
    type = buffer_type(op.result.type)
    name = placer.program.global_of(op.attributes["value"], type)
    placer.bind(op.result, placed(memref.get_global(type, name), Kind.BORROWED, "a constant"))


@rule("tensor.rank")
def _rank(placer: Placer, op: ir.Operation, step: Step) -> None:
    op.result.replace_all_uses_with(build.index(op.operands[0].type.rank))


@rule("tensor.dim")
def _dim(placer: Placer, op: ir.Operation, step: Step) -> None:
    sizes, axis = placer.tensors[op.operands[0]].sizes, op.operands[1]
    if isinstance(known := constant_value(axis), int):
        if not 0 <= known < len(sizes):
            raise error_at(op, f"a tensor of rank {len(sizes)} has no dimension {known}")
        size = build.index(sizes[known])
    else:
        size = build.index(-1)
        for number, each in enumerate(sizes):
            is_it = arith.cmpi(arith.CmpIPredicate.eq, axis, build.index(number))
            size = arith.select(is_it, build.index(each), size)
        buffers.assert_equal(arith.minsi(size, build.index(0)), 0, "no such dimension")
    op.result.replace_all_uses_with(size)


@rule("tensor.extract")
def _extract(placer: Placer, op: ir.Operation, step: Step) -> None:
    source, *indices = op.operands
    buffer = step.readable(placer.tensors[source]).buffer
    op.result.replace_all_uses_with(memref.LoadOp(buffer, indices).result)


@rule(*ANY_RESHAPES)
def _reshape(placer: Placer, op: ir.Operation, step: Step) -> None:
    source, type = placer.tensors[op.operands[0]], buffer_type(op.result.type)
    sizes = _reshaped_sizes(placer, op, step)
    sizes = with_values(type.shape, [sizes[axis] for axis in dynamic_axes(type)])
    # A view that is larger than its source would let later ops read and write past the buffer.
    if op.name == "tensor.cast":
        for old, new in zip(source.sizes, sizes, strict=True):
            buffers.assert_equal(old, new, "a tensor is cast to a shape that it does not have")
    elif op.name != "tensor.collapse_shape" or type.has_static_shape:
        counts = buffers.product(source.sizes), buffers.product(sizes)
        buffers.assert_equal(*counts, "a tensor is reshaped to another number of elements")
    if source.storage is UNDEFINED:
        placer.bind(op.result, replace(source, type=type, sizes=sizes))
        return
    source = step.dense(source, placer.goal(op.result))
    view = buffers.reshape(source.buffer, type, sizes)
    placer.bind(op.result, Placed(type, sizes, view, source.storage))


def _reshaped_sizes(placer: Placer, op: ir.Operation, step: Step) -> list[Size]:
    source, type = placer.tensors[op.operands[0]], op.result.type
    if op.name == "tensor.cast":
        return source.sizes
    if type.has_static_shape:
        return list(type.shape)
    if op.name == "tensor.expand_shape":
        return with_values(op.opview.static_output_shape, op.opview.output_shape)
    if op.name == "tensor.collapse_shape":
        return [buffers.product([source.sizes[axis] for axis in each]) for each in groups_of(op)]
    if (sizes := listed_sizes(op)) is None:
        shape = step.readable(placer.tensors[op.operands[1]]).buffer
        sizes = [memref.LoadOp(shape, [build.index(axis)]).result for axis in range(type.rank)]
    return [index_cast(size, ir.IndexType.get()) for size in sizes]


@rule("tensor.extract_slice")
def _extract_slice(placer: Placer, op: ir.Operation, step: Step) -> None:
    source, type = placer.tensors[op.operands[0]], buffer_type(op.result.type)
    window = Slice(op)
    sizes = window.kept_sizes
    if source.storage is UNDEFINED:
        view = None
    elif is_dense(source) and _is_prefix(source, window):
        view = buffers.reshape(source.buffer, type, sizes)
    else:
        view = buffers.sliced(source.buffer, window)
    result = Placed(type, sizes, view, source.storage)
    if view is not None and _outlives_overwritten_source(placer, op, source):
        reason = "the slice is still to be read when its source is overwritten"
        result = step.copy(step.hold(result), reason, placer.goal(op.result))
    placer.bind(op.result, result)


def _is_prefix(source: Placed, window: Slice) -> bool:
    """Whether a slice is the first elements of its source, in their order."""

    def is_number(size: Size, number: int) -> bool:
        return (size if isinstance(size, int) else constant_value(size)) == number

    def is_whole(size: Size, whole: Size) -> bool:
        return is_number(size, whole) if isinstance(whole, int) else size in {whole}

    sizes = window.sizes
    first = next((axis for axis, size in enumerate(sizes) if not is_number(size, 1)), len(sizes))
    return (
        all(is_number(offset, 0) for offset in window.offsets)
        and all(is_number(stride, 1) for stride in window.strides)
        and all(map(is_whole, sizes[first + 1 :], source.sizes[first + 1 :]))
    )


def _outlives_overwritten_source(placer: Placer, op: ir.Operation, source: Placed) -> bool:
    """Then it is cheaper to copy the slice now than all of the source later."""
    uses, whole = placer.liveness.blocks[op.block], op.operands[0]
    last = uses.steps[uses.last[whole]]
    return (
        source.storage.kind in (Kind.OWNED, Kind.LENT, Kind.COUNTED)
        and whole in placer.routes.consumed
        and last != op
        and uses.last.get(op.result, -1) >= uses.last[whole]
        and placer.liveness.is_last_read(whole, last)
    )


@rule("arith.select")
def _select(placer: Placer, op: ir.Operation, step: Step) -> None:
    condition, *values = op.operands
    if condition in placer.tensors:
        raise error_at(op, "cannot place buffers for an elementwise 'arith.select' on tensors")
    first, second = (step.dense(placer.tensors[value]) for value in values)
    choice = Storage(Kind.CHOICE, choices=(first.storage, second.storage))
    placer.bind(op.result, placed(arith.select(condition, first.buffer, second.buffer), choice))
