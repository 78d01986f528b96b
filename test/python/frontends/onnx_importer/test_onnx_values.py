"""Values at the edges: NaN, infinities, extreme integers, 16-bit floats and empty tensors."""

import numpy as np
import pytest
from onnx_models import check, floats, model_of

import flowir
from flowir.cli.compile import main as flowir_compile


def test_a_chain_on_halves_is_rounded_once_but_a_cast_rounds():
    nodes = """
        squares = Pow(x, two)
        mean = ReduceMean(squares)
        root = Sqrt(mean)
        y0 = Div(x, root)
        y1 = Cast<to=1>(squares)
    """
    x = np.float16([300, -400, 0.1, 7])
    normalized, squares = flowir.compile(model_of(nodes, {"x": x}, weights={"two": np.float16(2)}))(
        x
    )
    wide = x.astype(np.float64)
    np.testing.assert_allclose(normalized, wide / np.sqrt(np.mean(wide**2)), 1e-3)
    np.testing.assert_array_equal(squares, np.float16([np.inf, np.inf, wide[2] ** 2, 49]))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_attention_that_is_spelled_out_is_one_op(dtype, tmp_path):
    nodes = """
        products = MatMul(q, k)
        scaled = Div(products, root)
        scores = Add(scaled, mask)
        weights = Softmax(scores)
        y0 = MatMul(weights, q)
        others = MatMul(y0, k)
        unsafe = Softmax(others)
        is_nan = IsNaN(unsafe)
        safe = Where(is_nan, zero, unsafe)
        y1 = MatMul(safe, q)
    """
    shapes = [{"q": (2, n, 8), "k": (2, 8, n), "mask": (n, n)} for n in (3, 5)]
    runs = [{name: floats(*each[name]).astype(dtype) for name in each} for each in shapes]
    model = model_of(nodes, *runs, weights={"root": dtype(3), "zero": dtype(0)})
    for dimension in (d for x in model.graph.input for d in x.type.tensor_type.shape.dim):
        if dimension.dim_param:
            dimension.dim_param = "length"
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    flowir_compile([str(tmp_path / "m.onnx"), "--emit=input", "-o", str(tmp_path / "m.mlir")])
    assert (tmp_path / "m.mlir").read_text().count("linalg_ext.attention") == 2


def test_extreme_integers_and_negative_indices():
    nodes = """
        y0 = Div(a, b)
        y1 = Mod(a, b)
        y2 = Abs(a)
        y3 = Cast<to=2>(a)
        y4 = Div(u, three)
        y5 = Max(u, three)
        y6 = Cast<to=11>(u)
        y7 = Gather(a, places)
        y8 = ScatterElements<reduction="add">(b, places, places)
        y9 = ArgMax<select_last_index=1>(a)
    """
    run = {
        "a": np.int64([-(2**63), 2**63 - 1, -7, 7, 2**63 - 1]),
        "b": np.int64([3, -1, 2, -2, -(2**63)]),
        "u": np.uint32([2**32 - 1, 2**31, 0]),
        "places": np.int64([-1, -5, 2]),
    }
    check(nodes, run, weights={"three": np.uint32(3)})


def test_scalars_and_tensors_that_turn_out_to_be_empty():
    nodes = """
        y0 = Mul(x, s)
        y1 = ReduceSum(x, last)
        y2 = ReduceMax(x, last)
        y3 = Hardmax(x)
        y4 = Softmax(x)
        turned = Transpose(x)
        y5 = MatMul(x, turned)
        y6 = Concat<axis=1>(x, y5)
        y7 = ReduceProd(s)
        y8 = Shape(s)
        y9 = Unsqueeze(s, last)
    """
    runs = [{"x": floats(*shape), "s": np.float32(-2)} for shape in ((2, 3), (0, 3), (2, 0))]
    check(nodes, *runs, weights={"last": [-1]})


def test_a_short_spectrum_keeps_what_is_left_when_terms_cancel():
    window = np.hanning(21)[:20].astype(np.float32)
    x = np.repeat(floats(50, 1), 20, 1)
    model = model_of("y = STFT(x, step, window)", {"x": x}, weights={"step": 5, "window": window})
    expected = np.fft.rfft(x.astype(np.float64) * window).real
    np.testing.assert_allclose(flowir.compile(model)(x)[:, 0, :, 0], expected, 1e-5, 1e-14)
