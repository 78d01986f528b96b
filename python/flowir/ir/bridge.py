"""Calls into the C++ bridge, which has what MLIR's Python bindings lack.

The bridge has a plain C interface and is loaded with ctypes, so it is tied to no Python version.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from mlir import ir

from flowir.support.native import library_path

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))

# A capsule keeps a pointer to its name, so the names must outlive every call.
OPERATION = b"mlir.ir.Operation._CAPIPtr"
_MODULE = b"mlir.ir.Module._CAPIPtr"
_capsule_names: dict[type, bytes] = {}


def pointer(wrapper: Any) -> int:
    """The address of the C++ object behind an op, value, attribute, context and so on."""
    capsule, kind = wrapper._CAPIPtr, type(wrapper)
    if kind not in _capsule_names:
        _capsule_names[kind] = _capsule_name(capsule)
    return capsule_pointer(capsule, _capsule_names[kind])


class Handle:
    """As a ctypes argument type, takes any object of the bindings and passes its address."""

    @staticmethod
    def from_param(wrapper: Any) -> ctypes.c_void_p:
        return ctypes.c_void_p(pointer(wrapper))


def operation_at(address: int) -> ir.Operation:
    """The op at `address`. The wrapper does not own it."""
    return ir.Operation._CAPICreate(_new_capsule(address, OPERATION, None))


def module_at(address: int) -> ir.Module:
    """The module at `address`. The wrapper destroys it when it is collected."""
    return ir.Module._CAPICreate(_new_capsule(address, _MODULE, None))


def capsule_like(wrapper: Any, address: int) -> object:
    """What `_CAPICreate` takes to wrap the object at `address`, of the same class as `wrapper`."""
    pointer(wrapper)
    return _new_capsule(address, _capsule_names[type(wrapper)], None)


@cache
def library() -> ctypes.CDLL:
    """The bridge. Its calls keep the GIL, as those of the bindings do."""
    return ctypes.PyDLL(str(library_path("flowir_bridge")))


def function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """A function of the bridge with its ctypes signature. It is looked up at its first call."""

    @cache
    def resolve() -> Any:
        native = library()[name]
        native.restype, native.argtypes = result, arguments
        return native

    return lambda *values: resolve()(*values)


_Receiver = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)


def bytes_function(name: str, *more: Any) -> Callable[..., bytes]:
    """A function of the bridge that takes one object and `more`, and hands bytes to a callback."""
    native = function(name, None, Handle, *more, _Receiver)

    def call(*values: Any) -> bytes:
        parts = []
        native(*values, _Receiver(lambda data, size: parts.append(ctypes.string_at(data, size))))
        return b"".join(parts)

    return call
