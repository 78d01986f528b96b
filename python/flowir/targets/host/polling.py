"""Let the runtime end a call between the trips of a host loop, as it can between kernels."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, llvm

from flowir.ir import Pass, ancestors, build, constant_value, symbols, terminator, walk
from flowir.targets.host.native_types import i64, stack_slot, word
from flowir.targets.host.runtime_calls import Runtime

_TRIPS_PER_POLL = 256
_LOOPS = ("scf.for", "scf.while")
_PARALLEL_LOOPS = ("scf.forall", "scf.parallel")


@dataclass(frozen=True)
class PollInLoops(Pass, flag="host-poll-in-loops"):
    """Make the host program's loops ask the runtime, every 256 trips, whether to stop.

    Kernels and parallel loops are left alone, and so are the inner loops of a nest on buffers:
    those are the ones that LLVM vectorizes.
    """

    def run(self, op: ir.Operation) -> None:
        runtime = Runtime(op)
        for function in symbols(op).values():
            if function.name == "func.func" and "flow.kernel" not in function.attributes:
                if blocks := _repeated_blocks(function):
                    with function.location:
                        _add_polls(function, blocks, runtime)


def _repeated_blocks(function: ir.Operation) -> list[ir.Block]:
    blocks = [loop.regions[0].blocks[0] for loop in walk(function, _LOOPS) if _needs_poll(loop)]
    seen = set()
    for block in function.regions[0].blocks:
        seen.add(block)
        blocks += [target for target in terminator(block).successors if target in seen]
    return list(dict.fromkeys(blocks))


def _needs_poll(loop: ir.Operation) -> bool:
    around = {outer.name for outer in ancestors(loop)}
    if around.intersection(_PARALLEL_LOOPS):
        return False
    if loop.name == "scf.while":
        return True
    inside = {inner.name for inner in walk(loop) if inner != loop}
    if inside.intersection(_LOOPS + _PARALLEL_LOOPS) and "scf.for" not in around:
        return True
    start, stop = map(constant_value, loop.operands[:2])
    is_short = start is not None and stop is not None and stop - start <= _TRIPS_PER_POLL
    return not is_short and not any(name.startswith(("memref.", "vector.")) for name in inside)


def _add_polls(function: ir.Operation, blocks: list[ir.Block], runtime: Runtime) -> None:
    counter = stack_slot(i64(), 1, function)
    with ir.InsertionPoint.after(counter.owner):
        llvm.StoreOp(word(1), counter)
    for block in blocks:
        with ir.InsertionPoint.at_block_begin(block):
            left = arith.subi(llvm.LoadOp(i64(), counter).result, word(1))
            llvm.StoreOp(left, counter)
            with build.if_then(arith.cmpi(arith.CmpIPredicate.eq, left, word(0))):
                llvm.StoreOp(word(_TRIPS_PER_POLL), counter)
                # This is where the runtime polls. Older runtimes have the function too.
                runtime.call("flowir_kernel_begin", [], i64())
