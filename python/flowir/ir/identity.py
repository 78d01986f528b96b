"""Make ops safe to use as keys of dicts and sets.

The bindings compare ops by address but hash them by structure. So an op is lost from a dict as
soon as one of its operands changes, and ops that look alike all collide. Importing this module
makes the hash follow the address too.
"""

import ctypes

from mlir import ir

_address = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _hash(op: ir.Operation | ir.OpView) -> int:
    return _address(op._CAPIPtr, b"mlir.ir.Operation._CAPIPtr") >> 3


ir.Operation.__base__.__hash__ = _hash  # The base that `ir.OpView` shares.
