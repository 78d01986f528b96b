"""Values at the edges: NaN, infinities, extreme integers, 16-bit floats and empty tensors."""

import numpy as np
from onnx_models import model_of

import flowir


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
