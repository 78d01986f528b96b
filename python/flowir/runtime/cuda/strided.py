"""Write a strided array on the device, and not the gaps in it, which may be another's."""

import ctypes
from ctypes import c_int, c_size_t, c_uint64, c_void_p

import numpy as np

from flowir.runtime.buffers import address_of
from flowir.runtime.cuda.driver import Driver

_HOST, _DEVICE = 1, 2
_LARGEST_PITCH = 2**31 - 1


class _Side(ctypes.Structure):
    _fields_ = (
        *(("x", c_size_t), ("y", c_size_t), ("memory_type", c_int), ("host", c_void_p)),
        *(("device", c_uint64), ("array", c_void_p), ("pitch", c_size_t)),
    )


class _Copy2D(ctypes.Structure):
    """`CUDA_MEMCPY2D`."""

    _fields_ = (("source", _Side), ("target", _Side), ("width", c_size_t), ("height", c_size_t))


def upload(
    driver: Driver, source: np.ndarray, start: int, strides: tuple[int, ...], stream: int | None
) -> None:
    """Copy to the elements at `strides` whose lowest address is `start`, and wait for that."""
    # Take the elements in the order of their addresses.
    order = sorted(range(source.ndim), key=lambda axis: -abs(strides[axis]))
    backwards = tuple(axis for axis in order if strides[axis] < 0)
    data = np.ascontiguousarray(np.flip(source, backwards).transpose(order))
    axes = [(source.shape[axis], abs(strides[axis]) * source.itemsize) for axis in order]
    axes = [(size, step) for size, step in axes if size > 1]

    width = source.itemsize
    while axes and axes[-1][1] == width:
        width *= axes.pop()[0]
    height, pitch = axes.pop() if axes and width <= axes[-1][1] <= _LARGEST_PITCH else (1, width)
    for number, indices in enumerate(np.ndindex(*(size for size, _ in axes))):
        host = address_of(data) + number * height * width
        device = start + sum(index * step for index, (_, step) in zip(indices, axes))
        if height == 1:
            driver.call("cuMemcpyHtoDAsync_v2", device, host, width, stream)
            continue
        sides = (
            _Side(0, 0, _HOST, host, pitch=width),
            _Side(0, 0, _DEVICE, None, device, pitch=pitch),
        )
        driver.call("cuMemcpy2DAsync_v2", ctypes.byref(_Copy2D(*sides, width, height)), stream)
    # The caller's memory may be pinned, and then the copy has not begun yet.
    driver.call("cuStreamSynchronize", stream)
