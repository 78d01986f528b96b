"""Run a few lines of MLIR on NumPy arrays."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

import flowir
from flowir.support.dtypes import type_name


def type_of(array: np.ndarray, dynamic: bool = False) -> str:
    sizes = "".join("?x" if dynamic else f"{size}x" for size in array.shape)
    return f"tensor<{sizes}{type_name(array.dtype)}>"


def function(body: str, arguments: dict[str, str], results: Sequence[str]) -> str:
    """`@main`, which returns `%r0`, `%r1`... In `body`, `!name` is the type of `%name`."""
    types = arguments | {f"r{number}": type for number, type in enumerate(results)}
    signature = ", ".join(f"%{name}: {type}" for name, type in arguments.items())
    returned = ", ".join(f"%r{number}" for number in range(len(results)))
    body = re.sub(r"!(\w+)", lambda match: types.get(match[1], match[0]), body)
    listed = ", ".join(results)
    return (
        f"func.func @main({signature}) -> ({listed}) {{\n{body}\nreturn {returned} : {listed}\n}}"
    )


def check(
    body: str,
    inputs: dict[str, np.ndarray],
    *expected: Any,
    dynamic: bool = False,
    tolerance: float = 0,
    prelude: str = "",
) -> str:
    """Compile and interpret `body`, and compare the results with `expected`. Returns the source."""
    arrays = [np.asarray(array) for array in expected]
    arguments = {name: type_of(array, dynamic) for name, array in inputs.items()}
    source = prelude + function(body, arguments, [type_of(array, dynamic) for array in arrays])
    _compare(flowir.compile(source, threads=2)(*inputs.values()), arrays, tolerance)
    if "memref" not in source:
        _compare(flowir.interpret(source, *inputs.values()), arrays, tolerance)
    return source


def _compare(results: Any, arrays: list[np.ndarray], tolerance: float) -> None:
    for number, (result, array) in enumerate(
        zip(results if len(arrays) > 1 else [results], arrays, strict=True)
    ):
        assert (result.dtype, result.shape) == (array.dtype, array.shape)
        if array.dtype.kind in "bi":
            np.testing.assert_array_equal(result, array, f"%r{number}")
        else:
            wide = result.astype(np.float64), array.astype(np.float64)
            np.testing.assert_allclose(*wide, tolerance, tolerance / 16, err_msg=f"%r{number}")
