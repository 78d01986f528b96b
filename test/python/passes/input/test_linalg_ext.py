"""Attention and batch norm as front ends write them, and each `linalg_ext` op, against NumPy."""

from collections.abc import Callable

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import arith, func
from tensor_text import check, function, type_of

import flowir
from flowir.dialects import linalg_ext
from flowir.ir import build, new_context, run_pipeline, walk
from flowir.passes.input import pipeline
from flowir.passes.input.normalize.decompose_ext import DecomposeLinalgExt


def normal(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


def attention(scores: np.ndarray, value: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        return powers / powers.sum(-1, keepdims=True) @ value


def count_after_input_phase(source: str, name: str) -> int:
    with new_context():
        module = ir.Module.parse(source)
        run_pipeline(module, pipeline())
        return len(walk(module, name))


@pytest.mark.parametrize("dynamic", [False, True])
def test_raised_attention_with_heads_and_a_shared_mask(dynamic: bool) -> None:
    q, kt, v, mask = normal((6, 5, 4), (6, 4, 7), (6, 7, 4), (2, 7))
    mask[0, 3] = -np.inf
    b, h, m, n, batch = ("?", 3, "?", "?", "?") if dynamic else (2, 3, 5, 7, 6)
    flat, square = f"tensor<{batch}x{m}x{n}xf32>", f"tensor<{b}x{h}x{m}x{n}xf32>"
    sizes = "%b, 3, %m, %n" if dynamic else "2, 3, 5, 7"
    body = f"""
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0.0 : f32
      %half = arith.constant 0.5 : f32
      %b = tensor.dim %mask, %c0 : !mask
      %n = tensor.dim %mask, %c1 : !mask
      %batch = tensor.dim %q, %c0 : !q
      %m = tensor.dim %q, %c1 : !q
      %s0 = tensor.splat %zero{"[%batch, %m, %n]" * dynamic} : {flat}
      %s = linalg.batch_matmul ins(%q, %kt : !q, !kt) outs(%s0 : {flat}) -> {flat}
      %heads = tensor.expand_shape %s [[0, 1], [2], [3]] output_shape [{sizes}]
        : {flat} into {square}
      %e = tensor.empty({"%b, %m, %n" * dynamic}) : {square}
      %masked = linalg.generic {{iterator_types = ["parallel", "parallel", "parallel", "parallel"],
          indexing_maps = [affine_map<(b, h, m, n) -> (b, h, m, n)>,
            affine_map<(b, h, m, n) -> (b, n)>, affine_map<(b, h, m, n) -> (b, h, m, n)>]}}
          ins(%heads, %mask : {square}, !mask) outs(%e : {square}) {{
      ^bb0(%score: f32, %bias: f32, %out: f32):
        %scaled = arith.mulf %half, %score : f32
        %sum = arith.addf %scaled, %bias : f32
        linalg.yield %sum : f32
      }} -> {square}
      %p = linalg.softmax dimension(3) ins(%masked : {square}) outs(%e : {square}) -> {square}
      %rows = tensor.collapse_shape %p [[0, 1], [2], [3]] : {square} into {flat}
      %o0 = linalg.fill ins(%zero : f32) outs(%q : !q) -> !q
      %r0 = linalg.batch_matmul ins(%rows, %v : {flat}, !v) outs(%o0 : !q) -> !q
    """
    expected = attention(0.5 * q @ kt + mask.repeat(3, 0)[:, None], v)
    inputs = {"q": q, "kt": kt, "v": v, "mask": mask}
    source = check(body, inputs, expected, dynamic=dynamic, tolerance=1e-5)
    assert count_after_input_phase(source, "linalg_ext.attention") == 1


def test_raised_attention_with_flat_rows_and_nan_replaced() -> None:
    """The two things that ONNX exporters add."""
    q, kt, v, mask = normal((2, 3, 4), (2, 4, 5), (2, 5, 4), (2, 3, 5))
    mask[0, 0], mask[0, 1, 2], mask[1, 2, 0], v[1, 3, 1] = -np.inf, np.nan, np.inf, np.inf
    body = """
      %s0 = arith.constant dense<0.0> : !mask
      %o0 = arith.constant dense<0.0> : !q
      %zeros = arith.constant dense<0.0> : FLAT
      %s = linalg.batch_matmul ins(%q, %kt : !q, !kt) outs(%s0 : !mask) -> !mask
      %masked = arith.addf %s, %mask : !mask
      %flat = tensor.collapse_shape %masked [[0, 1], [2]] : !mask into FLAT
      %p = linalg.softmax dimension(1) ins(%flat : FLAT) outs(%zeros : FLAT) -> FLAT
      %is_nan = arith.cmpf une, %p, %p : FLAT
      %clean = arith.select %is_nan, %zeros, %p : tensor<6x5xi1>, FLAT
      %w = tensor.expand_shape %clean [[0, 1], [2]] output_shape [2, 3, 5] : FLAT into !mask
      %r0 = linalg.batch_matmul ins(%w, %v : !mask, !v) outs(%o0 : !q) -> !q
    """.replace("FLAT", "tensor<6x5xf32>")
    weights = np.nan_to_num(attention(q @ kt + mask, np.eye(5, dtype=np.float32)))
    with np.errstate(invalid="ignore"):
        expected = np.einsum("bmn,bne->bme", weights, v)
    source = check(body, {"q": q, "kt": kt, "v": v, "mask": mask}, expected, tolerance=1e-5)
    assert count_after_input_phase(source, "linalg_ext.attention") == 1


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("dtype, tolerance", [("f4", 1e-5), ("f8", 1e-5), ("f2", 4e-3)])
@pytest.mark.parametrize("zero_masked_rows", [False, True])
def test_attention(decomposed: bool, dtype: str, tolerance: float, zero_masked_rows: bool) -> None:
    arrays = [a.astype(dtype) for a in normal((2, 3, 4), (2, 9, 4), (2, 9, 4), (2, 3, 9))]
    arrays[3][1, 2] = -np.inf
    types = {name: type_of(arrays[0], dynamic=True) for name in ("q", "k", "v", "mask")}
    element = f"f{8 * arrays[0].itemsize}"
    body = f"""
      %scale = arith.constant 0.25 : {element}
      %r0 = linalg_ext.attention ins(%q, %k, %v : !q, !k, !v) scale(%scale : {element})
          mask(%mask : !mask) outs(%q : !q) {"zero_masked_rows" * zero_masked_rows} -> !q
    """
    with new_context():
        module = ir.Module.parse(function(body, types, [types["q"]]))
        run_pipeline(module, [DecomposeLinalgExt()] * decomposed)
        executable = flowir.compile(module, threads=2)
    q, k, v, mask = (array.astype(np.float64) for array in arrays)
    expected = attention(0.25 * q @ k.transpose(0, 2, 1) + mask, v)
    expected[1, 2] = 0 if zero_masked_rows else np.nan
    np.testing.assert_allclose(executable(*arrays), expected, tolerance, tolerance)
    no_keys = arrays[0], arrays[1][:, :0], arrays[2][:, :0], arrays[3][..., :0]
    np.testing.assert_array_equal(executable(*no_keys), np.zeros_like(q))


def test_batch_norm_after_a_convolution_with_a_bias() -> None:
    x, w, bias, mean, variance, gain = normal((2, 3, 9), (4, 3, 2), (4,), (4,), (4,), (4,))
    constants = {"w": w, "bias": bias, "mean": mean, "variance": variance**2, "gain": gain}
    body = "\n".join(
        f'%{name} = arith.constant dense<"0x{array.tobytes().hex()}"> : {type_of(array)}'
        for name, array in constants.items()
    )
    body += """
      %e = tensor.empty() : !r0
      %start = linalg.broadcast ins(%bias : tensor<4xf32>) outs(%e : !r0) dimensions = [0, 2]
      %y = linalg.conv_1d_ncw_fcw ins(%x, %w : !x, tensor<4x3x2xf32>) outs(%start : !r0) -> !r0
      %r0 = linalg.generic {iterator_types = ["parallel", "parallel", "parallel"],
          indexing_maps = [#all, #channel, #channel, #channel, #all]}
          ins(%y, %mean, %variance, %gain : !r0, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>)
          outs(%e : !r0) {
      ^bb0(%v: f32, %m: f32, %s: f32, %g: f32, %out: f32):
        %centred = arith.subf %v, %m : f32
        %root = math.sqrt %s : f32
        %normal = arith.divf %centred, %root : f32
        %scaled = arith.mulf %g, %normal : f32
        linalg.yield %scaled : f32
      } -> !r0
    """
    prelude = "#all = affine_map<(n, f, x) -> (n, f, x)>\n#channel = affine_map<(n, f, x) -> (f)>\n"
    y = np.einsum("ncxk,fck->nxf", np.lib.stride_tricks.sliding_window_view(x, 2, 2), w) + bias
    expected = ((y - mean) / abs(variance) * gain).transpose(0, 2, 1)
    source = check(body, {"x": x}, expected, tolerance=1e-4, prelude=prelude)
    assert count_after_input_phase(source, "arith.divf") == 0


def built(arrays: list[np.ndarray], body: Callable[..., list[ir.Value]]) -> tuple[np.ndarray, ...]:
    """Run a function that is made with the Python builders."""
    with new_context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            types = [ir.Type.parse(type_of(array)) for array in arrays]
            func.FuncOp.from_py_func(*types, name="main")(lambda *arguments: body(*arguments))
        return flowir.compile(module, threads=2)(*arrays)


def greater(a: ir.Value, b: ir.Value) -> ir.Value:
    return arith.cmpf(arith.CmpFPredicate.OGT, a, b)


def test_builders() -> None:
    x = np.random.default_rng(0).integers(0, 9, (3, 50)).astype(np.float32)  # with many ties
    top, row, at = np.zeros((3, 7), np.float32), np.zeros(3, np.float32), np.array([[2], [0], [2]])

    def body(*arguments: ir.Value) -> list[ir.Value]:
        x, top, top_indices, row, row_indices, at = arguments
        scale = build.constant(0.01, x.type.element_type)
        return [
            *linalg_ext.topk(x, top, top_indices, 1, greater),
            *linalg_ext.scan(x, x, row, 1, arith.addf),
            *linalg_ext.arg_compare(
                x, row, row_indices, 1, lambda a, b: [arith.maximumf(a, b), greater(a, b)], True
            ),
            linalg_ext.scatter(x, at, x, [0], lambda update, _: update),
            linalg_ext.attention(x, x, x, scale, x),
        ]

    results = built([x, top, top.astype(np.int64), row, row.astype(np.int32), at], body)
    order = np.argsort(-x, 1, kind="stable")[:, :7]
    exact = np.take_along_axis(x, order, 1), order, x.cumsum(1), x.sum(1), x.argmax(1), x.max(1)
    for result, expected in zip(results[:-1], [*exact, x[[1, 1, 2]]], strict=True):
        np.testing.assert_array_equal(result, expected)
    np.testing.assert_allclose(results[-1], attention(0.01 * x @ x.T, x), 1e-5, 1e-5)
