"""Link an artifact and the C runtime into a shared library that needs no Python."""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from flowir.errors import CompileError
from flowir.runtime.artifact import Artifact
from flowir.runtime.cpu import host_architecture
from flowir.runtime.files import atomic_write
from flowir.support.native import NATIVE_DIR
from flowir.targets.host.c_interface import c_interface
from flowir.targets.host.c_names import identifier

RUNTIME_SOURCES = ("blocks.c", "call.c", "checking.c", "pages.c", "pool.c", "support.c")
_FLAGS = "-O2 -std=gnu11 -shared -fPIC -fvisibility=hidden -DFLOWIR_API= -pthread"
_LINK_FLAGS = "-Wl,-z,nodelete -Wl,-z,noexecstack -Wl,--no-undefined -lm"


def write_library(
    artifact: Artifact, path: Path, threads: int, compiler: str | None = None
) -> None:
    """Write `path` and a header beside it: `libmodel.so` gets `model.h`, and names `model_*`."""
    if artifact.device or artifact.attachments:
        raise ValueError("a library holds only FlowIR's own CPU code: drop --offload and --target")
    stem = path.name.partition(".so")[0].removeprefix("lib") or "model"
    header, source = c_interface(artifact, identifier(stem), threads)
    command = _compiler(artifact.architecture, compiler)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = {
            "interface.c": source.encode(),
            "weights.s": _weights_assembly(artifact).encode(),
            **{f"code{number}.o": code for number, code in enumerate(artifact.objects)},
        }
        for file, data in {**files, "interface.h": header.encode()}.items():
            (folder / file).write_bytes(data)
        artifact.weights.tofile(folder / "weights.bin")
        command += [
            *_FLAGS.split(),
            f"-I{NATIVE_DIR}",
            *(str(NATIVE_DIR / c) for c in RUNTIME_SOURCES),
        ]
        command += [
            *files,
            "-o",
            "library",
            "-Xlinker",
            f"-soname={path.name}",
            *_LINK_FLAGS.split(),
        ]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise CompileError(f"{command[0]} could not link the library:\n{done.stderr.strip()}")
        with atomic_write(path.with_name(f"{stem}.h")) as text, atomic_write(path, 0o777) as binary:
            text.write(header.encode())
            with (folder / "library").open("rb") as linked:
                shutil.copyfileobj(linked, binary)


def _compiler(architecture: str, chosen: str | None) -> list[str]:
    is_native = architecture == host_architecture()
    default = os.environ.get("CC") or "cc" if is_native else f"{architecture}-linux-gnu-gcc"
    name, *flags = shlex.split(chosen or default) or [default]
    found = shutil.which(name)
    if found is None:
        raise ValueError(
            f"a library is linked by a C compiler for {architecture}, but '{name}' was not found: "
            "install it, or name another with --cc"
        )
    return [os.path.abspath(found), *flags]


def _weights_assembly(artifact: Artifact) -> str:
    split, size = artifact.mutable_bytes, artifact.weights.size
    lines = []
    for section, start, end in ((".data", 0, split), (".section .rodata", split, size)):
        if start < end:
            lines += [
                section,
                ".balign 64",
                f".L{start}:",
                f'.incbin "weights.bin", {start}, {end - start}',
            ]
        for name, offset in artifact.globals.items():
            if start <= offset < end:
                lines += [
                    f".globl {name}",
                    f".hidden {name}",
                    f".set {name}, .L{start} + {offset - start}",
                ]
    return "\n".join([*lines, ""])
