"""Bring a module from torch-mlir's MLIR into ours. Only text is stable between the two."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from mlir import ir

from flowir.frontends.mlir.copying import attach_weights
from flowir.frontends.torch_mlir import tm_tensor
from flowir.frontends.torch_mlir.passes import disguise_tm_tensor_ops, parse_and_lower, torch_ops
from flowir.ir.recovery import parse_module

_NAME = "<torch-mlir module>"


def adopt_copy(module: Any, context: ir.Context) -> ir.Module:
    """A user's torch-mlir module, which must stay as it is."""
    text = module.operation.get_asm(binary=True, enable_debug_info=True)
    if any(op.name.startswith(("tm_tensor.", "torch.")) for op in torch_ops(module)):
        return adopt(parse_and_lower(text, _NAME), context)
    return parse_module(_NAME, context, text)


def adopt(
    module: Any,
    context: ir.Context,
    weights: Mapping[str, np.ndarray] | None = None,
) -> ir.Module:
    """Move a module of linalg and tm_tensor ops into `context`, which uses the module up.

    `weights` holds the data of all its resources by name, and spares printing them as hex.
    """
    disguise_tm_tensor_ops(module)
    text = module.operation.get_asm(
        binary=True,
        enable_debug_info=True,
        assume_verified=True,
        large_resource_limit=None if weights is None else 0,
    )
    adopted = tm_tensor.parse_and_convert(lambda: parse_module(_NAME, context, text), context)
    attach_weights(adopted, weights or {})
    return adopted
