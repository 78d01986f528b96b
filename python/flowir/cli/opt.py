"""`flowir-opt`: upstream's `mlir-opt` driver, with FlowIR's dialects and Python passes."""

import argparse
import os
import signal
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NoReturn

from flowir.cli.common import parse_topics, with_bare_flags_closed
from flowir.errors import CompileError
from flowir.frontends.mlir.nesting import check_nesting
from flowir.ir.discovery import import_builtin_passes, import_installed_passes, import_pass_files
from flowir.ir.registry import register_passes, run_opt_driver
from flowir.ir.remarks import explaining
from flowir.options import topics_in

_BYTECODE = b"ML\xefR"
_OVERVIEW = """FlowIR's optimizer driver: mlir-opt, with FlowIR's dialects and passes.

  --load-passes=FILE.py   Add the passes that a Python file defines. May be repeated.
  --explain[=TOPIC,...]   Give the reasons for decisions, and for each NoMatch, as remarks.
"""


def _fail(message: object) -> NoReturn:
    sys.exit(f"flowir-opt: error: {message}")


def _contents(name: str) -> bytes:
    """The input, if it can be read without taking it away from the driver."""
    if name != "-":
        return Path(name).read_bytes() if Path(name).is_file() else b""
    if sys.stdin is None or sys.stdin.isatty():
        return b""
    contents = sys.stdin.buffer.read()
    with tempfile.TemporaryFile() as copy:
        copy.write(contents)
        copy.seek(0)
        os.dup2(copy.fileno(), sys.stdin.fileno())
    return contents


def _accept(name: str) -> bool:
    """Refuse text that would overflow the parser's stack."""
    try:
        if not (contents := _contents(name)).startswith(_BYTECODE):
            check_nesting(contents, "<stdin>" if name == "-" else name)
    except (CompileError, OSError) as error:
        print(f"flowir-opt: error: {error}", file=sys.stderr)
        return False
    return True


def main() -> NoReturn:
    # Python only notices a signal between bytecodes, and the driver is one long native call.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The driver builds its flags from the registered passes, so these are taken out first.
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--load-passes", action="append", default=[])
    parser.add_argument("--explain")
    try:
        own, upstream = parser.parse_known_args(with_bare_flags_closed(sys.argv[1:]))
        topics = topics_in(parse_topics(own.explain) or False)
    except (argparse.ArgumentError, ValueError) as error:
        _fail(error)

    # One broken package must not take the tool away. A file that was asked for must load.
    for failure in import_builtin_passes() + import_installed_passes():
        print(f"flowir-opt: warning: {failure}", file=sys.stderr)
    for failure in import_pass_files(own.load_passes):
        _fail(failure)
    try:
        register_passes()
    except (NameError, ValueError) as error:
        _fail(error)

    warnings.formatwarning = lambda message, *_: f"flowir-opt: warning: {message}\n"  # type: ignore[assignment]
    with explaining(topics):
        status = run_opt_driver(["flowir-opt", *upstream], _OVERVIEW, _accept)
    # Python objects may still point into the driver's contexts, which are gone: skip finalizers.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
