"""The `linalg_ext` dialect: its generated op classes, and a builder function for each op.

A builder's `body` is called with the region's arguments and returns what the region yields.
"""

from collections.abc import Callable, Sequence

from mlir import ir

from flowir.dialects._linalg_ext_ops_gen import (
    ArgCompareOp,
    AttentionOp,
    ScanOp,
    ScatterOp,
    TopkOp,
    WinogradTransformOp,
    YieldOp,
)

__all__ = [
    "ArgCompareOp",
    "AttentionOp",
    "ScanOp",
    "ScatterOp",
    "TopkOp",
    "WinogradTransformOp",
    "YieldOp",
    "arg_compare",
    "attention",
    "scan",
    "scatter",
    "topk",
]

Body = Callable[[ir.Value, ir.Value], ir.Value | Sequence[ir.Value]]


def attention(
    query: ir.Value,
    key: ir.Value,
    value: ir.Value,
    scale: ir.Value,
    output: ir.Value,
    mask: ir.Value | None = None,
    zero_masked_rows: bool = False,
    softcap: float | None = None,
) -> ir.Value:
    """`softmax(scale * query @ key.T + mask) @ value`."""
    op = AttentionOp(
        output.type,
        query,
        key,
        value,
        scale,
        output,
        mask=mask,
        zero_masked_rows=zero_masked_rows,
        softcap=softcap,
    )
    return op.result


def arg_compare(
    input: ir.Value,
    value_init: ir.Value,
    index_init: ir.Value,
    dimension: int,
    body: Body,
    with_value: bool = False,
) -> list[ir.Value]:
    """The index, then the value if asked for. `body(candidate, best)` gives `(best, wins)`."""
    value_type = value_init.type if with_value else None
    op = ArgCompareOp(index_init.type, value_type, input, value_init, index_init, dimension)
    return _with_body(op, input, value_init, body)


def topk(
    input: ir.Value, values_init: ir.Value, indices_init: ir.Value, dimension: int, body: Body
) -> list[ir.Value]:
    """The first k values and their indices. `body(a, b)` says whether `a` comes before `b`."""
    op = TopkOp(values_init.type, indices_init.type, input, values_init, indices_init, dimension)
    return _with_body(op, input, input, body)


def scan(
    input: ir.Value,
    output: ir.Value,
    accumulator: ir.Value,
    dimension: int,
    body: Body,
    exclusive: bool = False,
) -> list[ir.Value]:
    """The running values and the totals. `body(running, element)` gives the next."""
    op = ScanOp(
        output.type, accumulator.type, input, output, accumulator, dimension, exclusive=exclusive
    )
    return _with_body(op, accumulator, input, body)


def scatter(
    updates: ir.Value,
    indices: ir.Value,
    original: ir.Value,
    dimension_map: Sequence[int],
    body: Body,
) -> ir.Value:
    """`original` with slices combined into it. `body(update, current)` gives the new element."""
    op = ScatterOp(original.type, updates, indices, original, list(dimension_map))
    return _with_body(op, updates, original, body)[0]


def _with_body(op: ir.OpView, first: ir.Value, second: ir.Value, body: Body) -> list[ir.Value]:
    """Fill the region of `op`, which takes one element each of `first` and `second`."""
    block = op.regions[0].blocks.append(first.type.element_type, second.type.element_type)
    with ir.InsertionPoint(block):
        yielded = body(*block.arguments)
        YieldOp([yielded] if isinstance(yielded, ir.Value) else list(yielded))
    return list(op.results)
