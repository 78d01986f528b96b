"""What `flowir-compile` and `flowir-run` share: compile's flags, and how a command fails."""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from flowir.errors import FlowIRError
from flowir.options import EFFORTS, GPU_ARCHITECTURES, PRECISIONS, RESULT_MODES, TARGETS, TOPICS
from flowir.runtime.artifact import Artifact
from flowir.runtime.container import MAGIC, artifact_from_bytes, read_artifact


def with_bare_flags_closed(words: list[str]) -> list[str]:
    """A flag whose value may be left out must not take IN for it."""
    return [f"{word}=" if word in ("--cache", "--explain") else word for word in words]


def parse_topics(text: str | None) -> bool | list[str] | None:
    return True if text == "" else text.split(",") if text else None


class Parser(argparse.ArgumentParser):
    """Exits with status 1 on a mistake, as every other failure does."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words = sys.argv[1:] if args is None else args
        return super().parse_known_args(with_bare_flags_closed(words), namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(1, f"{self.prog}: error: {message} (see --help)\n")


def add_compile_flags(parser: Parser) -> None:
    """Add a flag for each option of `flowir.compile`."""
    flag = parser.add_argument_group("compilation").add_argument
    flag("--target", choices=TARGETS)
    flag("--threads", type=int, help="default: the cores that this process may use")
    flag("--results", choices=RESULT_MODES, help="how buffers leave functions")
    flag("--offload", action="append", metavar="NAME,...", help="back ends, first has priority")
    flag("--offload-option", action="append", metavar="NAME.OPTION=VALUE", help="repeats")
    flag("--bounds", action="append", metavar="NAME=SIZE", help="or FUNC:ARG:DIM=SIZE, or JSON")
    flag("--cpu", help="another CPU than this one, such as x86-64-v3 or aarch64")
    flag("--arch", choices=GPU_ARCHITECTURES, help="the GPU of a CUDA target")
    flag("--tf32", action="store_true", default=None, help="f32 products on tensor cores")
    flag("--stack-limit", type=int, metavar="BYTES", help="the most stack for one kernel")
    flag("--effort", choices=EFFORTS, help="of the search for a small workspace")
    flag("--memory-limit", metavar="SIZE", help="the most workspace, such as 4MiB")
    flag("--cache", nargs="?", metavar="DIR", help="reuse compilations: --cache or --cache=DIR")
    flag("--precision", choices=PRECISIONS, help="let products use narrower numbers")
    flag("--full-precision", action="append", metavar="GLOB,...", help="layers to leave alone")
    flag = parser.add_argument_group("seeing into the pipeline").add_argument
    flag("--load-passes", action="append", metavar="FILE.py", help="with passes, ops or back ends")
    flag("--passes", action="append", metavar="PHASE:PIPELINE", help="run these after the phase")
    flag("--dump-ir", dest="dump", metavar="DIR", help="write the IR after each pass")
    flag("--explain", nargs="?", metavar="TOPIC,...", help=f"give reasons: {', '.join(TOPICS)}")


def compile_options(flags: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of `flowir.compile` whose flags were given."""
    plain = ("target", "threads", "results", "cpu", "arch", "tf32", "stack_limit", "effort")
    options = {name: getattr(flags, name) for name in plain}
    options["memory_limit"] = flags.memory_limit
    options["explain"] = parse_topics(flags.explain)
    options["cache"] = True if flags.cache == "" else flags.cache
    options["dump"], options["precision"] = flags.dump, flags.precision
    options["full_precision"] = flags.full_precision and ",".join(flags.full_precision).split(",")
    load_pass_files(flags.load_passes)
    options["passes"] = flags.passes and _parse_passes(flags.passes)
    options["offload"] = _parse_offload(flags.offload or [], flags.offload_option) or None
    options["bounds"] = flags.bounds and _parse_bounds(flags.bounds)
    return {name: value for name, value in options.items() if value is not None}


