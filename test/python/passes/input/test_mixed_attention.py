"""Attention on 16-bit floats, with the casts that front ends put between its steps."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from mlir import ir
from tensor_text import function, type_of

import flowir
from flowir.ir import new_context, run_pipeline, walk
from flowir.passes.input import pipeline
from flowir.support.dtypes import type_name

# !wide and !half have the shape of the scores. With `_heads`, the batch is split in two.
PRODUCT = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %batch = tensor.dim %q, %c0 : !q
  %m = tensor.dim %q, %c1 : !q
  %n = tensor.dim %v, %c1 : !v
  %zero = arith.constant 0.0 : f32
  %s0 = tensor.splat %zero SIZES : !wide
  %oe = tensor.empty(ROWS) : !sums
  %o0 = linalg.fill ins(%zero : f32) outs(%oe : !sums) -> !sums
  %s = linalg.batch_matmul ins(%q, %kt : !q, !kt) outs(%s0 : !wide) -> !wide
"""
SCORES_IN_F32 = """
  %factor = arith.constant 0.3 : f32
  %scale = tensor.splat %factor SIZES : !wide
  %scaled = arith.mulf %s, %scale : !wide
  %masked = linalg.generic {iterator_types = ["parallel", "parallel", "parallel"],
      indexing_maps = [affine_map<(b, m, n) -> (b, m, n)>, affine_map<(b, m, n) -> (b, m, n)>,
        affine_map<(b, m, n) -> (b, m, n)>]} ins(%scaled, %mask : !wide, !half) outs(%s0 : !wide) {
  ^bb0(%score: f32, %narrow: HALF, %out: f32):
    %bias = arith.extf %narrow : HALF to f32
    %sum = arith.addf %score, %bias : f32
    linalg.yield %sum : f32
  } -> !wide
  %p = linalg.softmax dimension(2) ins(%masked : !wide) outs(%s0 : !wide) -> !wide
"""
ROUNDED_WEIGHTS = """
  %weights = arith.truncf %p : !wide to !half
  %o = linalg.batch_matmul ins(%weights, %v : !half, !v) outs(%o0 : !sums) -> !sums
"""
WIDE_WEIGHTS = """
  %o = linalg.batch_matmul ins(%p, %v : !wide, !v) outs(%o0 : !sums) -> !sums
"""
EVERY_STEP_ROUNDED = """
  %rounded = arith.truncf %s : !wide to !half
  %factor = arith.constant 0.3 : HALF
  %scale = tensor.splat %factor SIZES : !half
  %scaled = arith.mulf %rounded, %scale : !half
  %masked = arith.addf %scaled, %mask : !half
  %weights = linalg.softmax dimension(2) ins(%masked : !half) outs(%mask : !half) -> !half
  %o = linalg.batch_matmul ins(%weights, %v : !half, !v) outs(%o0 : !sums) -> !sums
"""
ROUNDED_BEFORE_RESHAPES = """
  %rounded = arith.truncf %s : !wide to !half
  %heads = tensor.expand_shape %rounded [[0, 1], [2], [3]] output_shape [1, 2, 5, 7]
    : !half into !half_heads
  %bias = tensor.expand_shape %mask [[0, 1], [2], [3]] output_shape [1, 2, 5, 7]
    : !half into !half_heads
  %scale = arith.constant dense<0.3> : !half_heads
  %scaled = arith.mulf %heads, %scale : !half_heads
  %masked = arith.addf %scaled, %bias : !half_heads
  %x = arith.extf %masked : !half_heads to !wide_heads
  %p4 = linalg.softmax dimension(3) ins(%x : !wide_heads) outs(%x : !wide_heads) -> !wide_heads
  %p = tensor.collapse_shape %p4 [[0, 1], [2], [3]] : !wide_heads into !wide
"""
FORMS = {
    "rounded weights": SCORES_IN_F32 + ROUNDED_WEIGHTS,
    "wide weights": SCORES_IN_F32 + WIDE_WEIGHTS,
    "every step rounded": EVERY_STEP_ROUNDED,
    "reshapes": ROUNDED_BEFORE_RESHAPES + ROUNDED_WEIGHTS,
}


def program(form, inputs, dynamic):
    half, square = type_name(inputs["q"].dtype), "?x?x?" if dynamic else "2x5x7"
    sums = "tensor<?x?x8xf32>" if dynamic else "tensor<2x5x8xf32>"
    body = PRODUCT + FORMS[form] + "%r0 = tensor.cast %o : !sums to !r0"
    for name, text in {
        "!half_heads": f"tensor<1x{square}x{half}>",
        "!wide_heads": f"tensor<1x{square}xf32>",
        "!half": f"tensor<{square}x{half}>",
        "!wide": f"tensor<{square}xf32>",
        "!sums": sums,
        "HALF": half,
        "SIZES": "[%batch, %m, %n]" * dynamic,
        "ROWS": "%batch, %m" * dynamic,
    }.items():
        body = body.replace(name, text)
    return function(body, {name: type_of(x, dynamic) for name, x in inputs.items()}, [sums])


@pytest.mark.parametrize(
    "form, dtype, dynamic, target",
    [
        ("rounded weights", np.float16, False, "cpu"),
        ("rounded weights", bfloat16, True, "cpu"),
        ("wide weights", np.float16, True, "cpu"),
        ("every step rounded", np.float16, True, "cpu"),
        ("reshapes", bfloat16, False, "cpu"),
        ("rounded weights", np.float16, False, "cuda-sim"),
        ("reshapes", bfloat16, False, "cuda-sim"),
        ("wide weights", bfloat16, False, "cuda-sim"),
    ],
)
def test_it_is_one_attention(form, dtype, dynamic, target):
    random = np.random.default_rng(0)
    shapes = {"q": (2, 5, 4), "kt": (2, 4, 7), "v": (2, 7, 8), "mask": (2, 5, 7)}
    inputs = {name: random.normal(size=shape).astype(dtype) for name, shape in shapes.items()}
    inputs["mask"][0, :, 3] = -np.inf
    source = program(form, inputs, dynamic)
    with new_context():
        module = ir.Module.parse(source)
        run_pipeline(module, pipeline())
        assert len(walk(module, "linalg_ext.attention")) == 1

    q, kt, v, mask = (x.astype(np.float64) for x in inputs.values())
    scale = 0.3 if FORMS[form].startswith(SCORES_IN_F32) else float(dtype(0.3))
    powers = np.exp(scale * q @ kt + mask)
    expected = powers / powers.sum(-1, keepdims=True) @ v
    executable = flowir.compile(source, target=target)
    # Only tensor cores round the weights, and only where the source does.
    rounds = target != "cpu" and form != "wide weights"
    tolerance = {np.float16: 2e-3, bfloat16: 1e-2}[dtype] if rounds else 1e-5
    np.testing.assert_allclose(executable(*inputs.values()), expected, 0, tolerance)
    if target != "cpu":
        assert any("mma.sync" in ptx for ptx in executable.ptx.values()) == rounds
