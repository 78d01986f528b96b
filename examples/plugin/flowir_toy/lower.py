"""Say the `toy` dialect in ops that FlowIR compiles."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, func

from flowir.ir import NoMatch, PatternPass, Rewrite, build, custom_op, elementwise, pattern
from flowir_toy.ops import LeakyRelu


@pattern("toy::leaky_relu")
def from_custom_op(call: func.CallOp) -> Rewrite:
    """A PyTorch or ONNX model may have the op too."""
    slope = ir.FloatAttr.get_f64(custom_op(call).attributes["slope"])
    return LeakyRelu(call.operands[0], slope=slope)


@pattern(LeakyRelu)
def lower_leaky_relu(op: LeakyRelu) -> Rewrite:
    type = op.x.type.element_type
    if not isinstance(type, ir.FloatType):
        return NoMatch(f"its elements are {type}, not floats")

    def body(x: ir.Value) -> ir.Value:
        is_negative = arith.cmpf(arith.CmpFPredicate.OLT, x, build.constant(0, type))
        return arith.select(is_negative, arith.mulf(x, build.constant(op.slope.value, type)), x)

    return elementwise(body, op.x)


@dataclass(frozen=True)
class Lower(PatternPass, flag="toy-lower"):
    """Turn the toy dialect into linalg."""

    patterns = (from_custom_op, lower_leaky_relu)
