"""Find the shared libraries that are built with the package. This does not load MLIR."""

import sys
from pathlib import Path

NATIVE_DIR = Path(__file__).parents[1] / "_native"
_SUFFIX = ".dylib" if sys.platform == "darwin" else ".so"


def library_path(name: str) -> Path:
    """The file of the library that CMake built as `name`, such as "flowir_runtime"."""
    path = NATIVE_DIR / f"lib{name}{_SUFFIX}"
    if not path.exists():
        raise ImportError(f"{path} is missing: FlowIR must be built and installed with pip")
    return path


def library_paths(prefix: str) -> list[Path]:
    """The files of all the libraries whose names start with `prefix`."""
    return sorted(NATIVE_DIR.glob(f"lib{prefix}*{_SUFFIX}"))
