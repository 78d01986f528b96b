"""The back end for `torch.compile(model, backend="flowir")`.

AOTAutograd turns each of Dynamo's graphs into a forward and a backward graph of ATen operators that
change nothing in place. It writes changed inputs back, and connects the results to autograd.
"""

import operator
import warnings
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import Graph, GraphModule, Node

from flowir.dynamo.executables import CompiledSegment
from flowir.dynamo.nodes import attributes_of, is_light, shorten_layer_names
from flowir.dynamo.partition import partition
from flowir.dynamo.segments import Segment
from flowir.errors import CompileError
from flowir.frontends.torch.graph import name_of

_warned: set[str] = set()


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` go to `flowir.compile`, but for `freeze`, which makes parameters constants."""
    options = {"cache": not torch.compiler.config.force_disable_caches, **(options or {})}
    freeze = options.pop("freeze", False)
    for example in example_inputs:
        if isinstance(example, torch.Tensor) and example.device.type != "cpu":
            return partial(_refuse_device, example.device)

    def forward(module: GraphModule, _: Sequence[Any]) -> _CompiledGraph:
        return _CompiledGraph(module, _weights(module) if freeze else (), options)

    def backward(module: GraphModule, _: Sequence[Any]) -> _CompiledGraph:
        return _CompiledGraph(module, (), _without_bounds(options))

    compile = aot_autograd(
        fw_compiler=forward, bw_compiler=backward, partition_fn=min_cut_rematerialization_partition
    )
    return compile(graph, example_inputs)


backend.reset = _warned.clear  # type: ignore[attr-defined]  # `torch.compiler.reset` calls this.


def _refuse_device(device: torch.device, *_: Any) -> None:
    raise CompileError(f"the back end 'flowir' takes tensors on the CPU, not on {device}")


def _without_bounds(options: dict[str, Any]) -> dict[str, Any]:
    """Bounds go by position, so they only fit the function that takes the model's arguments."""
    return {name: value for name, value in options.items() if name != "bounds"}


def _weights(module: GraphModule) -> set[Node]:
    """The parameters and buffers among a forward graph's inputs, but for those that it changes."""
    facts = TracingContext.get().fw_metadata
    assert facts is not None
    changed = {number + len(facts.tokens) for number in facts.mutated_inp_runtime_indices}
    inputs = module.graph.find_nodes(op="placeholder")
    return {inputs[number] for number in set(facts.static_input_indices) - changed}


class _CompiledGraph:
    """A graph in which each segment is one call of FlowIR, and PyTorch runs the rest."""

    def __init__(self, module: GraphModule, frozen: Collection[Node], options: dict[str, Any]):
        self._boxed_call = True  # AOTAutograd then passes the inputs as one list.
        shorten_layer_names(module)
        steps, refused = partition(module)
        self._lacking = {name_of(node.target): why for node, why in refused.items() if why}
        graph, parts = Graph(), attributes_of(module)
        values = {node: graph.node_copy(node) for node in module.graph.find_nodes(op="placeholder")}

        def value(node: Node) -> Node:
            if node not in values:
                assert is_light(node)
                values[node] = graph.node_copy(node, value)
            return values[node]

        for number, step in enumerate(steps):
            if not isinstance(step, Segment):
                values[step] = graph.node_copy(step, value)
                continue
            parts[f"segment_{number}"] = CompiledSegment(step, frozen, options)
            options = _without_bounds(options)
            results = graph.call_module(f"segment_{number}", tuple(map(value, step.inputs)))
            for position, node in enumerate(step.outputs):
                values[node] = graph.call_function(operator.getitem, (results, position))
        self._run = GraphModule(parts, graph).forward

    def __call__(self, inputs: list[Any]) -> Any:
        while self._lacking:
            name, why = self._lacking.popitem()
            if name not in _warned:
                _warned.add(name)
                warnings.warn(f"FlowIR leaves {name} to PyTorch: {why}", stacklevel=1)
        return self._run(*inputs)
