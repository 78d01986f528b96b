"""torch-mlir's modules, text and bytecode as sources, where a user has installed it."""

import sys

from flowir.frontends.mlir.other_llvms import use_own_definitions

_FLOAT_SEMANTICS = b"_ZN4llvm11APFloatBase"


def import_torch_mlir() -> None:
    """Load torch-mlir with its own constants, unless it is in use already."""
    if "torch_mlir.ir" not in sys.modules:
        import torch_mlir.ir  # noqa: F401

        use_own_definitions("libTorchMLIRAggregateCAPI.so", _FLOAT_SEMANTICS)
