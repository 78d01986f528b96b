"""The options of ONNX's layers that its node tests leave out, with sizes that vary."""

import numpy as np
import pytest
from onnx_models import check, floats, model_of

import flowir

IMAGES = [{"x": floats(2, 4, 7, 6)}, {"x": floats(1, 4, 10, 9)}]


def test_windows():
    check(
        """
        y1 = Conv<auto_pad="SAME_LOWER", strides=[2, 3], group=2>(x, w, b)
        y2 = ConvTranspose<auto_pad="SAME_UPPER", strides=[2, 2], group=2>(x, w, b)
        y3 = ConvTranspose<pads=[0, 2, 1, 0], strides=[3, 1], output_padding=[2, 0]>(x, w)
        y4, y5 = MaxPool<kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1, storage_order=1>(x)
        y6 = AveragePool<kernel_shape=[2, 3], auto_pad="SAME_UPPER", strides=[2, 2]>(x)
        """,
        *IMAGES,
        weights={"w": floats(4, 2, 3, 2), "b": floats(4)},
    )


def test_resizing():
    scales = {"twice": [1, 1, 2, 2], "odd": [1, 1, 0.7, 1.3]}
    check(
        """
        y1 = Resize(x, , twice)
        y2 = Resize<nearest_mode="round_prefer_ceil">(x, , odd)
        y3 = Resize<mode="linear", antialias=1>(x, , odd)
        y4 = Resize<mode="linear", axes=[2, 3], keep_aspect_ratio_policy="not_larger">(x, , , box)
        """,
        *IMAGES,
        weights={"box": np.array([5, 12]), **{n: np.float32(s) for n, s in scales.items()}},
    )


def test_recurrent_layers_stop_at_each_length():
    weights = {"p": floats(2, 6)}
    for gates in (1, 3, 4):
        shapes = {"w": (2, 2 * gates, 3), "r": (2, 2 * gates, 2), "b": (2, 4 * gates)}
        weights |= {f"{name}{gates}": floats(*shape) for name, shape in shapes.items()}
    both = 'hidden_size=2, direction="bidirectional"'
    executable = check(
        f"""
        y1, y2, y3 = LSTM<{both}, clip=1.5, input_forget=1>(x, w4, r4, b4, n, h, h, p)
        y4, y5 = GRU<{both}>(x, w3, r3, b3, n, h)
        y6 = RNN<{both}, activations=["LeakyRelu", "ScaledTanh"], activation_alpha=[0.3, 2.0],
                 activation_beta=[0.5, 0.5]>(x, w1, r1, b1, n)
        """,
        {"x": floats(5, 3, 3), "n": np.int32([5, 2, 0]), "h": floats(2, 3, 2)},
        {"x": floats(2, 2, 3), "n": np.int32([1, 2]), "h": floats(2, 2, 2)},
        weights=weights,
    )
    with pytest.raises(flowir.ExecutionError, match="length is out of range"):
        executable(floats(2, 1, 3), np.int32([3]), floats(2, 1, 2))


def test_random_numbers_differ_between_trips_and_calls_unless_a_node_has_a_seed():
    nodes = """
        y_fixed = RandomUniformLike<seed=3.0>(x)
        y_trips = Loop<body = body(int64 i, bool go) => (bool again, float[4] drawn) {
            again = Identity(go)
            drawn = RandomNormal<shape=[4]>()
        }>(three, true)
    """
    weights = {"three": np.int64(3), "true": np.bool_(True)}
    executable = flowir.compile(model_of(nodes, {"x": floats(5)}, weights=weights))
    first, second = executable(floats(5)), executable(floats(5))
    np.testing.assert_array_equal(first.y_fixed, second.y_fixed)
    assert len(np.unique([first.y_trips, second.y_trips])) > 20


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ('Resize<mode="area">(x, , s)', "mode='area' is not supported"),
        ("Resize<antialias=1>(x, , s)", "antialias needs"),
        ('MaxPool<kernel_shape=[2, 2], auto_pad="FULL">(x)', "auto_pad='FULL' is not supported"),
        ("MaxPool<kernel_shape=[2, 2], strides=[0, 1]>(x)", "must be positive"),
        ("AveragePool<kernel_shape=[2, 2], pads=[1]>(x)", "pads must have 4 entries"),
        ("Conv<group=3>(x, x)", "differ in channels"),
    ],
)
def test_refusals(node, reason):
    model = model_of(f"y = {node}", IMAGES[0], weights={"s": np.float32([1, 1, 2, 2])})
    with pytest.raises(flowir.CompileError, match=reason):
        flowir.compile(model)
