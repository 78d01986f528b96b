"""Whole programs from a seed, and their comparison with a target."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

import flowir
from random_programs import movement, narrow, structured
from random_programs.program import INTEGERS, Program, Retry, Tensor

_STEPS = [
    *[structured.elementwise] * 9,
    *[structured.reduction, structured.contraction] * 5,
    *[structured.window] * 4,
    *[structured.gather, movement.collapse, movement.expand, movement.extract_slice, movement.pad],
    *[movement.reshape, movement.insert_slice, movement.concat],
    *[movement.scan, movement.topk, movement.scatter] * 2,
    *[narrow.dot_product, narrow.quantized_product] * 2,
    narrow.through_four_bits,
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
    if program.chance(0.25):
        _add_state(program)
    integers = [t for t in (*program.arguments, *program.results) if t.element in INTEGERS]
    program.unsigned = {t.name for t in integers if program.chance(0.25)}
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


def _add_state(program: Program) -> None:
    """Make globals of some static arguments. Each is given the value of some tensor of its type."""
    static = [t for t in program.arguments if t.array.size and not any(t.dynamic)]
    for old in (t for t in static if t.array.size <= 20_000 and program.chance(0.7)):
        made = [t for t in program.tensors if t.type == old.type]
        alike = made if made and program.chance(0.9) else [t for t in static if t.type == old.type]
        program.globals.append((old, program.pick(alike)))
        program.arguments = [t for t in program.arguments if t is not old]
        if program.chance(0.2):
            program.results.append(old)


def check(program: Program, target: str) -> None:
    """Raise if the target's results are not NumPy's, or if it changes an input."""
    for _, error in failures_of([program], target):
        raise error


def failures_of(programs: Sequence[Program], target: str) -> list[tuple[Program, Exception]]:
    """The programs are compiled as one module, which takes a third less time."""
    executable, failures = None, []
    if target != "interpreter":
        text = "".join(program.text(f"p{number}") for number, program in enumerate(programs))
        try:
            executable = flowir.compile(text, target, threads=2 if target == "cpu" else None)
        except Exception as error:
            alone = [failures_of([program], target) for program in programs if len(programs) > 1]
            return sum(alone, []) or [(program, error) for program in programs]
    for number, program in enumerate(programs):
        try:
            run_program(program, executable, f"p{number}")
        except Exception as error:
            failures.append((program, error))
    return failures


def run_program(program: Program, executable: flowir.Executable | None, name: str) -> None:
    inputs = list(map(program.outside, program.arguments))
    if executable is None:
        _compare(program, flowir.interpret(program.text(), *inputs), program.results)
    else:
        _compare(program, executable[name](*inputs), program.results)
        if program.globals:
            stored = [replace(new, name=old.name) for old, new in program.globals]
            _compare(program, executable[f"{name}_state"](), stored)
    for after, argument in zip(inputs, program.arguments, strict=True):
        assert after.tobytes() == argument.stored.tobytes(), f"{argument.name} was changed"


def _compare(program: Program, results: Any, tensors: Sequence[Tensor]) -> None:
    results = results if isinstance(results, tuple) else (results,)
    for result, expected in zip(results, tensors, strict=True):
        wanted = program.outside(expected)
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), expected.name
        result = result.view(expected.stored.dtype).astype(expected.array.dtype)
        if expected.name in program.approximate:
            error = _TOLERANCES[expected.element]
            np.testing.assert_allclose(result, expected.array, error, error, err_msg=expected.name)
        else:
            np.testing.assert_array_equal(result, expected.array, err_msg=expected.name)
