"""The general path: any destination-style op, as scalar loops over buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import arith, cf, linalg, memref

from flowir.analysis.shapes import init_of
from flowir.ir import build, clone, constant_value, error_at, has_uses, producer, replace, walk

ExtLoops = Callable[[ir.Operation, Sequence[ir.Value], Sequence[ir.Value]], None]
"""Emits a scan, a scatter or a top-k on buffers, as `emit_loops` does."""

_IGNORED_INITS = {("linalg_ext.topk", 0), ("linalg_ext.topk", 1), ("linalg_ext.scan", 0)}


def emit_general(
    executable: ir.Operation, arguments: Sequence[ir.Value], tied: Sequence[int], ext: ExtLoops
) -> None:
    """Emit an executable's ops on `arguments`, which are its operands and then its results."""
    block = executable.regions[0].blocks[0]
    *ops, end = (op.operation for op in block.operations)
    mapping = dict(zip(block.arguments, arguments))
    outputs = arguments[len(block.arguments) :]
    destinations = dict(zip(end.operands, outputs))
    in_place = {(output, arguments[at]) for output, at in zip(outputs, tied) if at >= 0}
    scratch = []

    def buffer_for(value: ir.Value, sizes: Sequence[ir.Value]) -> ir.Value:
        if value not in destinations:
            type = ir.MemRefType.get(value.type.shape, value.type.element_type)
            scratch.append(memref.AllocOp(type, sizes, []).result)
        return destinations[value] if value in destinations else scratch[-1]

    for op in ops:
        if not any(isinstance(result.type, ir.RankedTensorType) for result in op.results):
            _read_buffers(clone(op, mapping), mapping, op)
        elif op.name == "tensor.empty":
            mapping[op.result] = buffer_for(op.result, [mapping[size] for size in op.operands])
        elif (splat := constant_value(op.results[0])) is not None:
            mapping[op.result] = buffer_for(op.result, [])
            linalg.fill(
                build.constant(splat, op.result.type.element_type), outs=[mapping[op.result]]
            )
        elif op.name.startswith(("linalg.", "linalg_ext.")):
            for number, result in enumerate(op.results):
                init = mapping[init_of(op, number)]
                is_new = (empty := producer(init_of(op, number), "tensor.empty")) is not None
                sizes = [mapping[n] for n in empty.operands] if empty else build.dynamic_dims(init)
                mapping[result] = buffer_for(result, sizes)
                is_ignored = is_new or (op.name, number) in _IGNORED_INITS
                if not is_ignored and (mapping[result], init) not in in_place:
                    memref.CopyOp(init, mapping[result])
            _emit_on_buffers(op, mapping, ext)
        else:
            raise error_at(op, f"'{op.name}' cannot share a kernel with an op on the general path")
    for value, output in zip(end.operands, outputs):
        if mapping[value] != output:
            memref.CopyOp(mapping[value], output)
    for buffer in reversed(scratch):
        if not has_uses(buffer):
            buffer.owner.erase()
        else:
            memref.DeallocOp(buffer)


def _emit_on_buffers(op: ir.Operation, mapping: dict[ir.Value, ir.Value], ext: ExtLoops) -> None:
    inputs = [mapping[value] for value in op.operands[: len(op.operands) - len(op.results)]]
    outputs = [mapping[result] for result in op.results]
    copy = clone(op, dict(mapping))
    _read_buffers(copy, mapping, op)
    if op.name.startswith("linalg_ext."):
        ext(copy, inputs, outputs)
    else:
        attributes = {name: op.attributes[name] for name in op.attributes}
        on_buffers = ir.Operation.create(op.name, [], inputs + outputs, attributes, regions=1)
        copy.regions[0].blocks[0].append_to(on_buffers.regions[0])
    copy.erase()


def _read_buffers(
    copy: ir.Operation, mapping: dict[ir.Value, ir.Value], original: ir.Operation
) -> None:
    """Turn the reads of tensors in a copied op into checked reads of their buffers."""
    for read in [copy, *walk(copy)]:
        if read.name not in ("tensor.extract", "tensor.dim"):
            continue
        buffer, *indices = read.operands
        with ir.InsertionPoint(read), read.location:
            if read.name == "tensor.dim":
                value = memref.dim(buffer, indices[0])
            else:
                for axis, (index, size) in enumerate(zip(indices, build.dims(buffer))):
                    inside = arith.cmpi(arith.CmpIPredicate.ult, index, build.index(size))
                    cf.AssertOp(
                        inside, f"tensor.extract: an index is out of range in dimension {axis}"
                    )
                value = memref.load(buffer, indices)
        if read is copy:
            mapping[original.result] = value
        replace(read, [value])
