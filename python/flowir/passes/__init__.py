"""The passes of each phase. Every built-in pass is also here by its name, wherever its file is."""

from typing import Any


def __getattr__(name: str) -> Any:
    # The import system asks for subpackages here too, before it looks for their files.
    if name[0].isupper():
        from flowir.ir.discovery import builtin_passes

        if name in (passes := builtin_passes()):
            return passes[name]
    raise AttributeError(f"module 'flowir.passes' has no attribute {name!r}")
