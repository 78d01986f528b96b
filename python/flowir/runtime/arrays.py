"""See whatever a caller passes as a NumPy array, without a copy."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from flowir.support.dtypes import DTYPES, ELEMENT_TYPES

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# The offset of the dtype's code in each kind of DLPack capsule.
_TYPE_CODE_OFFSET = {b"dltensor": 20, b"dltensor_versioned": 52}
_UNSIGNED, _BFLOAT = ELEMENT_TYPES["ui16"].dlpack_code, ELEMENT_TYPES["bf16"].dlpack_code


def capsule_address(capsule: object) -> int:
    """The address of the structure in a DLPack capsule."""
    return _capsule_pointer(capsule, _capsule_name(capsule))


class _WithoutBfloat:
    """Exports a DLPack tensor with bf16 relabelled as unsigned, since NumPy refuses bf16."""

    def __init__(self, source: Any) -> None:
        self.source, self.relabelled = source, False

    def __dlpack_device__(self) -> Any:
        return self.source.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        name = _capsule_name(capsule)
        code = ctypes.c_uint8.from_address(
            _capsule_pointer(capsule, name) + _TYPE_CODE_OFFSET[name]
        )
        if code.value == _BFLOAT:
            code.value, self.relabelled = _UNSIGNED, True
        return capsule


def as_array(value: Any, label: str) -> np.ndarray:
    """A view of a NumPy array or of anything with DLPack. `label` names it in errors."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise TypeError(
            f"{label} must be a NumPy array or support DLPack, but is a {type(value).__name__}"
        )
    if getattr(value, "requires_grad", False):
        value = value.detach()  # PyTorch refuses to export a tensor that records gradients.
    exporter = _WithoutBfloat(value)
    try:
        array = np.from_dlpack(exporter)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise TypeError(f"{label} must be a dense tensor in host memory: {error}") from None
    return array.view(DTYPES["bf16"]) if exporter.relabelled else array


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def reach(shape: tuple[int, ...], strides: Sequence[int]) -> tuple[int, int]:
    """The lowest offset of an element, and one past the highest."""
    if 0 in shape:
        return 0, 0
    steps = [stride * (size - 1) for stride, size in zip(strides, shape, strict=True)]
    return sum(min(step, 0) for step in steps), 1 + sum(max(step, 0) for step in steps)


def overlap(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays share memory. Strides too intricate to decide count as sharing."""
    in_range = np.may_share_memory(first, second)
    return in_range and np.may_share_memory(first, second, max_work=10_000)  # type: ignore[arg-type]
