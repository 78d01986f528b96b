"""The stack guarantee: a function's allocas are static, run once, and fit a limit."""

import math
from dataclasses import dataclass, field
from itertools import takewhile

from mlir import ir
from mlir.dialects import memref

from flowir.analysis import control
from flowir.analysis.aliases import Aliasing
from flowir.ir import Pass, ancestors, error_at, replace, terminator, walk
from flowir.ir.values import element_bytes
from flowir.options import STACK_LIMIT

NO_ALLOCA = "flow.no_alloca"
"""On a kernel: later lowerings must not give it an alloca either."""

# These run their bodies on one thread, so one buffer from outside can serve every run.
_SEQUENTIAL = control.BRANCHES | control.LOOPS | {"scf.execute_region", "memref.alloca_scope"}
_PARALLEL = ("scf.forall", "scf.parallel")


@dataclass(frozen=True)
class _StackPass(Pass):
    limit: int = field(
        default=STACK_LIMIT,
        metadata={"help": "the most bytes of allocas in one function; 0 allows no alloca"},
    )

    threads_have_stacks: bool = field(
        default=False,
        metadata={"help": "a parallel loop's iteration keeps its allocas, as a GPU's thread can"},
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.limit < 0:
            raise ValueError(f"the stack limit must be 0 or more bytes, not {self.limit}")

    def may_stay(self, alloca: ir.Operation) -> bool:
        is_parallel = any(op.name in _PARALLEL for op in ancestors(alloca))
        return self.threads_have_stacks and is_parallel

    def allows(self, total: int) -> bool:
        return self.limit > 0 and total <= self.limit


@dataclass(frozen=True)
class CheckStack(_StackPass, flag="check-stack", needs="kernels"):
    """Fail if a function has a dynamic alloca, one that may run twice, or too many bytes."""

    def run(self, op: ir.Operation) -> None:
        for function in _functions(op):
            total = 0
            for alloca in _allocas(function):
                size = _static_bytes(alloca)
                if size is None:
                    raise error_at(alloca, "an alloca must have a static size")
                if alloca.block != _entry(function) and not self.may_stay(alloca):
                    raise error_at(alloca, "an alloca must be in the entry block of its function")
                total += size
                if not self.allows(total):
                    cause = f"allocas take {total} bytes, and the stack limit is {self.limit}"
                    raise error_at(alloca, cause)


@dataclass(frozen=True)
class LimitStack(_StackPass, flag="limit-stack", needs="kernels"):
    """Move to the workspace each alloca that is dynamic, in a loop, or over the limit.

    The smallest allocas stay, and one in a sequential loop is hoisted out of it. The others become
    `memref.alloc`, for which `--allocate-workspace` reserves bytes, one slice for each worker of a
    parallel loop. Ends with `--check-stack`.
    """

    def run(self, op: ir.Operation) -> None:
        for function in _functions(op):
            total = 0
            for alloca in sorted(_allocas(function), key=lambda op: _static_bytes(op) or 0):
                size = _static_bytes(alloca)
                fits = size is not None and self.allows(total + size)
                if fits and (self.may_stay(alloca) or _hoist(alloca, function)):
                    total += size or 0
                else:
                    _move_off_stack(alloca, function)
            if self.limit == 0 and "flow.kernel" in function.attributes:
                function.attributes[NO_ALLOCA] = ir.UnitAttr.get()
        CheckStack(self.limit, self.threads_have_stacks).run(op)


def stack_bytes(function: ir.Operation) -> int:
    """The bytes of the static allocas in a function."""
    return sum(_static_bytes(alloca) or 0 for alloca in _allocas(function))


def _functions(op: ir.Operation) -> list[ir.Operation]:
    return [op] if op.name == "func.func" else walk(op, "func.func")


def _entry(function: ir.Operation) -> ir.Block:
    return function.regions[0].blocks[0]


def _allocas(function: ir.Operation) -> list[ir.Operation]:
    """Those of the function's own stack. Inside a GPU launch, an alloca is device memory."""
    found = walk(function, "memref.alloca")
    return [op for op in found if all(outer.name != "gpu.launch" for outer in ancestors(op))]


def _static_bytes(alloca: ir.Operation) -> int | None:
    type = alloca.result.type
    element = element_bytes(type.element_type)
    if len(alloca.operands) or element is None:
        return None
    # A layout can spread a few elements over many bytes.
    is_dense = type.layout == ir.MemRefType.get(type.shape, type.element_type).layout
    return element * math.prod(type.shape) if is_dense else None


def _outlives_block(alloca: ir.Operation) -> bool:
    """Whether the buffer, or a view of it, may be used after the block of `alloca` ends."""
    home, fate = alloca.block, Aliasing().fate(alloca.result)

    def is_inside(user: ir.Operation) -> bool:
        return any(op.block == home for op in _up_to(user, home.owner.operation))

    return fate.given_away or terminator(home) in fate.users or not all(map(is_inside, fate.users))


def _up_to(op: ir.Operation, outer: ir.Operation) -> list[ir.Operation]:
    """`op` and its ancestors inside `outer`."""
    return [op, *takewhile(lambda ancestor: ancestor != outer, ancestors(op))]


def _hoist(alloca: ir.Operation, function: ir.Operation) -> bool:
    """Move a static alloca to the entry block, if one buffer can serve each time that it runs."""
    entry = _entry(function)
    if alloca.block == entry:
        return True
    if any(op.name not in _SEQUENTIAL for op in _up_to(alloca, function)[1:]):
        return False
    if _outlives_block(alloca):
        return False
    alloca.move_before(entry.operations[0])
    return True


def _move_off_stack(alloca: ir.Operation, function: ir.Operation) -> None:
    if alloca.block == _entry(function):
        ends = [op for op in map(terminator, function.regions[0]) if op.name == "func.return"]
    else:
        # Without a dealloc, the workspace keeps a buffer for as long as anything uses it.
        ends = [] if _outlives_block(alloca) else [terminator(alloca.block)]
    view = alloca.opview
    with alloca.location:
        with ir.InsertionPoint(alloca):
            buffer = memref.AllocOp(
                view.result.type, view.dynamicSizes, view.symbolOperands, alignment=view.alignment
            ).result
        for end in ends:
            memref.DeallocOp(buffer, ip=ir.InsertionPoint(end))
    replace(alloca, [buffer])
