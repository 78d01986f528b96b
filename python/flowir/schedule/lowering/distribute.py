"""Hands parallel and bound loops to threads, and puts small caches on the stack."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod

from mlir import ir
from mlir.dialects import memref

from flowir.ir import Pass, ancestors, build, erase, error_at, replace, users, walk
from flowir.schedule.analysis.accesses import trip_count
from flowir.schedule.analysis.expressions import expr
from flowir.schedule.analysis.lifting import Emitter, Lifter
from flowir.schedule.analysis.structure import (
    KIND,
    body_of,
    enclosing,
    kind_of,
    move_to_end,
    statements,
    variable_of,
)
from flowir.schedule.lowering.launch import launch
from flowir.schedule.primitives.binding import BLOCK_AXES, is_kernel
from flowir.schedule.primitives.cache import CACHE
from flowir.schedule.primitives.kinds import PARALLEL, marked_loops, refusing_at
from flowir.schedule.primitives.nests import check_plain
from flowir.support.dtypes import byte_size

_THREADS = ("func.func", "scf.forall", "scf.parallel", "gpu.launch")
_STACK_BYTES = 4096


@dataclass(frozen=True)
class DistributeLoops(Pass, flag="sched-distribute-loops", needs="loops"):
    """Turn parallel loops into `scf.forall`, and nests of bound loops into `gpu.launch`.

    Only the outermost parallel loop of a nest is distributed. Without `gpu`, a loop on a block
    axis counts as parallel, and one on a thread axis as serial.
    """

    gpu: bool = field(default=False, metadata={"help": "make kernels of bound loops"})

    def run(self, op: ir.Operation) -> None:
        for loop in list(filter(is_kernel, marked_loops(op))):
            if not self.gpu and (instructions := walk(loop, "nvvm.mma.sync")):
                raise error_at(instructions[0], "a tensor-core intrinsic needs a CUDA target")
            if self.gpu:
                _checked(launch, loop)
        while loops := marked_loops(op):
            kind = kind_of(loops[0])
            del loops[0].attributes[KIND]
            if kind in (PARALLEL, *BLOCK_AXES) and _thread_of(loops[0]).name == "func.func":
                _checked(_to_forall, loops[0])
        used: dict[ir.Operation, int] = {}
        for allocation in walk(op, "memref.alloc"):
            if CACHE in allocation.attributes:
                del allocation.attributes[CACHE]
                # Kernels cannot reach the host's stack.
                if not self.gpu or enclosing(allocation, "gpu.launch"):
                    _place_cache(allocation, used)


def _checked(lower: Callable[[ir.Operation], None], loop: ir.Operation) -> None:
    with refusing_at(loop), loop.location:
        check_plain(loop)
        lower(loop)


def _thread_of(op: ir.Operation) -> ir.Operation:
    """The innermost op around `op` whose body has a stack of its own."""
    return next(parent for parent in ancestors(op) if parent.name in _THREADS)


def _to_forall(loop: ir.Operation) -> None:
    lift, emit = Lifter(), Emitter()
    start, _, step = map(lift, loop.operands)
    count = trip_count(loop, lift)
    if count.constant in (0, 1):
        return
    with ir.InsertionPoint(loop), build.forall(count.constant or emit(count)) as position:
        variable_of(loop).replace_all_uses_with(emit(start + step * expr(position)))
    move_to_end(statements(body_of(loop)), position.owner)
    erase(loop)


def _place_cache(allocation: ir.Operation, used: dict[ir.Operation, int]) -> None:
    """On the stack, a small cache can live in registers. The others are left to the planner."""
    type, thread = allocation.result.type, _thread_of(allocation)
    in_kernel = bool(enclosing(allocation, "gpu.launch"))
    if not type.has_static_shape:
        if in_kernel:
            raise error_at(allocation, f"a cache in a kernel needs a constant size, not {type}")
        return
    size = used.get(thread, 0) + prod(type.shape) * byte_size(type.element_type)
    if size > _STACK_BYTES and not in_kernel:
        return
    used[thread] = size
    with ir.InsertionPoint.at_block_begin(body_of(thread)), allocation.location:
        slot = memref.AllocaOp(type, [], [], alignment=16 if in_kernel else 64).result
    for user in users(allocation.result):
        if user.name == "memref.dealloc":
            erase(user)
    replace(allocation, [slot])
