"""An artifact on a device: its kernels, its weights, its stream, and its linked host program."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import c_size_t, c_uint64, c_void_p
from functools import cache, cached_property

import numpy as np

from flowir.errors import ExecutionError
from flowir.runtime import native
from flowir.runtime.artifact import Artifact
from flowir.runtime.cuda.arrays import DeviceArray
from flowir.runtime.cuda.driver import Driver, Resource, open_driver
from flowir.runtime.program import Program
from flowir.support.native import library_path

_OLDEST_DRIVER = (12, 0)
"""The CUDA release that brought PTX 8.0."""
_NON_BLOCKING = 1
_RELAXED_CAPTURE = 2
_CAPTURE_INVALIDATED = 901
_MAX_DYNAMIC_SHARED = 8
_DEFAULT_SHARED_BYTES = 48 << 10

_DRIVER_CALLS = (
    "cuGetErrorString",
    "cuLaunchKernel",
    "cuMemcpyDtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuMemsetD8Async",
    "cuMemsetD16Async",
    "cuMemsetD32Async",
    "cuStreamSynchronize",
)
_HOST_CALLS = ("status", "argument", "launch", "copy", "write", "read")

_library = ctypes.CDLL(str(library_path("flowir_cuda")))
_SYMBOLS = {
    name: native.address(name, _library) for name in map("flowir_cuda_{}".format, _HOST_CALLS)
}


class _NativeSession(ctypes.Structure):
    """`Session` of session.c."""

    _fields_ = (
        *((name, c_void_p) for name in ("fail", *_DRIVER_CALLS, "stream", "kernels")),
        ("status", c_uint64),
        ("host_steps", ctypes.c_int64),
    )


class _Allocator:
    """Device memory for the buffers that a host program allocates. It lives as long as they may."""

    def __init__(self, driver: Driver) -> None:
        self.thread = threading.local()

        def allocate(size: int) -> int | None:
            self.thread.native.host_steps += 1
            try:
                return driver.get(c_uint64, "cuMemAlloc_v2", size)
            except ExecutionError as error:
                self.thread.error = error
                return None

        def release(address: int) -> None:
            # Queued kernels may still use the buffer, and cuMemFree does not promise to wait.
            try:
                with driver.current():
                    if session := getattr(self.thread, "native", None):
                        driver.call("cuStreamSynchronize", session.stream)
            except ExecutionError as error:
                self.thread.error = error
            driver.destroy("cuMemFree_v2", address)

        self._callbacks = (
            ctypes.CFUNCTYPE(c_void_p, c_size_t)(allocate),
            ctypes.CFUNCTYPE(None, c_void_p)(release),
        )
        first, second = (ctypes.cast(each, c_void_p).value or 0 for each in self._callbacks)
        self.addresses = first, second


_allocator = cache(_Allocator)


class Session:
    """Use it inside `driver.current()`, from one thread at a time."""

    def __init__(self, artifact: Artifact, driver: Driver) -> None:
        assert artifact.device is not None
        self.driver, self._messages = driver, artifact.device["messages"]
        _check_device(driver, artifact.device["arch"])
        self.stream = driver.get(c_void_p, "cuStreamCreate", _NON_BLOCKING)
        self._resources = [Resource(driver, self.stream, "cuStreamDestroy_v2")]
        kernels = [
            self._load(name, artifact.device["ptx"][name], shared_bytes)
            for name, shared_bytes in artifact.device["kernels"]
        ]
        self._kernels = (c_void_p * len(kernels))(*kernels)
        self.weights = self._upload(artifact.weights)
        self._status = self._upload(np.zeros(1, np.int32))
        self._native = _NativeSession(
            native.address("flowir_fail"),
            *(native.address(name, driver.library) for name in _DRIVER_CALLS),
            self.stream,
            ctypes.addressof(self._kernels),
            self._status.address if self._messages else 0,
        )
        self._allocator = _allocator(driver)
        # One thread: the session is the calling thread's.
        self.program = Program(
            artifact, 1, self.weights.address, _SYMBOLS, self._allocator.addresses
        )

    def _load(self, name: str, ptx: str, shared_bytes: int) -> int:
        module = self.driver.get(c_void_p, "cuModuleLoadData", ptx.encode())
        self._resources.append(Resource(self.driver, module, "cuModuleUnload"))
        kernel = self.driver.get(c_void_p, "cuModuleGetFunction", module, name.encode())
        if shared_bytes > _DEFAULT_SHARED_BYTES:
            self.driver.call("cuFuncSetAttribute", kernel, _MAX_DYNAMIC_SHARED, shared_bytes)
        return kernel

    def _upload(self, array: np.ndarray) -> DeviceArray:
        copy = DeviceArray.empty(self.driver, array.shape, array.dtype)
        copy.assign(array, self.stream)
        return copy

    @property
    def host_steps(self) -> int:
        """How often host programs have read the device or allocated, which no graph can replay."""
        return self._native.host_steps

    @contextmanager
    def running(self) -> Iterator[None]:
        """Lets the host program run. At the end its work is complete, or its failure raised."""
        thread = self._allocator.thread
        thread.native, thread.error = self._native, None
        _library.flowir_cuda_enter(ctypes.byref(self._native))
        try:
            yield
        except ExecutionError as error:
            # A kernel that failed earlier is the cause, and the host's failure only its effect.
            cause = None
            with suppress(ExecutionError):
                cause = self._finish()
            raise cause or thread.error or error from None
        finally:
            thread.native = None
        if failure := self._finish() or thread.error:
            raise failure

    def _finish(self) -> ExecutionError | None:
        self.driver.call("cuStreamSynchronize", self.stream)
        code = int(self._status.download(self.stream)[0]) if self._messages else 0
        if not code:
            return None
        self._status.assign(np.zeros(1, np.int32), self.stream)
        return ExecutionError(self._messages[code - 1])

    def capture(self, enqueue: Callable[[], object]) -> Resource | None:
        """A graph of what `enqueue` gives the stream, which does not run yet.

        None if something, such as another thread's wait for the device, spoiled the capture.
        """
        driver, graph = self.driver, c_void_p()
        thread = self._allocator.thread
        # A result of an earlier call may be collected now, and must not wait on this stream.
        running, thread.native = thread.native, None
        driver.call("cuStreamBeginCapture_v2", self.stream, _RELAXED_CAPTURE)
        failure = None
        try:
            enqueue()
        except ExecutionError as error:
            failure = error
        finally:
            thread.native = running
            status = driver.library.cuStreamEndCapture(self.stream, ctypes.byref(graph))
        if status == _CAPTURE_INVALIDATED:
            return None
        driver.check("cuStreamEndCapture", status)
        try:
            if failure:
                raise failure
            handle = driver.get(c_void_p, "cuGraphInstantiateWithFlags", graph, 0)
            return Resource(driver, handle, "cuGraphExecDestroy")
        finally:
            driver.call("cuGraphDestroy", graph)

    def milliseconds(self, enqueue: Callable[[], object]) -> float:
        """The time between two events around what `enqueue` gives the stream."""
        driver = self.driver
        first, last = (
            Resource(driver, driver.get(c_void_p, "cuEventCreate", 0), "cuEventDestroy_v2")
            for _ in range(2)
        )
        driver.call("cuEventRecord", first.handle, self.stream)
        enqueue()
        driver.call("cuEventRecord", last.handle, self.stream)
        driver.call("cuEventSynchronize", last.handle)
        return driver.get(ctypes.c_float, "cuEventElapsedTime", first.handle, last.handle)


def _check_device(driver: Driver, arch: str) -> None:
    if driver.version < _OLDEST_DRIVER:
        has, needs = ("{}.{}".format(*version) for version in (driver.version, _OLDEST_DRIVER))
        raise ExecutionError(
            f"the CUDA driver is too old for this PTX: it is for CUDA {has}, and {needs} is needed"
        )
    if driver.capability < int(arch.removeprefix("sm_")):
        device = f"{driver.device_name} is sm_{driver.capability}"
        raise ExecutionError(f"the program is compiled for {arch}, and {device}")


class LazySession:
    """The session that the functions of one executable share, opened by the first call."""

    def __init__(self, artifact: Artifact) -> None:
        self._artifact, self._lock = artifact, threading.RLock()
        self._session: Session | None = None

    @cached_property
    def sizing_program(self) -> Program:
        """The host program, linked only to compute sizes with, which needs no device."""
        return Program(self._artifact, 1, symbols=_SYMBOLS)

    @contextmanager
    def use(self) -> Iterator[Session]:
        assert self._artifact.device is not None
        driver = open_driver(self._artifact.device["target"])
        with self._lock, driver.current():
            self._session = self._session or Session(self._artifact, driver)
            yield self._session
