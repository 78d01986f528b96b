"""Build the nodes of an FX graph in order, each by a rule or from its decomposition."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.node import map_aggregate, map_arg
from torch.utils import _pytree as pytree

import flowir.frontends.torch.rules  # noqa: F401  (It registers them.)
from flowir.frontends import ops
from flowir.frontends.torch import numbers
from flowir.frontends.torch.custom import call_custom_op, is_custom
from flowir.frontends.torch.expansions import Expansions, decompositions_of, is_traced
from flowir.frontends.torch.export import WRAPPED
from flowir.frontends.torch.mutation import functional_form, is_mutable
from flowir.frontends.torch.registry import (
    Call,
    active_call,
    aten,
    complex_rule,
    dtype_from_torch,
    rule,
)
from flowir.frontends.torch.symbols import Symbols
from flowir.frontends.torch.values import Weights, conformed, is_complex, stand_in

_ABOUT_STORAGE = {"layout", "device", "pin_memory", "memory_format", "non_blocking"}
_ABOUT_STORAGE |= {"requires_grad", "implicit", "sparse_grad", "copy"}
_DEEPEST_DECOMPOSITION = 24
_FRAME = re.compile(r'File "(.+)", line (\d+)')


@dataclass(frozen=True)
class Subgraph:
    """A branch or a loop's body, as the rule of a higher-order operator gets it."""

    importer: "Importer"
    module: GraphModule

    def __call__(self, *inputs: Any) -> Any:
        return self.importer.run(self.module, inputs)


class _PartRefused(ops.Unsupported):
    """Its message already names the innermost op."""


