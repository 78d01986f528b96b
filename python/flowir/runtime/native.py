"""The C runtime, through ctypes, which releases the GIL for the length of each call."""

import ctypes
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from flowir.support.native import library_path

library = ctypes.CDLL(str(library_path("flowir_runtime")))

FAIL_WITH = "flowir_fail_with"
"""The runtime that read only version 1 of the artifact format lacks this function."""


class Options(ctypes.Structure):
    """`FlowirOptions` of runtime.h."""

    _fields_ = (
        ("threads", c_int64),
        ("allocate", c_void_p),
        ("release", c_void_p),
        ("profile", c_void_p),
    )


def _declare(name: str, result: Any, *arguments: Any) -> Any:
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


# This one releases the GIL itself, and raises what a signal's handler raised meanwhile.
invoke = ctypes.PYFUNCTYPE(c_char_p, c_void_p, c_void_p, c_char_p, c_void_p)(
    ("flowir_invoke_from_python", library)
)
block_new = _declare("flowir_block_new", c_void_p, c_int64)
release = _declare("flowir_release", None, c_void_p)
allocation_stats = _declare("flowir_allocation_stats", None, c_void_p)
set_checking = _declare("flowir_set_checking", None, c_int)
poison = _declare("flowir_poison", None, c_void_p, c_size_t)
seal_code = _declare("flowir_seal_code", c_int, c_void_p, c_size_t)


def address(name: str, within: ctypes.CDLL = library) -> int:
    """The address of a function of the runtime or of another library, or 0 if it has none."""
    try:
        return ctypes.cast(within[name], c_void_p).value or 0
    except AttributeError:
        return 0
