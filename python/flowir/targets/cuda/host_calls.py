"""Every buffer is on the device, so the host reaches it only through the runtime."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from mlir import ir
from mlir.dialects import arith, llvm

from flowir.ir import Pass, constant_value, error_at, replace, walk
from flowir.support.dtypes import byte_size
from flowir.targets.cuda.offload import is_on_host
from flowir.targets.host.native_types import Descriptor, cast, i64, word
from flowir.targets.host.runtime_calls import Runtime

KERNELS = "cuda.kernels"


@dataclass(frozen=True)
class LowerDeviceAccesses(Pass, flag="cuda-lower-device-accesses", needs="modules"):
    """Turn the host's launches, loads, stores and copies into calls of the CUDA runtime.

    A load waits for the stream. The others are only queued on it. The module's `cuda.kernels` lists
    the kernels in the order of their numbers, each with its bytes of dynamic shared memory.
    """

    def run(self, op: ir.Operation) -> None:
        runtime = Runtime(op)
        kernels: dict[ir.Attribute, int] = {}
        functions = [
            f.operation for f in op.regions[0].blocks[0] if f.operation.name == "func.func"
        ]
        for found in [o for f in functions for o in walk(f, ("gpu.launch_func", *_ACCESSES))]:
            with ir.InsertionPoint(found), found.location:
                if found.name == "gpu.launch_func":
                    _launch(found, kernels, runtime)
                elif not is_on_host(found):
                    replace(found, _ACCESSES[found.name](found, runtime))
        op.attributes[KERNELS] = ir.ArrayAttr.get(list(kernels))


def _element_bytes(buffer: ir.Value) -> ir.Value:
    try:
        return word(byte_size(buffer.type.element_type))
    except ValueError as error:
        raise error_at(buffer, f"on a GPU, {error}") from None


def _address(buffer: ir.Value, indices: list[ir.Value] | None = None) -> ir.Value:
    fields = Descriptor(buffer)
    address = llvm.ptrtoint(i64(), fields.address())
    for index, stride in zip(indices, fields.strides()) if indices else ():
        step = arith.muli(stride, _element_bytes(buffer))
        address = arith.addi(address, arith.muli(_to_word(index), step))
    return address


def _to_word(value: ir.Value) -> ir.Value:
    type = value.type
    if isinstance(type, ir.MemRefType):
        return _address(value)
    if isinstance(type, ir.IndexType):
        return arith.index_cast(i64(), value)
    bits = ir.IntegerType.get_signless(type.width)
    value = arith.bitcast(bits, value) if isinstance(type, ir.FloatType) else cast(value, bits)
    return value if type.width == 64 else arith.extui(i64(), value)


def _from_word(value: ir.Value, type: ir.Type) -> ir.Value:
    if isinstance(type, ir.IndexType):
        return arith.index_cast(type, value)
    if type.width < 64:
        value = arith.trunci(ir.IntegerType.get_signless(type.width), value)
    return arith.bitcast(type, value) if isinstance(type, ir.FloatType) else cast(value, type)


def _load(op: ir.Operation, runtime: Runtime) -> list[ir.Value]:
    buffer, *indices = op.operands
    arguments = _address(buffer, indices), _element_bytes(buffer)
    return [_from_word(runtime.call("flowir_cuda_read", arguments, i64()), op.result.type)]


def _store(op: ir.Operation, runtime: Runtime) -> list[ir.Value]:
    value, buffer, *indices = op.operands
    arguments = _address(buffer, indices), _to_word(value), _element_bytes(buffer)
    runtime.call("flowir_cuda_write", arguments)
    return []


def _copy(op: ir.Operation, runtime: Runtime) -> list[ir.Value]:
    source, target = op.operands
    size = reduce(arith.muli, Descriptor(source).sizes(), _element_bytes(source))
    runtime.call("flowir_cuda_copy", [_address(target), _address(source), size])
    return []


def _launch(op: ir.Operation, kernels: dict[ir.Attribute, int], runtime: Runtime) -> None:
    view = op.opview
    shared = view.dynamicSharedMemorySize
    shared_bytes = 0 if shared is None else constant_value(shared)
    if shared_bytes is None:
        raise error_at(op, "the size of a kernel's shared memory must be a constant")
    name = ir.StringAttr.get(op.attributes["kernel"].value[-1])
    kernel = ir.ArrayAttr.get([name, ir.IntegerAttr.get(i64(), shared_bytes)])
    number = kernels.setdefault(kernel, len(kernels))
    for operand in view.kernelOperands:
        runtime.call("flowir_cuda_argument", [_to_word(operand)])
    sizes = [getattr(view, f"{level}Size{axis}") for level in ("grid", "block") for axis in "XYZ"]
    runtime.call(
        "flowir_cuda_launch", [word(number), *map(_to_word, sizes), word(int(shared_bytes))]
    )
    op.erase()


_ACCESSES = {"memref.load": _load, "memref.store": _store, "memref.copy": _copy}
