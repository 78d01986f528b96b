"""Export a PyTorch model, and drive torch-mlir from there down to linalg on tensors."""

import inspect
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.utils._pytree import tree_map_only
from torch_mlir import ir as torch_ir
from torch_mlir.extras.fx_importer import FxImporter, FxImporterHooks, create_mlir_tensor_type

from flowir.errors import CompileError
from flowir.frontends.torch_arrays import to_numpy
from flowir.frontends.torch_mlir.decompositions import decompositions
from flowir.frontends.torch_mlir.passes import FROM_FX, lower_to_linalg, new_torch_context

_NAME = "<PyTorch model>"


class _Function(torch.nn.Module):
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.forward = function


def export(model: Any, arguments: Any, dynamic_shapes: Any) -> ExportedProgram:
    if isinstance(arguments, torch.Tensor):
        arguments = (arguments,)
    if not isinstance(arguments, tuple | list):
        raise TypeError(f"example_args must be a tuple of tensors, not {type(arguments).__name__}")
    if inspect.isbuiltin(builtin := model):  # torch.export needs a signature.
        model = _Function(lambda *tensors: builtin(*tensors))
        dynamic_shapes = dynamic_shapes and (tuple(dynamic_shapes),)
    elif not isinstance(model, torch.nn.Module):
        model = _Function(model)
    # One tensor given twice would be traced as one argument.
    arguments = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), arguments)
    try:
        with torch.no_grad():
            return torch.export.export(model, tuple(arguments), dynamic_shapes=dynamic_shapes)
    except (RuntimeError, AssertionError) as error:
        raise CompileError(f"{_NAME}: torch.export failed: {error}") from error


class WeightRecorder(FxImporterHooks):
    """Imports weights by one copy, and remembers them by the name of their resource.

    The importer's default turns each weight into a Python list first.
    """

    def __init__(self) -> None:
        self.weights: dict[str, np.ndarray] = {}
        self._attributes: dict[tuple[object, ...], Any] = {}
        self._alive: list[torch.Tensor] = []  # So that no address in a key is reused.

    def resolve_literal(self, importer: Any, literal: Any, info: Any = None) -> Any:
        # A single element keeps the default: a splat, which torch-mlir folds.
        if not isinstance(literal, torch.Tensor) or literal.numel() == 1:
            return None
        # Tied weights are distinct tensors over the same memory.
        key = (literal.data_ptr(), literal.dtype, literal.shape, literal.stride())
        if key not in self._attributes:
            name = f"weight_{len(self.weights)}"
            self._alive.append(literal)
            self.weights[name] = array = to_numpy(literal).copy()
            self._attributes[key] = torch_ir.DenseResourceElementsAttr.get_from_buffer(
                array.view(f"u{min(array.itemsize, 8)}"), name, create_mlir_tensor_type(literal)
            )
        return torch_ir.Operation.create(
            "torch.vtensor.literal",
            results=[importer._cc.tensor_to_vtensor_type(literal)],
            attributes={"value": self._attributes[key]},
        ).result


def lower_program(program: ExportedProgram) -> tuple[Any, dict[str, np.ndarray]]:
    """The program as a torch-mlir module of linalg, and its weights by resource name."""
    program = program.run_decompositions(decompositions())
    _refuse_mutation(program)
    _avoid_gaps_of_the_importer(program)
    # The importer looks for every buffer in the state, where non-persistent ones are not.
    for name in program.graph_signature.non_persistent_buffers:
        program.state_dict[name] = program.constants[name]
    recorder = WeightRecorder()
    importer = FxImporter(context=new_torch_context(), hooks=recorder)
    try:
        importer.import_frozen_program(program)
    except (NotImplementedError, TypeError, KeyError, AssertionError, ValueError) as error:
        raise CompileError(f"{_NAME}: torch-mlir cannot import it: {error}") from error
    lower_to_linalg(importer.module, FROM_FX, _NAME)
    return importer.module, recorder.weights


def _avoid_gaps_of_the_importer(program: ExportedProgram) -> None:
    graph, aten = program.graph, torch.ops.aten
    # It knows only the sort that need not be stable. Ours always is.
    for node in graph.find_nodes(op="call_function", target=aten.sort.stable):
        options = {"dim": -1, "descending": False} | node.kwargs
        node.target, node.kwargs = aten.sort.default, {}
        node.args = (node.args[0], options["dim"], options["descending"])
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


def _refuse_mutation(program: ExportedProgram) -> None:
    for output in program.graph_signature.output_specs:
        if output.kind != OutputKind.USER_OUTPUT:
            raise CompileError(
                f"the model changes '{output.target}' in place, and compiled code never changes "
                "its inputs or weights; is the model in eval() mode?"
            )
