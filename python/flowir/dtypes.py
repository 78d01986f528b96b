"""MLIR element type names and their NumPy dtypes. Importing this does not load MLIR."""

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

_BITS = (8, 16, 32, 64)

# Where several names share a dtype, the first is the one that `type_name` gives.
DTYPES: dict[str, np.dtype] = {
    "i1": np.dtype(np.bool_),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in _BITS},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in _BITS},
    **{f"si{bits}": np.dtype(f"int{bits}") for bits in _BITS},
    "index": np.dtype(np.int64),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}
_NAMES = {dtype: name for name, dtype in reversed(DTYPES.items())}


def numpy_dtype(element_type: object) -> np.dtype:
    """The dtype that stores an MLIR element type, given as a type or by its name."""
    name = str(element_type)
    if name not in DTYPES:
        raise ValueError(f"element type {name} is not supported; use one of {', '.join(DTYPES)}")
    return DTYPES[name]


def type_name(dtype: DTypeLike) -> str:
    """The name of the MLIR element type for a dtype, in either byte order."""
    native = np.dtype(dtype).newbyteorder("=")
    if native not in _NAMES:
        raise ValueError(f"dtype {native} has no supported MLIR element type")
    return _NAMES[native]


def byte_size(element_type: object) -> int:
    """The bytes that one element takes in a buffer. A boolean takes one."""
    return numpy_dtype(element_type).itemsize
