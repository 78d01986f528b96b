"""Contexts that know FlowIR's dialects."""

import ctypes
from functools import cache

from mlir import ir
from mlir.dialects import _ods_common

from flowir.ir.bridge import pointer
from flowir.support.native import library_paths


@cache
def register_dialects() -> None:
    """Add FlowIR's dialects to the registry that every later `mlir.ir.Context` starts from."""
    # The bindings give an op its generated class only if they can import its dialect by name.
    _ods_common._cext.globals.append_dialect_search_prefix("flowir.dialects")
    for path in library_paths("flowir_dialect_"):
        register = ctypes.PyDLL(str(path)).flowirRegisterDialect
        register.restype, register.argtypes = None, [ctypes.c_void_p]
        register(pointer(ir.get_dialect_registry()))


def prepare_context(context: ir.Context) -> None:
    """Make any context fit for FlowIR's passes, even one made before FlowIR was imported."""
    # Python passes hold the GIL, so MLIR's worker threads could only wait for it, forever.
    context.enable_multithreading(False)
    if not context.is_registered_operation("flow.dispatch"):
        context.append_dialect_registry(ir.get_dialect_registry())
        context.load_all_available_dialects()


def new_context() -> ir.Context:
    """A single-threaded context with upstream's and FlowIR's dialects loaded."""
    context = ir.Context()
    prepare_context(context)
    return context


register_dialects()
