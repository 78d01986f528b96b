"""Lower allocation, counting and assertions to calls of the runtime."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, llvm

from flowir.ir import Pass, build, error_at, producer, replace, walk
from flowir.ir.diagnostics import located
from flowir.ir.values import element_bytes
from flowir.runtime.native import FAIL_WITH
from flowir.targets.host.failures import denial
from flowir.targets.host.native_types import (
    Descriptor,
    cast,
    i64,
    is_identity,
    memref_at,
    pointer,
    require_default_space,
    word,
)
from flowir.targets.host.runtime_calls import Runtime


@dataclass(frozen=True)
class LowerRuntimeOps(Pass, flag="host-lower-runtime-ops", needs="bytes"):
    """Turn `memref.alloc`, `memref.dealloc`, `mem`'s counting and `cf.assert` into runtime calls.

    An allocation's descriptor holds the runtime's record of it as the allocated pointer, so that
    any view can free it. A failed assertion ends the call, not the process. One that compares sizes
    or indices gives them in its message.
    """

    def run(self, op: ir.Operation) -> None:
        runtime = Runtime(op)
        for found in reversed(walk(op, _LOWERINGS)):
            with ir.InsertionPoint(found), found.location:
                replace(found, _LOWERINGS[found.name](found, runtime))


def _allocate(op: ir.Operation, runtime: Runtime) -> list[ir.Value]:
    type, sizes = op.result.type, list(op.opview.dynamicSizes)
    require_default_space(type, op)
    if not is_identity(type):
        raise error_at(op, f"cannot allocate {type}: allocate the identity layout and take a view")
    element = element_bytes(type.element_type)
    if element is None:
        raise error_at(op, f"cannot allocate {type}: the size of its elements is not known")
    static = element * math.prod(size for size in type.shape if size >= 0)
    if static >= 1 << 63:
        raise error_at(op, f"the size of {type} overflows 64 bits")
    size = word(static)
    for dimension in sizes:
        size = runtime.call("flowir_scale_size", [size, cast(dimension, i64())], i64())
    asked = op.attributes["alignment"].value if "alignment" in op.attributes else 0
    alignment = word(max(asked, element & -element))
    block = runtime.call("flowir_allocate", [size, alignment], pointer())
    return [memref_at(type, llvm.LoadOp(pointer(), block).result, sizes, block=block)]


def _block(op: ir.Operation) -> ir.Value:
    if not isinstance(op.operands[0].type, ir.MemRefType):
        raise error_at(op, "unranked memrefs are not supported")
    return Descriptor(op.operands[0]).block()


def _retain(op: ir.Operation, runtime: Runtime) -> list[ir.Value]:
    runtime.call("flowir_retain", [_block(op)])
    return []


def _release(op: ir.Operation, runtime: Runtime) -> list[ir.Value]:
    if producer(op.operands[0], "memref.alloca"):
        raise error_at(op, "a buffer on the stack cannot be freed")
    runtime.call("flowir_release", [_block(op)])
    return []


def _is_unique(op: ir.Operation, runtime: Runtime) -> list[ir.Value]:
    answer = runtime.call("flowir_is_unique", [_block(op)], i64())
    return [arith.trunci(op.result.type, answer)]


@contextmanager
def if_failed(check: ir.Operation) -> Iterator[str]:
    """Build what happens when a `cf.assert` fails. Yields its message, with its place."""
    message = check.attributes["msg"].value_bytes.decode(errors="replace")
    (holds,) = check.operands
    with build.if_then(arith.xori(holds, build.constant(1, holds.type))):
        yield located(check.location, message)


def _assert(op: ir.Operation, runtime: Runtime) -> list[ir.Value]:
    with if_failed(op) as message:
        if found := denial(op.operands[0]):
            texts = [runtime.string(message), runtime.string(found.format)]
            numbers = [cast(value, i64()) for value in found.values]
            runtime.call(FAIL_WITH, [*texts, *numbers], attributes=("noreturn", "cold"))
        else:
            runtime.fail(runtime.string(message))
    return []


def _scope(op: ir.Operation, runtime: Runtime) -> list[ir.Value]:
    # Upstream's lowering needs a single block, which loops inside the scope do not leave.
    *body, end = op.regions[0].blocks[0].operations
    top = llvm.StackSaveOp(pointer()).result
    for inner in body:
        inner.move_before(op)
    llvm.StackRestoreOp(top)
    return list(end.operands)


_LOWERINGS = {
    "memref.alloc": _allocate,
    "memref.dealloc": _release,
    "memref.alloca_scope": _scope,
    "mem.retain": _retain,
    "mem.release": _release,
    "mem.is_unique": _is_unique,
    "cf.assert": _assert,
}
