"""Arithmetic, comparisons, casts and activations. ONNX defines the rarer ones by these."""

from functools import reduce

import numpy as np

from flowir.frontends import ops
from flowir.frontends.onnx.registry import MICROSOFT, Node, chosen, rule
from flowir.frontends.onnx.values import Array, Known, as_tensor, element_type
from flowir.frontends.ops import Scalar, Tensor, Unsupported

_UNARY: dict[str, ops.Operation] = {
    **{name: getattr(ops, name.lower()) for name in "Sin Cos Tan Asin Acos Atan".split()},
    **{name: getattr(ops, name.lower()) for name in "Sinh Cosh Tanh Asinh Acosh Atanh".split()},
    **{name: getattr(ops, name.lower()) for name in "Exp Expm1 Log Log1p Sqrt Erf".split()},
    **{name: getattr(ops, name.lower()) for name in "Ceil Floor Sign Relu Sigmoid".split()},
    "Abs": ops.absolute,
    "Neg": ops.negative,
    "Round": ops.round_even,
    "Reciprocal": lambda x: 1 / x,
    "Not": lambda x: ~x,
    "BitwiseNot": lambda x: ~x,
    "Softplus": lambda x: _softplus(x),
    "Softsign": lambda x: x / (1 + ops.absolute(x)),
    "Mish": lambda x: x * ops.tanh(_softplus(x)),
    "HardSwish": lambda x: x * ops.clamp(x * (1 / 6) + 0.5, 0, 1),
}
_BINARY: dict[str, ops.Operation] = {
    "Add": ops.add,
    "Sub": ops.subtract,
    "Mul": ops.multiply,
    "Div": ops.truncated_divide,
    "Equal": ops.equal,
    "Less": ops.less,
    "LessOrEqual": ops.less_equal,
    "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal,
    **dict.fromkeys(["And", "BitwiseAnd"], ops.bitwise_and),
    **dict.fromkeys(["Or", "BitwiseOr"], ops.bitwise_or),
    **dict.fromkeys(["Xor", "BitwiseXor"], ops.bitwise_xor),
    "PRelu": lambda x, slope: ops.where(x < 0, x * slope, x),
}


def _softplus(x: Scalar) -> Scalar:
    return ops.relu(x) + ops.log1p(ops.exp(-ops.absolute(x)))


def _require_one_type(*operands: Tensor) -> None:
    if len(names := sorted({x.dtype.numpy_name for x in operands})) > 1:
        raise Unsupported(f"its inputs must have one type, not {' and '.join(names)}")


@rule(*_UNARY)
def unary(x: Tensor, *, node: Node) -> Tensor:
    return ops.elementwise(lambda x: _UNARY[node.op](x).to(x.dtype), x)


@rule(*_BINARY)
def binary(a: Tensor, b: Tensor, *, node: Node) -> Tensor:
    _require_one_type(a, b)
    return ops.elementwise(_BINARY[node.op], a, b)


@rule("Sum", "Mean", "Max", "Min")
def variadic(first: Tensor, *others: Tensor, node: Node) -> Tensor:
    _require_one_type(first, *others)
    combine = {"Max": ops.maximum, "Min": ops.minimum}.get(node.op, ops.add)

    def element(*operands: Scalar) -> Scalar:
        total = reduce(combine, operands)
        return total / len(operands) if node.op == "Mean" else total

    return ops.elementwise(element, first, *others)


@rule("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    _require_one_type(a, b)
    return ops.where(condition, a, b)


@rule("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    """The result has the type of the base, whatever that of the exponent is."""
    number = exponent.known.item() if exponent.known is not None and exponent.count == 1 else None

    def element(x: Scalar, y: Scalar) -> Scalar:
        if x.dtype.kind != "float" and y.dtype.kind == "float":
            return ops.power(x.to(ops.F64), y).to(x.dtype)
        return ops.power(x, y if number is None or abs(number) > 4 else number).to(x.dtype)

    return ops.elementwise(element, base, exponent)


@rule("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    def floored(a: Scalar, b: Scalar) -> Scalar:
        rest = ops.remainder(a, b)
        return ops.copysign(rest, b) if a.dtype.kind == "float" else rest

    _require_one_type(a, b)
    return ops.elementwise(chosen("fmod", fmod, {0: floored, 1: ops.fmod}), a, b)


@rule("BitShift")
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    shifts = {"LEFT": ops.shift_left, "RIGHT": ops.shift_right}
    return chosen("direction", direction, shifts)(x, count)


@rule("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return ops.is_nan(x)


@rule("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return ops.elementwise(
        lambda x: ops.is_inf(x) & ops.where(x < 0, bool(detect_negative), bool(detect_positive)), x
    )


@rule("Clip")
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    def bound(given: Tensor | None) -> Tensor | float | None:
        if given is None:
            return None
        return ops.reshape(given, []).to(x.dtype) if given.known is None else given.known.item()

    return ops.clamp(x, bound(min), bound(max))


def widened_to_bytes(x: Array) -> Tensor:
    """Constants of fewer than 8 bits, and 8-bit floats, are held in a wider type."""
    if isinstance(x, Known) and x.numpy_type.name.startswith(("float8", "float6", "float4")):
        return ops.constant(x.array.astype(np.float32))
    if isinstance(x, Known) and x.numpy_type.name in ("int4", "int2", "uint4", "uint2"):
        return ops.constant(x.array.astype(x.numpy_type.name[:-1] + "8"))
    return as_tensor(x)


# `saturate` and `round_mode` only apply to the 8-bit floats, which are refused.
@rule("Cast")
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return widened_to_bytes(x).to(element_type(to))


@rule("CastLike")
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return x if x.dtype is like.dtype else as_tensor(x).to(like.dtype)


@rule("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    return ops.bitcast(x, element_type(to))


@rule("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return ops.elementwise(lambda x: ops.where(x < 0, x * alpha, x), x)


@rule("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return selu(x, alpha=alpha, gamma=1.0)


@rule("Selu")
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return ops.elementwise(lambda x: ops.where(x < 0, ops.expm1(x) * alpha, x) * gamma, x)


@rule("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.elementwise(lambda x: ops.where(x < 0, ops.expm1(x / alpha) * alpha, x), x)


@rule("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ops.elementwise(lambda x: ops.clamp(x * alpha + beta, 0, 1), x)


@rule("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.elementwise(lambda x: ops.where(x > alpha, x, 0), x)


@rule("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    def element(x: Scalar) -> Scalar:
        return ops.where(x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0)).to(x.dtype)

    return ops.elementwise(element, x)


@rule("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.elementwise(lambda x: x * ops.sigmoid(x * alpha), x)


@rule("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


@rule("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return chosen("approximate", approximate, {"none": ops.gelu, "tanh": ops.gelu_tanh})(x)


@rule("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu_with_bias(x: Tensor, bias: Tensor | None = None, *, node: Node) -> Tensor:
    activation = ops.gelu_tanh if node.op == "FastGelu" else ops.gelu
    return (
        activation(x) if bias is None else ops.elementwise(lambda x, b: activation(x + b), x, bias)
    )
