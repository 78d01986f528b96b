"""The CUDA target: kernels through `gpu` and `nvvm` to PTX, and a host that drives them."""

from flowir.ir import Pass, Pipeline
from flowir.passes.flow.form_dispatches import FormDispatches
from flowir.passes.flow.pack_bits import PackBits
from flowir.passes.workspace.lowering import LowerWorkspace
from flowir.targets.cuda.graph.pads import InlinePads
from flowir.targets.cuda.graph.weights import InlineDequantization
from flowir.targets.cuda.host_calls import LowerDeviceAccesses
from flowir.targets.cuda.kernels.generate import GenerateCudaKernels
from flowir.targets.cuda.nvvm import ConvertToNVVM, EmitPTX, take_device_code
from flowir.targets.cuda.offload import OffloadLoops
from flowir.targets.cuda.outline import OutlineLaunches
from flowir.targets.cuda.scalars import KeepScalarsOnDevice
from flowir.targets.host.booleans import StoreBooleansAsBytes

__all__ = [
    "GenerateCudaKernels",
    "fusion",
    "graph_passes",
    "layout_passes",
    "lowering_passes",
    "take_device_code",
]


def graph_passes() -> list[Pass]:
    """What to run before dispatches are formed."""
    return [InlinePads(), InlineDequantization(), PackBits(planes=True)]


def fusion() -> FormDispatches:
    """How to form dispatches. No kernel here is Winograd's."""
    return FormDispatches(most_scalar_ops=96, long_row=4096, window_ops=())


def layout_passes() -> list[Pass]:
    """What to run on dispatch regions. Tiles are read in either orientation, so nothing."""
    return []


def lowering_passes(arch: str) -> Pipeline:
    """From a planned host program with launches, to PTX and a host that calls the driver."""
    return [
        LowerWorkspace(),
        OffloadLoops(),
        KeepScalarsOnDevice(),
        StoreBooleansAsBytes(),
        OutlineLaunches(),
        LowerDeviceAccesses(),
        ConvertToNVVM(),
        EmitPTX(arch),  # type: ignore[arg-type]
    ]
