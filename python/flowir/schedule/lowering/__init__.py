"""From scheduled loops to the plain, guarded host code that the other phases take."""

from dataclasses import dataclass, field

from mlir import ir

from flowir.ir import Pipeline, PipelinePass, walk

_HOST_CODE = ("sched.", "scf.", "memref.", "vector.", "affine.", "func.call")


@dataclass(frozen=True)
class LowerSchedules(PipelinePass, flag="sched-lower"):
    """Check and carry out a schedule's marks, inline its blocks, and guard all memref accesses.

    It runs before the input phase, so no later pass meets the `sched` dialect.
    """

    gpu: bool = field(default=False, metadata={"help": "make kernels of bound loops"})

    def passes(self) -> Pipeline:
        # Imported here, since most programs never come this far.
        from flowir.schedule.lowering.check import CheckSchedule
        from flowir.schedule.lowering.distribute import DistributeLoops
        from flowir.schedule.lowering.guards import GuardMemoryAccesses
        from flowir.schedule.lowering.strip import StripBlocks
        from flowir.schedule.lowering.unroll import UnrollLoops
        from flowir.schedule.lowering.vectorize import VectorizeLoops

        return [
            CheckSchedule(),
            StripBlocks(),
            VectorizeLoops(),
            GuardMemoryAccesses(),
            UnrollLoops(),
            DistributeLoops(gpu=self.gpu),
        ]

    def run(self, op: ir.Operation) -> None:
        # A model is usually a straight line of ops on tensors, with nothing to do here.
        if any(inner.name.startswith(_HOST_CODE) for inner in walk(op)):
            super().run(op)


def pipeline(gpu: bool = False) -> Pipeline:
    return [LowerSchedules(gpu=gpu)]
