"""The flow phase: turn a tensor graph into a host program that calls kernels."""

from collections.abc import Sequence

from flowir.ir import Pass
from flowir.passes.flow.canonicalize import CanonicalizeDispatches
from flowir.passes.flow.custom_ops import RefuseCustomOps
from flowir.passes.flow.dead_results import DropDeadResults
from flowir.passes.flow.deduplicate import DeduplicateExecutables
from flowir.passes.flow.form_dispatches import FormDispatches
from flowir.passes.flow.outline import OutlineDispatches
from flowir.passes.flow.ranges import InlineRanges
from flowir.passes.flow.reuse import MarkReusableOperands


def pipeline(
    layout_passes: Sequence[Pass] = (),
    graph_passes: Sequence[Pass] = (),
    fusion: FormDispatches | None = None,
) -> list[Pass]:
    """A target's `graph_passes` run before its `fusion`, and its `layout_passes` after."""
    return [
        RefuseCustomOps(),
        DropDeadResults(),
        InlineRanges(),
        *graph_passes,
        fusion or FormDispatches(),
        CanonicalizeDispatches(),
        *layout_passes,
        OutlineDispatches(),
        *finishing_passes(),
    ]


def finishing_passes() -> list[Pass]:
    """What to run once there are new executables."""
    return [DeduplicateExecutables(), CanonicalizeDispatches(), MarkReusableOperands()]
