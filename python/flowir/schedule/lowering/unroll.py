"""Repeats the bodies of the loops that `unroll` marked."""

from dataclasses import dataclass

from mlir import ir

from flowir.ir import Pass, clone, erase, error_at, walk
from flowir.schedule.analysis.accesses import trip_count
from flowir.schedule.analysis.lifting import Emitter, Lifter
from flowir.schedule.analysis.structure import body_of, kind_of, statements, variable_of
from flowir.schedule.primitives.kinds import MAX_COPIES, UNROLL


@dataclass(frozen=True)
class UnrollLoops(Pass, flag="sched-unroll-loops"):
    """Replace each loop with `sched.kind = "unroll"` by copies of its body."""

    def run(self, op: ir.Operation) -> None:
        for loop in reversed(walk(op, "scf.for")):
            if kind_of(loop) == UNROLL:
                _unroll(loop)


def _unroll(loop: ir.Operation) -> None:
    lift, emit = Lifter(), Emitter()
    count = trip_count(loop, lift).constant
    if count is None or count > MAX_COPIES or len(loop.results):
        cause = f"needs a constant extent of at most {MAX_COPIES} and no iter_args"
        raise error_at(loop, f"a loop that is unrolled {cause}")
    start, _, step = map(lift, loop.operands)
    with ir.InsertionPoint(loop), loop.location:
        for iteration in range(count):
            mapping = {variable_of(loop): emit(start + step * iteration)}
            for op in statements(body_of(loop)):
                clone(op, mapping)
    erase(loop)
