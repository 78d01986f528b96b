"""Bring a module from torch-mlir's MLIR into ours. Only text is stable between the two."""

from typing import Any

from mlir import ir

from flowir.frontends.torch_mlir import tm_tensor
from flowir.frontends.torch_mlir.passes import disguise_tm_tensor_ops, parse_and_lower, torch_ops
from flowir.ir.recovery import parse_module

_NAME = "<torch-mlir module>"


def adopt_copy(module: Any, context: ir.Context) -> ir.Module:
    """A user's torch-mlir module, which must stay as it is."""
    text = module.operation.get_asm(binary=True, enable_debug_info=True)
    if any(op.name.startswith(("tm_tensor.", "torch.")) for op in torch_ops(module)):
        lowered = parse_and_lower(text, _NAME)
        disguise_tm_tensor_ops(lowered)
        text = lowered.operation.get_asm(binary=True, enable_debug_info=True, assume_verified=True)
    return tm_tensor.parse_and_convert(lambda: parse_module(_NAME, context, text), context)
