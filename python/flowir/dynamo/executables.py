"""Compile a segment at its first call, and call it with tensors."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.fx import Node

import flowir
from flowir.dynamo.nodes import example, storage_order
from flowir.dynamo.segments import Segment
from flowir.frontends.torch.program import import_graph
from flowir.frontends.torch_arrays import to_numpy, to_torch

_MOST_VARIANTS = 16
_dumps = itertools.count()


class CompiledSegment(torch.nn.Module):
    """Takes the values of the segment's inputs, and gives a list of those of its outputs."""

    def __init__(self, segment: Segment, frozen: Collection[Node], options: dict[str, Any]) -> None:
        super().__init__()
        self._segment, self._options = segment, options
        self._frozen = [number for number, node in enumerate(segment.inputs) if node in frozen]
        self._input_orders = [storage_order(example(node)) for node in segment.inputs]
        self._outputs = [
            (isinstance(fake, torch.Tensor), storage_order(fake))
            for fake in map(example, segment.outputs)
        ]
        self._variants: OrderedDict[object, tuple[flowir.Executable, object]] = OrderedDict()
        self._lock = threading.Lock()

    def forward(self, *inputs: Any) -> list[Any]:
        # A buffer from inference mode has no version, so a change to it would go unnoticed.
        frozen = [n for n in self._frozen if _is_weight(inputs[n])]
        values = [x.permute(order) if order else x for x, order in zip(inputs, self._input_orders)]
        weights = {number: values[number] for number in frozen}
        arrays = [
            to_numpy(x.resolve_neg()) if isinstance(x, torch.Tensor) else x
            for number, x in enumerate(values)
            if number not in weights
        ]
        results = self._executable(weights)(*arrays)
        if len(self._outputs) < 2:
            results = (results,) * len(self._outputs)
        return [
            _tensor(array, order) if is_tensor else array.item()
            for array, (is_tensor, order) in zip(results, self._outputs, strict=True)
        ]

    def _executable(self, weights: dict[int, torch.Tensor]) -> flowir.Executable:
        # Dynamo shares one graph among the instances of a module.
        key = tuple(
            (number, w.data_ptr(), w.shape, w.stride(), 0 if w.is_inference() else w._version)
            for number, w in weights.items()
        )
        with self._lock:
            if key not in self._variants:
                kept = [weight.detach() for weight in weights.values()]  # No address is reused.
                self._variants[key] = self._compile(weights), kept
                if len(self._variants) > _MOST_VARIANTS:
                    self._variants.popitem(last=False)
            return self._variants[key][0]

    def _compile(self, weights: dict[int, torch.Tensor]) -> flowir.Executable:
        segment = self._segment
        source = segment.source
        if weights or source is None:
            inputs = segment.module.graph.find_nodes(op="placeholder")
            source = import_graph(segment.module, {inputs[n]: w for n, w in weights.items()})
        segment.source = None
        options = dict(self._options)
        if options.get("dump"):
            options["dump"] = Path(options["dump"], f"graph-{next(_dumps)}")
        return flowir.compile(source, **options)


def _is_weight(value: Any) -> bool:
    if isinstance(value, torch.nn.Parameter):
        return True
    return isinstance(value, torch.Tensor) and not value.is_inference()


def _tensor(array: np.ndarray, order: list[int] | None) -> torch.Tensor:
    """A tensor that is no view to PyTorch, which would keep users from changing it in place."""
    array = np.require(array, requirements=["C", "W"])
    tensor = to_torch(array if order is None else array.transpose(np.argsort(order)))
    # NumPy gives an empty array strides of zero.
    return tensor if array.size else tensor.new_empty(tensor.shape)
