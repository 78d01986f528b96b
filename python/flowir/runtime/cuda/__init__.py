"""Run the CUDA targets through the driver API. "cuda-sim" differs only in the driver it opens."""

from flowir.runtime.artifact import Artifact
from flowir.runtime.cuda.arrays import DeviceArray, to_device
from flowir.runtime.cuda.function import CudaFunction
from flowir.runtime.cuda.session import LazySession

__all__ = ["DeviceArray", "functions", "to_device"]


def functions(artifact: Artifact, threads: int) -> dict[str, CudaFunction]:
    """The entry functions of an artifact. The driver is left alone until one of them is called."""
    session = LazySession(artifact)
    return {name: CudaFunction(session, entry) for name, entry in artifact.entries.items()}
