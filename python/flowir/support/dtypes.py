"""MLIR element type names and their NumPy dtypes. Importing this does not load MLIR."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import DTypeLike

_BITS = (8, 16, 32, 64)

# Where several names share a dtype, the first is the one that `type_name` gives.
_NUMPY_NAMES = {
    "i1": "bool",
    **{f"i{bits}": f"int{bits}" for bits in _BITS},
    **{f"ui{bits}": f"uint{bits}" for bits in _BITS},
    **{f"si{bits}": f"int{bits}" for bits in _BITS},
    "index": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
}
_MLIR_NAMES = {numpy_name: name for name, numpy_name in reversed(_NUMPY_NAMES.items())}


class _Dtypes(Mapping[str, np.dtype]):
    """Imports `ml_dtypes` only for bf16, since that takes longer than loading a model."""

    def __getitem__(self, name: str) -> np.dtype:
        if name == "bf16":
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(_NUMPY_NAMES[name])

    def __contains__(self, name: object) -> bool:
        return name in _NUMPY_NAMES

    def __iter__(self) -> Iterator[str]:
        return iter(_NUMPY_NAMES)

    def __len__(self) -> int:
        return len(_NUMPY_NAMES)


DTYPES: Mapping[str, np.dtype] = _Dtypes()


def numpy_dtype(element_type: object) -> np.dtype:
    """The dtype that stores an MLIR element type, given as a type or by its name."""
    name = str(element_type)
    if name not in DTYPES:
        raise ValueError(f"element type {name} is not supported; use one of {', '.join(DTYPES)}")
    return DTYPES[name]


def type_name(dtype: DTypeLike) -> str:
    """The name of the MLIR element type for a dtype, in either byte order."""
    name = np.dtype(dtype).name
    if name not in _MLIR_NAMES:
        raise ValueError(f"dtype {name} has no supported MLIR element type")
    return _MLIR_NAMES[name]


def byte_size(element_type: object) -> int:
    """The bytes that one element takes in a buffer. A boolean takes one."""
    return numpy_dtype(element_type).itemsize
