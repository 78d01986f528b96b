"""Bring the arguments of a call into the form that native code reads."""

from typing import Any

import numpy as np

from flowir.runtime.arrays import as_array, overlap, reach
from flowir.runtime.buffers import address_of, aligned_empty, view_memory
from flowir.runtime.signature import Signature, Value

_CONTIGUOUS_AND_ALIGNED = 0x101  # In `ndarray.flags.num`.


def is_dense(array: np.ndarray) -> bool:
    """Whether native code can use an array's memory as a buffer of the identity layout."""
    return array.flags.num & _CONTIGUOUS_AND_ALIGNED == _CONTIGUOUS_AND_ALIGNED


def checked_array(value: Value, argument: Any) -> np.ndarray:
    """A view of a tensor or memref argument, once it is known to fit."""
    if not value.shape and type(argument) in (bool, int, float):
        return value.from_number(argument)
    array = as_array(argument, value.label)
    dtype = array.dtype
    value.check(array.shape, dtype if dtype.isnative else dtype.newbyteorder("="))
    return array


def scalar_word(value: Value, argument: Any) -> int:
    """The word of a scalar argument, which may be a tensor of no dimensions."""
    if hasattr(argument, "__dlpack__"):
        argument = as_array(argument, value.label)
    return value.scalar_word(argument)


def shape_words(signature: Signature, arguments: tuple[Any, ...]) -> list[int]:
    """The words of a call with null addresses, which is enough to compute sizes from."""
    words = []
    for value, argument in zip(signature.arguments, arguments, strict=True):
        if value.kind == "scalar":
            words.append(scalar_word(value, argument))
        else:
            shape = checked_array(value, argument).shape
            words += [0, *shape, *(value.strides_for(shape) if value.strides else ())]
    return words


def apart_from_memrefs(signature: Signature, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The arguments, with a copy of each tensor that a write to a memref would change."""
    pairs = [
        (value.kind, argument if value.kind == "scalar" else checked_array(value, argument))
        for value, argument in zip(signature.arguments, arguments, strict=True)
    ]
    memrefs = [array for kind, array in pairs if kind == "memref"]
    return tuple(
        array.copy() if kind == "tensor" and any(overlap(array, m) for m in memrefs) else array
        for kind, array in pairs
    )


class Arguments:
    """The words of a call, and the arrays that they point into."""

    __slots__ = ("buffers", "given", "sizes", "staged", "words")

    def __init__(self, signature: Signature, arguments: tuple[Any, ...]) -> None:
        values = signature.arguments
        words: list[int] = []
        self.words = words
        self.sizes: list[object] = []
        """The shapes and the scalars, which settle the sizes of the results and the workspace."""
        self.given: list[tuple[Value, np.ndarray]] = []
        """The caller's arrays."""
        self.buffers: list[np.ndarray] = []
        """For each of those, what native code gets: itself, or a copy."""
        self.staged: list[tuple[Value, np.ndarray, np.ndarray]] = []
        """The memrefs that had to be copied, each with its copy."""
        for value, array in zip(values, arguments):  # noqa: B905
            if value.kind == "scalar":
                words.append(scalar_word(value, array))
                self.sizes.append(words[-1])
                continue
            is_plain = type(array) is np.ndarray and array.dtype is value.dtype
            if not (is_plain and (array.shape == value.shape or value.admits(array.shape))):
                array = checked_array(value, array)
            self.given.append((value, array))
            if value.kind == "memref":
                array = self._memref_buffer(value, array)
            elif not (is_dense(array) and (is_plain or array.dtype.isnative)):
                array = _copy(value, array)
            self.buffers.append(array)
            shape = array.shape
            self.sizes.append(shape)
            words.append(address_of(array))
            words += shape
            if value.strides:
                words += _element_strides(value, array)

    def _memref_buffer(self, value: Value, array: np.ndarray) -> np.ndarray:
        if array.flags.writeable and array.dtype.isnative and _has_layout(value, array):
            return array
        copy = _copy(value, array)
        self.staged.append((value, array, copy))
        return copy

    def check_staging(self) -> None:
        """Refuse to work on a copy of a memref whose writes another memref would have to see."""
        for value, array, _ in self.staged:
            for other, other_array in self.given:
                can_change = array.flags.writeable or other_array.flags.writeable
                is_memref = other is not value and other.kind == "memref"
                if is_memref and can_change and overlap(array, other_array):
                    raise ValueError(
                        f"{value.label} overlaps {other.label}, so it must be writable and "
                        "have the layout of its type"
                    )

    def write_back(self) -> None:
        """Show the caller what the call wrote into copies of its memrefs."""
        for value, array, copy in self.staged:
            if array.flags.writeable:
                array[...] = copy
            elif array.astype(copy.dtype).tobytes() != copy.tobytes():
                raise ValueError(f"{value.label} must be writable: the function writes to it")


def _element_strides(value: Value, array: np.ndarray) -> list[int]:
    # NumPy's stride is arbitrary where a dimension has at most one element.
    return [
        stride // array.itemsize if fixed is None or size > 1 else fixed
        for fixed, stride, size in zip(value.strides or (), array.strides, array.shape, strict=True)
    ]


def _has_layout(value: Value, array: np.ndarray) -> bool:
    if not value.strides:
        return is_dense(array)
    actual = zip(value.strides, _element_strides(value, array), strict=True)
    return array.flags.aligned and all(fixed in (None, stride) for fixed, stride in actual)


def _copy(value: Value, array: np.ndarray) -> np.ndarray:
    if value.strides and array.size:
        strides = value.strides_for(array.shape)
        low, high = reach(array.shape, strides)
        memory = aligned_empty(high - low, value.dtype)
        first = address_of(memory) - low * memory.itemsize
        copy = view_memory(first, array.shape, value.dtype, memory, strides=strides)
    else:
        copy = aligned_empty(array.shape, value.dtype)
    copy[...] = array
    return copy
