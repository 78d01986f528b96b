"""The CPU target: layouts that suit it, and kernels of vector code for its thread pool."""

from flowir.ir import Pass
from flowir.targets.cpu.generate import GenerateKernels
from flowir.targets.cpu.layouts import ChooseLayouts
from flowir.targets.cpu.pack_weights import PackWeights
from flowir.targets.cpu.winograd import UseWinograd

__all__ = ["GenerateKernels", "graph_passes", "layout_passes"]


def graph_passes() -> list[Pass]:
    """What to run before dispatches are formed."""
    return [UseWinograd(), PackWeights()]


def layout_passes() -> list[Pass]:
    """What to run on dispatch regions."""
    return [ChooseLayouts()]
