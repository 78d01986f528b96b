"""Import exported programs and bare FX graphs."""

from collections.abc import Mapping

import torch
from mlir import ir
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import GraphModule, Node

from flowir.errors import CompileError
from flowir.frontends import ops
from flowir.frontends.torch.entry import Assumptions, entry, is_argument
from flowir.frontends.torch.export import NAME, TRACING, functionalized
from flowir.frontends.torch.graph import fake_mode_of
from flowir.frontends.torch.mutation import needs_functionalizing
from flowir.frontends.torch.names import Argument, arguments_of, result_names
from flowir.frontends.torch.values import Weights
from flowir.ir import new_context

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def import_programs(
    programs: Mapping[str, ExportedProgram], context: ir.Context, source: str = NAME
) -> ir.Module:
    """A module with an entry function for each program, and one copy of their weights."""
    module, weights, refusals = ops.new_module(context), Weights(), ops.Refusals()
    with TRACING:
        for name, program in programs.items():
            _add_program(module, name, program, weights, refusals, source)
    refusals.raise_if_any(source)
    return module


def _add_program(
    module: ir.Module,
    name: str,
    program: ExportedProgram,
    weights: Weights,
    refusals: ops.Refusals,
    source: str,
) -> None:
    named, names, written = arguments_of(program), result_names(program), program._guards_code
    if needs_functionalizing(program.graph_module):
        program = functionalized(program, source)
    _refuse_mutation(program)
    graph, signature = program.graph_module, program.graph_signature
    specs = dict(zip(graph.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
    given = [node for node, spec in specs.items() if spec.kind == InputKind.USER_INPUT]
    arguments = {n: a for n, a in zip(given, named, strict=True) if is_argument(n.meta.get("val"))}
    assumed = Assumptions(program.range_constraints, written)
    with entry(module, name, graph, arguments, assumed, weights, refusals) as function:
        tensors = {**program.constants, **program.state_dict}
        for node, spec in specs.items():
            if spec.kind in _WEIGHTS:
                function.take_weight(node, tensors[spec.target], spec.target)
        outputs = zip(function.run(), signature.output_specs, strict=True)
        results = [(x, spec) for x, spec in outputs if spec.kind == OutputKind.USER_OUTPUT]
        kept = [
            n for n, (_, spec) in enumerate(results) if not isinstance(spec.arg, ConstantArgument)
        ]
        function.finish([results[n][0] for n in kept], [names[n] for n in kept])


def _refuse_mutation(program: ExportedProgram) -> None:
    for output in program.graph_signature.output_specs:
        if output.kind not in (OutputKind.USER_OUTPUT, OutputKind.TOKEN):
            raise CompileError(
                f"the model changes '{output.target}' in place, and compiled code never changes "
                "its inputs or weights; is the model in eval() mode?"
            )


def import_graph(graph: GraphModule, constants: Mapping[Node, torch.Tensor] = {}) -> ir.Module:
    """A functional graph of ATen operators, with fake values in its nodes, as `@main`.

    The placeholders that are not `constants` are its arguments, and the outputs other than None
    its results. Among both, numbers are tensors of rank 0. The caller checks the guards so far.
    """
    module, refusals, _ = _try_graph(graph, constants)
    refusals.raise_if_any(NAME)
    return module


def refused_nodes(graph: GraphModule) -> dict[Node, str]:
    """The nodes of a graph for `import_graph` that are not supported, each with the reason."""
    return _try_graph(graph, {})[2]


def _try_graph(
    graph: GraphModule, constants: Mapping[Node, torch.Tensor]
) -> tuple[ir.Module, ops.Refusals, dict[Node, str]]:
    module, refusals = ops.new_module(new_context()), ops.Refusals()
    arguments = {
        node: Argument(node.name, node.name)
        for node in graph.graph.find_nodes(op="placeholder")
        if node not in constants and is_argument(node.meta.get("val"))
    }
    assumed = Assumptions(first_guard=len(fake_mode_of(graph).shape_env.guards))
    with TRACING, entry(module, "main", graph, arguments, assumed, Weights(), refusals) as function:
        for node, weight in constants.items():
            function.take_weight(node, weight, node.name)
        outputs = [output for output in function.run() if output is not None]
        function.finish(outputs, [None] * len(outputs))
    return module, refusals, function.importer.refused
