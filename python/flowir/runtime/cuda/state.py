"""States in device memory."""

from functools import cached_property

from flowir.runtime.artifact import Artifact
from flowir.runtime.cuda.driver import Memory
from flowir.runtime.cuda.session import LazySession
from flowir.runtime.state import State, state_bytes


class DeviceStore:
    """A block is filled on the executable's stream, on which all later uses of it come too."""

    def __init__(self, artifact: Artifact, session: LazySession) -> None:
        self.size = state_bytes(artifact.state)
        self._session = session
        self._values = [
            (tensor, artifact.globals[tensor.initial])
            for tensor in artifact.state
            if tensor.initial
        ]

    @cached_property
    def own_state(self) -> State:
        """That of the calls that are given none. Ask for it only while the session is in use."""
        return State(self, self.initial())

    def initial(self) -> Memory:
        with self._session.use() as session:
            call, stream = session.driver.call, session.stream
            block = Memory(session.driver, self.size)
            if self.size:
                call("cuMemsetD8Async", block.handle, 0, self.size, stream)
            for tensor, offset in self._values:
                to, value = block.handle + tensor.offset, session.weights.address + offset
                call("cuMemcpyDtoDAsync_v2", to, value, tensor.bytes, stream)
            call("cuStreamSynchronize", stream)  # The block may be freed before any call.
        return block

    def copy(self, block: Memory) -> Memory:
        with self._session.use() as session:
            call, stream = session.driver.call, session.stream
            copy = Memory(session.driver, self.size)
            if self.size:
                call("cuMemcpyDtoDAsync_v2", copy.handle, block.handle, self.size, stream)
            call("cuStreamSynchronize", stream)
        return copy

    def address(self, block: Memory) -> int:
        return block.handle
