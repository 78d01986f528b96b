"""Arrays in device memory: copies to and from the host, and DLPack in both directions."""

from __future__ import annotations

import ctypes
import math
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowir.runtime.arrays import as_array, capsule_address, dense_strides, overlap, reach
from flowir.runtime.buffers import address_of, view_memory
from flowir.runtime.cuda.driver import Driver, Memory, open_driver
from flowir.runtime.cuda.strided import upload
from flowir.support.dtypes import ELEMENT_TYPES

ALIGNMENT = 16
"""What generated kernels assume of every buffer."""

_HOST_DEVICES = (1, 3)  # kDLCPU and kDLCUDAHost
_MANAGED = (13, 0)  # kDLCUDAManaged
_TYPE_CODES = {t.dtype: t.dlpack_code for t in ELEMENT_TYPES.values() if t.dlpack_code >= 0}
_DTYPES = {(code, dtype.itemsize * 8, 1): dtype for dtype, code in _TYPE_CODES.items()}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


@dataclass(frozen=True, eq=False, repr=False)
class DeviceArray:
    """An array on the device. `torch.from_dlpack` and `cupy.from_dlpack` take it without a copy."""

    driver: Driver
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    dtype: np.dtype
    owner: object

    @staticmethod
    def empty(driver: Driver, shape: tuple[int, ...], dtype: np.dtype) -> DeviceArray:
        memory = Memory(driver, math.prod(shape) * dtype.itemsize)
        return DeviceArray(driver, memory.handle, shape, dense_strides(shape), dtype, memory)

    def __repr__(self) -> str:
        return f"<flowir DeviceArray {self.shape} {self.dtype}>"

    @property
    def span(self) -> range:
        """The addresses from its first byte to its last."""
        low, high = (n * self.dtype.itemsize for n in reach(self.shape, self.strides))
        return range(self.address + low, self.address + high)

    def has_strides(self, wanted: tuple[int | None, ...]) -> bool:
        triples = zip(self.shape, self.strides, wanted, strict=True)
        return 0 in self.shape or all(n == 1 or w in (None, s) for n, s, w in triples)

    @property
    def is_dense(self) -> bool:
        return self.has_strides(dense_strides(self.shape))

    def download(self, stream: int | None) -> np.ndarray:
        span = self.span
        if not span:
            return np.empty(self.shape, self.dtype)
        data = np.empty(len(span), np.uint8)
        self.driver.call("cuMemcpyDtoHAsync_v2", address_of(data), span.start, len(span), stream)
        self.driver.call("cuStreamSynchronize", stream)
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        view = np.ndarray(self.shape, self.dtype, data, self.address - span.start, strides)
        return np.require(view, requirements="C")

    def assign(self, source: np.ndarray | DeviceArray, stream: int | None) -> None:
        """Copy an array of the same shape into this one. Strided ones go by way of the host."""
        span = self.span
        if not span:
            return
        if isinstance(source, DeviceArray):
            if self.is_dense and source.is_dense:
                self.driver.call(
                    "cuMemcpyDtoDAsync_v2", span.start, source.address, len(span), stream
                )
                return
            source = source.download(stream)
        upload(self.driver, np.asarray(source, self.dtype), span.start, self.strides, stream)

    def numpy(self) -> np.ndarray:
        """A copy in host memory."""
        with self.driver.current():
            return self.download(None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.driver.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Its contents are complete when a call returns it, so no `stream` has to wait."""
        device = self.driver.dlpack_device if dl_device is None else tuple(map(int, dl_device))
        words = np.dtype(f"u{self.dtype.itemsize}")
        if device == self.driver.dlpack_device:
            lent = self._copy() if copy else self
            # NumPy makes the capsule and keeps the loan alive. It never looks at the elements.
            view = view_memory(lent.address, lent.shape, words, _Loan(lent), strides=lent.strides)
        elif device == (_HOST_DEVICES[0], 0) and copy is not False:
            view = self.numpy().view(words)
        else:
            raise BufferError(
                f"a DeviceArray cannot be exported to DLPack device {device} as it is"
            )
        capsule = view.__dlpack__()
        tensor = _DLTensor.from_address(capsule_address(capsule))
        tensor.device_type, tensor.device_id = device
        tensor.code = _TYPE_CODES[self.dtype]
        return capsule

    def _copy(self) -> DeviceArray:
        with self.driver.current():
            copy = DeviceArray.empty(self.driver, self.shape, self.dtype)
            copy.assign(self, None)
            self.driver.call("cuStreamSynchronize", None)
        return copy


class _Loan:
    """A consumer gives a tensor back while its work on it is still queued, on any stream."""

    def __init__(self, array: DeviceArray) -> None:
        weakref.finalize(self, self._wait, array).atexit = False

    @staticmethod
    def _wait(array: DeviceArray) -> None:
        array.driver.destroy("cuCtxSynchronize")


def overlaps(first: np.ndarray | DeviceArray, second: np.ndarray | DeviceArray) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return overlap(first, second)
    if isinstance(first, DeviceArray) and isinstance(second, DeviceArray):
        a, b = first.span, second.span
        return max(a.start, b.start) < min(a.stop, b.stop)
    return False


def is_on_device(value: Any) -> bool:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    return value.__dlpack_device__()[0] not in _HOST_DEVICES


def borrow(driver: Driver, value: Any, stream: int, label: str) -> DeviceArray:
    """A view of another library's tensor. Its producer makes `stream` wait for its contents."""
    device = tuple(map(int, value.__dlpack_device__()))
    if device not in (driver.dlpack_device, _MANAGED):
        raise TypeError(
            f"{label} must be on the host or on DLPack device {driver.dlpack_device}, "
            f"but is on {device}"
        )
    if isinstance(value, DeviceArray):
        return value
    if getattr(value, "requires_grad", False):
        value = value.detach()
    try:
        capsule = value.__dlpack__(stream=stream)
    except (BufferError, RuntimeError) as error:
        raise TypeError(f"{label} must be a dense tensor: {error}") from None
    # The capsule stays unconsumed, so dropping it is what gives the tensor back.
    tensor = _DLTensor.from_address(capsule_address(capsule))
    dtype = _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise TypeError(f"{label} has the DLPack type {tensor.code} of {tensor.bits} bits")
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
    return DeviceArray(driver, tensor.data + tensor.byte_offset, shape, strides, dtype, capsule)


def to_device(array: Any, target: str = "cuda") -> DeviceArray:
    """Copy a host array to the device of "cuda" or "cuda-sim"."""
    source, driver = as_array(array, "array"), open_driver(target)
    dtype = source.dtype.newbyteorder("=")
    if dtype not in _TYPE_CODES:
        raise TypeError(f"array must have a dtype that FlowIR supports, but has {dtype}")
    with driver.current():
        copy = DeviceArray.empty(driver, source.shape, dtype)
        copy.assign(source, None)
    return copy
