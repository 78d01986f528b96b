"""How PyTorch's ops are broken up for torch-mlir, with our own rules where its ones fall short."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch_mlir.extras.fx_decomp_util import get_decomposition_table


def decompositions() -> dict[Any, Callable[..., Any]]:
    aten = torch.ops.aten
    own = {
        aten.gelu.default: _gelu,
        aten.native_group_norm.default: _group_norm,
        # torch-mlir's asserts that no element is zero.
        aten.reciprocal.default: lambda x: torch.ones_like(x) / x,
    }
    return get_decomposition_table() | own


def _widened(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _gelu(x: Any, approximate: str = "none") -> Any:
    """torch-mlir's tanh form has 0.79772 for the root of 2 / pi, which is 0.79788."""
    if approximate != "tanh":
        return NotImplemented
    wide = _widened(x)
    inner = (wide + wide * wide * wide * 0.044715) * math.sqrt(2 / math.pi)
    return (wide * 0.5 * (inner.tanh() + 1)).to(x.dtype)


def _group_norm(
    x: Any, weight: Any, bias: Any, batch: int, channels: int, _: int, groups: int, epsilon: float
) -> tuple[Any, Any, Any]:
    """PyTorch's own decomposition uses `as_strided`, which torch-mlir needs static sizes for."""
    rows = _widened(x).reshape(batch, groups, -1)
    variance, mean = torch.var_mean(rows, 2, correction=0, keepdim=True)
    scale = torch.rsqrt(variance + epsilon)
    y, by_channel = ((rows - mean) * scale).reshape(x.shape), (channels, *[1] * (x.ndim - 2))
    y = y if weight is None else y * weight.reshape(by_channel)
    y = y if bias is None else y + bias.reshape(by_channel)
    return y.to(x.dtype), mean.squeeze(2).to(x.dtype), scale.squeeze(2).to(x.dtype)
