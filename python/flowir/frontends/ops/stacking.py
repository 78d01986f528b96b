"""A loop that stacks a value from each trip, when neither trips nor shapes are known beforehand."""

from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from flowir.frontends.ops.arithmetic import Scalar, check, equal, scalar
from flowir.frontends.ops.context import current
from flowir.frontends.ops.control import cond, for_loop, while_loop
from flowir.frontends.ops.dtypes import BOOL, I64, INDEX, DType
from flowir.frontends.ops.movement import insert_slice, narrow, unsqueeze
from flowir.frontends.ops.refusals import Unsupported
from flowir.frontends.ops.sizes import require_equal, simplified
from flowir.frontends.ops.tensors import Tensor, empty, full, item
from flowir.ir.values import MOST_ELEMENTS
from flowir.symbolic.polynomial import Size

Step = Callable[[Size, list[Tensor]], tuple[list[Tensor], list[Tensor], Scalar | None]]
"""From the trip's number and what is carried: what is carried next, what is stacked, and whether
to go on, which is None for always."""


@dataclass
class _Trial:
    """What building the body once, to be thrown away, has shown."""

    changing: set[tuple[int, int]]
    stacked: list[tuple[list[Size | None], DType]]
    """A size is None if only a trip tells it."""
    may_stop: bool


def _natural(value: Callable[[], ir.Value]) -> Size:
    return current().new_size(value, (0, MOST_ELEMENTS))


def _trial(step: Step, initial: list[Tensor], trips: Size | None) -> _Trial:
    builder, changing = current(), set[tuple[int, int]]()
    while True:
        newest = builder.facts.new_symbol((0, 0))
        draft = ir.Operation.create("scf.execute_region", regions=1)
        with ir.InsertionPoint(draft.regions[0].blocks.append()), builder.region():
            trip = _natural(lambda: builder.value(0))
            if trips is not None:
                builder.facts.learn_at_most(trip, trips, gap=1)
            before = [_stand_in(x, number, changing) for number, x in enumerate(initial)]
            after, stacked, goes_on = step(trip, before)
        draft.erase()
        if [x.rank for x in before] != [x.rank for x in after]:
            raise Unsupported("what the loop carries changes in number or rank")
        changed = {
            (number, axis)
            for number, (x, y) in enumerate(zip(before, after))
            for axis in range(x.rank)
            if simplified(x.shape[axis]) != simplified(y.shape[axis])
        }
        if changed <= changing:
            shapes = [([_if_older(n, newest) for n in x.shape], x.dtype) for x in stacked]
            return _Trial(changing, shapes, goes_on is not None)
        changing |= changed


def _stand_in(x: Tensor, number: int, changing: set[tuple[int, int]]) -> Tensor:
    def size(axis: int) -> Size:
        return _natural(lambda: current().value(0)) if (number, axis) in changing else x.shape[axis]

    return empty(list(map(size, range(x.rank))), x.dtype)


def _if_older(size: Size, symbol: int) -> Size | None:
    return size if isinstance(size, int) or max(size.atoms()) < symbol else None


def stacking_loop(
    step: Step, initial: list[Tensor], trips: Size | None, starts: Scalar | None = None
) -> tuple[list[Tensor], list[Tensor]]:
    """At most `trips` trips, and none unless `starts`. Gives what is carried and what is stacked.

    What is carried may change its sizes. `step` is called more than once.
    """
    trial, count = _trial(step, initial, trips), len(initial)
    is_counted = trips is not None and starts is None and not trial.may_stop
    stacks, changing = [], set(trial.changing)
    for number, (shape, dtype) in enumerate(trial.stacked, count):
        open_shape = [trips if is_counted and None not in shape else None, *shape]
        changing |= {(number, axis) for axis, size in enumerate(open_shape) if size is None}
        stacks.append(empty([0 if size is None else size for size in open_shape], dtype))

    def run(trip: Size, state: list[Tensor]) -> tuple[list[Tensor], Scalar | None]:
        carried, rows, goes_on = step(trip, state[:count])
        for number, row in enumerate(rows, count):
            stack = (
                _with_room(state[number], row, trip) if (number, 0) in changing else state[number]
            )
            for size, expected in zip(row.shape, stack.shape[1:]):
                require_equal(size, expected, "what a loop stacks changes its shape")
            carried.append(insert_slice(stack, unsqueeze(row, 0), [trip] + [0] * row.rank))
        return carried, goes_on

    def goes_on(state: list[Tensor]) -> Scalar:
        return item(state[-1]) & (True if trips is None else item(state[-2]) < trips)

    def run_and_count(state: list[Tensor]) -> list[Tensor]:
        trip = _number_in(state[-2])
        if trips is not None:
            current().facts.learn_at_most(trip, trips, gap=1)
        carried, again = run(trip, state[:-2])
        return [*carried, full([], trip + 1, I64), full([], True if again is None else again, BOOL)]

    if trips is not None and is_counted:
        results, done = for_loop(trips, lambda *at: run(*at)[0], initial + stacks, changing), trips
    else:
        counters = [full([], 0, I64), full([], True if starts is None else starts, BOOL)]
        *results, counter, _ = while_loop(
            goes_on, run_and_count, initial + stacks + counters, changing
        )
        done = _number_in(counter)
    return results[:count], [narrow(stack, 0, 0, done) for stack in results[count:]]


def _number_in(counter: Tensor) -> Size:
    number = item(counter).to(INDEX)
    return _natural(lambda: number.value)


def _with_room(stack: Tensor, row: Tensor, trip: Size) -> Tensor:
    """A full stack doubles, so that all copying takes linear time."""

    def grown() -> list[Tensor]:
        for size, old in zip(row.shape, stack.shape[1:]):
            check((scalar(trip) < 1) | equal(size, old), "what a loop stacks changes its shape")
        larger = empty([2 * trip + 4, *row.shape], row.dtype)
        return [insert_slice(larger, stack, [0] * stack.rank)]

    return cond(scalar(trip) < stack.shape[0], lambda: [stack], grown)[0]
