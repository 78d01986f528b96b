"""Run the CUDA targets through the driver API. "cuda-sim" differs only in the driver it opens."""

from flowir.runtime.artifact import Artifact
from flowir.runtime.cuda.arrays import DeviceArray, to_device
from flowir.runtime.cuda.function import CudaFunction
from flowir.runtime.cuda.session import LazySession
from flowir.runtime.cuda.state import DeviceStore

__all__ = ["DeviceArray", "link", "to_device"]


def link(artifact: Artifact) -> tuple[dict[str, CudaFunction], DeviceStore]:
    """The entry functions, and what makes their states. The driver is opened by the first use."""
    session = LazySession(artifact)
    store, entries = DeviceStore(artifact, session), artifact.entries.items()
    return {name: CudaFunction(session, store, entry) for name, entry in entries}, store
