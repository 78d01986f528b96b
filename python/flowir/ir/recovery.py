"""Parse, and run upstream's passes, so that an assertion in MLIR is an error and not an abort."""

import ctypes
import os
from ctypes import POINTER, byref, c_bool, c_char_p, c_size_t, c_void_p

from mlir import ir
from mlir.passmanager import PassManager

from flowir.errors import CompileError
from flowir.ir import bridge
from flowir.ir.diagnostics import crashed_contexts, error_at, reporting_errors

_parse = bridge.function(
    "flowirParseModule", c_bool, bridge.Handle, c_char_p, c_char_p, c_size_t, POINTER(c_void_p)
)
_run = bridge.function("flowirRunPasses", c_bool, bridge.Handle, bridge.Handle, POINTER(c_bool))


def parse_module(name: str, context: ir.Context, contents: bytes | None = None) -> ir.Module:
    """Parse and verify the file `name`, or text or bytecode as if it were that file."""
    address, size = c_void_p(), len(contents or b"")
    with reporting_errors(context):
        survived = _parse(context, os.fsencode(name), contents, size, byref(address))
    if not survived:
        raise CompileError(f"{name}: the source is malformed in a way that crashes MLIR's parser")
    if not address.value:
        raise CompileError(f"{name}: the source cannot be parsed")
    return bridge.module_at(address.value)


def run_native_passes(manager: PassManager, op: ir.Operation) -> None:
    """Run a pass manager that holds no Python pass."""
    failed, location = c_bool(), op.location
    with reporting_errors(op.context):
        if not _run(manager, op, byref(failed)):
            crashed_contexts.append(location.context)
            # The IR may be half rewritten, and destroying it would assert again.
            for kept in (op, manager):
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
            raise error_at(location, f"upstream's passes crashed on this program: {manager}")
    if failed:
        raise error_at(location, f"a pass failed: {manager}")
