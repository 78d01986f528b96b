"""PyTorch models as sources. PyTorch itself is imported only when one is given."""

from typing import Any

from mlir import ir

from flowir.frontends.torch_mlir.two_llvms import import_torch_mlir
from flowir.ir import new_context
from flowir.support.extras import require


def from_torch(model: Any, example_args: Any, dynamic_shapes: Any = None) -> ir.Module:
    """Export a model for inference, as a source for `flowir.compile` with a copy of its weights.

    `model` is a `torch.nn.Module` or a function of tensors. `example_args` and `dynamic_shapes`
    are as in `torch.export.export`. The tensors among the arguments become the arguments of
    `@main`, and the tensors among the results its results, flattened in order.
    """
    require("torch", "flowir.from_torch", "torch", "torch_mlir")
    import_torch_mlir()
    from flowir.frontends.torch_mlir.export import export, lower_program
    from flowir.frontends.torch_mlir.ranges import assert_ranges
    from flowir.frontends.torch_mlir.transfer import adopt

    if not callable(model):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    program = export(model, example_args, dynamic_shapes)
    lowered, weights = lower_program(program)
    module = adopt(lowered, new_context(), weights)
    assert_ranges(module, program)
    return module
