"""From scheduled loops to the plain, guarded host code that the other phases take."""

from flowir.ir import Pipeline
from flowir.schedule.lowering.check import CheckSchedule
from flowir.schedule.lowering.distribute import DistributeLoops
from flowir.schedule.lowering.guards import GuardMemoryAccesses
from flowir.schedule.lowering.strip import StripBlocks
from flowir.schedule.lowering.unroll import UnrollLoops
from flowir.schedule.lowering.vectorize import VectorizeLoops


def pipeline(gpu: bool = False) -> Pipeline:
    """The passes that come before all others. With `gpu`, bound loops become launches."""
    return [
        CheckSchedule(),
        StripBlocks(),
        VectorizeLoops(),
        GuardMemoryAccesses(),
        UnrollLoops(),
        DistributeLoops(gpu=gpu),
    ]
