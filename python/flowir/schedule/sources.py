"""Reading and copying the modules that schedules work on."""

import os
import re
from pathlib import Path

from mlir import ir

from flowir.ir import walk
from flowir.schedule.analysis.names import named

_MAX_TEXT_BYTES = 1 << 24
_VALUE_NAME = re.compile(rb"%([\w.$-]+)")


def load(source: object, context: ir.Context) -> ir.Module:
    """A module of its own for any source that `flowir.compile` takes."""
    # The front ends are above this package, so they are only called, never imported with it.
    from flowir.frontends import load_module

    module = load_module(source, context)
    _keep_names(module, _text_of(source).split(b"\n"))
    return module


def _text_of(source: object) -> bytes:
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        path = Path(source)
        return path.read_bytes() if path.stat().st_size < _MAX_TEXT_BYTES else b""
    if isinstance(source, str | bytes) and len(source) < _MAX_TEXT_BYTES:
        return source.encode(errors="replace") if isinstance(source, str) else source
    return b""


def _keep_names(module: ir.Module, lines: list[bytes]) -> None:
    """Name arguments and loop variables as the text does. The parser keeps only their places."""
    for op in walk(module, ("func.func", "scf.for")):
        for argument in (value for block in op.regions[0].blocks for value in block.arguments):
            place = argument.location
            if place.is_a_file() and 0 < place.start_line <= len(lines):
                if match := _VALUE_NAME.match(lines[place.start_line - 1], place.start_col - 1):
                    with module.context:
                        argument.set_location(named(match[1].decode(), place))
