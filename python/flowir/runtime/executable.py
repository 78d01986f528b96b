"""A compiled program: its functions, its report, and its file."""

import copy
import copyreg
import operator
import os
from collections.abc import Iterator
from typing import Any

from flowir.errors import CompileError, ExecutionError, LoadError
from flowir.runtime.artifact import Artifact
from flowir.runtime.container import artifact_from_bytes, encode, read_artifact
from flowir.runtime.cpu import thread_count
from flowir.runtime.files import atomic_write
from flowir.runtime.function import Function
from flowir.runtime.program import Program, cpu_mismatch
from flowir.runtime.state import State, Store


class Executable:
    """What `flowir.compile` and `flowir.load` give.

    Calling it calls `@main`, or the only public function; `exe["name"]` is any of them. Calls
    release the GIL and are safe from many threads, each with a state of its own if the program has
    any. It survives `fork`, and pickles, without its state.
    """

    def __init__(self, artifact: Artifact, threads: int | None = None) -> None:
        self._artifact, self._threads = artifact, threads
        self._store: Store | None = None
        self._functions: dict[str, Any] = {}
        count = thread_count(threads)
        # A program for another CPU can still be saved.
        if cpu_mismatch(artifact) is None:
            self._functions = self._link(count)
        default = self._functions.get(self._default_name() or "")
        self._default = default and default.__call__  # A bound method is quicker to call.

    def _link(self, threads: int) -> dict[str, Any]:
        if self._artifact.device is not None:
            from flowir.runtime import cuda

            functions, self._store = cuda.link(self._artifact)
            return functions
        program = Program(self._artifact, threads)
        self._store, entries = program.store, self._artifact.entries
        return {name: Function(program, entry) for name, entry in entries.items()}

    def _default_name(self) -> str | None:
        names = list(self)
        return "main" if "main" in names else names[0] if len(names) == 1 else None

    def __iter__(self) -> Iterator[str]:
        """The names of the public functions."""
        return iter(self._artifact.entries)

    def __getitem__(self, name: str) -> Function:
        if name not in self._artifact.entries:
            raise UnknownFunctionError(f"no public function {name!r}: there are {list(self)}")
        if name not in self._functions:
            raise ExecutionError(f"the program cannot run here: {cpu_mismatch(self._artifact)}")
        return self._functions[name]

    def _default_function(self) -> Function:
        name = self._default_name()
        if name is None:
            raise TypeError(f"there is no @main, so choose a function by name from {list(self)}")
        return self[name]

    def __call__(
        self, *args: Any, out: Any = None, workspace: Any = None, seed: Any = None, **named: Any
    ) -> Any:
        call = self._default or self._default_function()
        if out is None and workspace is None and seed is None:
            return call(*args, **named)  # Keywords cost a repeated call a tenth of its time.
        return call(*args, out=out, workspace=workspace, seed=seed, **named)

    def new_state(self) -> State:
        """What the program changes, at its initial values, to give to calls as `state=`."""
        if self._store is None:
            cause = cpu_mismatch(self._artifact)
            raise ExecutionError(f"the program cannot have a state here: {cause}")
        return State(self._store, self._store.initial())

    def workspace_size(self, *args: Any, **named: Any) -> int:
        """The bytes of workspace that calling this executable with such arguments needs."""
        return self._default_function().workspace_size(*args, **named)

    def report(self) -> dict[str, Any]:
        """Kernels, dispatches and memory, for each public function, as JSON values."""
        return copy.deepcopy(self._artifact.report)

    @property
    def ptx(self) -> dict[str, str]:
        """The PTX text of a CUDA target's kernels, by name."""
        if self._artifact.device is None:
            raise AttributeError("only an executable for a CUDA target has PTX")
        return dict(self._artifact.device["ptx"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `flowir.load`. It appears whole or not at all."""
        pieces = encode(self._artifact)
        with atomic_write(path) as file:
            file.writelines(pieces)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (b"".join(encode(self._artifact)), self._threads)

    def __repr__(self) -> str:
        return f"<flowir.Executable {'; '.join(map(str, self._artifact.entries.values()))}>"


class UnknownFunctionError(KeyError, ValueError):
    """A lookup that failed, and a wrong call too."""

    __str__ = ValueError.__str__


def _unpickle(data: bytes, threads: int | None) -> Executable:
    return Executable(artifact_from_bytes(data), threads)


def _pickle_function(function: Function) -> tuple[Any, ...]:
    """A function pickles as its name in an executable."""
    whole = Executable(function.program.artifact, function.program.options.threads)
    return operator.getitem, (whole, function.signature.name)


copyreg.pickle(Function, _pickle_function)


def link_compiled(artifact: Artifact, threads: int | None) -> Executable:
    """The last step of a compilation, so a failure is that of the compilation."""
    try:
        return Executable(artifact, threads)
    except LoadError as error:
        raise CompileError(str(error)) from error


def load(path: str | os.PathLike[str], threads: int | None = None) -> Executable:
    """Map an artifact that `save` or `flowir-compile` wrote. This never imports MLIR.

    An artifact is native code: load only what you would trust as a library.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a path, not {type(path).__name__}")
    return runnable(read_artifact(path), os.fsdecode(path), threads)


def runnable(artifact: Artifact, name: str, threads: int | None) -> Executable:
    """The executable of an artifact that this machine must be able to run."""
    if reason := cpu_mismatch(artifact):
        raise LoadError(f"{name} is for another CPU: {reason}")
    return Executable(artifact, threads)