def load_pass_files(paths: list[str] | None) -> None:
    if paths:
        from flowir.ir.discovery import import_pass_files

        for failure in import_pass_files(paths):
            raise ImportError(failure)


def _parse_passes(texts: list[str]) -> dict[str, list[str]]:
    passes: dict[str, list[str]] = {}
    for text in texts:
        phase, _, pipeline = text.partition(":")
        if not pipeline.strip():
            raise ValueError(f"--passes must be like input:my-pass,cse, not {text!r}")
        passes.setdefault(phase, []).append(pipeline)
    return passes


def _json_bounds(text: str) -> dict[str, Any]:
    def with_numbers(pairs: list[tuple[str, Any]]) -> dict[Any, Any]:
        return {int(key) if key.isdecimal() else key: value for key, value in pairs}

    try:
        return json.loads(text, object_pairs_hook=with_numbers)
    except ValueError as error:
        raise ValueError(f"--bounds has invalid JSON: {error}") from None


def _parse_offload(lists: list[str], settings: list[str] | None) -> dict[str, Any]:
    names = [name.strip() for text in lists for name in text.split(",") if name.strip()]
    offload: dict[str, Any] = {name: {} for name in names}
    if settings:
        from flowir.backends.registry import parse_options

        offload |= parse_options(settings)
    return offload


def _parse_bounds(texts: list[str]) -> dict[str, Any]:
    bounds: dict[str, Any] = {}
    for text in texts:
        if text.lstrip().startswith("{"):
            bounds |= _json_bounds(text)
        elif match := re.fullmatch(r"(.+):(\d+):(\d+)=(\d+)", text):
            argument, axis, size = map(int, match.groups()[1:])
            if not isinstance(arguments := bounds.setdefault(match[1], {}), dict):
                raise ValueError(f"--bounds has {match[1]!r} as a dimension and as a function")
            arguments.setdefault(argument, {})[axis] = size
        elif match := re.fullmatch(r"(.+)=(\d+)", text):
            bounds[match[1]] = int(match[2])
        else:
            raise ValueError(
                f"--bounds must be like main:0:1=512 or batch=8, or JSON, not {text!r}"
            )
    return bounds


def source_named(name: str) -> Path | bytes:
    """The source that a command's IN stands for: a file, or standard input for `-`."""
    return sys.stdin.buffer.read() if name == "-" else Path(name)


def artifact_in(source: Path | bytes, options: dict[str, Any]) -> Artifact | None:
    """What `source` holds if it is compiled already, in which case `options` must be empty."""
    if isinstance(source, bytes):
        name, is_artifact = "standard input", source.startswith(MAGIC)
    else:
        name, is_artifact = str(source), source.suffix == ".flowir"
        if not is_artifact and source.is_file():
            with source.open("rb") as file:
                is_artifact = file.read(len(MAGIC)) == MAGIC
    if not is_artifact:
        return None
    if options:
        flag = min(options).replace("_", "-")
        raise ValueError(f"--{flag} is for sources, and {name} is compiled")
    return artifact_from_bytes(source, name) if isinstance(source, bytes) else read_artifact(source)


def _drop_unwritten_output() -> None:
    """Python would try again as it exits, and end with a second message and another status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run_command(name: str, command: Callable[[], int]) -> int:
    """Run a command, and turn whatever stops it into one message and status 1."""
    try:
        status = command()
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        print(f"{name}: interrupted", file=sys.stderr, flush=True)
        os._exit(1)  # An orderly exit would wait for the threads that are inside LLVM.
    except BrokenPipeError:
        _drop_unwritten_output()
        return 1
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        _drop_unwritten_output()
    except (FlowIRError, TypeError, ValueError, ImportError) as error:
        message = str(error)
    except MemoryError:
        message = "out of memory"
    except Exception as error:  # A fault of FlowIR's own, or of a plug-in's.
        message = f"internal error: {error!r}"
    print(f"{name}: error: {message}", file=sys.stderr)
    return 1
