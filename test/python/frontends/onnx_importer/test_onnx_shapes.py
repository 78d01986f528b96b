"""Sizes and axes that are dynamic or arrive at run time, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import check, floats

import flowir

LEAST, MOST = -(2**63), 2**63 - 1
NUMBERS = {"zero": [0], "one": [1], "two": [2], "last": [-1], "end": [MOST], "least": [LEAST]}


def test_a_dynamic_size_of_one_broadcasts():
    nodes = """
        y0 = Sub(a, b)
        shape = Shape(b)
        y1 = Expand(a, shape)
        turned = Transpose<perm=[0, 2, 1]>(y0)
        y2 = MatMul(a, turned)
    """
    shapes = [(3, 4, 3, 4), (1, 4, 3, 1), (3, 1, 1, 4), (1, 1, 1, 1), (1, 0, 2, 1)]
    runs = [{"a": floats(n, m, 5), "b": floats(k, j, 5, seed=1)} for n, m, k, j in shapes]
    executable = check(nodes, *runs)
    with pytest.raises(flowir.ExecutionError, match="do not broadcast"):
        executable(floats(2, 4, 5), floats(3, 4, 5))


def test_shapes_that_the_graph_computes():
    nodes = """
        shape = Shape(x)
        rows = Slice(shape, zero, one)
        columns = Gather(shape, one)
        half = Div(columns, two)
        target = Concat<axis=0>(rows, last, two)
        y0 = Reshape(x, target)
        y1 = Slice(x, half, end, one)
        y2 = Slice(x, last, least, one, last)
        count = Squeeze(columns, zero)
        first = Constant<value_int=1>()
        y3 = Range(count, first, minus_two)
        y4 = ConstantOfShape<value=int8[1] {-128}>(shape)
        pads = Concat<axis=0>(zero, half, rows, last)
        y5 = Pad(x, pads)
        y6 = Tile(x, shape)
        y7 = Mod(shape, three)
    """
    weights = NUMBERS | {"minus_two": -2, "three": 3}
    check(nodes, *({"x": floats(*shape)} for shape in [(3, 8), (1, 2), (2, 6)]), weights=weights)


def test_shapes_and_axes_that_arrive_at_run_time():
    nodes = """
        y0 = Reshape(x, shape)
        y1 = ReduceSum<keepdims=0>(x, axis)
        y2 = ReduceMax(x, axis)
        y3 = Unsqueeze(x, axis)
        y4 = Slice(x, start, stop, axis, step)
        along = Squeeze(axis)
        y5 = CumSum<reverse=1, exclusive=1>(x, along)
        y6, y7 = TopK(x, k)
        y8 = Pad<mode="edge">(x, pads, , axis)
    """
    rows = [
        ([4, -1], 0, 0, MOST, 1, 1, [1, 0]),
        ([0, 12], -1, -1, LEAST, -2, 4, [2, -1]),
        ([-1, 3], 1, 5, 2, MOST, 0, [0, 0]),
        ([24, 1], -2, MOST, -100, LEAST, 2, [-1, 3]),
    ]
    names = "shape axis start stop step k pads".split()
    runs = [{n: np.int64(v).reshape(-1) for n, v in zip(names, row)} for row in rows]
    x = floats(2, 3, 4)
    executable = check(nodes, *({"x": x, **run} for run in runs))
    for name, value, cause in [
        ("axis", [3], "axis is out of range"),
        ("shape", [5, 5], "number of elements"),
        ("step", [0], "step is zero"),
        ("k", [5], "more elements than there are"),
    ]:
        with pytest.raises(flowir.ExecutionError, match=cause):
            executable(x=x, **runs[0] | {name: np.int64(value)})


def test_sizes_that_depend_on_data():
    nodes = """
        positive = Greater(x, threshold)
        y0 = NonZero(positive)
        y1 = Compress(x, positive)
        y2, y3, y4, y5 = Unique<sorted=0>(x)
        y6 = ReduceSum(y1)
    """
    runs = [{"x": np.float32(x)} for x in ([3, -1, 3, 0, 2, -1], [-2], [1, 1])]
    check(nodes, *runs, weights={"threshold": np.float32(0)})
