"""The buffers of one call: which of the caller's are used as they are, and which are copied."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flowir.runtime.arguments import checked_array, scalar_word
from flowir.runtime.arrays import as_array, dense_strides, reach
from flowir.runtime.cuda.arrays import ALIGNMENT, DeviceArray, borrow, is_on_device, overlaps
from flowir.runtime.cuda.driver import Memory
from flowir.runtime.cuda.session import Session
from flowir.runtime.signature import Value

Array = np.ndarray | DeviceArray


def _is_usable(value: Value, array: Array | None) -> bool:
    if not isinstance(array, DeviceArray) or array.address % ALIGNMENT:
        return False
    return array.has_strides(value.strides) if value.strides else array.is_dense


class Call:
    """`kept` is device memory that a function keeps from call to call, so that a graph fits it."""

    def __init__(self, session: Session, kept: dict[str, Memory]) -> None:
        self._session, self._kept = session, kept
        self.words: list[int] = []
        self._given: list[tuple[str, Array]] = []
        self._memrefs: list[tuple[Value, Array, DeviceArray]] = []

    def _memory(self, label: str, size: int) -> Memory:
        if label not in self._kept or self._kept[label].size < size:
            self._kept.pop(label, None)
            self._kept[label] = Memory(self._session.driver, size)
        return self._kept[label]

    def _staging(self, value: Value, shape: tuple[int, ...]) -> DeviceArray:
        strides = tuple(value.strides_for(shape)) if value.strides else dense_strides(shape)
        low, high = (offset * value.dtype.itemsize for offset in reach(shape, strides))
        memory = self._memory(value.label, high - low)
        driver = self._session.driver
        return DeviceArray(driver, memory.handle - low, shape, strides, value.dtype, memory)

    def _view(self, item: Any, label: str) -> Array:
        if is_on_device(item):
            return borrow(self._session.driver, item, self._session.stream, label)
        return as_array(item, label)

    def _refuse_overlap(self, label: str, array: Array) -> None:
        for other_label, other in self._given:
            if overlaps(array, other):
                raise ValueError(f"{label} must not overlap {other_label}")
        self._given.append((label, array))

    def add_arguments(self, values: Sequence[Value], items: Sequence[Any]) -> None:
        pairs = [
            (value, self._view(item, value.label) if is_on_device(item) else item)
            for value, item in zip(values, items, strict=True)
        ]
        memrefs = [array for value, array in pairs if value.kind == "memref"]
        for value, array in pairs:
            # A tensor keeps its value when the function writes to a memref.
            may_change = value.kind == "tensor" and any(overlaps(array, m) for m in memrefs)
            self._add_argument(value, array, must_copy=may_change)

    def _add_argument(self, value: Value, array: Any, must_copy: bool) -> None:
        if isinstance(array, DeviceArray):
            value.check(array.shape, array.dtype)
        if value.kind == "scalar":
            item = array.download(self._session.stream) if isinstance(array, DeviceArray) else array
            self.words.append(scalar_word(value, item))
            return
        if not isinstance(array, DeviceArray):
            array = checked_array(value, array)
        self._given.append((value.label, array))
        buffer = self._shared_memref(value, array) if value.kind == "memref" else None
        if buffer is None and not must_copy and _is_usable(value, array):
            buffer = array
        if buffer is None:
            buffer = self._staging(value, array.shape)
            buffer.assign(array, self._session.stream)
        if value.kind == "memref":
            self._memrefs.append((value, array, buffer))
        self.words += (buffer.address, *buffer.shape)
        if value.strides:
            self.words += (
                fixed or s for fixed, s in zip(value.strides, buffer.strides, strict=True)
            )

    def _shared_memref(self, value: Value, array: Array) -> DeviceArray | None:
        """The copy of an earlier memref that is this very array. Copies cannot share in part."""
        for other_value, other, buffer in self._memrefs:
            if not overlaps(array, other) or (buffer is other and _is_usable(value, array)):
                continue
            is_same = array is other or (
                isinstance(array, np.ndarray)
                and isinstance(other, np.ndarray)
                and array.__array_interface__ == other.__array_interface__
            )
            if is_same and _is_usable(value, buffer):
                return buffer
            raise ValueError(
                f"{value.label} overlaps {other_value.label} in part, so both must be aligned "
                "device tensors with the layout of their types"
            )
        return None

    def target(self, value: Value, item: Any) -> Array:
        """One array of `out`."""
        label = f"out for {value.label}"
        array = self._view(item, label)
        is_writable = isinstance(array, DeviceArray) or array.flags.writeable
        value.check_out(array, is_writable and not isinstance(item, np.generic))
        self._refuse_overlap(label, array)
        return array

    def add_out_param(
        self, value: Value, shape: tuple[int, ...], target: Array | None, stays_on_device: bool
    ) -> DeviceArray:
        if target is not None:
            value.check_out_shape(target, shape)
        if isinstance(target, DeviceArray) and _is_usable(value, target):
            buffer = target
        elif target is None and stays_on_device:
            buffer = DeviceArray.empty(self._session.driver, shape, value.dtype)
        else:
            buffer = self._staging(value, shape)
        self.words += (buffer.address, *shape)
        return buffer

    def workspace(self, given: Any, needed: int, alignment: int) -> int:
        """The address of the workspace, which is one allocation."""
        if given is None:
            address = self._memory(
                "workspace", needed + (alignment if alignment > 256 else 0)
            ).handle
            return address + -address % alignment
        must = f"workspace must be {needed} contiguous bytes on the device, aligned to {alignment}"
        array = self._view(given, "workspace") if is_on_device(given) else None
        if not isinstance(array, DeviceArray):
            raise TypeError(f"{must}, but is a {type(given).__name__}")
        if len(array.span) < needed:
            raise ValueError(f"{must}, but is too small: it has {len(array.span)}")
        if not array.is_dense or array.address % alignment:
            raise ValueError(f"{must}, but is strided or misaligned")
        self._refuse_overlap("workspace", array)
        return array.address

    def write_back(self) -> None:
        """Show the caller what the call wrote into copies of its memrefs."""
        for value, array, buffer in self._memrefs:
            if isinstance(array, DeviceArray) or array.flags.writeable:
                self.deliver(buffer, array)
            elif (
                array.astype(value.dtype).tobytes()
                != buffer.download(self._session.stream).tobytes()
            ):
                raise ValueError(f"{value.label} must be writable: the function writes to it")

    def deliver(self, result: Array, target: Array) -> None:
        stream = self._session.stream
        if isinstance(target, np.ndarray):
            target[...] = result.download(stream) if isinstance(result, DeviceArray) else result
        elif target is not result:
            target.assign(result, stream)
