"""IR as text for people to read, without the weights."""

import os
import re
from pathlib import Path

from mlir import ir

from flowir.errors import CompileError

_MOST_ELEMENTS = 64
_LONGEST_NAME = 60


def without_weights(op: ir.Operation) -> bytes:
    """The text of `op`. It still parses, but its large constants have no data."""
    return op.get_asm(binary=True, large_elements_limit=_MOST_ELEMENTS, large_resource_limit=0)


class Dumps:
    """Writes numbered files such as `007-input-cse.mlir` into a folder."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder, self._count = Path(folder), 0

    def write(self, title: str, op: ir.Operation) -> None:
        name = re.sub(r"[^\w.]+", "-", title, flags=re.ASCII)[:_LONGEST_NAME].strip("-")
        path = self._folder / f"{self._count:03}-{name}.mlir"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(without_weights(op))
        except OSError as error:
            raise CompileError(f"cannot dump IR to {path}: {error.strerror}") from None
        self._count += 1
