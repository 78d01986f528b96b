"""Rules for the border between tensors and the source's own memrefs."""

from mlir import ir
from mlir.dialects import memref

from flowir.ir import build, error_at
from flowir.ir.values import DYNAMIC, with_values
from flowir.passes.buffers.buffers import buffer_type
from flowir.passes.buffers.ownership import Kind, Placed, Storage
from flowir.passes.buffers.placer import Placer, rule
from flowir.passes.buffers.step import Step


def _expose(result: ir.Value, buffer: ir.Value) -> ir.Value:
    """Replace `result` by a value of its own, whose uses are only those that the source made."""
    exposed = memref.CastOp(result.type, buffer).result
    result.replace_all_uses_with(exposed)
    return exposed


@rule("memref.alloc")
def _alloc(placer: Placer, op: ir.Operation, step: Step) -> None:
    """Reached only for a buffer that goes on to become a tensor."""
    type = op.result.type
    tensor = step.allocate(type, with_values(type.shape, op.operands), placer.goal(op.result))
    placer.bind(op.result, tensor)
    placer.adopted[_expose(op.result, tensor.buffer)] = tensor


@rule("bufferization.to_tensor")
def _to_tensor(placer: Placer, op: ir.Operation, step: Step) -> None:
    buffer, type = op.operands[0], buffer_type(op.result.type)
    if buffer in placer.adopted:
        placer.bind(op.result, placer.adopted[buffer])
        return
    source = Placed(type, build.dims(buffer), buffer, Storage(Kind.BORROWED))
    reason = "the memref may be written or freed while the tensor is in use"
    placer.bind(op.result, step.copy(step.hold(source), reason, placer.goal(op.result)))


@rule("bufferization.to_buffer")
def _to_buffer(placer: Placer, op: ir.Operation, step: Step) -> None:
    type, tensor = op.result.type, placer.tensors[op.operands[0]]
    if not _accepts_dense(type, tensor.type):
        raise error_at(op, f"a tensor lies in a row-major buffer, which is not a {type}")
    if op.result in placer.liveness.managed:
        tensor = step.dense(tensor)
        placer.bind(op.result, tensor)
        _expose(op.result, tensor.buffer)
    else:
        buffer = step.give(tensor, "it becomes a memref that may be written or kept")
        placer.exposed.append(_expose(op.result, buffer))


def _accepts_dense(type: ir.MemRefType, dense: ir.MemRefType) -> bool:
    if type == dense:
        return True
    if not isinstance(type.layout, ir.StridedLayoutAttr) or type.memory_space is not None:
        return False
    (strides, offset), (dense_strides, _) = (t.get_strides_and_offset() for t in (type, dense))
    pairs = zip([offset, *strides], [0, *dense_strides], strict=True)
    return all(wanted in (DYNAMIC, given) for wanted, given in pairs)
