"""LLVM's C API through ctypes, which releases the GIL, so that modules compile side by side."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

import mlir.ir  # noqa: F401  (It loads the copy of LLVM that is used here.)

from flowir.errors import CompileError

_BACK_ENDS = {"x86_64": "X86", "aarch64": "AArch64"}
_DEFAULT_EFFORT, _POSITION_INDEPENDENT, _SMALL_CODE = 2, 2, 3
_ASSEMBLY, _OBJECT = 0, 1
_EXTERNAL_LINKAGE, _HIDDEN, _ERROR = 0, 1, 0
_Handler = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)


@cache
def _function(name: str, result: Any) -> Any:
    function = ctypes.CDLL("libLLVM.so")[f"LLVM{name}"]
    function.restype = result
    return function


class _Ref(c_void_p):
    """A handle. As a subclass it stays a pointer when returned, and does not become an int."""


def _call(name: str, *arguments: Any, result: Any = _Ref) -> Any:
    return _function(name, result)(*arguments)


def _take_text(text: _Ref, dispose: str = "DisposeMessage") -> str:
    value = ctypes.string_at(text).decode(errors="replace")
    _call(dispose, text)
    return value


@cache
def host_cpu_name() -> str:
    """LLVM's name for this machine's CPU."""
    return _take_text(_call("GetHostCPUName"))


@cache
def initialize(architecture: str) -> None:
    """Register a code generator. Call this before several threads use it."""
    if architecture not in _BACK_ENDS:
        raise CompileError(f"FlowIR generates code for x86_64 and aarch64, not {architecture}")
    for part in ("TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"):
        _call(f"Initialize{_BACK_ENDS[architecture]}{part}")


class Module:
    """An LLVM module in a context of its own, with the machine that it is for."""

    def __init__(self, module: _Ref, machine: _Ref, errors: list[str]) -> None:
        self._module, self._machine, self._errors = module, machine, errors

    def _definitions(self) -> Iterator[_Ref]:
        function = _call("GetFirstFunction", self._module)
        while function:
            if not _call("IsDeclaration", function, result=c_int):
                yield function
            function = _call("GetNextFunction", function)

    def prepare_functions(self, attributes: dict[str, str]) -> None:
        """Give each defined function `attributes`, and keep it out of a library's interface."""
        for function in self._definitions():
            for key, value in attributes.items():
                _call("AddTargetDependentFunctionAttr", function, key.encode(), value.encode())
            if _call("GetLinkage", function, result=c_int) == _EXTERNAL_LINKAGE:
                _call("SetVisibility", function, _HIDDEN)

    def optimize(self, passes: str) -> None:
        """Run a pipeline in the syntax of `opt -passes`."""
        options = _call("CreatePassBuilderOptions")
        error = _call("RunPasses", self._module, passes.encode(), self._machine, options)
        _call("DisposePassBuilderOptions", options)
        if error:
            message = _take_text(_call("GetErrorMessage", error), "DisposeErrorMessage")
            raise CompileError(f"LLVM: {message}")

    def text(self) -> bytes:
        return _take_text(_call("PrintModuleToString", self._module)).encode()

    def assembly(self) -> bytes:
        return self._emit(_ASSEMBLY)

    def object(self) -> bytes:
        return self._emit(_OBJECT)

    def _emit(self, kind: int) -> bytes:
        message, buffer = _Ref(), _Ref()
        arguments = (self._machine, self._module, kind, byref(message), byref(buffer))
        if _call("TargetMachineEmitToMemoryBuffer", *arguments, result=c_int):
            raise CompileError(f"LLVM: {_take_text(message)}")
        size = _call("GetBufferSize", buffer, result=c_size_t)
        data = ctypes.string_at(_call("GetBufferStart", buffer), size)
        _call("DisposeMemoryBuffer", buffer)
        if self._errors:
            raise CompileError(f"LLVM: {self._errors[0]}")
        return data


def _checked(name: str, *arguments: Any) -> _Ref:
    """Call a function that ends in a result and a message, both by reference."""
    made, message = _Ref(), _Ref()
    if _call(name, *arguments, byref(made), byref(message), result=c_int):
        raise CompileError(f"LLVM: {_take_text(message)}")
    return made


@contextmanager
def parse_module(text: str, triple: str, cpu: str, features: str) -> Iterator[Module]:
    """LLVM IR as a module that lives until the block ends."""
    errors: list[str] = []

    def record(diagnostic: int, _: int) -> None:  # Without a handler, an error ends the process.
        if _call("GetDiagInfoSeverity", _Ref(diagnostic), result=c_int) == _ERROR:
            errors.append(_take_text(_call("GetDiagInfoDescription", _Ref(diagnostic))))

    with ExitStack() as stack:

        def owned(handle: _Ref, dispose: str) -> _Ref:
            stack.callback(_call, dispose, handle)
            return handle

        handler: Callable[..., None] = _Handler(record)
        context = owned(_call("ContextCreate"), "ContextDispose")
        _call("ContextSetDiagnosticHandler", context, handler, None)
        names = [c_char_p(name.encode()) for name in (triple, cpu, features)]
        target = _checked("GetTargetFromTriple", names[0])
        model = (_DEFAULT_EFFORT, _POSITION_INDEPENDENT, _SMALL_CODE)
        machine = owned(
            _call("CreateTargetMachine", target, *names, *model), "DisposeTargetMachine"
        )
        source = text.encode()
        buffer = _call("CreateMemoryBufferWithMemoryRange", source, c_size_t(len(source)), b"", 1)
        module = owned(_checked("ParseIRInContext", context, buffer), "DisposeModule")
        _call("SetTarget", module, names[0])
        layout = owned(_call("CreateTargetDataLayout", machine), "DisposeTargetData")
        _call("SetModuleDataLayout", module, layout)
        yield Module(module, machine, errors)
