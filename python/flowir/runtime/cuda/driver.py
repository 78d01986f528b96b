"""The CUDA driver API through ctypes, with every status checked."""

import ctypes
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from flowir.errors import ExecutionError
from flowir.support.native import library_path

_OUT_OF_MEMORY = 2
_CAPABILITY = (75, 76)
_DLPACK_CUDA, _DLPACK_OTHER = 2, 12

_P = c_void_p
_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorString": (c_int, _P),
    "cuDriverGetVersion": (_P,),
    "cuDeviceGet": (_P, c_int),
    "cuDeviceGetName": (_P, c_int, c_int),
    "cuDeviceGetAttribute": (_P, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_P, c_int),
    "cuCtxPushCurrent_v2": (_P,),
    "cuCtxPopCurrent_v2": (_P,),
    "cuCtxSynchronize": (),
    "cuModuleLoadData": (_P, c_char_p),
    "cuModuleUnload": (_P,),
    "cuModuleGetFunction": (_P, _P, c_char_p),
    "cuFuncSetAttribute": (_P, c_int, c_int),
    "cuMemAlloc_v2": (_P, c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemcpyHtoDAsync_v2": (c_uint64, _P, c_size_t, _P),
    "cuMemcpyDtoHAsync_v2": (_P, c_uint64, c_size_t, _P),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, _P),
    "cuMemcpy2DAsync_v2": (_P, _P),
    "cuMemsetD8Async": (c_uint64, ctypes.c_uint8, c_size_t, _P),
    "cuStreamCreate": (_P, c_uint),
    "cuStreamDestroy_v2": (_P,),
    "cuStreamSynchronize": (_P,),
    "cuStreamWaitEvent": (_P, _P, c_uint),
    "cuStreamBeginCapture_v2": (_P, c_int),
    "cuStreamEndCapture": (_P, _P),
    "cuGraphInstantiateWithFlags": (_P, _P, c_uint64),
    "cuGraphLaunch": (_P, _P),
    "cuGraphDestroy": (_P,),
    "cuGraphExecDestroy": (_P,),
    "cuEventCreate": (_P, c_uint),
    "cuEventDestroy_v2": (_P,),
    "cuEventRecord": (_P, _P),
    "cuEventSynchronize": (_P,),
    "cuEventElapsedTime": (_P, _P, _P),
}


class Driver:
    """One driver library, and the primary context of its first device, which PyTorch uses too."""

    def __init__(self, target: str) -> None:
        self._process = os.getpid()
        is_simulated = target == "cuda-sim"
        path = str(library_path("flowir_simulator")) if is_simulated else "libcuda.so.1"
        # No other library may take simulated memory for a GPU's.
        self.dlpack_device = (_DLPACK_OTHER if is_simulated else _DLPACK_CUDA, 0)
        try:
            self.library = ctypes.CDLL(path)
        except OSError as error:
            raise ExecutionError(
                f'there is no CUDA driver ({error}); target="cuda-sim" runs without one'
            ) from None
        for name, arguments in _ARGUMENTS.items():
            if not hasattr(self.library, name):
                raise ExecutionError(f"the CUDA driver is too old: it lacks {name}")
            getattr(self.library, name).argtypes = arguments
        self.call("cuInit", 0)
        self._device = self.get(c_int, "cuDeviceGet", 0)
        self._context = self.get(c_void_p, "cuDevicePrimaryCtxRetain", self._device)

    def check_process(self) -> None:
        if self._process != os.getpid():
            raise ExecutionError(
                "CUDA cannot be used in a forked child of a process that has used it: start "
                'processes with the "spawn" or "forkserver" method'
            )

    def call(self, name: str, *arguments: Any) -> None:
        self.check(name, getattr(self.library, name)(*arguments))

    def check(self, name: str, status: int) -> None:
        if status == 0:
            return
        text = c_char_p()
        self.library.cuGetErrorString(status, byref(text))
        cause = (text.value or b"an unknown error").decode(errors="replace")
        if status == _OUT_OF_MEMORY:
            cause = "out of memory on the device"
        raise ExecutionError(f"{name} failed with CUDA error {status}: {cause}")

    def get(self, type: Any, name: str, *arguments: Any) -> Any:
        """Call a function whose first parameter receives its result."""
        result = type()
        self.call(name, byref(result), *arguments)
        return result.value

    @property
    def version(self) -> tuple[int, int]:
        version = self.get(c_int, "cuDriverGetVersion")
        return version // 1000, version % 1000 // 10

    @property
    def capability(self) -> int:
        """The device's compute capability: 90 for sm_90."""
        major, minor = (
            self.get(c_int, "cuDeviceGetAttribute", a, self._device) for a in _CAPABILITY
        )
        return 10 * major + minor

    @property
    def device_name(self) -> str:
        name = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", name, len(name), self._device)
        return name.value.decode(errors="replace")

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the context this thread's, and afterwards restore whatever was."""
        self.check_process()
        self.call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self.get(c_void_p, "cuCtxPopCurrent_v2")

    def destroy(self, name: str, *handle: int) -> None:
        """Give a resource back from a finalizer, which has nobody to report a failure to."""
        with suppress(ExecutionError), self.current():
            self.call(name, *handle)


class Resource:
    """Something of the driver's that is destroyed when this object is collected."""

    def __init__(self, driver: Driver, handle: int, destructor: str) -> None:
        self.handle = handle
        weakref.finalize(self, driver.destroy, destructor, handle).atexit = False


class Memory(Resource):
    """One allocation. The driver aligns it to 256 bytes."""

    def __init__(self, driver: Driver, size: int) -> None:
        if size >= 1 << 63:
            raise ExecutionError(f"out of memory on the device: {size} bytes are needed")
        super().__init__(
            driver, driver.get(c_uint64, "cuMemAlloc_v2", max(size, 1)), "cuMemFree_v2"
        )
        self.size = size


_drivers: dict[str, Driver] = {}
_opening = threading.Lock()


def open_driver(target: str) -> Driver:
    """The driver of "cuda" or "cuda-sim", opened once in a process."""
    if target not in ("cuda", "cuda-sim"):
        raise ValueError(f'target must be "cuda" or "cuda-sim", but is {target!r}')
    if target not in _drivers:
        with _opening:
            _drivers[target] = _drivers.get(target) or Driver(target)
    _drivers[target].check_process()
    return _drivers[target]
