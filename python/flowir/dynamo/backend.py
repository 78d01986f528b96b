"""The back end for `torch.compile(model, backend="flowir")`."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import flowir
from flowir.errors import CompileError
from flowir.frontends.torch_arrays import to_numpy, to_torch

_MOST_VARIANTS = 16


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` go to `flowir.compile`, but for `freeze`, which makes parameters constants."""
    options = dict(options or {})
    return _CompiledGraph(graph, options.pop("freeze", False), options)


class _CompiledGraph:
    """Compiles at the first call, when the inputs are real and Dynamo has finished tracing."""

    def __init__(self, graph: torch.fx.GraphModule, freeze: bool, options: dict[str, Any]) -> None:
        self._graph, self._options = graph, options
        nodes = graph.graph.find_nodes(op="placeholder")
        examples = [node.meta["example_value"] for node in nodes]
        self._tensors: list[int] = []
        """The inputs that become arguments."""
        self._frozen: list[int] = []
        for number, (node, example) in enumerate(zip(nodes, examples, strict=True)):
            if freeze and _is_weight(node):
                self._frozen.append(number)
            elif isinstance(example, torch.Tensor) and not _is_wrapped_number(node):
                self._tensors.append(number)
        dims = {
            size.node.expr: (position, axis)
            for position, number in enumerate(self._tensors)
            for axis, size in enumerate(examples[number].shape)
            if isinstance(size, torch.SymInt)
        }
        self._sizes = {
            number: dims[example.node.expr]
            for number, example in enumerate(examples)
            if isinstance(example, torch.SymInt) and example.node.expr in dims
        }
        """The inputs that repeat a dimension of an argument."""
        taken = {*self._tensors, *self._frozen, *self._sizes}
        self._numbers = [number for number in range(len(nodes)) if number not in taken]
        self._dynamic = [
            {
                axis: torch.export.Dim.DYNAMIC
                for axis, size in enumerate(examples[number].shape)
                if _varies(size)
            }
            for number in self._tensors
        ]
        (output,) = graph.graph.find_nodes(op="output")
        self._returns_tensor = [
            isinstance(node.meta.get("example_value"), torch.Tensor) for node in output.args[0]
        ]
        self._is_general = any(self._dynamic)
        self._variants: OrderedDict[object, tuple[Any, object]] = OrderedDict()

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        tensors = [inputs[number] for number in self._tensors]
        if device := next((t.device for t in tensors if t.device.type != "cpu"), None):
            raise CompileError(f"the back end 'flowir' takes tensors on the CPU, not on {device}")
        results = self._executable(inputs)(*map(to_numpy, tensors))
        if len(self._returns_tensor) < 2:
            results = (results,) * len(self._returns_tensor)
        pairs = zip(results, self._returns_tensor, strict=True)
        return tuple(to_torch(array) if is_tensor else array.item() for array, is_tensor in pairs)

    def _executable(self, inputs: Sequence[Any]) -> Any:
        # Dynamo shares one graph among instances of a module, and among values of numbers.
        weights = [inputs[number] for number in self._frozen]
        key = (
            tuple((id(w), w.data_ptr(), 0 if w.is_inference() else w._version) for w in weights),
            tuple(repr(np.asarray(inputs[number]).item()) for number in self._numbers),
            None if self._is_general else tuple(inputs[number].shape for number in self._tensors),
        )
        if key not in self._variants:
            try:
                executable = self._compile(inputs)
            except CompileError:
                if not self._is_general:
                    raise
                # torch-mlir lowers some ops only for static shapes.
                self._is_general = False
                return self._executable(inputs)
            self._variants[key] = executable, weights
            if len(self._variants) > _MOST_VARIANTS:
                self._variants.popitem(last=False)
        return self._variants[key][0]

    def _compile(self, inputs: Sequence[Any]) -> Any:
        fixed = [x.detach() if isinstance(x, torch.Tensor) else x for x in inputs]
        for number in self._numbers:
            if isinstance(fixed[number], torch.Tensor):
                fixed[number] = _Number(fixed[number].item())

        def run(tensors: Sequence[torch.Tensor]) -> Any:
            values = list(fixed)
            for number, tensor in zip(self._tensors, tensors, strict=True):
                values[number] = tensor
            for number, (position, axis) in self._sizes.items():
                values[number] = tensors[position].shape[axis]
            return self._graph.forward(*values)

        examples = [inputs[number] for number in self._tensors]
        shapes = (self._dynamic,) if self._is_general else None
        source = flowir.from_torch(run, (examples,), shapes)
        return flowir.compile(source, **self._options)


class _Number:
    """Stands in for the tensor that Dynamo wraps a changing Python float in."""

    def __init__(self, value: float) -> None:
        self.item = lambda: value


def _is_wrapped_number(node: torch.fx.Node) -> bool:
    return bool(node.users) and all(user.target == "item" for user in node.users)


def _is_weight(node: torch.fx.Node) -> bool:
    """Whether an input is a parameter or a buffer, which Dynamo marks as static."""
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return bool(is_static) or isinstance(node.meta["example_value"], torch.nn.Parameter)


def _varies(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number
