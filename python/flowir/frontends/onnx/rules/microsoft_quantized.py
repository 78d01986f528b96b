"""The quantized ops that ONNX Runtime's tools put into a model."""

from typing import Any

from mlir import ir

from flowir.analysis.contractions import MAY_QUANTIZE
from flowir.frontends import ops
from flowir.frontends.onnx.registry import MICROSOFT, Node, apply, rule
from flowir.frontends.onnx.rules.elementwise import widened_to_bytes
from flowir.frontends.onnx.rules.quantized import by_column, matmul_integer, requantized
from flowir.frontends.onnx.values import Array, Known
from flowir.frontends.ops import Tensor, Unsupported, quantized


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return quantized.dequantize(
        x, by_column(scale), 0 if zero is None else by_column(zero), ops.F32
    )


def _coded(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    return quantized.quantize(
        y, by_column(scale), 0 if zero is None else by_column(zero), like.dtype
    )


@rule("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    sums = matmul_integer(a, b, a_zero, b_zero)
    y = quantized.dequantize(sums, by_column(a_scale) * by_column(b_scale), 0, a_scale.dtype)
    return y if bias is None else y + bias


@rule("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    codes, scale, zero = quantized.quantize_dynamically(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@rule("QGemm", domain=MICROSOFT)
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = (ops.permute(x, [1, 0]) if turns else x for x, turns in ((a, transA), (b, transB)))
    sums = matmul_integer(a, b, a_zero, b_zero)
    sums = sums if c is None else sums + c
    factor = by_column(a_scale) * by_column(b_scale) * alpha
    if y_scale is None or y_zero is None:
        return quantized.dequantize(sums, factor, 0, ops.F32)
    return requantized(sums, factor / by_column(y_scale), y_zero)


@rule("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    """An `accuracy_level` of 4 lets `a` be quantized to int8."""
    if groups is not None or block_size < 1:
        raise Unsupported("it must have a positive block size and no group indices")
    blocks = -(-K // block_size)
    codes = quantized.unpacked(ops.reshape(b, [N, blocks, -1]), bits, block_size)
    zero: quantized.Zero = 2 ** (bits - 1)
    if zeros is not None:
        rows = ops.reshape(zeros, [N, -1])
        rows = quantized.unpacked(rows, bits, blocks) if rows.dtype is ops.U8 else rows
        zero = ops.reshape(rows, [N, blocks, 1])
    weights = quantized.dequantize(codes, ops.reshape(scales, [N, blocks, 1]), zero, a.dtype)
    weights = ops.narrow(ops.reshape(weights, [N, blocks * block_size]), 1, 0, K)
    y = ops.matmul(a, weights, ops.computed_in(a.dtype), transpose_b=True)
    if accuracy_level == 4:
        y.value.owner.attributes[MAY_QUANTIZE] = ir.UnitAttr.get()
    return (y if bias is None else y + bias).to(a.dtype)


@rule("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    table: Array,
    indices: Tensor,
    scales: Tensor,
    zeros: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """An index that is out of range gives zeros."""
    codes, is_packed = widened_to_bytes(table), _is_bytes(table)
    rows, axis = (ops.axis_of(each, codes.rank) for each in (gather_axis, quantize_axis))
    if codes.dtype.kind == "float" or rows != 0 or axis != codes.rank - 1 or axis == 0:
        raise Unsupported("it must gather rows of integers that are quantized along the last axis")
    count = codes.shape[0]
    is_inside = (indices >= -count) & (indices < count)
    places = ops.where(is_inside, indices, 0)

    def picked(x: Tensor, width: ops.Size) -> Tensor:
        found = ops.take(x, places, 0)
        return quantized.unpacked(found, bits, width) if is_packed else found

    found, scale = picked(codes, codes.shape[-1] * (8 // max(bits, 1))), ops.take(scales, places, 0)
    zero: quantized.Zero = 2 ** (bits - 1) if is_packed else 0
    if zeros is not None:
        zero = picked(widened_to_bytes(zeros), scales.shape[-1])
        zero = quantized.spread(zero, found, -1, block_size)
    y = quantized.dequantize(
        found, quantized.spread(scale, found, -1, block_size), zero, scale.dtype
    )
    return ops.where(ops.reshape(is_inside, [*indices.shape, *[1] * axis]), y, 0)


def _is_bytes(x: Array) -> bool:
    return (x.numpy_type if isinstance(x, Known) else x.dtype.dtype).name == "uint8"


@rule("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    node: Node,
) -> Tensor:
    combine = ops.add if node.op == "QLinearAdd" else ops.multiply
    return _coded(combine(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), y_scale, y_zero, a)


@rule("QLinearSigmoid", "QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_activation(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    alpha: float | None = None,
    node: Node,
) -> Tensor:
    y = apply(node.op.removeprefix("QLinear"), _real(x, scale, zero), alpha=alpha)
    return _coded(y, y_scale, y_zero, x)


@rule("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    return _coded(
        apply("Softmax", _real(x, scale, zero), opset=opset, axis=axis), y_scale, y_zero, x
    )


@rule("QLinearAveragePool", "QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_pool(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    channels_last: int = 0,
    auto_pad: str | None = None,
    ceil_mode: int | None = None,
    count_include_pad: int | None = None,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    node: Node,
) -> Tensor:
    channels = -1 if channels_last else 1
    windows: Any = dict(auto_pad=auto_pad, kernel_shape=kernel_shape, pads=pads, strides=strides)
    windows.update(ceil_mode=ceil_mode, count_include_pad=count_include_pad)
    image = ops.move_axis(_real(x, scale, zero), channels, 1)
    pooled = apply(node.op.removeprefix("QLinear"), image, **windows)
    return _coded(ops.move_axis(pooled, 1, channels), y_scale, y_zero, x)


@rule("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(y_scale: Tensor, y_zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    if not triples or len(triples) % 3:
        raise Unsupported("each tensor must have a scale and a zero point")
    parts = [_real(*triples[first : first + 3]) for first in range(0, len(triples), 3)]
    return _coded(ops.concat(parts, axis), y_scale, y_zero, y_zero)


@rule("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    y = ops.where(condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
    return _coded(y, y_scale, y_zero, a)
