"""Higher-order operators. Their graphs come as functions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from flowir.frontends import ops
from flowir.frontends.ops import Size, Tensor
from flowir.frontends.torch.numbers import settled
from flowir.frontends.torch.registry import (
    active_call,
    complex_rule,
    higher_order,
    result_dtype,
    result_shape,
    rule,
)

Graph = Callable[..., Any]


def _as_tensor(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else ops.full([], x, ops.common_dtype(x))


def _like(tensors: Sequence[Tensor], fakes: Sequence[Any]) -> list[Any]:
    """Numbers are carried as tensors. This makes them numbers again."""
    return [x if torch.is_tensor(fake) else settled(ops.item(x)) for x, fake in zip(tensors, fakes)]


def _truth(x: Any) -> ops.Scalar:
    x = x[0] if isinstance(x, tuple | list) else x
    return ops.scalar(ops.item(x) if isinstance(x, Tensor) else x, ops.BOOL)


@rule(higher_order.cond)
def cond(predicate: Any, then: Graph, otherwise: Graph, operands: Sequence[Any]) -> list[Any]:
    def branch(graph: Graph) -> Callable[[], list[Tensor]]:
        return lambda: [_as_tensor(result) for result in graph(*operands)]

    results = ops.cond(_truth(predicate), branch(then), branch(otherwise))
    return _like(results, active_call.get().result)


@rule(higher_order.while_loop)
def while_loop(goes_on: Graph, body: Graph, initial: Sequence[Any], extra: Sequence[Any]) -> Any:
    fakes = active_call.get().result
    results = ops.while_loop(
        lambda carried: _truth(goes_on(*_like(carried, fakes), *extra)),
        lambda carried: list(map(_as_tensor, body(*_like(carried, fakes), *extra))),
        list(map(_as_tensor, initial)),
    )
    return _like(results, fakes)


@rule(higher_order.scan)
def scan(step: Graph, initial: Sequence[Tensor], xs: Sequence[Tensor], extra: Sequence[Any]) -> Any:
    first = len(initial)

    def trip(number: Size, carried: list[Tensor]) -> list[Tensor]:
        results = step(*carried[:first], *(ops.select(x, 0, number) for x in xs), *extra)
        rows = zip(carried[first:], results[first:], strict=True)
        return [*results[:first], *(_with_row(stack, number, row) for stack, row in rows)]

    stacked = range(first, len(active_call.get().result))
    stacks = [ops.empty(result_shape(number), result_dtype(number)) for number in stacked]
    return ops.for_loop(xs[0].shape[0], trip, [*initial, *stacks])


def _with_row(stack: Tensor, number: Size, row: Tensor) -> Tensor:
    return ops.insert_slice(stack, ops.unsqueeze(row, 0), [number, *[0] * row.rank])


@rule(higher_order.map_impl)
def map_rows(body: Graph, xs: Sequence[Tensor], extra: Sequence[Any]) -> Any:
    return scan(body, [], xs, extra)


@rule(higher_order.associative_scan)
def associative_scan(combine: Graph, xs: Sequence[Tensor], extra: Sequence[Any]) -> Any:
    def trip(number: Size, stacks: list[Tensor]) -> list[Tensor]:
        before = [ops.select(stack, 0, number) for stack in stacks]
        rows = combine(*before, *(ops.select(x, 0, number + 1) for x in xs), *extra)
        return [_with_row(stack, number + 1, row) for stack, row in zip(stacks, rows)]

    return ops.for_loop(ops.size_max(xs[0].shape[0] - 1, 0), trip, xs)


@rule(higher_order.wrap_with_set_grad_enabled)
@complex_rule(higher_order.wrap_with_set_grad_enabled)
def with_grad_mode(is_enabled: bool, body: Graph, *operands: Any) -> Any:
    return body(*operands)


@rule(higher_order.wrap_with_autocast)
@complex_rule(higher_order.wrap_with_autocast)
def with_autocast(
    device: str, dtype: Any, is_enabled: bool, cache: Any, body: Graph, *operands: Any
) -> Any:
    if is_enabled:
        raise ops.Unsupported("its casts are not in the graph")
    return body(*operands)


@rule(higher_order.invoke_subgraph)
def invoke_subgraph(body: Graph, identifier: str, *operands: Any) -> Any:
    return body(*operands)
