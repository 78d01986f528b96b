"""Import exported programs and bare FX graphs."""

from collections.abc import Mapping, Sequence

import torch
from mlir import ir
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import GraphModule, Node

from flowir.errors import CompileError
from flowir.frontends import ops
from flowir.frontends.torch import state
from flowir.frontends.torch.entry import Assumptions, entry, is_argument
from flowir.frontends.torch.export import NAME, TRACING, functionalized
from flowir.frontends.torch.graph import fake_mode_of
from flowir.frontends.torch.mutation import needs_functionalizing
from flowir.frontends.torch.names import Argument, arguments_of, guards_of, result_names
from flowir.frontends.torch.values import Weights
from flowir.ir import new_context

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def import_programs(
    programs: Mapping[str, ExportedProgram],
    context: ir.Context,
    source: str = NAME,
    stateful: bool = False,
    returned_buffers: Sequence[str] = (),
) -> ir.Module:
    """A module with an entry function for each program, and one copy of their weights and state.

    The last results may be the next values of `returned_buffers`, which spares a second trace.
    """
    module, weights, refusals = ops.new_module(context), Weights(), ops.Refusals()
    buffers = state.StateBuffers(module, reserved=programs)
    with TRACING:
        pure = {
            name: _Pure(program, source, returned_buffers) for name, program in programs.items()
        }
        for each in pure.values():
            _refuse_mutation(each.program, stateful)
            for target in each.changed.values():
                buffers.declare(target, each.tensors[target])
        for name, each in pure.items():
            _add_program(module, name, each, weights, buffers, refusals)
    refusals.raise_if_any(source)
    return module


class _Pure:
    """A program that changes nothing in place, and what was known of it before that."""

    def __init__(self, given: ExportedProgram, source: str, returned: Sequence[str]) -> None:
        self.arguments, self.names = arguments_of(given), result_names(given)
        self.guards = guards_of(given)
        is_pure = not needs_functionalizing(given.graph_module)
        self.program = given if is_pure else functionalized(given, source)
        self.tensors = {**self.program.constants, **self.program.state_dict}
        specs = self.program.graph_signature.output_specs
        self.changed = {
            **{n: s.target for n, s in enumerate(specs) if s.kind == OutputKind.BUFFER_MUTATION},
            **dict(enumerate(returned, len(specs) - len(returned))),
        }
        """The buffers whose next values are outputs, by the outputs' numbers."""


def _add_program(
    module: ir.Module,
    name: str,
    pure: _Pure,
    weights: Weights,
    buffers: state.StateBuffers,
    refusals: ops.Refusals,
) -> None:
    graph, signature = pure.program.graph_module, pure.program.graph_signature
    specs = dict(zip(graph.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
    given = [node for node, spec in specs.items() if spec.kind == InputKind.USER_INPUT]
    arguments = {
        n: a for n, a in zip(given, pure.arguments, strict=True) if is_argument(n.meta.get("val"))
    }
    assumed = Assumptions(pure.program.range_constraints, pure.guards)
    with entry(module, name, graph, arguments, assumed, weights, refusals) as function:
        for node, spec in specs.items():
            if spec.kind not in _WEIGHTS:
                continue
            tensor = pure.tensors[spec.target]
            if symbol := buffers.find(spec.target, tensor):
                function.inputs[node] = state.load(symbol, tensor) if node.users else None
            else:
                function.take_weight(node, tensor, spec.target)
        outputs = function.run()
        for number, target in pure.changed.items():
            if symbol := buffers.find(target, pure.tensors[target]):
                state.store(symbol, pure.tensors[target], outputs[number])
        user = [n for n, s in enumerate(signature.output_specs) if s.kind == OutputKind.USER_OUTPUT]
        kept = {
            n: result_name
            for n, result_name in zip(user, pure.names)
            if n not in pure.changed
            and not isinstance(signature.output_specs[n].arg, ConstantArgument)
        }
        function.finish([outputs[n] for n in kept], list(kept.values()))


def _refuse_mutation(program: ExportedProgram, stateful: bool) -> None:
    for output in program.graph_signature.output_specs:
        is_buffer = output.kind == OutputKind.BUFFER_MUTATION
        if output.kind in (OutputKind.USER_OUTPUT, OutputKind.TOKEN) or (is_buffer and stateful):
            continue
        advice = " If so, from_torch(stateful=True) keeps buffers as state." * is_buffer
        raise CompileError(
            f"the model changes '{output.target}' in place, and compiled code never changes "
            f"its inputs or weights; is the model in eval() mode?{advice}"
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
