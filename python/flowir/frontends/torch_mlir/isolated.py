"""Text and bytecode that only torch-mlir can read. It may crash, so it has a process of its own."""

import re
import tempfile
from pathlib import Path

from mlir import ir

from flowir.errors import CompileError
from flowir.frontends.mlir.isolated import run_python
from flowir.frontends.mlir.nesting import Buffer
from flowir.frontends.torch_mlir import tm_tensor
from flowir.ir.diagnostics import diagnostic_of
from flowir.ir.recovery import parse_module

_TORCH_DIALECT = re.compile(rb'[!#"]?(tm_tensor|torch)\.')
_NAME_BYTES = 24
_LOWER = """
import sys
from flowir.frontends.torch_mlir import import_torch_mlir
import_torch_mlir()
from flowir.frontends.torch_mlir.child import main
sys.exit(main(*sys.argv[1:]))
"""


def torch_dialect_at(error: CompileError, contents: Buffer, context: ir.Context) -> str | None:
    """The dialect of torch-mlir, if any, that the source names where the parser stopped."""
    with context:
        location, _ = diagnostic_of(error)
    if location is None or not location.is_a_file():
        return None
    line = 0
    for _ in range(location.start_line - 1):
        line = contents.find(b"\n", line) + 1
    # The parser stops on an op's name, and on or just after the start of a type's.
    column = line + location.start_col - 1
    found = _TORCH_DIALECT.search(contents[max(line, column - _NAME_BYTES) : column + _NAME_BYTES])
    return found and found[1].decode()


def load_through_torch_mlir(source: Path | bytes, name: str, context: ir.Context) -> ir.Module:
    """Have torch-mlir lower a source, and read the result."""
    with tempfile.TemporaryDirectory(prefix="flowir-") as folder:
        lowered = str(Path(folder, "lowered.mlir"))
        arguments = ["-c", _LOWER, name, lowered]
        child = run_python(arguments, source, folder)
        if child.returncode:
            last_words = child.stderr.strip().rpartition("\n")[2][:300]
            crash = f"{name}: torch-mlir crashed on this program. {last_words}"
            raise CompileError(child.stdout.strip() or crash)
        return tm_tensor.parse_and_convert(lambda: parse_module(lowered, context), context)