class Importer:
    """Builds graphs into the function that is open in `ops`."""

    def __init__(self, module: GraphModule, weights: Weights, refusals: ops.Refusals) -> None:
        self.weights, self.refusals, self.symbols = weights, refusals, Symbols()
        self.fake_mode = fake_mode_of(module)
        self.refused: dict[Node, str] = {}
        self._expansions = Expansions(self.fake_mode)
        self._depth = 0

    def run(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        """The graph's output. What is refused is noted, and has a stand-in."""
        nodes = list(module.graph.nodes)
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        with self.symbols.scope():
            for node, value in values.items():
                values[node] = conformed(value, node.meta.get("val"), self.symbols)
            for node in _needed(nodes):
                build = self._part if self._depth else self._located
                values[node] = build(node, module, values)
        return map_arg(nodes[-1].args[0], values.__getitem__)

    def _located(self, node: Node, module: GraphModule, values: dict[Node, Any]) -> Any:
        layer, (file, line) = _layer(node), _source_line(node.meta.get("stack_trace") or "")
        try:
            with ops.location(layer, file, line):
                return self._node(node, module, values)
        except ops.Unsupported as refusal:
            place = layer or (file and f"{file}:{line}")
            self.refusals.add(name_of(node.target), place, str(refusal))
            self.refused[node] = str(refusal)
            return stand_in(node.meta.get("val"))

    def _part(self, node: Node, module: GraphModule, values: dict[Node, Any]) -> Any:
        """A node of a decomposition, which has its call's place and is refused as a whole."""
        try:
            return self._node(node, module, values)
        except _PartRefused:
            raise
        except ops.Unsupported as refusal:
            raise _PartRefused(f"it needs {name_of(node.target)}: {refusal}") from None

    def _node(self, node: Node, module: GraphModule, values: dict[Node, Any]) -> Any:
        if node.op == "get_attr":
            found = reduce(getattr, node.target.split("."), module)
            if isinstance(found, GraphModule):
                return Subgraph(self, found)
            return self.weights.constant(found) if isinstance(found, torch.Tensor) else found
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        if node.target is operator.getitem:
            if (item := args[0][args[1]]) is None and node.meta.get("val") is not None:
                raise ops.Unsupported(f"result {args[1]} of {node.args[0].target} is not built")
            return item
        if node.op != "call_function":
            raise ops.Unsupported("the graph must hold only calls of ATen operators")
        if node.target in numbers.OPERATIONS:
            result = numbers.OPERATIONS[node.target](*args, **kwargs)
        else:
            result = self._call(node, args, kwargs, values)
        return conformed(result, node.meta.get("val"), self.symbols)

    def _call(self, node: Node, args: Any, kwargs: Any, values: dict[Node, Any]) -> Any:
        target, expected = node.target, node.meta.get("val")
        if is_mutable(target) and (target := functional_form(target)) is None:
            raise ops.Unsupported("it changes a tensor in place")
        fakes, fake_kwargs = map_arg((node.args, node.kwargs), lambda n: n.meta.get("val"))
        has_complex = is_complex([fakes, list(fake_kwargs.values()), expected])
        if (found := (complex_rule if has_complex else rule).find(target)) is not None:
            positional, keywords = _by_schema(target, args, kwargs)
            call = Call(
                target, _by_schema(target, fakes, fake_kwargs)[0], expected, self.symbols.value
            )
            token = active_call.set(call)
            try:
                result = found(*map_aggregate(positional, _own), **map_aggregate(keywords, _own))
            finally:
                active_call.reset(token)
            if result is not NotImplemented:
                return result
        if is_custom(target) and not decompositions_of(target):
            return call_custom_op(target, args, kwargs, expected, self.symbols)
        graph = self._expansions.graph(target, fakes, fake_kwargs)
        sources = pytree.tree_leaves((node.args, dict(node.kwargs)))
        return self._expanded(graph, [values[source] for source in sources if _is_input(source)])

    def _expanded(self, graph: GraphModule, inputs: Sequence[Any]) -> Any:
        if self._depth == _DEEPEST_DECOMPOSITION:
            raise ops.Unsupported("FlowIR has no rule for it")
        self._depth += 1
        try:
            return self.run(graph, inputs)
        finally:
            self._depth -= 1


def _is_input(source: Any) -> bool:
    return isinstance(source, Node) and is_traced(source.meta.get("val"))


def name_of(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removesuffix(".default")
    return getattr(target, "__name__", str(target))


def fake_mode_of(module: GraphModule) -> FakeTensorMode:
    """The mode that the graph's example values are from."""
    for node in module.graph.nodes:
        for leaf in pytree.tree_leaves(node.meta.get("val")):
            if (mode := getattr(leaf, "fake_mode", None)) and mode.shape_env is not None:
                return mode
    return FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)


def _needed(nodes: Sequence[Node]) -> list[Node]:
    """The nodes that the output depends on, and the checks."""
    needed = {nodes[-1]}
    for node in reversed(nodes):
        has_effect = node.op == "call_function" and _is_check(node)
        if has_effect or not needed.isdisjoint(node.users):
            needed.add(node)
    return [node for node in nodes[:-1] if node in needed and node.op != "placeholder"]


def _is_check(node: Node) -> bool:
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return True  # It may hold one.
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    if not is_operator or node.target is aten._assert_tensor_metadata.default:
        return False
    return not node.target._schema.returns and not any(map(_is_about_storage, node.all_input_nodes))


def _is_about_storage(node: Node) -> bool:
    """Whether a number follows from strides or offsets, which our tensors do not have."""
    if node.target in (aten.sym_storage_offset.default, aten.sym_stride.int):
        return True
    return node.target in numbers.OPERATIONS and any(map(_is_about_storage, node.all_input_nodes))


def _by_schema(target: Any, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if not isinstance(target, torch._ops.OpOverload):
        return args, kwargs
    rest = _positional_defaults(target)[len(args) :]
    positional = (*args, *(kwargs.get(name, default) for name, default in rest))
    taken = _ABOUT_STORAGE.union(name for name, _ in rest)
    return positional, {name: value for name, value in kwargs.items() if name not in taken}


@cache
def _positional_defaults(target: Any) -> list[tuple[str, Any]]:
    return [(a.name, a.default_value) for a in target._schema.arguments if not a.kwarg_only]


def _own(argument: Any) -> Any:
    return dtype_from_torch(argument) if isinstance(argument, torch.dtype) else argument


def _layer(node: Node) -> str | None:
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return paths[-1].removeprefix(WRAPPED).removeprefix(".") or None if paths else None


@lru_cache(maxsize=1024)
def _source_line(stack_trace: str) -> tuple[str | None, int]:
    """The innermost frame in the model's own code, or else in PyTorch's."""
    frames = [(file, int(line)) for file, line in _FRAME.findall(stack_trace)]
    frames = [frame for frame in frames if not frame[0].startswith("torch/")]  # They are made up.
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0])]
    return (own or frames or [(None, 0)])[-1]
