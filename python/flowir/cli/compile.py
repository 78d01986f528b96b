"""`flowir-compile`: write an artifact, a shared library, or what a phase leaves."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from flowir.cli.common import (
    Parser,
    add_compile_flags,
    artifact_in,
    compile_options,
    run_command,
    source_named,
)
from flowir.compiler import make_artifact
from flowir.memory import render
from flowir.options import CompileOptions
from flowir.runtime.artifact import Artifact
from flowir.runtime.container import encode
from flowir.runtime.files import atomic_write
from flowir.support.collector import collector_paused
from flowir.support.progress import Progress

if TYPE_CHECKING:
    from flowir.compilation import Compilation

_PHASES = ("input", "flow", "buffers", "kernels", "memory", "host")
_BINARIES = ("artifact", "library")
_REPORT_FILES = {".json": render.as_json, ".html": render.as_html}


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser(prog="flowir-compile", description="Compile MLIR or ONNX with FlowIR.")
    parser.add_argument("input", metavar="IN", help="a file, or - for standard input")
    parser.add_argument("-o", "--output", metavar="OUT", help="text goes to stdout by default")
    parser.add_argument(
        "--emit",
        choices=(*_BINARIES, *_PHASES, "dot", "llvm", "asm", "ptx"),
        default="artifact",
        help="what to write: a .flowir file, a shared library and its header, IR, a graph or code",
    )
    parser.add_argument(
        "--report",
        action="append",
        nargs="?",
        metavar="FILE.json|FILE.html",
        default=[],
        help="explain the memory plan, as a table or in a file",
    )
    parser.add_argument("--cc", help="the C compiler that links a library")
    add_compile_flags(parser)
    # A bare --report must not take IN as its file.
    for position, word in enumerate(argv):
        following = "".join(argv[position + 1 : position + 2])
        if word == "--report" and Path(following).suffix.lower() not in _REPORT_FILES:
            argv[position] = "--report="
    flags = parser.parse_args(argv)
    for name in filter(None, flags.report):
        if Path(name).suffix.lower() not in _REPORT_FILES:
            parser.error(f"--report writes a .json or .html file, not {name!r}")
    if flags.output is None and (flags.emit == "library" or not (flags.report or _is_text(flags))):
        parser.error("say where the output goes with -o")
    if flags.emit == "ptx" and flags.target in (None, "cpu"):
        parser.error("--emit=ptx needs --target=cuda")
    for name in filter(None, [flags.output, *flags.report]):
        if not Path(name).absolute().parent.is_dir() or Path(name).is_dir():
            parser.error(f"cannot write {name}: it is a folder, or its folder does not exist")
        if (
            Path(name).is_file()
            and Path(flags.input).exists()
            and os.path.samefile(name, flags.input)
        ):
            parser.error(f"{name} is the input, and would be overwritten")
    return flags


def _is_text(flags: argparse.Namespace) -> bool:
    return flags.emit not in _BINARIES


@contextmanager
def _opened(output: str | None) -> Iterator[BinaryIO]:
    if output in (None, "-"):
        yield sys.stdout.buffer
    else:
        with atomic_write(str(output)) as file:
            yield file


def _emit(compilation: "Compilation", flags: argparse.Namespace) -> list[Any]:
    """The bytes of the output, in pieces."""
    if flags.emit in _PHASES:
        compilation.run_through(flags.emit)
        return [compilation.module.operation.get_asm(binary=True)]
    if flags.emit == "dot":
        from flowir.debug.dot import as_dot

        compilation.run_through("flow")
        with compilation.module.context:
            return [as_dot(compilation.module.operation).encode()]
    if flags.emit in ("llvm", "asm"):
        return compilation.artifact("text" if flags.emit == "llvm" else "assembly").objects
    return _from_artifact(compilation.artifact(), flags)


def _from_artifact(artifact: Artifact, flags: argparse.Namespace) -> list[Any]:
    if flags.emit == "ptx":
        return [text.encode() + b"\n" for text in (artifact.device or {})["ptx"].values()]
    if flags.emit == "library":
        from flowir.targets.host.library import write_library
        from flowir.targets.host.machine import planned_threads

        threads = planned_threads(flags.cpu, flags.threads)
        write_library(artifact, Path(flags.output), threads, flags.cc)
        return []
    return encode(artifact)


def _compile(flags: argparse.Namespace) -> int:
    source, given = source_named(flags.input), compile_options(flags)
    options = CompileOptions(**given)
    only_reports = flags.output is None and not _is_text(flags)
    if artifact := artifact_in(source, given):
        if not only_reports:
            raise ValueError(f"{flags.input} is compiled already, so only --report works on it")
        _write_reports(flags, artifact.report, uses_stdout=False)
        return 0

    with Progress(delay=0) as progress:
        if flags.emit in _BINARIES and not only_reports:
            artifact = make_artifact(source, options, progress)
            pieces, report = _from_artifact(artifact, flags), artifact.report
        else:
            from flowir.compilation import Compilation
            from flowir.ir.interrupts import interruptible

            with interruptible():
                compilation = Compilation(source, options, progress)
                pieces = [] if only_reports else _emit(compilation, flags)
                if flags.report:
                    compilation.run_through("memory")
            report = compilation.report
    uses_stdout = flags.output in (None, "-") and not only_reports
    if not only_reports and flags.emit != "library":
        with _opened(flags.output) as file:
            file.writelines(pieces)
    _write_reports(flags, report, uses_stdout)
    return 0


def _write_reports(flags: argparse.Namespace, report: dict[str, Any], uses_stdout: bool) -> None:
    for name in flags.report:
        if name:
            with atomic_write(name) as file:
                file.write(_REPORT_FILES[Path(name).suffix.lower()](report).encode())
        else:
            print(render.as_table(report), file=sys.stderr if uses_stdout else None)


def main(argv: list[str] | None = None) -> int:
    """The command. Its status is 0 or 1."""
    flags = _parse(list(sys.argv[1:] if argv is None else argv))
    atexit.register(gc.freeze)  # The collection at exit would only free what the system takes back.
    with collector_paused():
        return run_command("flowir-compile", lambda: _compile(flags))


if __name__ == "__main__":
    sys.exit(main())
