"""`flowir-opt`: upstream's `mlir-opt` driver, with FlowIR's dialects and Python passes."""

import argparse
import os
import signal
import sys
from typing import NoReturn

from flowir.cli.discovery import import_builtin_passes, import_installed_passes, import_pass_files
from flowir.ir.registry import register_passes, run_opt_driver

_OVERVIEW = """FlowIR's optimizer driver: mlir-opt, with FlowIR's dialects and passes.

  --load-passes=FILE.py   Add the passes that a Python file defines. May be repeated.
"""


def _fail(message: object) -> NoReturn:
    sys.exit(f"flowir-opt: error: {message}")


def main() -> NoReturn:
    # Python only notices a signal between bytecodes, and the driver is one long native call.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The driver builds its flags from the registered passes, so this one is taken out first.
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--load-passes", action="append", default=[])
    try:
        own, upstream = parser.parse_known_args()
    except argparse.ArgumentError as error:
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

    status = run_opt_driver(["flowir-opt", *upstream], _OVERVIEW)
    # Python objects may still point into the driver's contexts, which are gone: skip finalizers.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
