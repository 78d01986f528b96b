"""Element types as importers see them: with their signedness, which the IR leaves out."""

import math
from functools import reduce

import numpy as np
from mlir import ir
from numpy.typing import DTypeLike

from flowir.frontends.ops.refusals import Unsupported
from flowir.support.dtypes import ELEMENT_TYPES, ElementType, type_name

DType = ElementType

BOOL, INDEX = ELEMENT_TYPES["i1"], ELEMENT_TYPES["index"]
I8, I16, I32, I64 = (ELEMENT_TYPES[f"i{width}"] for width in (8, 16, 32, 64))
U8, U16, U32, U64 = (ELEMENT_TYPES[f"ui{width}"] for width in (8, 16, 32, 64))
F16, BF16, F32, F64 = (ELEMENT_TYPES[name] for name in ("f16", "bf16", "f32", "f64"))

_FLOAT_TYPES = {"f16": ir.F16Type, "bf16": ir.BF16Type, "f32": ir.F32Type, "f64": ir.F64Type}


def dtype_of(dtype: DTypeLike) -> DType:
    """The element type for a dtype of NumPy."""
    try:
        return ELEMENT_TYPES[type_name(dtype)]
    except ValueError:
        raise Unsupported(f"FlowIR has no elements of type {np.dtype(dtype).name}") from None


def ir_type(dtype: DType) -> ir.Type:
    """Integers are signless in the IR."""
    if dtype.kind == "float":
        return _FLOAT_TYPES[dtype.name].get()
    if dtype is INDEX:
        return ir.IndexType.get()
    return ir.IntegerType.get_signless(1 if dtype is BOOL else 8 * dtype.bytes)


def computed_in(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in."""
    return F32 if dtype is F16 or dtype is BF16 else dtype


def floating(dtype: DType) -> DType:
    """The type of a quotient or a root of `dtype`."""
    return dtype if dtype.kind == "float" else F32


def limits(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value. For floats they are the infinities."""
    if dtype.kind == "float":
        return -math.inf, math.inf
    count = 2 if dtype is BOOL else 256**dtype.bytes
    return (-count // 2, count // 2 - 1) if dtype.kind == "signed" else (0, count - 1)


def promoted(*dtypes: DType) -> DType:
    """The type in which values of these types meet. Any float outranks any integer."""
    return reduce(_promoted, dtypes)


def _promoted(a: DType, b: DType) -> DType:
    if a is b or b is BOOL:
        return a
    if a is BOOL:
        return b
    if a.kind == b.kind:
        if a.bytes == b.bytes:
            return F32 if a.kind == "float" else I64
        return a if a.bytes > b.bytes else b
    if "float" in (a.kind, b.kind):
        return a if a.kind == "float" else b
    signed, unsigned = (a, b) if a.kind == "signed" else (b, a)
    return ELEMENT_TYPES[f"i{8 * min(max(signed.bytes, 2 * unsigned.bytes), 8)}"]
