"""`flowir-run`: call a function of a source or an artifact, and check, time or profile it."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import flowir
from flowir.cli.common import (
    Parser,
    add_compile_flags,
    artifact_in,
    compile_options,
    run_command,
    source_named,
)
from flowir.cli.values import difference, format_value, goes_by_name, parse_values
from flowir.runtime import profile
from flowir.runtime.executable import runnable
from flowir.runtime.files import atomic_write
from flowir.runtime.signature import Signature, Value

_LEAST_RUNS = 5
_DYNAMIC_SIZE = 3


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = Parser(prog="flowir-run", description="Run MLIR, ONNX or a .flowir artifact.")
    flag = parser.add_argument
    flag("source", metavar="IN", help="a source, an artifact, or - for standard input")
    flag("--function", help="default: main, or the only public function")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    flag("--input", **repeated, help="[NAME=] 3.5, 2x2xf32=1,2,3,4, @x.npy or random; or @all.npz")
    flag("--seed", type=int, help="of the random numbers that the program draws")
    flag("--output", **repeated, help="each result: @y.npy, or - to print it")
    flag("--expected-output", **repeated, metavar="VALUE", help="each result, written as an input")
    flag("--rtol", type=float, default=1e-4, help="relative tolerance (default: %(default)s)")
    flag("--atol", type=float, default=1e-4, help="absolute tolerance (default: %(default)s)")
    flag("--benchmark", action="store_true", help="time whole calls")
    flag("--profile", action="store_true", help="time each kernel")
    flag("--seconds", type=float, default=1.0, help="for either to run (default: %(default)s)")
    flag("--check-passes", action="store_true", help="name the first pass that changes results")
    add_compile_flags(parser)
    flags = parser.parse_args(argv)
    for output in flags.output:
        if output != "-" and not (output.startswith("@") and output[1:]):
            parser.error(f"--output must be @FILE.npy or -, not {output!r}")
    return flags


def _executable(flags: argparse.Namespace) -> flowir.Executable:
    source, options = source_named(flags.source), compile_options(flags)
    for_sources = {name: value for name, value in options.items() if name != "threads"}
    if artifact := artifact_in(source, for_sources):
        if flags.check_passes:
            raise ValueError(f"--check-passes is for sources, and {flags.source} is compiled")
        return runnable(artifact, flags.source, flags.threads)
    if flags.check_passes:
        from flowir.cli.check import checked_executable

        return checked_executable(source, options, flags, lambda sig: _values(flags, sig)[0])
    return flowir.compile(source, **options)


def _values(
    flags: argparse.Namespace, signature: Signature
) -> tuple[list[np.ndarray], dict[int, np.ndarray]]:
    """The inputs, and the expected results by position."""

    def check_count(flag: str, count: int, values: tuple[Value, ...], lacking: str = "") -> None:
        if count != len(values):
            needs = f"{signature} needs {len(values)} {flag} flags"
            raise ValueError(f"{needs}, but got {count}{lacking}")

    def parse(flag: str, texts: list[str], values: tuple[Value, ...]) -> dict[int, np.ndarray]:
        if not any(goes_by_name(text, values) for text in texts):
            check_count(flag, len(texts), values)
        return parse_values(flag, texts, values)

    texts = flags.input
    if flags.check_passes and not texts:
        texts = [_random_input(value) for value in signature.inputs]
    inputs = parse("--input", texts, signature.inputs)
    labels = [value.label for n, value in enumerate(signature.inputs) if n not in inputs]
    check_count("--input", len(inputs), signature.inputs, f": it lacks {', '.join(labels)}")
    if flags.output:
        check_count("--output", len(flags.output), signature.results)
    texts = flags.expected_output
    expected = parse("--expected-output", texts, signature.results) if texts else {}
    return [inputs[n] for n in sorted(inputs)], dict(sorted(expected.items()))


def _random_input(value: Value) -> str:
    sizes = "".join(f"{_DYNAMIC_SIZE if size is None else size}x" for size in value.shape)
    return f"{sizes}{value.element}=random"


def _interruptible(work: Callable[[], Any]) -> Any:
    """A call only sees Ctrl-C between its kernels, unless it runs on another thread."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(work).result()
    finally:
        pool.shutdown(wait=False)


def _time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < _LEAST_RUNS or time.perf_counter() < deadline:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return times


def _measure(flags: argparse.Namespace, function: Any, inputs: list[np.ndarray]) -> None:
    def repeat() -> list[float]:
        return _time_calls(lambda: function(*inputs, seed=flags.seed), flags.seconds)

    if flags.benchmark:
        times = [1e3 * seconds for seconds in _interruptible(repeat)]
        print(
            f"@{function.signature.name}: median {statistics.median(times):.4g} ms, "
            f"min {min(times):.4g} ms, max {max(times):.4g} ms, over {len(times)} calls",
            file=sys.stderr,
        )
    if flags.profile:
        with function.program.profiling() as counters:
            times = _interruptible(repeat)
        peak = profile.measure_peak(function.program.options.threads)
        kernels = function.program.artifact.kernels
        print(profile.as_table(kernels, counters, times, peak), file=sys.stderr)


def _run(flags: argparse.Namespace) -> int:
    executable = _executable(flags)
    names = list(executable)
    if flags.function is None and "main" not in names and len(names) > 1:
        raise ValueError(f"there is no @main, so choose one of {names} with --function")
    name = flags.function or ("main" if "main" in names else names[0])
    function = executable[name if name in names else name.removeprefix("@")]
    signature = function.signature
    if flags.profile and hasattr(executable, "ptx"):
        raise ValueError("--profile is for the cpu target")
    inputs, expected = _values(flags, signature)

    returned = _interruptible(lambda: function(*inputs, seed=flags.seed))
    results = list(returned or ()) if len(signature.results) != 1 else [returned]
    is_quiet = flags.benchmark or flags.profile or flags.check_passes or expected
    for result, output in zip(results, flags.output or ([] if is_quiet else ["-"] * len(results))):  # noqa: B905
        if output == "-":
            print(format_value(result))
        else:
            with atomic_write(output[1:]) as file:
                np.save(file, result, allow_pickle=False)

    status = 0
    for position, wanted in expected.items():
        value, result = signature.results[position], results[position]
        if mismatch := difference(result, wanted, flags.rtol, flags.atol):
            print(f"flowir-run: error: {value.label} does not match: {mismatch}", file=sys.stderr)
            status = 1
    if expected and not status:
        which = "all" if len(expected) == len(results) else f"{len(expected)} of {len(results)}"
        print(f"{which} results match", file=sys.stderr)
    _measure(flags, function, inputs)
    return status


def main(argv: list[str] | None = None) -> int:
    """The command. Its status is 0 or 1."""
    flags = _parse(argv)
    return run_command("flowir-run", lambda: _run(flags))


if __name__ == "__main__":
    sys.exit(main())
