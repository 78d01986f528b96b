"""The `toy` dialect."""

import numpy as np
from mlir import ir

from flowir.ir import Attribute, Op, Operand, Result


class LeakyRelu(Op, name="toy.leaky_relu"):
    """Multiplies the negative elements of `x` by `slope`."""

    x = Operand(ir.RankedTensorType)
    slope = Attribute(ir.FloatAttr)
    result = Result(like=x)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.where(x < 0, x * self.slope.value, x)
