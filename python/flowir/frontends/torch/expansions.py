"""Trace the decomposition of one call into a small graph.

`run_decompositions` would trace the whole model again. This traces only the calls that have no
rule, and each kind of call only once, however many layers repeat it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from flowir.frontends import ops
from flowir.frontends.torch.mutation import needs_functionalizing
from flowir.frontends.torch.registry import decomposition
from flowir.frontends.torch.symbols import SYMBOLIC, expression_of


def is_traced(leaf: Any) -> bool:
    """Whether an argument becomes an input of the small graph, and not a part of it."""
    return isinstance(leaf, (torch.Tensor, *SYMBOLIC))


def decompositions_of(operator: Any) -> list[Callable[..., Any]]:
    """The ways to break an operator up, best first. Each may decline a call."""
    if not isinstance(operator, torch._ops.OpOverload):
        return []
    composite = operator.decompose if operator._can_decompose() else None
    ways = [decomposition.find(operator), composite, decomposition_table.get(operator)]
    return [way for way in ways if way is not None]


class _Declined(Exception):
    pass


class Expansions:
    def __init__(self, fake_mode: Any) -> None:
        self._fake_mode = fake_mode
        self._graphs: dict[object, torch.fx.GraphModule] = {}

    def graph(self, operator: Any, args: Any, kwargs: Any) -> torch.fx.GraphModule:
        """Its inputs are the leaves of the fake arguments that `is_traced`."""
        leaves, structure = pytree.tree_flatten((args, dict(kwargs)))
        key = (operator, structure, *map(_signature, leaves))
        if key not in self._graphs:
            self._graphs[key] = self._first_that_applies(operator, leaves, structure)
        return self._graphs[key]

    def _first_that_applies(self, operator: Any, leaves: list[Any], structure: Any) -> Any:
        reason = "FlowIR has no rule for it"
        for way in decompositions_of(operator):
            try:
                graph = self._trace(way, leaves, structure)
            except _Declined:
                continue
            except Exception as error:  # A decomposition may raise anything.
                cause = str(error).strip().partition("\n")[0] or type(error).__name__
                reason = f"FlowIR has no rule for it, and PyTorch cannot decompose it: {cause}"
                continue
            if not graph.graph.find_nodes(op="call_function", target=operator) or _is_narrower(
                graph, operator, leaves
            ):
                return graph
        raise ops.Unsupported(reason)

    def _trace(self, way: Callable[..., Any], leaves: list[Any], structure: Any) -> Any:
        def call(*inputs: Any) -> Any:
            given = iter(inputs)
            filled = [next(given) if is_traced(leaf) else leaf for leaf in leaves]
            args, kwargs = pytree.tree_unflatten(filled, structure)
            args = [list(x) if isinstance(x, list) else x for x in args]  # FX's are immutable.
            if (result := way(*args, **kwargs)) is NotImplemented:
                raise _Declined
            return tuple(result) if isinstance(result, tuple | list) else result

        with self._fake_mode, enable_python_dispatcher(), torch.no_grad(), self._recording_guards():
            inputs = [_contiguous(leaf) for leaf in leaves if is_traced(leaf)]
            graph = make_fx(call)(*inputs)
            if needs_functionalizing(graph):
                graph = make_fx(torch.func.functionalize(graph))(*inputs)
        return graph

    @contextmanager
    def _recording_guards(self) -> Iterator[None]:
        """A decomposition may branch on a size. After an export, that would go unrecorded."""
        shapes = self._fake_mode.shape_env
        was_frozen, shapes.frozen = shapes.frozen, False
        try:
            with shapes.ignore_fresh_unbacked_symbols():
                yield
        finally:
            shapes.frozen = was_frozen


def _is_narrower(graph: torch.fx.GraphModule, operator: Any, leaves: list[Any]) -> bool:
    """Whether a decomposition that calls its own operator does so on other tensors."""
    given = [_signature(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]
    for node in graph.graph.find_nodes(op="call_function", target=operator):
        values = [source.meta.get("val") for source in node.all_input_nodes]
        if [_signature(value) for value in values if isinstance(value, torch.Tensor)] == given:
            return False
    return True


def _contiguous(leaf: Any) -> Any:
    """Our tensors have no strides, so a decomposition must not go by the example's."""
    return torch.empty(leaf.shape, dtype=leaf.dtype) if isinstance(leaf, torch.Tensor) else leaf


def _signature(leaf: Any) -> object:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype, tuple(map(expression_of, leaf.shape))
    # As text, 1, 1.0 and True differ, and so do 0.0 and -0.0.
    return type(leaf), repr(expression_of(leaf))
