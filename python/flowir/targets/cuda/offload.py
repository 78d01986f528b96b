"""Make kernels of the loops that are left on buffers: the general path of the CUDA target."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce

from mlir import ir
from mlir.dialects import arith, gpu, memref, vector

from flowir.ir import (
    Pass,
    build,
    clone,
    constant_value,
    defining_op,
    error_at,
    is_pure,
    replace,
    run_pipeline,
    symbols,
    tensor_ops,
    terminator,
    users,
    walk,
)
from flowir.ir.state import state_globals
from flowir.targets.cuda.launches import block_size, create_launch, launch_around
from flowir.targets.host.lowering import ExpandHostOps
from flowir.targets.host.parallel import trip_count

ON_HOST = "cuda.on_host"
"""Marks stack memory that only the host's own loads and stores touch."""

_DEVICE_DIALECTS = ("arith.", "math.", "index.", "vector.", "scf.", "cf.", "ub.", "complex.")
_HOST_ONLY = {
    f"memref.{name}" for name in ("alloc", "dealloc", "copy", "get_global", "alloca_scope")
}
_HOST_ACCESSES = ("memref.load", "memref.store")


@dataclass(frozen=True)
class OffloadLoops(Pass, flag="cuda-offload-loops", needs="kernels"):
    """Move loops over device memory into `gpu.launch` ops.

    A parallel loop gets a thread for each iteration, and any other loop one thread. `linalg` ops
    and strided copies are such loops too. A loop that allocates or launches stays on the host,
    where each load is a copy from the device. In a module with state every copy is a kernel, since
    the driver's own would still be made after a failed check.
    """

    def run(self, op: ir.Operation) -> None:
        for structured in walk(op, "linalg.generic"):
            _serialize_collisions(structured)
        has_state = bool(state_globals(op))
        for copy in walk(op, "memref.copy"):
            if has_state or not all(map(_is_contiguous, copy.operands)) or launch_around(copy):
                source, target = map(tensor_ops.whole, copy.operands)
                with ir.InsertionPoint(copy), copy.location:
                    tensor_ops.generic([source], [target], lambda element, _: element)
                copy.erase()
        names = {inner.name for inner in walk(op)}
        if any(name.startswith("linalg.") for name in names):
            run_pipeline(op, ["convert-linalg-to-parallel-loops"])
        if "scf.forall" in names:
            run_pipeline(op, ["scf-forall-to-parallel"])
        run_pipeline(op, [ExpandHostOps()])
        offloader = _Offloader(symbols(op))
        for function in walk(op, "func.func"):
            offloader.visit(function)
        for slot in walk(op, "memref.alloca"):
            if launch_around(slot):
                continue
            if all(u.name in _HOST_ACCESSES and not launch_around(u) for u in users(slot.result)):
                slot.attributes[ON_HOST] = ir.UnitAttr.get()
            else:
                _move_to_device(slot)


def is_on_host(access: ir.Operation) -> bool:
    """Whether a load or a store is of the host's own stack."""
    source = defining_op(access.operands[access.name == "memref.store"])
    # Booleans are reached through a cast to bytes.
    if source is not None and source.name == "builtin.unrealized_conversion_cast":
        source = defining_op(source.operands[0])
    return source is not None and ON_HOST in source.attributes


def _is_contiguous(buffer: ir.Value) -> bool:
    type = buffer.type
    if isinstance(type.layout, ir.AffineMapAttr):
        return type.layout.value == ir.AffineMap.get_identity(type.rank)
    inner: int | None = 1
    for size, stride in reversed(list(zip(type.shape, type.get_strides_and_offset()[0]))):
        if size != 1 and stride != inner:
            return False
        inner = inner * size if inner and size >= 0 else None
    return True


def _serialize_collisions(op: ir.Operation) -> None:
    """Iterations that may write one element must run in order, whatever their iterator type."""
    kinds = list(op.attributes["iterator_types"])
    reduction = ir.Attribute.parse("#linalg.iterator_type<reduction>")
    for attribute in list(op.attributes["indexing_maps"])[len(op.opview.inputs) :]:
        own = {e.position for e in attribute.value.results if isinstance(e, ir.AffineDimExpr)}
        kinds = [kind if loop in own else reduction for loop, kind in enumerate(kinds)]
    op.attributes["iterator_types"] = ir.ArrayAttr.get(kinds)


def _move_to_device(slot: ir.Operation) -> None:
    with ir.InsertionPoint(slot), slot.location:
        buffer = memref.AllocOp(slot.result.type, list(slot.opview.dynamicSizes), []).result
        # With several blocks it may be used later on. The end of the call frees it then.
        if len(slot.block.region.blocks) == 1:
            memref.DeallocOp(buffer, ip=ir.InsertionPoint(terminator(slot.block)))
    replace(slot, [buffer])


