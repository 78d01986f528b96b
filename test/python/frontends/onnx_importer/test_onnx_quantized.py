"""The quantized ops of ONNX and of ONNX Runtime's tools, against ONNX Runtime."""

import ml_dtypes
import numpy as np
from onnx_models import check, floats, integers

U8, I8 = np.uint8, np.int8
PARAMETERS = {
    "s": np.float32(0.5),
    "small": np.float32(1 / 64),
    "large": np.float32(64),
    "zu": U8(121),
    "zi": I8(-3),
    "zero": I8(0),
    "columns": np.float32([0.5, 0.25, 0.125, 1, 2]) / 64,
}


def test_quantizing_rounds_ties_to_even_and_saturates():
    x = np.float32([[0.25, 0.75, -0.25, -0.75], [1e9, -1e9, np.inf, -np.inf], [3, 63.7, -65, 0]])
    weights = PARAMETERS | {
        "rows": np.float32([0.5, 2, 3]),
        "row_zeros": I8([1, -2, 0]),
        "blocks": np.abs(floats(3, 2)),
        "nibbles": np.arange(-6, 6).reshape(3, 4).astype(ml_dtypes.int4),
    }
    nodes = """
        y0 = QuantizeLinear(x, s, zu)
        y1 = QuantizeLinear(x, s, zi)
        y2 = QuantizeLinear<axis=0>(x, rows, row_zeros)
        y3 = DequantizeLinear<axis=-2>(y2, rows, row_zeros)
        y4 = DequantizeLinear<block_size=3>(y1, blocks)
        y5 = DequantizeLinear<block_size=2>(nibbles, blocks)
        y6, y7, y8 = DynamicQuantizeLinear(finite)
    """
    check(nodes, {"x": x, "finite": floats(4, 9)}, weights=weights)


def test_products_of_integers():
    weights = PARAMETERS | {
        "w": integers(I8, 40, 5) // 2,  # Without VNNI, ONNX Runtime's sums of pairs saturate.
        "wu": integers(U8, 40, 5),
        "bias": floats(5),
        "sums": np.int32([1, -200, 3000, 0, 5]),
    }
    nodes = """
        y0 = MatMulInteger(a, w, zu, zi)
        y1 = MatMulInteger(a, wu)
        y2 = QLinearMatMul(a, s, zu, w, small, zero, large, zu)
        y3 = com.microsoft.MatMulIntegerToFloat(a, w, s, columns, zu, zero, bias)
        y4 = com.microsoft.DynamicQuantizeMatMul(x, w, columns, zero, bias)
        y5 = com.microsoft.QGemm(a, s, zu, w, small, zero, sums, large, zu)
    """
    runs = [{"a": integers(U8, rows, 40), "x": floats(2, rows, 40)} for rows in (1, 7)]
    check(nodes, *runs, weights=weights)


def test_weights_of_four_bits():
    weights = {
        "b": integers(U8, 6, 3, 8),
        "scales": floats(6, 3),
        "zeros": integers(U8, 6, 2),
        "table": integers(U8, 6, 24),
    }
    nodes = """
        y0 = com.microsoft.MatMulNBits<K=40, N=6, bits=4, block_size=16>(a, b, scales)
        y1 = com.microsoft.MatMulNBits<K=40, N=6, bits=4, block_size=16>(a, b, scales, zeros)
        y2 = com.microsoft.GatherBlockQuantized<block_size=16>(table, ids, scales)
    """
    run = {"a": floats(2, 3, 40), "ids": np.int64([[5, 0], [-1, 2]])}
    check(nodes, run, weights=weights, tolerance=1e-4)


def test_elementwise_ops_on_codes():
    nodes = """
        y0 = com.microsoft.QLinearAdd(a, s, zu, b, s, zu, s, zu)
        y1 = com.microsoft.QLinearLeakyRelu<alpha=0.25>(a, s, zu, s, zu)
        y2 = com.microsoft.QLinearSigmoid(a, small, zu, small, zu)
        y3 = com.microsoft.QLinearConcat<axis=1>(s, zu, a, s, zu, b, small, zu)
    """
    check(nodes, {"a": integers(U8, 3, 9), "b": integers(U8, 3, 9, seed=1)}, weights=PARAMETERS)
