"""Tell the kinds of source apart, and read each as a module."""

import codecs
import mmap
import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mlir import ir

from flowir.errors import CompileError
from flowir.frontends.mlir.copying import copy_module
from flowir.frontends.mlir.isolated import crashes_the_parser
from flowir.frontends.mlir.large_text import parse_large_text
from flowir.frontends.mlir.nesting import Buffer, check_nesting
from flowir.frontends.torch.model import is_exported_program, load_program
from flowir.frontends.torch_mlir.isolated import load_through_torch_mlir, torch_dialect_at
from flowir.ir.context import prepare_context
from flowir.ir.recovery import parse_module
from flowir.runtime.container import MAGIC
from flowir.support.extras import require

_BYTECODE_MAGIC = b"ML\xefR"
_BYTECODE_PRODUCER = re.compile(rb"MLIR(\d+)\.[\w.]*")
_MLIR_VERSION = 22
# ONNX has no magic number, but a model's first field is the version of the format.
_ONNX_START = re.compile(rb"\x08[\x01-\x1f]")
_SUFFIXES = (".mlir", ".mlirbc", ".onnx", ".pt2", ".flowir")
_HEAD_BYTES = 4096
_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def load_module(source: object, context: ir.Context) -> ir.Module:
    """Read `source` as a new, verified module in `context`. The source is left unchanged.

    A source is a path, MLIR text, text or bytecode as bytes, an `mlir.ir.Module`, a torch-mlir
    module, an ONNX model (a path, bytes or a `ModelProto`), an `ExportedProgram` or a `.pt2` file.
    """
    prepare_context(context)
    if isinstance(source, ir.Module):
        return copy_module(source, context)
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _is_path(source)):
        return _load_file(Path(os.fsdecode(source)), context)
    if isinstance(source, str):
        return _load_mlir(source.encode(errors="replace"), "<string>", context)
    if isinstance(source, bytes | bytearray | memoryview):
        return _load_mlir(bytes(source), "<bytes>", context)
    if type(source).__name__ == "ModelProto":
        return _load_onnx(source, "<ModelProto>", context)
    if is_exported_program(source):
        return load_program(source, "<ExportedProgram>", context)
    if type(source).__module__.startswith("torch_mlir.") and hasattr(source, "operation"):
        from flowir.frontends.torch_mlir.transfer import adopt_copy

        return adopt_copy(source, context)
    hint = "; give a PyTorch model to flowir.from_torch first" if hasattr(source, "forward") else ""
    raise TypeError(
        "source must be a path, MLIR text, bytes, an mlir.ir.Module, an onnx.ModelProto, an "
        f"ExportedProgram or a torch-mlir module, not {type(source).__name__}{hint}"
    )


def _is_path(text: str) -> bool:
    """A program always has a brace or a parenthesis, which few file names do."""
    if not text or "\n" in text or "\0" in text:
        return False
    return not re.search(r"[{(]", text) or text.lower().endswith(_SUFFIXES) or os.path.exists(text)


def _load_file(path: Path, context: ir.Context) -> ir.Module:
    name = str(path).encode(errors="replace").decode()
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".onnx":
                return _load_onnx(path, name, context)
            if path.suffix.lower() == ".pt2":
                return load_program(path, name, context)
            # Pipes and empty files cannot be mapped, and MLIR opens only names in UTF-8.
            if not path.is_file() or not path.stat().st_size or name != str(path):
                return _load_mlir(file.read(), name, context)
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
                return _load_mlir(contents, name, context)
    except IsADirectoryError:
        raise CompileError(f"{name}: this is a folder, not a file") from None
    except OSError as error:
        raise CompileError(f"{name}: cannot read the file: {error.strerror}") from None


def _load_onnx(source: Any, name: str, context: ir.Context) -> ir.Module:
    require("onnx", "reading an ONNX model", "onnx")
    from flowir.frontends.onnx.importer import import_onnx

    return import_onnx(source, name, context)


def _load_mlir(contents: Buffer, name: str, context: ir.Context) -> ir.Module:
    head = contents[:_HEAD_BYTES]
    if head.startswith(_BYTECODE_MAGIC):
        return _load_bytecode(contents, name, context)
    if _ONNX_START.match(head):
        return _load_onnx(_path_or_bytes(contents, name), name, context)
    for mark, encoding in _ENCODINGS.items():
        if head.startswith(mark):
            return _load_mlir(contents[:].decode(encoding, "replace").encode(), name, context)
    if len(contents) < _HEAD_BYTES and not head.strip():
        raise CompileError(f"{name}:1:1: the source is empty")
    if head.startswith(MAGIC):
        raise CompileError(f"{name}: this is compiled already: open it with flowir.load")
    if control := re.search(rb"[\x00-\x08\x0e-\x1f]", head):
        lines = head[: control.end()].split(b"\n")
        raise CompileError(
            f"{name}:{len(lines)}:{len(lines[-1])}: this is binary data, not MLIR text or "
            f"bytecode: it holds the byte 0x{control[0].hex()}"
        )
    try:
        if (module := parse_large_text(contents, name, context)) is not None:
            return module
        check_nesting(contents, name)
        return _parse(contents, name, context)
    except CompileError as error:
        dialect = torch_dialect_at(error, contents, context)
        if dialect is None:
            raise
        if find_spec("torch_mlir") is None:
            advice = f"the '{dialect}' dialect is torch-mlir's: install flowir[torch-mlir]"
            raise CompileError(f"{error}\n{advice}") from None
    return load_through_torch_mlir(_path_or_bytes(contents, name), name, context)


def _load_bytecode(contents: Buffer, name: str, context: ir.Context) -> ir.Module:
    source = _path_or_bytes(contents, name)
    producer = _BYTECODE_PRODUCER.match(contents[len(_BYTECODE_MAGIC) + 1 : 64])
    # Ops change their encoding between releases, so newer bytecode could be misread silently.
    if producer and int(producer[1]) > _MLIR_VERSION:
        cause = (
            f"{name}: this bytecode is from {producer[0].decode()}, which is newer than FlowIR's "
            f"MLIR {_MLIR_VERSION}; export the program as text"
        )
        if find_spec("torch_mlir") is None:
            raise CompileError(f"{cause}, or install flowir[torch-mlir] to read it")
        try:
            return load_through_torch_mlir(source, name, context)
        except CompileError as error:
            raise CompileError(f"{cause}. torch-mlir cannot read it either:\n{error}") from None
    try:
        if crashes_the_parser(source):
            raise CompileError("it is damaged")
        return _parse(contents, name, context)
    except CompileError as error:
        raise CompileError(f"{name}: cannot read the bytecode: {error}") from None


def _path_or_bytes(contents: Buffer, name: str) -> Path | bytes:
    return Path(name) if isinstance(contents, mmap.mmap) else contents


def _parse(contents: Buffer, name: str, context: ir.Context) -> ir.Module:
    if not isinstance(contents, mmap.mmap):
        return parse_module(name, context, contents)
    # MLIR maps the file again; without this, its pages would count twice towards our memory.
    contents.madvise(mmap.MADV_DONTNEED)
    return parse_module(name, context)
