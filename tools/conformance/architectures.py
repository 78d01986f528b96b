"""Compare small models of transformers' architectures with PyTorch, and print FlowIR's share.

Each is exported once with a dynamic batch and length, and runs with two sizes of each. The exit
status is 1 unless all match.
"""

import gc
import logging
import sys
import warnings
from functools import partial

import numpy as np
import torch
from harness import Record, Wrong, chosen, command_line, run_forked, shares
from torch.export import Dim
from torch.utils._pytree import tree_leaves
from transformers_models import ARCHITECTURES

import flowir

_TOLERANCE = 2e-4
"""Of the largest element of a result."""


@torch.no_grad()
def check(name: str, seed: int = 0, interprets: bool = False) -> None:
    torch.manual_seed(seed)
    model, inputs = ARCHITECTURES[name].build(), ARCHITECTURES[name].inputs
    example, other = inputs(2, 9), inputs(3, 14)
    dynamic = {
        key: {
            axis: Dim.DYNAMIC for axis in range(x.dim()) if x.shape[axis] != other[key].shape[axis]
        }
        for key, x in example.items()
    }
    try:
        source = flowir.from_torch(model, example, dynamic)
    except flowir.CompileError as error:  # Its cause may be one of torch.export's own.
        raise flowir.CompileError(str(error)[:600]) from None
    run = partial(flowir.interpret, source) if interprets else flowir.compile(source, threads=1)
    for given in (example, other):
        found, expected = run(**given), filter(torch.is_tensor, tree_leaves(model(**given)))
        results = found if isinstance(found, tuple) else [found]
        for number, (got, want) in enumerate(zip(results, expected, strict=True)):
            _compare(f"result {number}", np.asarray(got), want.numpy())


def _compare(what: str, got: np.ndarray, want: np.ndarray) -> None:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        raise Wrong(f"{what} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
    error, largest = np.abs(got - want).max(), np.abs(want).max()
    if not error <= _TOLERANCE * largest:
        raise Wrong(f"{what} is off by {error:.3g}, and its largest element is {largest:.3g}")


def main() -> int:
    parser = command_line(__doc__, "gpt*")
    parser.add_argument("--interpret", action="store_true", help="test the importer alone")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)  # OpenMP hangs in a forked worker once its threads have run.
    record = Record("architectures" + "-interpreted" * options.interpret)
    names = [
        n for n in chosen(ARCHITECTURES, options) if not (options.failed and n in record.passed)
    ]
    gc.freeze()
    for outcome in run_forked(
        names, partial(check, seed=options.seed, interprets=options.interpret)
    ):
        record.add(outcome)
    print(shares(record.outcomes))
    return int(any(outcome.verdict != "pass" for outcome in record.outcomes))


if __name__ == "__main__":
    sys.exit(main())
