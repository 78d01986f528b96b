"""Time the scheduled block-sparse product beside SciPy, PyTorch and NumPy's dense product."""

import argparse
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
BLOCK = 16


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="the sparse matrix's side")
    parser.add_argument("--columns", type=int, default=256, help="the dense matrix's columns")
    parser.add_argument("--density", type=float, default=0.1, help="the share of blocks present")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--width", type=int, default=64, help="the columns of the intrinsic's tile")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine gets")
    return parser.parse_args()


def engines(options: argparse.Namespace) -> dict[str, Callable[[], Any]]:
    """The same product in each library. Every call allocates its result."""
    # The BLAS libraries read their thread counts when they are loaded.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = str(options.threads)
    sys.path.insert(0, str(EXAMPLES))
    import block_sparse_matmul as example
    import numpy as np
    import scipy.sparse
    import torch

    import flowir

    generator, side = np.random.default_rng(0), options.size // BLOCK
    indptr, indices, data = example.random_bsr(generator, side, side, options.density)
    shape = (side * BLOCK, side * BLOCK)
    x = generator.standard_normal((shape[1], options.columns), np.float32)
    multiply = flowir.compile(example.cpu_schedule(options.width).module, threads=options.threads)

    def scheduled() -> Any:
        y = np.empty_like(x)
        multiply(indptr, indices, data, x, y)
        return y

    sparse = scipy.sparse.bsr_array((data, indices, indptr), shape=shape)
    dense = sparse.toarray()
    torch.set_num_threads(options.threads)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It says that sparse tensors are in beta.
        tensor = torch.sparse_bsr_tensor(*map(torch.from_numpy, (indptr, indices, data)), shape)
    calls = {
        "FlowIR": scheduled,
        "SciPy BSR": lambda: sparse @ x,
        "PyTorch BSR": lambda: (tensor @ torch.from_numpy(x)).numpy(),
        "NumPy dense": lambda: dense @ x,
    }
    expected = dense.astype(np.float64) @ x
    for name, call in calls.items():
        np.testing.assert_allclose(call(), expected, atol=1e-5 * abs(expected).max(), err_msg=name)
    return calls


def measure(call: Callable[[], Any], seconds: float = 0.3) -> list[float]:
    time.sleep(0.2)  # Let the last engine's threads stop spinning.
    call()
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def main() -> None:
    options = parse_arguments()
    calls = engines(options)
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(options.rounds):
        for name, call in calls.items():
            times[name] += measure(call)
    ours = statistics.median(times["FlowIR"])
    print("| engine | median ms | best ms | median over FlowIR's |\n| --- | ---: | ---: | ---: |")
    for name, samples in times.items():
        median = statistics.median(samples)
        print(f"| {name} | {median * 1e3:.2f} | {min(samples) * 1e3:.2f} | {median / ours:.2f} |")


if __name__ == "__main__":
    main()
