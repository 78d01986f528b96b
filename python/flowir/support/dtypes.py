"""The element types of tensors, each as one record. Importing this does not load MLIR."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

Kind = Literal["bool", "signed", "unsigned", "float"]


@dataclass(frozen=True)
class ElementType:
    name: str
    """As MLIR spells it."""
    numpy_name: str
    kind: Kind
    bytes: int
    """What one element takes in a buffer. One with fewer bits takes a byte, as in NumPy."""
    dlpack_code: int
    is_signless: bool = True
    """Whether `arith` and `math` work on it."""

    @cached_property
    def dtype(self) -> np.dtype:
        if hasattr(np, self.numpy_name):
            return np.dtype(self.numpy_name)
        import ml_dtypes  # Only on demand, since it takes longer than loading a model.

        return np.dtype(getattr(ml_dtypes, self.numpy_name))

    @cached_property
    def lowest(self) -> float:
        """The most negative finite value of a float."""
        return float(np.nextafter(*np.array([-np.inf, 0], self.dtype)))


_WIDTHS = (8, 16, 32, 64)
_NO_DLPACK_CODE = -1
# Where several share a dtype, the first is the one that `type_name` gives.
_RECORDS = (
    ElementType("i1", "bool", "bool", 1, 6),
    *(ElementType(f"i{n}", f"int{n}", "signed", n // 8, 0) for n in _WIDTHS),
    *(ElementType(f"ui{n}", f"uint{n}", "unsigned", n // 8, 1, False) for n in _WIDTHS),
    *(ElementType(f"si{n}", f"int{n}", "signed", n // 8, 0, False) for n in _WIDTHS),
    *(ElementType(f"i{n}", f"int{n}", "signed", 1, _NO_DLPACK_CODE) for n in (2, 4)),
    ElementType("index", "int64", "signed", 8, 0),
    ElementType("f16", "float16", "float", 2, 2),
    ElementType("bf16", "bfloat16", "float", 2, 4),
    ElementType("f32", "float32", "float", 4, 2),
    ElementType("f64", "float64", "float", 8, 2),
)
ELEMENT_TYPES = {record.name: record for record in _RECORDS}
_BY_NUMPY_NAME = {record.numpy_name: record for record in reversed(_RECORDS)}


class _Dtypes(Mapping[str, np.dtype]):
    def __getitem__(self, name: str) -> np.dtype:
        return ELEMENT_TYPES[name].dtype

    def __iter__(self) -> Iterator[str]:
        return iter(ELEMENT_TYPES)

    def __len__(self) -> int:
        return len(ELEMENT_TYPES)


DTYPES: Mapping[str, np.dtype] = _Dtypes()


def find_record(type: Any) -> ElementType | None:
    """The record of an MLIR type, given as a type or by its name, if it has one."""
    if isinstance(type, str):
        return ELEMENT_TYPES.get(type)
    # The bindings' classes, such as `BF16Type`, tell the name faster than printing would.
    name = type.__class__.__name__.removesuffix("Type").lower()
    if name == "integer":
        name = f"{'' if type.is_signless else 's' if type.is_signed else 'u'}i{type.width}"
    return ELEMENT_TYPES.get(name)


def record_of(element_type: object) -> ElementType:
    if record := find_record(element_type):
        return record
    choices = ", ".join(ELEMENT_TYPES)
    raise ValueError(f"element type {element_type} is not supported; use one of {choices}")


def type_name(dtype: DTypeLike) -> str:
    """The name of the MLIR element type for a dtype, in either byte order."""
    name = np.dtype(dtype).name
    if name not in _BY_NUMPY_NAME:
        raise ValueError(f"dtype {name} has no supported MLIR element type")
    return _BY_NUMPY_NAME[name].name


def is_number(type: object) -> bool:
    """Whether kernels compute on an MLIR type."""
    record = find_record(type)
    return record is not None and record.is_signless


def numpy_dtype(element_type: object) -> np.dtype:
    return record_of(element_type).dtype


def byte_size(element_type: object) -> int:
    return record_of(element_type).bytes
