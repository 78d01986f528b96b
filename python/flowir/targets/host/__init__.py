"""The host program of every target: from buffers and calls to LLVM, and to object code."""

from flowir.ir import Pipeline
from flowir.targets.host.codegen import build_artifact
from flowir.targets.host.lowering import body_passes, interface_passes
from flowir.targets.host.machine import Machine

__all__ = ["Machine", "build_artifact", "pipeline"]


def pipeline() -> Pipeline:
    """The passes that `build_artifact` runs, on the module as a whole."""
    return [interface_passes(), body_passes()]
