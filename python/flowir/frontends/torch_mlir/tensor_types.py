"""torch-mlir's tensor types, which have no Python class, through its C API."""

import ctypes
from ctypes import c_bool, c_int64, c_void_p
from pathlib import Path
from typing import Any

from torch_mlir import _mlir_libs
from torch_mlir import ir as torch_ir

from flowir.ir import bridge

_DYNAMIC = -1
_library = ctypes.PyDLL(str(next(Path(_mlir_libs.__file__).parent.glob("lib*AggregateCAPI.*"))))


def _ask(name: str, result: Any, *arguments: Any) -> Any:
    function = _library[f"torchMlir{name}"]
    function.restype = result
    return function(*arguments)


def dynamic_rank(type: Any) -> int | None:
    """How many dimensions of a value tensor are dynamic, if its rank and dtype are known."""
    handle = bridge.Handle.from_param(type)
    needs = (
        "TypeIsATorchValueTensor",
        "TorchValueTensorTypeHasSizes",
        "TorchValueTensorTypeHasDtype",
    )
    if not all(_ask(name, c_bool, handle) for name in needs):
        return None
    sizes = (c_int64 * _ask("TorchValueTensorTypeGetRank", c_int64, handle))()
    _ask("TorchValueTensorTypeGetSizes", c_int64, handle, sizes)
    return list(sizes).count(_DYNAMIC)


def flattened(type: Any) -> Any:
    """The type with one dynamic dimension, and the dtype of `type`."""
    dtype = _ask("TorchValueTensorTypeGetDtype", c_void_p, bridge.Handle.from_param(type))
    context, sizes = bridge.Handle.from_param(type.context), (c_int64 * 1)(_DYNAMIC)
    flat = _ask("TorchValueTensorTypeGet", c_void_p, context, c_int64(1), sizes, c_void_p(dtype))
    return torch_ir.Type._CAPICreate(bridge.capsule_like(type, flat))
