"""A graph as an entry function: its arguments, its guards and its results."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from mlir import ir
from torch.fx import GraphModule, Node

from flowir.errors import CompileError
from flowir.frontends import ops
from flowir.frontends.torch import guards
from flowir.frontends.torch.export import NAME
from flowir.frontends.torch.graph import Importer, fake_mode_of
from flowir.frontends.torch.names import Argument, dimension_names
from flowir.frontends.torch.numbers import settled
from flowir.frontends.torch.registry import dtype_from_torch
from flowir.frontends.torch.symbols import expression_of
from flowir.frontends.torch.values import Weights, stand_in

_NUMBER_TYPES = {torch.SymInt: ops.I64, torch.SymFloat: ops.F64, torch.SymBool: ops.BOOL}
_NO_COMPLEX = "complex values cannot enter or leave a model: use torch.view_as_real"


@dataclass
class Assumptions:
    """What a graph is only right for, beyond what its nodes check."""

    ranges: Mapping[Any, Any] = field(default_factory=dict)
    written: Sequence[str] = ()
    first_guard: int = 0
    """The guards of its `ShapeEnv` before this one are checked in another way."""


def is_argument(fake: Any) -> bool:
    """Tensors are arguments, and so are symbolic numbers, as tensors of rank 0."""
    return isinstance(fake, torch.Tensor) or type(fake) in _NUMBER_TYPES


class Entry:
    """An entry function that is being built from a graph."""

    def __init__(
        self, function: ops.Function, importer: Importer, graph: GraphModule, assumed: Assumptions
    ) -> None:
        self.function, self.importer = function, importer
        self._graph, self._assumed = graph, assumed
        self.inputs: dict[Node, Any] = {}
        """The value of each placeholder. One that is left out has its example's value."""
        self._sizes: list[guards.InputSize] = []

    def take_arguments(self, arguments: Mapping[Node, Argument]) -> None:
        for number, (node, x) in enumerate(zip(arguments, self.function.arguments)):
            fake, name, source = node.meta["val"], arguments[node].name, arguments[node].source
            self.inputs[node] = x if isinstance(fake, torch.Tensor) else settled(ops.item(x))
            place = f"argument {number} ('{name}')"
            if isinstance(fake, torch.SymInt):
                self._sizes.append(guards.InputSize(fake, self.inputs[node], place, source, name))
            for axis, sizes in enumerate(zip(getattr(fake, "shape", ()), x.shape)):
                names = f"dimension {axis} of {place}", f"{source}.size()[{axis}]"
                self._sizes.append(guards.InputSize(*sizes, *names, f"{name}.shape[{axis}]"))
        guards.check_inputs(self._sizes, self._assumed.ranges, self.importer.symbols)
        with self._refusing("a guard"):
            guards.check_written_guards(self._assumed.written, self._sizes)

    def take_weight(self, node: Node, weight: Any, name: str) -> None:
        try:
            self.inputs[node] = self.importer.weights.constant(weight) if node.users else None
        except ops.Unsupported as refusal:
            self.importer.refusals.add("a weight", name, str(refusal))
            self.inputs[node] = stand_in(node.meta.get("val"))

    def run(self) -> list[Any]:
        """The graph's outputs."""
        placeholders = self._graph.graph.find_nodes(op="placeholder")
        inputs = [self.inputs.get(node, node.meta.get("val")) for node in placeholders]
        outputs = self.importer.run(self._graph, inputs)
        shapes, first = self.importer.fake_mode.shape_env, self._assumed.first_guard
        with self._refusing("a guard"):
            guards.check_traced_guards(shapes, first, self._sizes, self.importer.symbols)
        return list(outputs) if isinstance(outputs, tuple | list) else [outputs]

    def finish(self, outputs: Sequence[Any], names: Sequence[str | None]) -> None:
        """Return tensors, and numbers as tensors of rank 0."""
        results = []
        for output in outputs:
            if isinstance(output, ops.Complex):
                self.importer.refusals.add("a result", None, _NO_COMPLEX)
                output = output.real
            if not isinstance(output, ops.Tensor):
                dtype = ops.F64 if isinstance(output, float) else ops.common_dtype(output)
                output = ops.full([], output, dtype)
            results.append(output)
        self.function.finish(results, names)

    @contextmanager
    def _refusing(self, what: str) -> Iterator[None]:
        try:
            yield
        except ops.Unsupported as refusal:
            self.importer.refusals.add(what, None, str(refusal))


@contextmanager
def entry(
    module: ir.Module,
    name: str,
    graph: GraphModule,
    arguments: Mapping[Node, Argument],
    assumed: Assumptions,
    weights: Weights,
    refusals: ops.Refusals,
) -> Iterator[Entry]:
    """Open a function whose arguments are these placeholders."""
    dimensions = dimension_names(fake_mode_of(graph).shape_env)
    inputs = [_input(given.name, node.meta["val"], dimensions) for node, given in arguments.items()]
    with ops.function(module, name, inputs) as function:
        opened = Entry(function, Importer(graph, weights, refusals), graph, assumed)
        opened.take_arguments(arguments)
        yield opened


def _input(name: str, fake: Any, dimensions: Mapping[Any, str]) -> ops.Input:
    if not isinstance(fake, torch.Tensor):
        return ops.Input(name, _NUMBER_TYPES[type(fake)], [])
    try:
        if fake.is_complex() or fake.layout != torch.strided:
            raise ops.Unsupported(_NO_COMPLEX if fake.is_complex() else "it is a sparse tensor")
        dtype = dtype_from_torch(fake.dtype)
    except ops.Unsupported as refusal:
        raise CompileError(f"{NAME}: argument '{name}' is not supported: {refusal}") from None
    shape = map(expression_of, fake.shape)
    return ops.Input(name, dtype, [n if isinstance(n, int) else dimensions.get(n) for n in shape])
