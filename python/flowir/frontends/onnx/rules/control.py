"""If, Loop and Scan."""

from collections.abc import Callable, Sequence

import numpy as np

from flowir.frontends import ops
from flowir.frontends.onnx.registry import Node, Subgraph, rule
from flowir.frontends.onnx.values import Array, Items, Known, Value, as_size, as_tensor
from flowir.frontends.ops import Scalar, Size, Tensor, Unsupported, control
from flowir.frontends.ops.stacking import stacking_loop

_MOST_UNROLLED = 1024


def _truth(condition: Value) -> bool | None:
    """None if only the run time tells."""
    if isinstance(condition, Known) and condition.array.size == 1 and not condition.is_symbolic:
        return bool(condition.array.item())
    return None


@rule("If")
def if_(condition: Array, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    if (truth := _truth(condition)) is not None:
        return (then_branch if truth else else_branch)()
    lengths: list[list[int | None]] = []

    def flattened(branch: Subgraph) -> list[Tensor]:
        results = branch()
        lengths.append([len(x.items) if isinstance(x, Items) else None for x in results])
        return [as_tensor(y) for x in results for y in (x.items if isinstance(x, Items) else [x])]

    test = ops.item(as_tensor(condition))
    flat = iter(control.cond(test, lambda: flattened(then_branch), lambda: flattened(else_branch)))
    if lengths[0] != lengths[1]:
        raise Unsupported("its branches give sequences of different lengths")
    return [
        next(flat) if length is None else Items(tuple(next(flat) for _ in range(length)))
        for length in lengths[0]
    ]


@rule("Loop")
def loop(
    trips: Array | None, condition: Array | None, *initial: Value, body: Subgraph
) -> list[Value]:
    most = None if trips is None else ops.size_max(as_size(trips), 0)
    count = len(initial)
    if len(body.proto.output) <= count:
        raise Unsupported("its body has too few results")
    if not all(isinstance(x, Array) for x in initial):
        return _unrolled(most, condition, initial, body)

    def step(trip: Size, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor], Scalar | None]:
        goes_on, *results = body(Known.of(trip, np.int64), Known.of(True), *carried)
        tensors = list(map(as_tensor, results))
        # Without the input, the body's condition is not read.
        is_read = condition is not None and _truth(goes_on) is not True
        return tensors[:count], tensors[count:], ops.item(as_tensor(goes_on)) if is_read else None

    if most is None and condition is None:
        raise Unsupported("it has neither a count nor a condition, and so never ends")
    starts = None
    if condition is not None and _truth(condition) is not True:
        starts = ops.item(as_tensor(condition))
    carried, stacked = stacking_loop(step, list(map(as_tensor, initial)), most, starts)
    return [*carried, *stacked]


def _unrolled(
    trips: Size | None, condition: Value | None, initial: Sequence[Value], body: Subgraph
) -> list[Value]:
    """A loop that carries a sequence. Each trip is built apart, with that trip's length."""
    carried = list(initial)
    rows: list = []
    goes_on = True if condition is None else _truth(condition)
    while goes_on is not False and len(rows) != trips:
        if goes_on is None or len(rows) == _MOST_UNROLLED or not isinstance(trips, int | None):
            raise Unsupported(
                f"a loop that carries a sequence must have at most {_MOST_UNROLLED} static trips"
            )
        again, *results = body(Known.of(len(rows), np.int64), Known.of(True), *carried)
        goes_on = True if condition is None else _truth(again)
        carried = results[: len(carried)]
        rows.append(list(map(as_tensor, results[len(carried) :])))
    return [*carried, *(ops.stack(column, 0) for column in zip(*rows))]


def _entries(given: list[int] | None, count: int) -> list[int]:
    if given is not None and len(given) != count:
        raise Unsupported(f"it needs {count} axes or directions, and has {len(given)}")
    return given or [0] * count


def _scanned(
    body: Callable[..., Sequence[Value]],
    states: Sequence[Tensor],
    inputs: Sequence[Tensor],
    backwards: Sequence[int],
) -> tuple[list[Tensor], list[Tensor]]:
    """Run `body` on the slices along the first axis of each input."""
    length = inputs[0].shape[0]
    for x in inputs:
        ops.require_equal(x.shape[0], length, "the scanned inputs differ in length")

    def step(trip: Size, carried: list[Tensor]) -> tuple[list[Tensor], list[Tensor], None]:
        places = [length - 1 - trip if is_backward else trip for is_backward in backwards]
        slices = [ops.select(x, 0, place) for x, place in zip(inputs, places)]
        results = list(map(as_tensor, body(*carried, *slices)))
        return results[: len(states)], results[len(states) :], None

    return stacking_loop(step, list(states), length)


@rule("Scan")
def scan(
    *inputs: Value | None,
    body: Subgraph,
    num_scan_inputs: int,
    directions: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    scan_input_axes: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    node: Node,
) -> list[Tensor]:
    has_batch = node.opset < 9
    if has_batch and inputs[0] is not None:
        raise Unsupported("the sequence lengths of opset 8 are not supported")
    tensors = list(map(as_tensor, inputs[has_batch:]))
    if not 0 < num_scan_inputs <= len(tensors):
        raise Unsupported(f"num_scan_inputs={num_scan_inputs} is out of range")
    count = len(tensors) - num_scan_inputs
    backwards = _entries(directions or scan_input_directions, num_scan_inputs)

    def one(*tensors: Tensor) -> list[Tensor]:
        axes = _entries(scan_input_axes, num_scan_inputs)
        scanned = [ops.move_axis(x, axis, 0) for x, axis in zip(tensors[count:], axes)]
        states, outputs = _scanned(body, tensors[:count], scanned, backwards)
        flips = _entries(scan_output_directions, len(outputs))
        outputs = [ops.flip(x, [0] if flip else []) for x, flip in zip(outputs, flips)]
        axes = _entries(scan_output_axes, len(outputs))
        return [*states, *(ops.move_axis(x, 0, axis) for x, axis in zip(outputs, axes))]

    return _scanned(one, [], tensors, [0] * len(tensors))[1] if has_batch else one(*tensors)
