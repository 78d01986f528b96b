"""Constants as NumPy arrays and back, without copying weights."""

import ctypes
import math

import numpy as np
from mlir import ir

from flowir.errors import CompileError
from flowir.ir import bridge
from flowir.ir.queries import producer
from flowir.support.dtypes import numpy_dtype

# MLIR hashes and copies a dense attribute, and never frees it. Resources are only referred to.
LARGEST_DENSE_BYTES = 1024
_ALIGNMENT = 64

_raw_data = bridge.function(
    "flowirAttributeData",
    ctypes.c_bool,
    bridge.Handle,
    ctypes.POINTER(ctypes.c_void_p),
    ctypes.POINTER(ctypes.c_size_t),
)


def _raw_bytes(attribute: ir.Attribute) -> np.ndarray | None:
    address, size = ctypes.c_void_p(), ctypes.c_size_t()
    if not _raw_data(attribute, address, size):
        return None
    if not address.value:
        return np.empty(0, np.uint8)
    memory = (ctypes.c_uint8 * size.value).from_address(address.value)
    memory.__dict__["owner"] = attribute  # The bytes live as long as the attribute's context.
    return np.frombuffer(memoryview(memory), np.uint8)


def has_data(attribute: ir.Attribute) -> bool:
    """Whether `attribute` is dense, or a resource whose bytes were given."""
    return _raw_bytes(attribute) is not None


def constant_array(attribute: ir.Attribute) -> np.ndarray:
    """A read-only view of a dense or `dense_resource` attribute. A splat is a broadcast view."""
    raw = _raw_bytes(attribute)
    if raw is None:
        raise CompileError("the constant has no data: it is not dense, or its resource is missing")
    shaped = ir.ShapedType(attribute.type)
    dtype, shape = numpy_dtype(shaped.element_type), tuple(shaped.shape)
    count = math.prod(shape)
    if isinstance(attribute, ir.DenseElementsAttr):
        if dtype == np.bool_:  # Dense booleans are stored as bits.
            raw = np.unpackbits(raw, count=1 if attribute.is_splat else count, bitorder="little")
        if attribute.is_splat:
            return np.broadcast_to(raw.view(dtype).reshape(()), shape)
    needed = count * dtype.itemsize
    if raw.size != needed:
        raise CompileError(f"the constant has {raw.size} bytes of data, but {shaped} has {needed}")
    array = raw.view(dtype).reshape(shape)
    array.flags.writeable = False
    return array


def array_attribute(array: np.ndarray, type: ir.Type) -> ir.Attribute:
    """An attribute of the shaped `type` that holds `array`, converted to the element type.

    A large contiguous array becomes a resource that refers to it, so do not change it afterwards.
    """
    shaped = ir.ShapedType(type)
    dtype, array = numpy_dtype(shaped.element_type), np.asarray(array)
    if array.size != math.prod(shaped.shape):
        raise ValueError(f"an array of shape {array.shape} does not fit {type}")
    if array.size > 1 and not any(
        stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1
    ):
        array = array.flat[:1]  # A broadcast of one element becomes a splat.
    raw = np.require(array, dtype, ["C", "A"]).reshape(-1).view(np.uint8)
    if raw.size > LARGEST_DENSE_BYTES:
        raw = _without_cycle(raw, type.context)
        alignment = math.gcd(raw.ctypes.data, _ALIGNMENT)
        return ir.DenseResourceElementsAttr.get_from_buffer(
            raw, "constant", shaped, alignment=alignment, context=type.context
        )
    if dtype == np.bool_:
        is_splat = raw.size > 0 and raw.all()
        raw = np.full(1, 255, np.uint8) if is_splat else np.packbits(raw, bitorder="little")
    return ir.DenseElementsAttr.get(raw, type=shaped, context=type.context)


def _without_cycle(raw: np.ndarray, context: ir.Context) -> np.ndarray:
    """A view of a context's own bytes must not hold that context, which would never be freed."""
    memory: object = raw
    while isinstance(memory, np.ndarray | memoryview):
        memory = memory.base if isinstance(memory, np.ndarray) else memory.obj
    owner = getattr(memory, "owner", None)
    if not isinstance(owner, ir.Attribute) or owner.context is not context:
        return raw
    alias = (ctypes.c_uint8 * raw.size).from_address(raw.ctypes.data)
    return np.frombuffer(memoryview(alias), np.uint8)


def constant_value(value: ir.Value) -> bool | int | float | None:
    """The number that `value` is known to be: a scalar constant, or each element of a splat."""
    op = producer(value, "arith.constant")
    if op is None:
        return None
    attribute = op.attributes["value"]
    if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
        attribute = attribute.get_splat_value().maybe_downcast()
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr):
        return attribute.value
    return None


def may_trap_as_divisor(value: ir.Value) -> bool:
    """Whether an integer may be 0, or the -1 by which the lowest dividend overflows."""
    return constant_value(value) in (None, 0, -1)
