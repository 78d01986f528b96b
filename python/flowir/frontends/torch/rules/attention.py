"""Scaled dot-product attention, and its gradients."""

from flowir.frontends import ops
from flowir.frontends.ops import Tensor, random
from flowir.frontends.ops.attention import (
    Scale,
    attention,
    attention_gradients,
    attention_stages,
    band_mask,
    shared_heads,
)
from flowir.frontends.ops.normalization import log_sum_exp
from flowir.frontends.torch.registry import aten, rule


def _masks(query: Tensor, key: Tensor, mask: Tensor | None, is_causal: bool) -> list[Tensor]:
    causal = [band_mask(query.shape[-2], key.shape[-2], None, 0)] if is_causal else []
    return causal if mask is None else [mask, *causal]


@rule(aten.scaled_dot_product_attention)
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: Scale = None,
    enable_gqa: bool = False,
) -> Tensor:
    masks = _masks(query, key, mask, is_causal)
    if dropout == 0:
        return attention(query, key, value, masks, scale)
    weights, _ = random.dropout(attention_stages(query, key, masks, scale)[-1], dropout)
    return ops.matmul(weights, shared_heads(value, query))


@rule(aten._scaled_dot_product_flash_attention_for_cpu)
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: Scale = None,
) -> tuple[Tensor, Tensor]:
    if dropout != 0:
        raise ops.Unsupported("this form of attention has no dropout")
    masks = _masks(query, key, attn_mask, is_causal)
    totals = log_sum_exp(attention_stages(query, key, masks, scale)[2], [-1])
    # As in PyTorch, a row with no key has 0, which keeps NaN out of its gradients.
    totals = ops.elementwise(lambda x: ops.where(ops.is_inf(x) & (x < 0), 0, x), totals)
    return attention(query, key, value, masks, scale), ops.squeeze(totals, [-1])


@rule(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def flash_attention_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    _totals: Tensor,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: Scale = None,
) -> list[Tensor]:
    if dropout != 0:
        raise ops.Unsupported("this form of attention has no dropout")
    masks = _masks(query, key, attn_mask, is_causal)
    return attention_gradients(gradient, output, query, key, value, masks, scale)
