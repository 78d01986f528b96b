"""Turn locations and MLIR's diagnostics into `CompileError`s."""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import c_bool, c_char_p

from mlir import ir

from flowir.errors import CompileError
from flowir.ir import bridge
from flowir.ir.layers import describe_layers

_LIBRARY_DIRS = (os.path.dirname(__file__), os.path.dirname(ir.__file__))
_file_position = bridge.bytes_function("flowirFilePosition")
_emit_remark = bridge.function("flowirEmitRemark", None, bridge.Handle, c_char_p)
_print_ops = bridge.function("flowirPrintOpOnDiagnostic", c_bool, bridge.Handle, c_bool)

crashed_contexts: list[ir.Context] = []
"""MLIR takes these to be still running passes, and aborts if one of their settings changes."""


def file_position(location: ir.Location) -> str | None:
    """The first `file:line:col` inside a location, which may be named, fused or a call site."""
    # The bindings' own accessor aborts on a file name that is not UTF-8.
    position = _file_position(location).decode(errors="replace")
    return position.removesuffix(":0:0") or None  # A binary file has no lines.


def message_of(diagnostic: ir.Diagnostic | ir.DiagnosticInfo) -> str:
    try:
        return diagnostic.message
    except (RuntimeError, UnicodeDecodeError):  # It may quote any bytes of the input.
        return "an error about a name or string that is not valid UTF-8"


def located(location: ir.Location, cause: str) -> str:
    """`file:line:col: in layer: cause`, less what the location does not say."""
    layers = describe_layers(location)
    return ": ".join(filter(None, [file_position(location), layers and f"in {layers}", cause]))


def error_at(where: ir.Operation | ir.OpView | ir.Value | ir.Location, cause: str) -> CompileError:
    """An error to raise that starts with its place and layer, and is a diagnostic in `flowir-opt`.

    An op that was built without a location is reported at the nearest op around it that has one.
    """
    location = where if isinstance(where, ir.Location) else where.location
    op = where.operation if isinstance(where, ir.Operation | ir.OpView) else None
    while op is not None and not located(location, ""):
        location, op = op.location, op.parent
    error = CompileError(located(location, cause))
    # The location goes along as text: an error may outlive its context, or be pickled.
    error.__dict__["diagnostic"] = (str(location), cause)
    return error


def remark_at(op: ir.Operation | ir.OpView, message: str) -> None:
    """Emit a remark, which `flowir-opt` prints and the context's diagnostic handlers get."""
    _emit_remark(op, message.encode())


def describe_exception(error: BaseException) -> str:
    """An exception's type and message, and the line of Python that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    # The line in the user's own code says more than one in a library that it called.
    outside = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_DIRS)]
    place = "".join(f" (at {frame.filename}:{frame.lineno})" for frame in (outside or frames)[-1:])
    return f"{type(error).__name__}: {error}{place}"


def diagnostic_of(error: BaseException) -> tuple[ir.Location | None, str]:
    """The location that `error_at` was given, if any, in the current context, and the cause."""
    location, cause = error.__dict__.get("diagnostic", (None, str(error)))
    return location and ir.Location.from_attr(ir.Attribute.parse(location)), cause


def _error_from(diagnostic: ir.Diagnostic | ir.DiagnosticInfo) -> CompileError:
    notes = [located(note.location, f"note: {message_of(note)}") for note in diagnostic.notes]
    return error_at(diagnostic.location, "\n".join([message_of(diagnostic), *notes]))


@contextmanager
def reporting_errors(context: ir.Context) -> Iterator[None]:
    """Raise the first error that MLIR reports inside the block as a `CompileError`.

    Some upstream passes emit an error and still report success; that counts as a failure too.
    """
    errors: list[BaseException] = []

    def record(diagnostic: ir.Diagnostic) -> bool:
        try:
            if diagnostic.severity != ir.DiagnosticSeverity.ERROR:
                return False
            errors.append(_error_from(diagnostic))
        except BaseException as error:  # Even Ctrl-C: the bindings abort if a handler raises.
            errors.append(error)
        return True

    handler = context.attach_diagnostic_handler(record)
    # Otherwise the bindings keep errors to themselves, and drop them if the call succeeds.
    emitted, context.emit_error_diagnostics = context.emit_error_diagnostics, True
    printed_ops = context not in crashed_contexts and _print_ops(context, False)
    try:
        yield
    except ir.MLIRError as error:
        errors.extend(map(_error_from, error.error_diagnostics))
        errors.append(CompileError(error.message))
    finally:
        context.emit_error_diagnostics = emitted
        if printed_ops and context not in crashed_contexts:
            _print_ops(context, True)
        handler.detach()
    if errors:
        raise errors[0]


def verification_error(op: ir.Operation) -> CompileError | None:
    """What the verifier has against `op` and the ops inside it, if anything."""
    try:
        with reporting_errors(op.context):
            op.verify()
    except CompileError as error:
        return error
    return None


def verify_after(op: ir.Operation, culprit: str) -> None:
    """Blame `culprit` if `op` is not valid."""
    if error := verification_error(op):
        location, cause = diagnostic_of(error)
        raise error_at(location or op, f"{culprit} left invalid IR: {cause}")


_verifies_each_pass: ContextVar[bool] = ContextVar("verifies_each_pass", default=True)


def verifies_each_pass() -> bool:
    return _verifies_each_pass.get()


@contextmanager
def verifying_each_pass(is_on: bool = True) -> Iterator[None]:
    token = _verifies_each_pass.set(is_on)
    try:
        yield
    finally:
        _verifies_each_pass.reset(token)


@contextmanager
def verifying_once(op: ir.Operation) -> Iterator[None]:
    """Verify `op` at the end of the block, and not after each pass: for passes that are trusted."""
    with verifying_each_pass(False):
        yield
    verify_after(op, "internal error: a pass")
