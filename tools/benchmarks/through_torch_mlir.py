"""Lower an exported program to linalg with torch-mlir, which is how IREE gets its source."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch_mlir import ir as torch_ir
from torch_mlir.extras.fx_decomp_util import get_decomposition_table
from torch_mlir.extras.fx_importer import FxImporter, FxImporterHooks, create_mlir_tensor_type

from flowir.frontends.torch_arrays import to_numpy
from flowir.frontends.torch_mlir.passes import lower_to_linalg, new_torch_context


class _WeightCopier(FxImporterHooks):
    """Imports weights by one copy. The importer's default turns each into a Python list first."""

    def __init__(self) -> None:
        self._attributes: dict[tuple[object, ...], Any] = {}
        self._alive: list[torch.Tensor] = []  # So that no address in a key is reused.

    def resolve_literal(self, importer: Any, literal: Any, info: Any = None) -> Any:
        # A single element keeps the default: a splat, which torch-mlir folds.
        if not isinstance(literal, torch.Tensor) or literal.numel() == 1:
            return None
        # Tied weights are distinct tensors over the same memory.
        key = (literal.data_ptr(), literal.dtype, literal.shape, literal.stride())
        if key not in self._attributes:
            name = f"weight_{len(self._attributes)}"
            self._alive.append(literal)
            array = to_numpy(literal).copy()
            self._attributes[key] = torch_ir.DenseResourceElementsAttr.get_from_buffer(
                array.view(f"u{min(array.itemsize, 8)}"), name, create_mlir_tensor_type(literal)
            )
        return torch_ir.Operation.create(
            "torch.vtensor.literal",
            results=[importer._cc.tensor_to_vtensor_type(literal)],
            attributes={"value": self._attributes[key]},
        ).result


def lower_program(program: ExportedProgram) -> Any:
    program = program.run_decompositions(_decompositions())
    _avoid_gaps_of_the_importer(program)
    # The importer looks for every buffer in the state, where non-persistent ones are not.
    for name in program.graph_signature.non_persistent_buffers:
        program.state_dict[name] = program.constants[name]
    importer = FxImporter(context=new_torch_context(), hooks=_WeightCopier())
    importer.import_frozen_program(program)
    lower_to_linalg(importer.module, "<PyTorch model>")
    return importer.module


def _avoid_gaps_of_the_importer(program: ExportedProgram) -> None:
    graph, aten = program.graph, torch.ops.aten
    # It takes no weight in a list, as in `cat([token, x])`, but it takes a copy of one.
    weights = {
        node
        for node in graph.find_nodes(op="placeholder")
        if node.name not in program.graph_signature.user_inputs
    }
    for node in list(graph.nodes):
        lists = [argument for argument in node.args if isinstance(argument, list | tuple)]
        for weight in [w for w in node.all_input_nodes if w in weights]:
            if any(item is weight for items in lists for item in items):
                with graph.inserting_before(node):
                    copy = graph.call_function(aten.clone.default, (weight,))
                copy.meta.update(weight.meta)
                node.replace_input_with(weight, copy)


def _decompositions() -> dict[Any, Callable[..., Any]]:
    aten = torch.ops.aten
    own = {
        aten.gelu.default: _gelu,
        aten.native_group_norm.default: _group_norm,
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
