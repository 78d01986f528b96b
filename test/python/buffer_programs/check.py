"""Run a program under the checking allocator, and compare it with its reference."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from mlir import ir

import flowir
from buffer_programs.writer import Program
from flowir.compiler import build
from flowir.ir import new_context, run_pipeline
from flowir.options import CompileOptions
from flowir.passes.buffers.place import PlaceBuffers
from flowir.passes.input.thread_state import ThreadState
from flowir.runtime import allocation_stats, checking

MODES = ("auto", "out-params", "escape", "refcount")
_CONTEXT = new_context()


def place_only(source: str, results: Any) -> Any:
    """An executable made with no other optimization, so each buffer comes from the allocator."""
    module = ir.Module.parse(source, _CONTEXT)
    # Every global counts as large: a counter would be copied, and hide faults of updates in place.
    with patch("flowir.ir.state._COUNTER_BYTES", 0):
        run_pipeline(module, [ThreadState(), PlaceBuffers(results=results)])
    return build(module, CompileOptions(threads=1), start="host")


def whole_pipeline(source: str, results: str) -> Any:
    return flowir.compile(source, results=results, threads=1)


def check_call(
    function: Any, inputs: Sequence[Any], expected: Sequence[np.ndarray], is_guarded: bool = True
) -> None:
    """Exact answers that the caller owns, with the inputs unchanged and nothing left allocated."""
    before, originals = allocation_stats()["live_bytes"], [np.copy(each) for each in inputs]
    with checking() if is_guarded else nullcontext():
        results = function(*inputs)
    _compare(results if isinstance(results, tuple) else (results,), inputs, expected)
    del results
    for given, original in zip(inputs, originals, strict=True):
        np.testing.assert_array_equal(given, original, "an input was changed")
    assert allocation_stats()["live_bytes"] == before, "memory is left allocated"


def _compare(results: Sequence[Any], inputs: Sequence[Any], expected: Sequence[Any]) -> None:
    for result, answer in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, answer, strict=True)
    for number, result in enumerate(results):
        for other in [*results[:number], *results[number + 1 :], *inputs]:
            assert not (result.flags.writeable and np.shares_memory(result, other))


def check(program: Program, mode: str, make: Callable[[str, str], Any] = place_only) -> bool:
    """Check a program on a few inputs. False if it was refused, as its sizes depend on data."""
    try:
        executable = make(program.mlir, mode)
    except flowir.CompileError as error:
        if mode == "out-params" and program.sizes_may_be_data and "depends on data" in str(error):
            return False
        raise
    reference = program.reference()
    for seed in range(5):
        (log, *inputs), (expected_log, *_) = program.inputs(seed), program.inputs(seed)
        check_call(partial(executable, log), inputs, reference(expected_log, *inputs))
        np.testing.assert_array_equal(log, expected_log, "a tensor was wrong on the way")
    return True
