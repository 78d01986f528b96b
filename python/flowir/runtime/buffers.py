"""Memory that Python and native code share: aligned arrays, counted blocks, and checking."""

import ctypes
import math
import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import DTypeLike

from flowir.errors import ExecutionError
from flowir.runtime import native

ALIGNMENT = 64
HUGE_PAGE = 2 << 20
# From here on the runtime's allocator is the better one: it keeps pages mapped between calls.
_LARGE_BYTES = 128 << 10
_MOST_BYTES = 1 << 62

_word_at = ctypes.c_int64.from_address
# The data pointer follows the object header in NumPy's stable ABI.
_DATA_OFFSET = object.__basicsize__

checks: list[None] = []
"""One item for each `checking` block that is running."""


def address_of(array: np.ndarray) -> int:
    """The address of an array's first element, in a tenth of the time of `array.ctypes.data`."""
    return _word_at(id(array) + _DATA_OFFSET).value


def allocation_stats() -> dict[str, int]:
    """What the runtime has allocated in this process, for heap temporaries and for results.

    Weights, the workspaces that executables keep, and small results that NumPy holds are apart.
    """
    stats = (ctypes.c_int64 * 3)()
    native.allocation_stats(stats)
    return dict(zip(("allocations", "frees", "live_bytes"), stats, strict=True))


@contextmanager
def checking() -> Iterator[None]:
    """Look for memory faults in all calls of this process, at a large cost in speed.

    New buffers, results and workspaces are filled with NaNs. A leak, a double free, a use after
    free or an access past the end of a heap buffer is an `ExecutionError`.
    """
    checks.append(None)
    native.set_checking(True)
    try:
        yield
    finally:
        checks.pop()
        native.set_checking(bool(checks))


class Block:
    """One reference to a buffer of the runtime, given up when this object is collected."""

    __slots__ = ("record",)
    _release = staticmethod(native.release)  # Module globals may be gone at exit.

    def __init__(self, record: int) -> None:
        self.record = record

    def __del__(self) -> None:
        self._release(self.record)


class _Window:
    """Lends memory to NumPy, and keeps its owner alive for as long as NumPy needs it."""

    __slots__ = ("__array_interface__", "owner")

    def __init__(self, interface: dict[str, object], owner: object) -> None:
        self.__array_interface__, self.owner = interface, owner


def view_memory(
    address: int,
    shape: Sequence[int],
    dtype: np.dtype,
    owner: object,
    *,
    strides: Sequence[int] | None = None,
    writable: bool = True,
) -> np.ndarray:
    """An array over memory that `owner` keeps valid. `strides` count elements."""
    interface = {
        "version": 3,
        "data": (address, not writable),
        "shape": tuple(shape),
        "strides": strides and tuple(stride * dtype.itemsize for stride in strides),
        "typestr": dtype.str,
    }
    array = np.asarray(_Window(interface, owner))
    return array if array.dtype == dtype else array.view(dtype)  # bf16 has no type string.


def _out_of_memory(size: int) -> ExecutionError:
    return ExecutionError(f"out of memory: cannot allocate {size} bytes")


def aligned_empty(shape: int | Sequence[int], dtype: DTypeLike = np.uint8) -> np.ndarray:
    """Like `numpy.empty`, but aligned to 64 bytes, as `workspace=` must be."""
    dims, dtype = np.broadcast_shapes(shape), np.dtype(dtype)  # type: ignore[arg-type]
    return new_array(dims, dtype, math.prod(dims) * dtype.itemsize)


def new_array(shape: Sequence[int], dtype: np.dtype, size: int) -> np.ndarray:
    """An aligned array of `size` bytes whose contents are undefined."""
    if size < _LARGE_BYTES and not checks:
        padded = np.empty(size + ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, padded, -address_of(padded) % ALIGNMENT)
    record = size <= _MOST_BYTES and native.block_new(size)
    if not record:
        raise _out_of_memory(size)
    return view_memory(_word_at(record).value, shape, dtype, Block(record))


def zeroed_pages(size: int, alignment: int = ALIGNMENT) -> np.ndarray:
    """Bytes for long use, on huge pages where there are enough of them and the system agrees."""
    is_huge = size >= HUGE_PAGE // 2
    alignment = max(alignment, HUGE_PAGE if is_huge else mmap.PAGESIZE)
    length = size + -size % alignment + alignment
    try:
        pages = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except (OSError, OverflowError):
        raise _out_of_memory(size) from None
    if is_huge:
        prefer_huge_pages(pages)
    array = np.frombuffer(pages, np.uint8)
    start = -address_of(array) % alignment
    return array[start : start + size]


def prefer_huge_pages(pages: mmap.mmap) -> None:
    """Ask for transparent huge pages, which a kernel may have been built without."""
    with suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
