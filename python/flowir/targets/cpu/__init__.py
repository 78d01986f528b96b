"""The CPU target: layouts that suit it, and kernels of vector code for its thread pool."""

from flowir.ir import Pass
from flowir.passes.flow.form_dispatches import FormDispatches
from flowir.passes.flow.pack_bits import PackBits
from flowir.targets.cpu.graph.layouts import ChooseLayouts
from flowir.targets.cpu.graph.pack_weights import PackWeights
from flowir.targets.cpu.graph.steps import JoinSteps
from flowir.targets.cpu.graph.winograd import UseWinograd
from flowir.targets.cpu.kernels.dot_products import wants_small_pairs
from flowir.targets.cpu.kernels.generate import GenerateCpuKernels

__all__ = ["GenerateCpuKernels", "fusion", "graph_passes", "layout_passes", "wants_small_pairs"]


def graph_passes() -> list[Pass]:
    """What to run before dispatches are formed."""
    return [UseWinograd(), PackWeights(), PackBits()]


def fusion() -> FormDispatches:
    """How to form dispatches."""
    return FormDispatches(
        most_scalar_ops=96,
        long_row=4096,
        window_ops=("linalg_ext.winograd_transform",),
        stores_pieces=True,
    )


def layout_passes() -> list[Pass]:
    """What to run on dispatch regions."""
    return [ChooseLayouts(), JoinSteps()]