def _is_word(type: ir.Type) -> bool:
    return (
        isinstance(type, ir.IndexType | ir.IntegerType | ir.FloatType)
        and getattr(type, "width", 64) <= 64
    )


def _touches_memory(op: ir.Operation) -> bool:
    has_buffer = any(isinstance(value.type, ir.MemRefType) for value in op.operands)
    return has_buffer and op.name.startswith(("memref.", "vector.")) and not is_pure(op)


class _Offloader:
    def __init__(self, functions: dict[str, ir.Operation]) -> None:
        self._functions = functions

    def _runs_on_device(self, op: ir.Operation) -> bool:
        if op.name == "func.call":
            callee = self._functions[op.attributes["callee"].value]
            body = walk(callee)
            return bool(body) and all(map(_is_plain_arithmetic, body))
        if op.name == "memref.alloca":
            return op.result.type.has_static_shape
        is_known = op.name.startswith((*_DEVICE_DIALECTS, "memref.", "builtin."))
        return is_known and op.name not in _HOST_ONLY and op.name != "vector.print"

    def visit(self, parent: ir.Operation) -> None:
        blocks = [block for region in parent.regions for block in region.blocks]
        for op in [op.operation for block in blocks for op in block.operations]:
            with ir.InsertionPoint(op), op.location:
                if op.name != "gpu.launch" and not self._offload(op):
                    self.visit(op)

    def _offload(self, op: ir.Operation) -> bool:
        if op.name in ("scf.parallel", "scf.for", "scf.while"):
            inner = walk(op)
            if not any(map(_touches_memory, inner)) or not all(map(self._runs_on_device, inner)):
                return False
            if op.name == "scf.parallel" and not op.results:
                _launch_parallel(op)
                return True
            has_threads = any(each.name == "scf.parallel" for each in inner)
            if has_threads or not all(_is_word(result.type) for result in op.results):
                return False
        elif not _touches_memory(op) or op.name in _HOST_ONLY:
            return False
        elif op.name in _HOST_ACCESSES:
            buffer = op.operands[op.name == "memref.store"]
            if _is_word(buffer.type.element_type):
                return False
        _launch_alone(op)
        return True


def _is_plain_arithmetic(op: ir.Operation) -> bool:
    is_known = op.name.startswith((*_DEVICE_DIALECTS, "func.return")) and op.name != "cf.assert"
    return is_known and not any(isinstance(value.type, ir.MemRefType) for value in op.operands)


def _launch_parallel(op: ir.Operation) -> None:
    view = op.opview
    loops = list(zip(view.lowerBound, view.upperBound, view.step))
    counts = [trip_count(*loop) for loop in loops]
    known = [int(count) for count in map(constant_value, counts) if count is not None]
    static = math.prod(known) if len(known) == len(counts) else None
    total, threads = reduce(arith.muli, counts), min(block_size(static), static or block_size(None))
    launch = create_launch(arith.ceildivsi(total, build.index(threads)), threads)
    with ir.InsertionPoint.at_block_begin(launch.regions[0].blocks[0]):
        first = arith.muli(gpu.block_id(gpu.Dimension.x), build.index(threads))
        rest = arith.addi(first, gpu.thread_id(gpu.Dimension.x))
        with build.if_then(arith.cmpi(arith.CmpIPredicate.ult, rest, total)):
            body = op.regions[0].blocks[0]
            mapping = {}
            for variable, (start, _, step), count in reversed(
                list(zip(body.arguments, loops, counts))
            ):
                at, rest = arith.remui(rest, count), arith.divui(rest, count)
                mapping[variable] = arith.addi(start, arith.muli(at, step))
            for inner in list(body.operations)[:-1]:
                clone(inner, mapping)
    op.erase()


def _launch_alone(op: ir.Operation) -> None:
    """Run `op` in one thread. Its results come back through device memory."""
    slots = []
    for type in op.results.types:
        is_vector = isinstance(type, ir.VectorType) and type.rank == 1
        element = type.element_type if is_vector else type
        if not _is_word(element):
            raise error_at(op, f"'{op.name}' cannot bring a {type} from the device to the host")
        slots.append(
            memref.AllocOp(ir.MemRefType.get(type.shape if is_vector else [], element), [], [])
        )
    with ir.InsertionPoint.at_block_begin(create_launch(1, 1).regions[0].blocks[0]):
        for result, slot in zip(clone(op, {}).results, slots):
            if slot.result.type.rank:
                vector.store(result, slot, [build.index(0)])
            else:
                memref.store(result, slot, [])
    results = []
    for type, slot in zip(op.results.types, slots):
        if slot.result.type.rank:
            lanes = [memref.load(slot, [build.index(lane)]) for lane in range(type.shape[0])]
            results.append(vector.from_elements(type, lanes))
        else:
            results.append(memref.load(slot, []))
        memref.DeallocOp(slot)
    replace(op, results)
