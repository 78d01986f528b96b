"""Whole programs from a seed, and their comparison with a target."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import numpy as np

import flowir
from random_programs import movement, structured
from random_programs.program import Program, Retry, Tensor

_STEPS = [
    *[structured.elementwise] * 9,
    *[structured.reduction, structured.contraction] * 5,
    *[structured.window] * 4,
    *[structured.gather, movement.collapse, movement.expand, movement.extract_slice, movement.pad],
    *[movement.reshape, movement.insert_slice, movement.concat],
    *[movement.scan, movement.topk, movement.scatter],
]

_TOLERANCES = {"f16": 2e-3, "bf16": 2e-2, "f32": 1e-5, "f64": 1e-12}

T = TypeVar("T")


def _attempt(program: Program, step: Callable[[Program], T]) -> T | None:
    """Take a step, or leave the program as it was."""
    lines, arguments = len(program.lines), len(program.arguments)
    with suppress(Retry), np.errstate(all="ignore"):
        return step(program)
    del program.lines[lines:], program.arguments[arguments:]
    return None


def random_program(seed: int) -> Program:
    """Up to seven ops of any kind, mostly in a chain."""
    program = Program(seed)
    for _ in range(program.pick(range(1, 8))):
        results = None
        while results is None:
            results = _attempt(program, program.pick(_STEPS))
        program.tensors += program.shuffled(results)
    program.results = [t for t in program.tensors[:-1] if program.chance(0.15)]
    last = _attempt(program, structured.approximate) if program.chance(0.3) else None
    program.results.append(last or program.tensors[-1])
    program.approximate = {last.name} if last else set()
    return program


def random_reduction(seed: int) -> Program:
    """One reduction with several results, of which any are returned."""
    program = Program(seed)
    program.zero_share = 0.1
    results = None
    while results is None:
        results = _attempt(program, lambda p: structured.reduction(p, least_results=2))
    used = program.shuffled(results)
    program.results = used[: program.pick(range(1, len(used) + 1))]
    return program


def check(program: Program, target: str) -> None:
    """Raise if the target's results are not NumPy's, or if it changes an input."""
    inputs = [argument.stored for argument in program.arguments]
    if target == "interpreter":
        results = flowir.interpret(program.text(), *inputs)
    else:
        threads = 2 if target == "cpu" else None
        results = flowir.compile(program.text(), target=target, threads=threads)(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    for result, expected in zip(results, program.results, strict=True):
        _compare(result, expected, expected.name in program.approximate)
    for after, argument in zip(inputs, program.arguments, strict=True):
        assert after.tobytes() == argument.stored.tobytes(), f"{argument.name} was changed"


def _compare(result: np.ndarray, expected: Tensor, is_approximate: bool) -> None:
    assert (result.dtype, result.shape) == (expected.stored.dtype, expected.array.shape)
    result = result.astype(expected.array.dtype)
    if is_approximate:
        error = _TOLERANCES[expected.element]
        np.testing.assert_allclose(result, expected.array, error, error, err_msg=expected.name)
    else:
        np.testing.assert_array_equal(result, expected.array, err_msg=expected.name)
