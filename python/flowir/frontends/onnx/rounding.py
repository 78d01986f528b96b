"""A chain of arithmetic on 16-bit floats is computed in f32 and rounded once, at its end.

Exporters spell norms, softmax and attention out as such chains, and ONNX Runtime runs them this
way. Rounded op by op, a square overflows at 256 and the logarithm of a sum near 1 is lost.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flowir.frontends import ops
from flowir.frontends.onnx.values import Array, Known, Value, as_tensor
from flowir.frontends.ops import Tensor

_ARITHMETIC = {
    *"Add Sub Mul Div Pow Neg Abs Sqrt Reciprocal Exp Log Erf Tanh Sigmoid Sum Mean Where".split(),
    *"ReduceSum ReduceMean ReduceSumSquare ReduceL1 ReduceL2 ReduceProd ReduceMax Softmax".split(),
}
Inputs = Sequence[Value | None]


class Chains:
    def __init__(self) -> None:
        self._unrounded: dict[Value, Tensor] = {}
        self._softmaxes: set[Value | None] = set()
        self._masked_softmaxes: set[Value | None] = set()

    def build(self, op: str, inputs: Inputs, rule: Callable[[Inputs], Any]) -> Any:
        """What `rule(inputs)` gives. If nothing reads a rounded result, it is dead code."""
        # Products keep their narrow factors, for speed. A softmax that one reads becomes attention,
        # which never stores it. One that is masked first may not, and is kept as precise.
        weighs = op == "MatMul" and not self._masked_softmaxes.isdisjoint(inputs[:1])
        if op not in _ARITHMETIC and not weighs:
            return rule(inputs)
        floats = [x for x in inputs if isinstance(x, Array) and x.dtype.kind == "float"]
        types = {x.dtype for x in floats}
        if types not in ({ops.F16}, {ops.BF16}) or (op == "Pow" and inputs[0] is not floats[0]):
            return rule(inputs)
        widened: dict[Value | None, Value] = {x: self._widened(x) for x in floats}
        wide = rule([widened.get(x, x) for x in inputs])
        rounded = wide.to(types.pop())
        self._unrounded[rounded] = wide
        if op == "Softmax":
            self._softmaxes.add(rounded)
        elif op == "Where" and not self._softmaxes.isdisjoint(floats):
            self._masked_softmaxes.add(rounded)
        return rounded

    def _widened(self, x: Array) -> Array:
        if isinstance(x, Known) and x.array.size == 1:
            return Known.of(x.array.astype(np.float32))
        return self._unrounded[x] if x in self._unrounded else as_tensor(x).to(ops.F32)
