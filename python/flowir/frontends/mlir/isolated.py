"""Read in another process what can crash its reader."""

import subprocess
import sys
import tempfile
from pathlib import Path

_TRY_PARSING = """
import sys
from mlir import ir
from flowir.ir import new_context
ir.Module.parseFile(sys.argv[1], new_context())
"""


def run_python(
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
        return run_python(["-c", _TRY_PARSING], source, folder).returncode < 0
