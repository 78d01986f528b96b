import numpy as np
import pytest
from cpu_programs import ins, normal, outs, whole_numbers
from cuda_programs import Program
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import sliding_window_view

RELU = (
    "%z = arith.constant 0.0 : f32\n%s = arith.addf %a, %b : f32\n%r = arith.maximumf %s, %z : f32"
)


def einsum(p, subscripts, sizes, operand=np.float32, result=np.float32):
    shapes = ([sizes[x] for x in side] for side in subscripts.split("->")[0].split(","))
    a, b = (p.argument(whole_numbers(*s, dtype=operand, seed=n)) for n, s in enumerate(shapes))
    expected = np.einsum(subscripts, *(v.array.astype(np.float64) for v in (a, b)), optimize=True)
    extend = "%x = arith.extf %a : T to f32\n%y = arith.extf %b : T to f32\n".replace(
        "T", a.element
    )
    factors, type = ("%a, %b", a.element) if operand is result else ("%x, %y", "f32")
    body = f"%p = arith.mulf {factors} : {type}\n%r = arith.addf %out, %p : {type}"
    return p.generic(
        expected.astype(result), subscripts, [a, b], extend * (operand is not result) + body
    )


@pytest.mark.parametrize("m, k, n", [(1, 70, 33), (7, 5, 6), (65, 100, 72), (130, 33, 67)])
def test_a_product_and_its_epilogue_are_one_kernel(m, k, n):
    p = Program()
    product, bias = einsum(p, "mk,kn->mn", {"m": m, "k": k, "n": n}), p.argument(whole_numbers(n))
    expected = np.maximum(product.array + bias.array, 0)
    assert len(p.check(p.generic(expected, "mn,n->mn", [product, bias], RELU))) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_dynamic_product_adds_to_its_init(dtype):
    p = Program(dynamic=True)
    a, b, c = (p.argument(whole_numbers(9, 9, dtype=dtype, seed=n)) for n in range(3))
    product = p.named(a.array @ b.array + c.array, "matmul", [a, b], init=c)
    p.check(product)
    executable = p.compile(product)
    for m, k, n in [(0, 3, 4), (4, 0, 20), (3, 4, 0), (1, 1, 1), (70, 131, 66)]:
        a, b, c = (whole_numbers(*shape, dtype=dtype) for shape in [(m, k), (k, n), (m, n)])
        np.testing.assert_array_equal(executable(a, b, c), a @ b + c)


@pytest.mark.parametrize("operand", [np.float32, bfloat16])
@pytest.mark.parametrize("subscripts", ["km,kn->mn", "mk,nk->nm", "bmk,bkn->bmn", "mkl,lnk->mn"])
def test_any_contraction(subscripts, operand):
    p = Program()
    p.check(einsum(p, subscripts, {"b": 2, "m": 40, "n": 24, "k": 104, "l": 3}, operand))


@pytest.mark.parametrize("operand, result", [(np.float16, np.float16), (bfloat16, np.float32)])
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_half_types_use_pipelined_tensor_cores(operand, result, arch):
    p = Program()
    (ptx,) = p.check(
        einsum(p, "mk,kn->mn", {"m": 70, "k": 168, "n": 80}, operand, result), arch=arch
    )
    for text in ("mma.sync.aligned.m16n8k16", "ldmatrix", "cp.async.cg", f".target {arch}"):
        assert text in ptx


@pytest.mark.parametrize("operand", [np.float32, bfloat16])
def test_the_largest_tiles(operand):
    p = Program()
    p.check(einsum(p, "mk,kn->mn", {"m": 1290, "k": 8, "n": 1224}, operand))


