"""The extremes of a whole tensor are found by the kernel that stores it."""

import numpy as np
import pytest
from cpu_programs import Program, whole_numbers
from onnx_models import floats, model_of, onnxruntime_session

import flowir

FUSED = "the extremes of a tensor, found while it is stored"
# The input's shape, the weights' shape, and the nodes.
PRODUCERS = {
    "product": ((37, 40), (40, 85), "y = MatMul(x, w)"),
    "threaded product": ((300, 200), (200, 130), "t = MatMul(x, w) y = Relu(t)"),
    "convolution": ((1, 5, 13, 11), (23, 5, 3, 2), "y = Conv(x, w)"),
    "winograd": ((1, 64, 30, 29), (70, 64, 3, 3), "y = Conv(x, w)"),
    "depthwise": ((2, 21, 9, 10), (21, 1, 3, 3), "y = Conv<group = 21>(x, w)"),
    "softmax": ((70, 300), (300,), "t = Add(x, w) y = Softmax(t)"),
    "pieces": ((9, 7), (7, 40), "t = MatMul(x, w) y = Concat<axis = 1>(t, x)"),
    "colours": ((3, 5, 37), (37,), "t = Mul(x, w) y = Transpose<perm = [1, 2, 0]>(t)"),
}


@pytest.mark.parametrize("name", PRODUCERS)
def test_dynamic_quantization_after_each_kind_of_kernel(name, capsys):
    shape, weights, nodes = PRODUCERS[name]
    nodes += " y_codes, y_scale, y_zero = DynamicQuantizeLinear(y)"
    x = floats(*shape)
    model = model_of(nodes, {"x": x}, weights={"w": floats(*weights, seed=1)})
    executable = flowir.compile(model, threads=2, explain=["kernels"])
    assert FUSED in capsys.readouterr().err
    # The second call's numbers are smaller, so nothing of the first may be left.
    for x in (floats(*shape) * 3, floats(*shape, seed=2)):
        with flowir.runtime.checking():
            y, _, scale, zero = executable(x)
        expected = onnxruntime_session(model).run(["y"], {"x": x})[0]
        np.testing.assert_allclose(y, expected, 1e-4, 1e-4 * abs(expected).max())
        low, high = min(y.min(), np.float32(0)), max(y.max(), np.float32(0))
        assert scale == (high - low) / np.float32(255) and zero == np.round(-low / scale)


def extreme(p, x, name, start):
    fold = np.max if name == "maxsi" else np.min
    expected, body = fold(x.array, initial=start), f"%r = arith.{name} %a, %out : {x.element}"
    return p.generic(expected, "ij->", [x], body, p.filled(expected, str(start)))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("dtype", "name", "shift", "shape"),
    [
        (np.int32, "maxsi", -100, (13, 21)),
        (np.int32, "minsi", 100, (700, 1)),
        (np.int8, "maxsi", -100, (1000, 515)),
        (np.int64, "minsi", 100, (3, 0)),
    ],
)
def test_lanes_past_the_edge_do_not_count(dtype, name, shift, shape, dynamic, capsys):
    """Such lanes hold zeros, which here would win."""
    p, (rows, columns) = Program(dynamic), shape
    left, right = whole_numbers(rows, 2, dtype=dtype), whole_numbers(2, columns, dtype=dtype)
    start = np.full(shape, shift, dtype)
    operands = [p.argument(left), p.argument(right)]
    y = p.named(start + left @ right, "matmul", operands, init=p.argument(start))
    p.check(y, extreme(p, y, name, 127 * np.sign(shift)), explain=["kernels"])
    assert FUSED in capsys.readouterr().err or 0 in shape


def test_the_extremes_of_a_part_leave_out_the_rest():
    p, left, right = Program(), whole_numbers(9, 4, dtype=np.int32), np.ones((4, 20), np.int32)
    left[8] = 50
    y = p.named(left @ right, "matmul", [p.argument(left), p.argument(right)])
    part = p.op(
        y.array[:8], f"tensor.extract_slice {y.name}[0, 0] [8, 20] [1, 1] : {y.type} to TYPE"
    )
    p.check(y, extreme(p, part, "maxsi", -1000))


def test_a_start_that_a_later_step_computes():
    def fold(name, start, step):
        maps = "[affine_map<(i) -> (i)>, affine_map<(i) -> ()>]"
        return f"""linalg.generic {{indexing_maps = {maps}, iterator_types = ["reduction"]}}
            ins(%y : !row) outs({start} : !one) attrs = {{flow.step = {step}}} {{
          ^bb0(%term: i32, %held: i32):
            %next = arith.{name} %term, %held : i32
            linalg.yield %next : i32
          }} -> !one"""

    source = f"""!row = tensor<40xi32>
      !one = tensor<i32>
      func.func @main(%a: !row, %b: !one) -> (!row, !one, !one) {{
        %r:3 = flow.dispatch_region(%x = %a : !row, %start = %b : !one) -> (!row, !one, !one) {{
          %y = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>],
                                iterator_types = ["parallel"]}}
              outs(%x : !row) attrs = {{flow.step = 0}} {{
          ^bb0(%old: i32):
            %new = arith.muli %old, %old : i32
            linalg.yield %new : i32
          }} -> !row
          %sum = {fold("addi", "%start", 1)}
          %most = {fold("maxsi", "%sum", 2)}
          flow.return %y, %sum, %most : !row, !one, !one
        }}
        return %r#0, %r#1, %r#2 : !row, !one, !one
      }}"""
    x = np.arange(40, dtype=np.int32)
    _, total, most = flowir.compile(source)(x, np.int32(7))
    assert total == most == (x * x).sum() + 7
