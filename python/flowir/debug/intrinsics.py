"""Testing an intrinsic's implementation against its description."""

from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import func

import flowir
from flowir.errors import ScheduleError
from flowir.ir import build, clone, new_context
from flowir.schedule.analysis.accesses import Box
from flowir.schedule.analysis.expressions import expr
from flowir.schedule.analysis.structure import body_of
from flowir.schedule.intrinsics.definition import Intrinsic, LoadedIntrinsic, tile_type
from flowir.schedule.intrinsics.matching import Tile
from flowir.schedule.intrinsics.registry import find_intrinsic
from flowir.schedule.primitives.tensorize import add_implementation, view_of
from flowir.support.dtypes import numpy_dtype

_MARGIN = 3


def check_intrinsic(
    intrinsic: str | Intrinsic,
    target: str = "cpu",
    *,
    trials: int = 4,
    seed: int = 0,
    tolerance: float | None = None,
) -> None:
    """Run an intrinsic's two functions on random data, and raise `ScheduleError` if they differ.

    The description runs on the CPU and the implementation on `target`, on tiles in the middle of
    larger arrays. `tolerance` is relative to the largest result, and by default allows for
    rounding in the result's type.
    """
    if not isinstance(trials, int) or trials < 1:
        raise ValueError(f"trials must be a positive integer, not {trials!r}")
    with new_context(), ir.Location.unknown():
        loaded = LoadedIntrinsic(find_intrinsic(intrinsic))
        types = loaded.implementation.opview.type.inputs
        padded = list(map(_padded, types))
        reference = flowir.compile(_harness(loaded, padded, implementation=False), threads=1)
        candidate = flowir.compile(_harness(loaded, padded, implementation=True), target=target)
    generator = np.random.default_rng(seed)
    for _ in range(trials):
        inputs = [_random(generator, type) for type in padded]
        expected, actual = ([value.copy() for value in inputs] for _ in range(2))
        reference(*expected)
        candidate(*actual)
        for number in sorted(loaded.written):
            margins = np.subtract(padded[number].shape, types[number].shape).astype(int) // 2
            if difference := _difference(expected[number], actual[number], margins, tolerance):
                raise ScheduleError(f"intrinsic '{loaded.name}': argument {number} {difference}")


def _padded(type: ir.Type) -> ir.Type:
    """The type of an array around a tile, as far as the tile's strides leave room for one."""
    if not isinstance(type, ir.MemRefType):
        return type
    is_open = (
        type.layout.strides[:-1] == tile_type(type.shape, type.element_type).layout.strides[:-1]
    )
    shape = [size + 2 * _MARGIN * (is_open or axis == 0) for axis, size in enumerate(type.shape)]
    return ir.MemRefType.get(shape, type.element_type)


def _harness(loaded: LoadedIntrinsic, padded: list[ir.Type], implementation: bool) -> ir.Module:
    """A program that runs one of the two functions on the middle of its arguments."""
    module = ir.Module.create()
    types = loaded.implementation.opview.type.inputs
    with ir.InsertionPoint(module.body), build.function("main", padded, public=True) as main:
        tiles = [_middle(*pair) for pair in zip(main.arguments, types, strict=True)]
        if implementation:
            func.CallOp([], add_implementation(loaded, module.operation), tiles)
        else:
            parameters = body_of(loaded.description).arguments
            clone(loaded.pattern, dict(zip(parameters, tiles, strict=True)))
    return module


def _middle(array: ir.Value, type: ir.Type) -> ir.Value:
    if not isinstance(type, ir.MemRefType):
        return array
    sizes = zip(array.type.shape, type.shape, strict=True)
    offsets = tuple(expr((outer - inner) // 2) for outer, inner in sizes)
    box = Box(array, offsets, tuple(map(expr, type.shape)))
    return view_of(Tile(box, tuple(range(type.rank))), type)


def _random(generator: np.random.Generator, type: ir.Type) -> Any:
    is_array = isinstance(type, ir.MemRefType)
    shape, element = (type.shape, type.element_type) if is_array else ((), type)
    if isinstance(element, ir.FloatType):
        return np.asarray(generator.standard_normal(shape)).astype(numpy_dtype(element))
    return np.asarray(generator.integers(-8, 9, shape)).astype(numpy_dtype(element))


def _difference(
    expected: np.ndarray, actual: np.ndarray, margins: np.ndarray, tolerance: float | None
) -> str | None:
    if expected.dtype.kind in "iub":
        wrong = expected != actual
    else:
        if tolerance is None:
            tolerance = {2: 2e-2, 4: 1e-5}.get(expected.dtype.itemsize, 1e-12)
        expected, actual = expected.astype(np.float64), actual.astype(np.float64)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        wrong = ~np.isclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    if not wrong.any():
        return None
    place = tuple(np.argwhere(wrong)[0])
    return (
        f"differs at {(place - margins).tolist()}: the description gives {expected[place]}, "
        f"the implementation {actual[place]}"
    )