def test_tf32_is_used_only_when_asked_for():
    p = Program()
    a, b = p.argument(normal(40, 50)), p.argument(normal(50, 36))
    exact = p.named(a.array @ b.array, "matmul", [a, b])
    assert "mma" not in p.check(exact, tolerance=1e-6)[0]
    a, b = (((v.array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32) for v in (a, b))
    exact.array = a @ b
    assert "m16n8k8" in p.check(exact, tolerance=1e-6, tf32=True)[0]


@pytest.mark.parametrize(
    "operand, result", [(np.float64,) * 2, (np.int8, np.int32), (np.int8,) * 2]
)
def test_other_element_types(operand, result):
    p = Program()
    a, b = (p.argument(5 * whole_numbers(*shape, dtype=operand)) for shape in [(9, 48), (48, 36)])
    p.check(p.named(a.array.astype(result) @ b.array.astype(result), "matmul", [a, b]))


def padded(p, image, axes):
    widths = [int(axis in axes) for axis in range(4)]
    return p.op(
        np.pad(image.array, [(w, w) for w in widths]),
        f"tensor.pad {image.name} low{widths} high{widths} "
        "{ ^bb0(%i: index, %j: index, %k: index, "
        f"%l: index): tensor.yield {p.scalar('0.0', image.element)} : {image.element} }} "
        f": {image.type} to TYPE",
    )


@pytest.mark.parametrize("stride, dynamic", [(1, False), (2, True)])
def test_convolution_is_an_implicit_product(stride, dynamic):
    p = Program(dynamic)
    x, w = (
        padded(p, p.argument(whole_numbers(2, 3, 13, 11)), (2, 3)),
        p.constant(whole_numbers(20, 3, 3, 3)),
    )
    windows = sliding_window_view(x.array, (3, 3), (2, 3))[:, :, ::stride, ::stride]
    expected = np.einsum("nchwij,fcij->nfhw", windows, w.array)
    strides = f"{{strides = dense<{stride}> : tensor<2xi64>}}"
    (ptx,) = p.check(p.named(expected, "conv_2d_nchw_fchw", [x, w], strides))
    assert "ld.shared" in ptx


def test_convolution_on_tensor_cores_copies_its_padding_as_zeros():
    p = Program()
    x = padded(p, p.argument(whole_numbers(1, 9, 10, 16, dtype=np.float16)), (1, 2))
    w = p.argument(whole_numbers(3, 3, 16, 24, dtype=np.float16))
    windows = sliding_window_view(x.array.astype(np.float32), (3, 3), (1, 2))
    expected = np.einsum("nhwcij,ijcf->nhwf", windows, w.array.astype(np.float32))
    (ptx,) = p.check(p.named(expected, "conv_2d_nhwc_hwcf", [x, w]))
    assert "mma.sync" in ptx and "ld.global" not in ptx


def test_depthwise_convolution_and_pooling():
    p = Program()
    x, w = p.argument(whole_numbers(2, 12, 11, 19)), p.constant(whole_numbers(3, 3, 19))
    windows = sliding_window_view(x.array, (3, 3), (1, 2))
    y = p.named(
        np.einsum("nhwcij,ijc->nhwc", windows, w.array), "depthwise_conv_2d_nhwc_hwc", [x, w]
    )
    pooled = sliding_window_view(y.array, (2, 3), (1, 2))[:, ::2, ::2].max((4, 5))
    window, lowest = p.empty(np.zeros((2, 3), np.float32)), p.filled(pooled, "0xFF800000")
    strides = "{strides = dense<2> : tensor<2xi64>}"
    p.check(p.named(pooled, "pooling_nhwc_max", [y, window], strides, lowest))


@pytest.mark.parametrize(
    "sizes, dtype, dynamic, zero_masked_rows",
    [
        ((2, 64, 128, 64, 64), np.float32, False, True),
        ((2, 61, 145, 20, 133), np.float32, True, False),
        ((1, 1, 3, 5, 2), np.float64, False, True),
        ((2, 3, 0, 8, 8), np.float32, True, False),
        ((2, 70, 96, 128, 128), np.float16, False, False),
        ((1, 33, 75, 24, 17), bfloat16, True, True),
    ],
)
def test_attention_keeps_no_score_matrix(sizes, dtype, dynamic, zero_masked_rows):
    p, (heads, m, n, d, e) = Program(dynamic), sizes
    shapes = enumerate([(m, d), (n, d), (n, e)])
    q, k, v = (p.argument(normal(heads, *shape, seed=i).astype(dtype)) for i, shape in shapes)
    bias = np.where(normal(heads, m, n) > 1, -np.inf, normal(heads, m, n, seed=4)).astype(dtype)
    bias[:, :, :1], bias[0, 0], bias[-1, -1, : n - 1] = 0, -np.inf, -np.inf
    bias[-1, -1, n - 1 :] = 0
    mask = p.argument(bias)
    query, key, value, bias = (x.array.astype(np.float64) for x in (q, k, v, mask))
    weights = np.exp(0.125 * query @ key.swapaxes(1, 2) + bias)
    with np.errstate(invalid="ignore"):
        weights /= np.maximum(weights.sum(2, keepdims=True), 1e-300 * zero_masked_rows)
    expected, type = (weights @ value).astype(dtype), q.element
    text = (
        f"linalg_ext.attention {ins(q, k, v)} scale({p.scalar(0.125, type)} : {type}) "
        f"mask({mask.name} : {mask.type}) {outs(p.empty(expected))} "
        f"{'zero_masked_rows' * zero_masked_rows} -> TYPE"
    )
    tolerance = {"f16": 2e-3, "bf16": 1e-2, "f32": 2e-6, "f64": 1e-14}[type]
    (ptx,) = p.check(p.op(expected, text), tolerance=tolerance)
    assert ("mma.sync" in ptx) == type.endswith("16")
