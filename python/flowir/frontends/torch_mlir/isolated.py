"""Read in another process what can crash its reader: bytecode, and torch-mlir's dialects."""

import subprocess
import sys
import tempfile
from pathlib import Path

from mlir import ir

from flowir.errors import CompileError
from flowir.frontends.torch_mlir import tm_tensor
from flowir.ir.recovery import parse_module

_TRY_PARSING = """
import sys
from mlir import ir
from flowir.ir import new_context
ir.Module.parseFile(sys.argv[1], new_context())
"""
# torch-mlir goes first, so that it keeps its own constants (see two_llvms.py).
_LOWER = """
import sys, torch_mlir.ir
from flowir.frontends.torch_mlir.child import main
sys.exit(main(*sys.argv[1:]))
"""


def _run_python(
    arguments: list[str], source: Path | bytes, folder: str
) -> subprocess.CompletedProcess[str]:
    if isinstance(source, bytes):
        Path(folder, "source").write_bytes(source)
        source = Path(folder, "source")
    return subprocess.run(
        [sys.executable, *arguments, source.absolute()],
        capture_output=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
        cwd=folder,  # Python would import from the user's working directory first.
    )


def crashes_the_parser(source: Path | bytes) -> bool:
    """MLIR's bytecode reader trusts its input more than damaged files deserve."""
    with tempfile.TemporaryDirectory(prefix="flowir-") as folder:
        return _run_python(["-c", _TRY_PARSING], source, folder).returncode < 0


def load_through_torch_mlir(source: Path | bytes, name: str, context: ir.Context) -> ir.Module:
    """Have torch-mlir lower a source, and read the result."""
    with tempfile.TemporaryDirectory(prefix="flowir-") as folder:
        lowered = str(Path(folder, "lowered.mlir"))
        arguments = ["-c", _LOWER, name, lowered]
        child = _run_python(arguments, source, folder)
        if child.returncode:
            last_words = child.stderr.strip().rpartition("\n")[2][:300]
            crash = f"{name}: torch-mlir crashed on this program. {last_words}"
            raise CompileError(child.stdout.strip() or crash)
        return tm_tensor.parse_and_convert(lambda: parse_module(lowered, context), context)
