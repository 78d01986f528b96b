"""`flowir-reduce`: shrink a program while a command still fails on it."""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from flowir.cli.common import Parser, load_pass_files, run_command, source_named
from flowir.runtime.files import atomic_write

_TELLING_WORDS = 6
_NOT_RUN = (126, 127)  # The shell's statuses for a command that it cannot start.


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = Parser(prog="flowir-reduce", description="Shrink a program that shows a fault.")
    flag = parser.add_argument
    flag("source", metavar="IN", help="a source, or - for standard input")
    flag("--test", required=True, metavar="COMMAND", help="gets the file at {}, or else last")
    flag("-o", "--output", metavar="OUT", help="the smallest program so far; default: stdout")
    flag("--match", metavar="REGEX", help="what the command prints; default: the same error")
    flag("--timeout", type=float, metavar="SECONDS", help="default: from the first run's time")
    flag("--load-passes", action="append", metavar="FILE.py", help="with the program's own ops")
    flags = parser.parse_args(argv)
    try:
        re.compile(flags.match or "")
    except re.error as error:
        parser.error(f"--match is not a regular expression: {error}")
    if flags.output and Path(flags.output).resolve() == Path(flags.source).resolve():
        parser.error(f"{flags.output} is the input, and would be overwritten")
    return flags


class _Test:
    """Runs the command. A fault is the same while the status and the start of the error are."""

    def __init__(self, flags: argparse.Namespace, file: Path) -> None:
        quoted = shlex.quote(str(file))
        has_place = "{}" in flags.test
        self._command = flags.test.replace("{}", quoted) if has_place else f"{flags.test} {quoted}"
        self._file, self._match, self._timeout = file, flags.match, flags.timeout
        self._has_locations = False
        self._failure: object = None
        self.runs = 0

    def text_of(self, module: Any) -> bytes:
        return module.get_asm(binary=True, enable_debug_info=self._has_locations)

    def learn(self, module: Any) -> None:
        """Note how the command fails on the whole program. It may need the layers' names."""
        for self._has_locations in (False, True):  # noqa: B020
            began = time.monotonic()
            status, printed = self._run(module)
            if status in _NOT_RUN:
                raise ValueError(f"the shell cannot run --test: {printed.strip()}")
            if failure := self._failure_of(status, printed):
                self._failure = failure
                self._timeout = self._timeout or 10 * (time.monotonic() - began) + 30
                return
        raise ValueError("--test does not fail on the whole program, or does not print --match")

    def still_fails(self, module: Any) -> bool:
        return self._failure_of(*self._run(module)) == self._failure

    def _failure_of(self, status: int | None, printed: str) -> object:
        if status == 0 or (self._match is not None and not re.search(self._match, printed)):
            return None
        if self._match is not None:
            return status, []
        line = next((line for line in printed.splitlines() if "error" in line.lower()), "")
        words = [word for word in line.split() if not re.search(r"[\d/]", word)]
        return status, words[:_TELLING_WORDS]

    def _run(self, module: Any) -> tuple[int | None, str]:
        """The command's status, which is None if it ran out of time, and all that it printed."""
        self._file.write_bytes(self.text_of(module))
        self.runs += 1
        pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            self._command, shell=True, stderr=subprocess.STDOUT, start_new_session=True, **pipes
        ) as process:
            try:
                printed, _ = process.communicate(timeout=self._timeout)
                return process.returncode, printed.decode(errors="replace")
            except subprocess.TimeoutExpired:
                return None, ""
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)


def _reduce(flags: argparse.Namespace) -> int:
    from flowir.debug.reduce import Reducer
    from flowir.frontends import load_module
    from flowir.ir import new_context, walk
    from flowir.ir.discovery import import_installed_passes

    def report(module: Any) -> None:
        print(f"flowir-reduce: {len(walk(module))} ops after {test.runs} runs", file=sys.stderr)
        if flags.output not in (None, "-"):
            with atomic_write(flags.output) as file:
                file.write(test.text_of(module))

    import_installed_passes()
    load_pass_files(flags.load_passes)
    module = load_module(source_named(flags.source), new_context())
    with tempfile.TemporaryDirectory(prefix="flowir-reduce-") as folder:
        test = _Test(flags, Path(folder, "candidate.mlir"))
        test.learn(module.operation)
        report(module.operation)
        reducer = Reducer(module, test.still_fails, report)
        reducer.run()
    if flags.output in (None, "-"):
        sys.stdout.buffer.write(test.text_of(reducer.module.operation))
    return 0


def main(argv: list[str] | None = None) -> int:
    """The command. Its status is 0 or 1."""
    flags = _parse(argv)
    return run_command("flowir-reduce", lambda: _reduce(flags))


if __name__ == "__main__":
    sys.exit(main())
