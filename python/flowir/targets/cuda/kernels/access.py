"""How an expression walks through memory, which decides who loads what, and how wide."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from flowir.kernel.expr import Expr, Guarded, Load, Tensor, find
from flowir.kernel.index import ONE, ZERO, Index, Indices, Var, loop_index
from flowir.support.dtypes import byte_size
from flowir.targets.cuda.kernels.emitter import ACCESS_BYTES, DeviceEmitter

MANY_ROWS = 2048
"""With this many rows, one thread for each keeps a GPU busy."""

_UNKNOWN_SIZE = 256
_MOST_LANES = 16


@dataclass(frozen=True)
class Output:
    """`value` is to be stored in `buffer`."""

    buffer: Tensor
    value: Tensor


Placed = Sequence[tuple[Output, Indices]]


def store_outputs(emitter: DeviceEmitter, placed: Placed) -> None:
    # A result may share an operand's memory, so nothing is stored until all is read.
    values = [emitter.value(output.value.at(indices)) for output, indices in placed]
    for (output, indices), value in zip(placed, values):
        emitter.store(output.buffer, output.buffer.offset(indices), value)


def destinations(placed: Placed) -> list[Expr]:
    """The stores of `placed`, as loads of the same places."""
    return [Load(output.buffer, output.buffer.offset(indices)) for output, indices in placed]


def estimate(size: Index) -> int:
    """A size to choose tiles by. Results never depend on it being right."""
    return max(0, sum(c * _UNKNOWN_SIZE ** len(atoms) for atoms, c in size.terms.items()))


def distance(exprs: Sequence[Expr], index: Index, unread: float = math.inf) -> float:
    """How many elements a step of the variable `index` moves in the largest tensor read."""
    variable = index.variable
    loads = [load for load in find(Load, *exprs) if variable in load.variables]
    if variable is None or not loads:
        return unread
    offset = max(loads, key=lambda load: estimate(load.tensor.size)).offset
    step = offset.stride(variable)
    if step is None:
        step = offset.substitute({variable: ONE}) - offset.substitute({variable: ZERO})
    return abs(step.constant or math.inf)


def vector_width(
    extent: Index,
    contiguous: Callable[[Index], Sequence[Expr]],
    others: Callable[[Index], Sequence[Expr]] = lambda _: (),
) -> int:
    """How many neighbours along `extent` one thread should take.

    They must be neighbours in all that `contiguous` reads, and take the same side of every pad.
    """
    probe = loop_index(extent)
    loads = find(Load, *contiguous(probe), *others(probe))
    sizes = [byte_size(load.type) for load in loads if probe.variable in load.variables]
    if not sizes:
        return 1
    width = min(ACCESS_BYTES // min(sizes), _MOST_LANES * 2 // max(sizes))
    while width > 1:
        if extent % width == 0:
            lane = Var(Index.of(width))
            at = loop_index(extent // width) * width + Index.of(lane)
            needed = contiguous(at)
            margins = [i for node in find(Guarded, *needed, *others(at)) for i in node.indices]
            steps = [load.offset.stride(lane) for load in find(Load, *needed)]
            if all(step in (ZERO, ONE) for step in steps) and not any(
                lane in margin.variables for margin in margins
            ):
                break
        width //= 2
    return width
