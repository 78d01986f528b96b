"""Ways into the compiler: MLIR in any form, PyTorch models and ONNX files."""

from flowir.frontends.mlir.other_llvms import protect_our_llvm
from flowir.frontends.sources import load_module
from flowir.frontends.torch.model import from_causal_lm, from_torch

__all__ = ["from_causal_lm", "from_torch", "load_module"]

protect_our_llvm()
