"""Python passes in MLIR's own registry, where pipeline strings and `flowir-opt` find them."""

import ctypes
import gc
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from mlir import ir

from flowir.errors import FlowIRError
from flowir.ir import bridge
from flowir.ir.diagnostics import describe_exception, diagnostic_of
from flowir.ir.erasure import editing
from flowir.ir.needs import needing
from flowir.ir.options import options_of
from flowir.ir.passes import PASSES, Composite, Pass, name_of, steps_of

_Callback = ctypes.CFUNCTYPE(c_void_p, c_void_p, POINTER(c_char_p))
_SPEC = (c_char_p, c_char_p, POINTER(c_char_p), c_size_t, bridge.Handle, _Callback)
_register = bridge.function("flowirRegisterPass", c_bool, *_SPEC, c_bool)
_add_python = bridge.function("flowirAddPythonPass", None, *_SPEC, c_void_p, POINTER(c_char_p))
_add_upstream = bridge.function("flowirAddPasses", c_bool, c_void_p, c_char_p)
_nest = bridge.function("flowirNestPasses", c_void_p, c_void_p, c_char_p)
_Accept = ctypes.CFUNCTYPE(c_bool, c_char_p)
_opt_driver = bridge.function(
    "flowirOptDriver", c_int, c_int, POINTER(c_char_p), c_char_p, bridge.Handle, _Accept
)

_registered: dict[str, "_NativePass"] = {}
_steps: list["_NativePass"] = []  # C++ holds their callbacks, and does not say for how long.
_raised: ContextVar[list[BaseException] | None] = ContextVar("raised", default=None)
_driver_owns_contexts = False


def _strings(texts: Sequence[str]) -> Any:
    return (c_char_p * (len(texts) + 1))(*map(os.fsencode, texts), None)


def _is_open(kind: type[Pass]) -> bool:
    return issubclass(kind, Composite) and kind.is_open


class _NativePass:
    """What the C++ pass of one flag, or of one `step`, calls. No exception may cross into C++."""

    def __init__(self, flag: str, step: Pass | None = None) -> None:
        self.flag, self.step = flag, step
        self.kind = PASSES[flag] if step is None else type(step)
        self.options = options_of(self.kind)
        self.callback = _Callback(self._call)
        self.message = ctypes.create_string_buffer(1)

    def spec(self) -> tuple[Any, ...]:
        summary = (inspect.getdoc(self.kind) or "").partition("\n")[0]
        options = [text for o in self.options for text in (o.flag, o.help or o.kind, o.kind)]
        described = self.flag.encode(), summary.encode(), _strings(options), len(self.options)
        return *described, ir.get_dialect_registry(), self.callback

    def _call(self, address: int | None, texts: Any) -> int | None:
        if address is not None and not _is_open(self.kind):
            return None if self._run(address, texts) else ctypes.addressof(self.message)
        try:
            step = self._instance(texts)
            if address is not None:
                _add(address, step)
        except Exception as error:
            self.message = ctypes.create_string_buffer(os.fsencode(f"{self.flag}: {error}\n"))
            return ctypes.addressof(self.message)
        return None

    def _instance(self, texts: Any) -> Pass:
        if self.step is not None:
            return self.step
        given = [(option, texts[number]) for number, option in enumerate(self.options)]
        return PASSES[self.flag](
            **{o.field: o.parse(os.fsdecode(text)) for o, text in given if text is not None}
        )

    def _run(self, address: int, texts: Any) -> bool:
        op = bridge.operation_at(address)
        if _driver_owns_contexts:
            # The bindings destroy a context along with its wrapper, so that must live forever.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(op.context))
        succeeded = False
        with op.context, ir.Location.unknown():
            try:
                form = self.kind.needs if self.step is None else None
                with needing(form, self.flag, op), editing(op):
                    self._instance(texts).run(op)
                succeeded = True
            except BaseException as error:
                self._report(op, error)
        if _driver_owns_contexts:
            gc.collect()  # Garbage that owns IR must go before the driver destroys the context.
        return succeeded

    def _report(self, op: ir.Operation, error: BaseException) -> None:
        if (raised := _raised.get()) is not None:
            raised.append(error)
            return
        location, cause = diagnostic_of(error)
        if not isinstance(error, FlowIRError):
            cause = f"pass '{self.flag}' raised {describe_exception(error)}"
        (location or op.location).emit_error(cause.encode(errors="replace").decode())


def _add(manager: int, step: Pass | str) -> None:
    """Give a C++ pass manager each pass of `step`, so that its dumps and timers see them."""
    if isinstance(step, Composite) and step.is_open:
        manager = _nest(manager, step.anchor.encode()) if step.anchor else manager
        for inner in steps_of(step.passes()):
            _add(manager, inner)
    elif isinstance(step, Pass):
        _steps.append(native := _NativePass(name_of(step), step))
        values = [option.show(getattr(step, option.field)) for option in native.options]
        _add_python(*native.spec(), manager, _strings(values))
    else:
        register_passes(flags_in(step))
        if not _add_upstream(manager, step.encode()):
            raise ValueError(f"'{step}' is not a pipeline")


def flags_in(text: str) -> list[str]:
    """The Python passes that a pipeline in upstream's syntax may name."""
    return [flag for flag in PASSES if flag in text]


def register_passes(flags: Iterable[str] | None = None) -> None:
    """Make Python passes known to `mlir.passmanager` by their flags: by default, all so far."""
    for flag in list(PASSES if flags is None else flags):
        if flag in _registered:
            continue
        native = _NativePass(flag)
        if not _register(*native.spec(), _is_open(native.kind)):
            raise ValueError(f"the flag '{flag}' belongs to one of upstream MLIR's passes")
        _registered[flag] = native


@contextmanager
def reraising() -> Iterator[None]:
    """Raise what a Python pass raises under a C++ pass manager, in place of a diagnostic."""
    raised: list[BaseException] = []
    token = _raised.set(raised)
    try:
        yield
    finally:
        _raised.reset(token)
        if raised:
            raise raised[0] from raised[0].__cause__


def run_opt_driver(arguments: Sequence[str], overview: str, accept: Callable[[str], bool]) -> int:
    """Run the driver of `mlir-opt`, once in a process, if `accept` agrees to its input file."""
    global _driver_owns_contexts
    _driver_owns_contexts = True
    gc.freeze()  # Keeps the collection after each pass short.
    registry = ir.get_dialect_registry()
    callback = _Accept(lambda name: accept(os.fsdecode(name)))
    return _opt_driver(len(arguments), _strings(arguments), overview.encode(), registry, callback)
