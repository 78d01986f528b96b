"""`flowir-run --check-passes`."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from flowir.cli.values import difference
from flowir.compilation import Compilation
from flowir.debug.check_passes import PassChecker, Trial
from flowir.debug.interpret import chosen_signature
from flowir.ir.interrupts import interruptible
from flowir.options import CompileOptions
from flowir.runtime.executable import Executable
from flowir.runtime.signature import Signature
from flowir.support.progress import Progress

_ROUNDINGS = 8


def checked_executable(
    source: Path | bytes,
    options: dict[str, Any],
    flags: argparse.Namespace,
    inputs_for: Callable[[Signature], list[np.ndarray]],
) -> Executable:
    """Compile `source`, and fail at the first pass that changes its results."""

    def differs(actual: np.ndarray, expected: np.ndarray) -> str | None:
        if expected.dtype.kind in "biu":
            return difference(actual, expected, 0, 0)
        # A sum in another order errs by a share of its terms, not of a result that is near zero.
        sizes = np.abs(expected[np.isfinite(expected)].astype(np.float64))
        typical = float(np.median(sizes)) if sizes.size else 0
        rtol = max(flags.rtol, _ROUNDINGS * float(ml_dtypes.finfo(expected.dtype).eps))
        return difference(actual, expected, rtol, max(flags.atol, rtol * typical))

    settings = CompileOptions(**options)
    with interruptible(), Progress() as progress:
        compilation = Compilation(source, settings, progress)
        name = flags.function and flags.function.removeprefix("@")
        with compilation.module.context:
            signature = chosen_signature(compilation.module.operation, name)
        trial = Trial(signature, inputs_for(signature), flags.seed or 0, differs)
        checker = PassChecker(compilation, settings, trial)
        executable = checker.executable()
    if checker.unchecked:
        print(
            "flowir-run: note: the interpreter could not run the source, so the results are first "
            f"known after pass {checker.unchecked[-1]}",
            file=sys.stderr,
        )
    return executable
