"""Quantized graphs run on integers. Scales are powers of two, so floats give exact answers."""

import ml_dtypes
import numpy as np
import pytest
from onnx_models import assert_matches_onnxruntime, floats, integers, model_of, onnxruntime_session

import flowir
from flowir.analysis.contractions import is_sum_of_products
from flowir.compilation import Compilation
from flowir.ir import walk
from flowir.ir.generics import Generic
from flowir.options import CompileOptions
from flowir.support.progress import Progress

U8, I8 = np.uint8, np.int8


def powers(*shape, first=7):
    return (2.0 ** -(first + np.arange(np.prod(shape)) % 3)).astype(np.float32).reshape(shape)


def reductions(model):
    """The element types that the products and the other reductions of a model work in."""
    compilation = Compilation(model, CompileOptions(), Progress())
    compilation.run_through("input")
    views = [Generic(op) for op in walk(compilation.module, "linalg.generic")]
    kinds = [(is_sum_of_products(v), str(v.arguments[-1].type)) for v in views if v.reduced]
    return [[type for is_product, type in kinds if is_product == wanted] for wanted in (1, 0)]


def trip(name, scale, zero):
    return f"""q{name} = QuantizeLinear({name}, {scale}, {zero})
        d{name} = DequantizeLinear(q{name}, {scale}, {zero})"""


@pytest.mark.parametrize("dtype", [U8, I8])
def test_convolutions_pass_bytes_to_each_other(dtype):
    middle = 128 * (dtype == U8)
    weights = {
        **{f"z{n}": dtype(middle + offset) for n, offset in enumerate((-7, -120, 3))},
        **{f"s{n}": np.float32(scale) for n, scale in enumerate((1 / 32, 1 / 16, 1 / 8))},
        **{"w0": integers(I8, 24, 3, 3, 3), "w1": integers(I8, 24, 1, 3, 3)},
        **{"w2": integers(U8, 24, 12, 1, 1), "zw": integers(U8, 24), "sw": powers(24)},
        "bias": np.arange(-12, 12, dtype=np.float32) / 8,
    }
    nodes = f"""
        f0 = DequantizeLinear<axis=0>(w0, sw)
        f1 = DequantizeLinear<axis=0>(w1, sw)
        f2 = DequantizeLinear<axis=0>(w2, sw, zw)
        {trip("x", "s0", "z0")}
        c0 = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(dx, f0, bias)
        a = Relu(c0)
        {trip("a", "s1", "z1")}
        b = MaxPool<kernel_shape=[2, 2], pads=[1, 0, 0, 1]>(da)
        {trip("b", "s1", "z1")}
        c = Conv<pads=[1, 1, 1, 1], group=24>(db, f1)
        {trip("c", "s2", "z2")}
        d = Conv<group=2>(dc, f2, bias)
        {trip("d", "s2", "z2")}
        e = Add(dd, db)
        y = QuantizeLinear(e, s2, z0)
    """
    run = {"x": floats(1, 3, 9, 11)}
    model = model_of(nodes, run, weights=weights)
    assert_matches_onnxruntime(model, run)
    products, others = reductions(model)
    assert products == ["i32"] * 3 and "f32" not in others


def test_products_of_two_activations_and_of_any_number_of_rows():
    weights = {"s": np.float32(1 / 32), "z": U8(100), "w": integers(I8, 9, 21), "sw": powers(9)}
    nodes = f"""
        {trip("x", "s", "z")}
        t = Transpose(dx)
        y0 = MatMul(dx, t)
        f = DequantizeLinear<axis=0>(w, sw)
        y1 = Gemm<transB=1>(dx, f)
        g = Transpose(f)
        y2 = MatMul(dx, g)
        y3 = MatMulInteger(k, qx, z)
    """
    runs = [{"x": floats(n, 21), "k": integers(U8, 3, n)} for n in (1, 13)]
    model = model_of(nodes, *runs, weights=weights)
    assert_matches_onnxruntime(model, *runs, tolerance=0)
    assert set(reductions(model)[0]) == {"i32"}


def test_a_scale_of_zero_and_numbers_that_are_not_finite():
    weights = {"zero": np.float32(0), "s": np.float32(1), "z": I8(3), "w": integers(I8, 5, 8)}
    nodes = """
        y0 = QuantizeLinear(x, s, z)
        y1 = QuantizeLinear(x, zero, z)
        a = DequantizeLinear(y0, zero, z)
        f = DequantizeLinear(w, s)
        y2 = MatMul(a, f)
        y3 = QuantizeLinear(y2, zero, z)
        y4, y5, y6 = DynamicQuantizeLinear(y2)
    """
    x = np.float32([[np.nan, np.inf, -np.inf, 0, 2]])
    results = flowir.compile(model_of(nodes, {"x": x}, weights=weights))(x)
    expected = [[-128, 127, -128, 3, 5], [-128, 127, -128, -128, 127], 0, -128, 0, 1, 0]
    for result, value in zip(results, expected, strict=True):
        assert (result == value).all()


def test_weights_alone_stay_narrow(tmp_path):
    nibbles = (integers(I8, 500, 256) >> 4).astype(ml_dtypes.int4)
    weights = {
        **{"nibbles": nibbles, "blocks": powers(16, 256, first=2)},
        **{"b": integers(U8, 256, 16, 16), "scales": powers(256, 16), "z": integers(U8, 256, 8)},
    }
    nodes = """
        f = DequantizeLinear<axis=0, block_size=32>(nibbles, blocks)
        y0 = MatMul(x, f)
        y1 = com.microsoft.MatMulNBits<K=500, N=256, block_size=32>(x, b, scales, z)
        y2 = com.microsoft.MatMulNBits<K=500, N=256, block_size=32, accuracy_level=4>(
            x, b, scales, z)
    """
    x = floats(3, 500)
    model = model_of(nodes, {"x": x}, weights=weights)
    executable, expected = flowir.compile(model), onnxruntime_session(model).run(None, {"x": x})
    y0, y1, y2 = executable(x)
    np.testing.assert_allclose(y0, x @ (nibbles * weights["blocks"].repeat(32, 0)[:500]), atol=1e-4)
    np.testing.assert_allclose(y1, expected[1], atol=1e-5)
    assert 1e-4 < np.linalg.norm(y2 - y1) / np.linalg.norm(y1) < 0.01
    executable.save(tmp_path / "model.flowir")
    assert (tmp_path / "model.flowir").stat().st_size < 3 * nibbles.size * 0.6 + 50_000
