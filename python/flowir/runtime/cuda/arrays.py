"""Arrays in device memory: copies to and from the host, and DLPack in both directions."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowir.runtime.arrays import as_array, capsule_address, dense_strides, reach
from flowir.runtime.buffers import address_of, view_memory
from flowir.runtime.cuda.driver import Driver, Memory, open_driver
from flowir.support.dtypes import DTYPES, ELEMENT_TYPES

ALIGNMENT = 16
"""What generated kernels assume of every buffer."""

_HOST_DEVICES = (1, 3)  # kDLCPU and kDLCUDAHost
_TYPE_CODES = {record.dtype: record.dlpack_code for record in ELEMENT_TYPES.values()}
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

    def _mirror(self, stream: int | None) -> tuple[np.ndarray, np.ndarray]:
        """A host copy of the bytes of `span`, and this array's view of them."""
        span = self.span
        data = np.empty(len(span), np.uint8)
        self.driver.call("cuMemcpyDtoHAsync_v2", address_of(data), span.start, len(span), stream)
        self.driver.call("cuStreamSynchronize", stream)
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return data, np.ndarray(self.shape, self.dtype, data, self.address - span.start, strides)

    def download(self, stream: int | None) -> np.ndarray:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        return np.require(self._mirror(stream)[1], requirements="C")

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
        if self.is_dense:
            data = np.ascontiguousarray(source, self.dtype)
        else:
            data, view = self._mirror(stream)
            view[...] = source
        self.driver.call("cuMemcpyHtoDAsync_v2", span.start, address_of(data), len(span), stream)
        # The caller's memory may be pinned, and then the copy has not begun yet.
        self.driver.call("cuStreamSynchronize", stream)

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
        if copy or dl_device not in (None, self.driver.dlpack_device):
            raise BufferError("a DeviceArray is exported only as it is; use .numpy() for a copy")
        # NumPy makes the capsule and keeps this array alive. It never looks at the elements.
        words = np.dtype(f"u{self.dtype.itemsize}")
        capsule = view_memory(
            self.address, self.shape, words, self, strides=self.strides
        ).__dlpack__()
        tensor = _DLTensor.from_address(capsule_address(capsule))
        tensor.device_type, tensor.device_id = self.driver.dlpack_device
        tensor.code = _TYPE_CODES[self.dtype]
        return capsule


def is_on_device(value: Any) -> bool:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    return value.__dlpack_device__()[0] not in _HOST_DEVICES


def borrow(driver: Driver, value: Any, stream: int, label: str) -> DeviceArray:
    """A view of another library's tensor. Its producer makes `stream` wait for its contents."""
    device = tuple(map(int, value.__dlpack_device__()))
    if device != driver.dlpack_device:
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
    if dtype not in DTYPES.values():
        raise TypeError(f"array must have a dtype that FlowIR supports, but has {dtype}")
    with driver.current():
        copy = DeviceArray.empty(driver, source.shape, dtype)
        copy.assign(source, None)
    return copy
