"""Compile a back end's C with the system's compiler."""

import os
import platform
import re
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from flowir.backends.backend import CompiledModule
from flowir.backends.function import Function
from flowir.errors import CompileError
from flowir.ir import ancestors

# Integers wrap and floats round as they do in MLIR.
_REQUIRED_FLAGS = ("-std=c11", "-shared", "-fPIC", "-fwrapv", "-ffp-contract=off")


def compile_c(
    source: str,
    kernels: Mapping[Function, str],
    compiler: str | None = None,
    flags: Sequence[str] = ("-O2",),
) -> CompiledModule | None:
    """A module of the C functions in `source`. `kernels` names the one for each function.

    A kernel is `const char *NAME(void *context, const int64_t *words)`. Its context is an array of
    the addresses of the function's constants. If there is a `void *NAME_load(void *addresses)`,
    it runs at load time, and its result is the context instead, and goes to `free` in the end.
    """
    if not kernels:
        return None
    command = shlex.split(compiler or os.environ.get("CC") or "cc")
    if compiler is None:
        _refuse_other_machine(next(iter(kernels)))
    with tempfile.TemporaryDirectory(prefix="flowir-") as folder:
        Path(folder, "kernels.c").write_text(source, encoding="utf-8")
        arguments = [*flags, *_REQUIRED_FLAGS, "kernels.c", "-o", "kernels.so", "-lm"]
        try:
            run = subprocess.run(
                [*command, *arguments], cwd=folder, capture_output=True, errors="replace"
            )
        except OSError as error:
            cause = f"cannot run the C compiler '{command[0]}': {error.strerror}"
            raise CompileError(f"{cause}; install one, or name it in CC") from None
        if run.returncode:
            raise CompileError(f"the C compiler failed:\n{run.stderr[:2000]}")
        library = Path(folder, "kernels.so").read_bytes()
    table = {
        function.symbol: {"name": name, "constants": [c.name for c in function.constants.values()]}
        for function, name in kernels.items()
    }
    blobs = {"library": library, "source": source.encode()}
    return CompiledModule("flowir.runtime.shared_library:bind", {"kernels": table}, blobs)


def _refuse_other_machine(function: Function) -> None:
    attributes = next(ancestors(function.source)).attributes
    if "flowir.triple" in attributes:
        machine = attributes["flowir.triple"].value.partition("-")[0]
        if machine != platform.machine().replace("arm64", "aarch64"):
            raise CompileError(
                f"code for {machine} needs a cross compiler in the option 'compiler'"
            )


def c_identifier(text: str, number: int) -> str:
    """An identifier that looks like `text`, and differs from those with another `number`."""
    return f"kernel{number}_{re.sub(r'[^0-9A-Za-z]', '_', text)[:48]}_run"
