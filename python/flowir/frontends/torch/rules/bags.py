"""`nn.EmbeddingBag`."""

from typing import Any

from flowir.frontends import ops
from flowir.frontends.ops import Tensor, bags
from flowir.frontends.torch.registry import aten, rule

_MODES: tuple[bags.Mode, ...] = "sum", "mean", "max"


@rule(aten.embedding_bag.padding_idx)
def with_padding(table: Tensor, *arguments: Any) -> list[Tensor | None]:
    """Only in this form does a negative row count from the end."""
    *others, row = arguments
    return embedding_bag(table, *others, -1 if row is None else ops.from_end(row, table.shape[0]))


@rule(aten.embedding_bag.default, aten._embedding_bag, aten._embedding_bag_forward_only)
def embedding_bag(
    table: Tensor, indices: Tensor, offsets: Tensor, *options: Any
) -> list[Tensor | None]:
    """Its other results are only for its gradient."""
    _scales_gradient, mode, _sparse, weights, has_last_offset, *padding = options
    indices, bounds = ops.reshape(indices, [indices.count]), offsets.to(ops.I64)
    if not has_last_offset:
        bounds = ops.pad(bounds, [0], [1], indices.count)
    skipped = padding[0] if padding and padding[0] != -1 else None
    result = bags.embedding_bag(table, indices, bounds, _MODES[mode], weights, skipped)
    return [result, None, None, None]
