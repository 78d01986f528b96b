"""A run of a graph's nodes as a graph of its own, whose arguments and results are contiguous."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from mlir import ir
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from flowir.dynamo.nodes import attributes_of, example, is_light, nodes_within, storage_order
from flowir.errors import CompileError
from flowir.frontends.torch.program import import_graph, refused_nodes
from flowir.frontends.torch.registry import aten
from flowir.frontends.torch.symbols import SYMBOLIC, expression_of


def with_light_sources(nodes: Sequence[Node], refused: Collection[Node]) -> set[Node]:
    """`nodes`, and the light nodes that they need, but for those that are `refused`."""
    found, pending = set(nodes), list(nodes)
    while pending:
        for source in pending.pop().all_input_nodes:
            if source not in found and source not in refused and is_light(source):
                found.add(source)
                pending.append(source)
    return found


def sources_of(nodes: Sequence[Node], refused: Collection[Node]) -> set[Node]:
    """What must have been computed before `nodes` can be."""
    members = with_light_sources(nodes, refused)
    return {source for node in members for source in node.all_input_nodes} - members


class Segment:
    """`inputs` and `outputs` are nodes of the whole graph."""

    def __init__(
        self, whole: GraphModule, run: list[Node], outputs: list[Node], refused: Collection[Node]
    ) -> None:
        self._whole, self.outputs = whole, outputs
        self.members = with_light_sources(run, refused)
        needed = sorted(sources_of(run, refused))
        tensors = [node for node in needed if not isinstance(example(node), (*SYMBOLIC, int))]
        self._dimensions = {
            expression_of(size): (node, axis)
            for node in reversed(tensors)
            for axis, size in enumerate(getattr(example(node), "shape", ()))
        }
        # A size such as `s0 * s1` does not tell the importer its symbols.
        symbols = {symbol for size in self._dimensions for symbol in free_symbols(size)}
        sizes = [
            node
            for node in whole.graph.find_nodes(op="placeholder")
            if isinstance(example(node), torch.SymInt) and expression_of(example(node)) in symbols
        ]
        numbers = sorted({*needed, *sizes} - {*tensors})
        self._derived = [node for node in numbers if self._is_known(example(node))]
        self.inputs = tensors + [node for node in numbers if node not in self._derived]
        self._copies: dict[Node, Any] = {}
        self.source: ir.Module | None = None
        """With every input as an argument, after `import_or_refuse`."""

    def _is_known(self, number: Any) -> bool:
        expression = expression_of(number)
        return isinstance(expression, int) or expression in self._dimensions

    @cached_property
    def module(self) -> GraphModule:
        graph, copies = Graph(), self._copies

        def add(target: Any, fake: Any, *arguments: Any) -> Node:
            node = graph.call_function(target, arguments)
            node.meta["val"] = fake
            return node

        for node in self.inputs:
            fake, order = example(node), storage_order(example(node))
            copies[node] = graph.placeholder(node.name)
            copies[node].meta["val"] = fake.permute(order) if order else fake
        for node in self.inputs:
            if order := storage_order(example(node)):
                back = np.argsort(order).tolist()
                copies[node] = add(aten.permute.default, example(node), copies[node], back)
        for node in self._derived:
            copies[node] = size = expression_of(example(node))
            if not isinstance(size, int):
                tensor, axis = self._dimensions[size]
                copies[node] = add(aten.sym_size.int, example(node), copies[tensor], axis)
        for node in sorted(self.members):
            copies[node] = graph.node_copy(node, copies.__getitem__)
        results = []
        for node in self.outputs:
            result = copies[node]
            if order := storage_order(example(node)):
                result = add(aten.permute.default, example(node).permute(order), result, order)
            results.append(result)
        graph.output(results)
        return GraphModule(attributes_of(self._whole), graph)

    def import_or_refuse(self) -> dict[Node, str]:
        """Set `source`, or give the nodes that the importer refuses, with its reasons.

        This must happen while Dynamo traces: a decomposition may add guards on sizes.
        """
        try:
            self.source = import_graph(self.module)
        except CompileError as error:
            reasons = refused_nodes(self.module)
            refused = {
                node: reasons[inner]
                for node in sorted(self.members)
                for inner in nodes_within(self._copies[node])
                if inner in reasons
            }
            # What is refused of the whole, such as a guard, leaves all of it to PyTorch.
            return refused or {node: str(error) for node in self.members if not is_light(node)}
        return {}
