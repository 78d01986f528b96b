import ml_dtypes
import numpy as np
import pytest
from cpu_programs import Program, ins, normal, outs, whole_numbers
from dot_programs import for_another_cpu
from numpy.lib.stride_tricks import sliding_window_view

import flowir
from flowir.compilation import Compilation
from flowir.ir import walk
from flowir.options import CompileOptions
from flowir.support.progress import Progress
from flowir.targets.host.machine import Machine

MULTIPLY_ADD = "%p = arith.mulf %a, %b : f32\n%r = arith.addf %out, %p : f32"
RELU = (
    "%z = arith.constant 0.0 : f32\n%s = arith.addf %a, %b : f32\n%r = arith.maximumf %s, %z : f32"
)
SIZES = [(1, 7, 33), (2, 1, 16), (7, 5, 3), (13, 40, 50), (128, 96, 80), (301, 70, 130), (5, 9, 1)]


@pytest.mark.parametrize("weights", ["argument", "constant"])
@pytest.mark.parametrize("m, k, n", SIZES)
def test_a_product_and_its_epilogue_are_one_kernel(m, k, n, weights):
    p = Program()
    a, bias = p.argument(whole_numbers(m, k)), p.argument(whole_numbers(n))
    b = getattr(p, weights)(whole_numbers(k, n, seed=1))
    product = p.named(a.array @ b.array, "matmul", [a, b])
    result = p.generic(np.maximum(product.array + bias.array, 0), "mn,n->mn", [product, bias], RELU)
    assert p.check(result)["dispatches"] == 1


@pytest.mark.parametrize("m, k, n", [*SIZES, (0, 3, 4), (4, 0, 20), (3, 4, 0), (8, 3, 17)])
def test_dynamic_product_adds_to_its_init(m, k, n):
    p = Program(dynamic=True)
    a, b, c = (p.argument(whole_numbers(*shape)) for shape in [(m, k), (k, n), (m, n)])
    p.check(p.named(a.array @ b.array + c.array, "matmul", [a, b], init=c))


@pytest.mark.parametrize("weights", ["argument", "constant"])
@pytest.mark.parametrize(
    "subscripts",
    [
        "km,kn->mn",
        "mk,nk->mn",
        "mk,kn->nm",
        "bmk,bkn->bmn",
        "bmk,kn->bmn",
        "mkl,lnk->mn",
        "mk,kbn->bmn",
        "bk,bnk->bn",
    ],
)
def test_any_contraction(subscripts, weights):
    sizes = {"b": 3, "m": 19, "n": 41, "k": 18, "l": 5}
    left, right = ([sizes[x] for x in side] for side in subscripts.split("->")[0].split(","))
    p = Program()
    a, b = p.argument(whole_numbers(*left)), getattr(p, weights)(whole_numbers(*right, seed=1))
    p.check(p.generic(np.einsum(subscripts, a.array, b.array), subscripts, [a, b], MULTIPLY_ADD))


@pytest.mark.parametrize("weights", ["argument", "constant"])
@pytest.mark.parametrize(
    "operand, result",
    [
        (np.float16,) * 2,
        (ml_dtypes.bfloat16, np.float32),
        (np.float64,) * 2,
        (np.int8, np.int32),
        (np.int8,) * 2,
        (np.int64,) * 2,
    ],
)
def test_element_types(operand, result, weights):
    p = Program()
    a = p.argument(whole_numbers(9, 21, dtype=operand))
    b = getattr(p, weights)(whole_numbers(21, 35, dtype=operand))
    p.check(p.named(a.array.astype(result) @ b.array.astype(result), "matmul", [a, b]))


@pytest.mark.parametrize(
    "vector_bytes, registers, has_fma", [(16, 16, False), (16, 32, True), (64, 32, True)]
)
def test_tiles_of_other_machines(vector_bytes, registers, has_fma, monkeypatch):
    """The tiles of SSE, NEON and AVX-512, which LLVM splits or widens for this machine."""
    monkeypatch.setattr(Machine, "vector_bytes", vector_bytes)
    monkeypatch.setattr(Machine, "vector_registers", registers)
    monkeypatch.setattr(Machine, "has_fma", has_fma)
    p = Program()
    a, b = p.argument(whole_numbers(20, 33)), p.constant(whole_numbers(33, 145))
    product, c = p.named(a.array @ b.array, "matmul", [a, b]), p.argument(whole_numbers(70, 145))
    p.check(p.generic(product.array @ c.array.T, "mk,nk->mn", [product, c], MULTIPLY_ADD))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_large_product_with_a_transposed_left_factor(dynamic, threads):
    p = Program(dynamic)
    a, b = p.argument(whole_numbers(50, 803)), p.argument(whole_numbers(50, 141))
    p.check(p.generic(a.array.T @ b.array, "km,kn->mn", [a, b], MULTIPLY_ADD), threads=threads)


def padded(p, image, padding):
    zero = p.scalar("0.0", "f32")
    return p.op(
        np.pad(image.array, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2]),
        f"tensor.pad {image.name} low[0, 0, {padding}, {padding}] high[0, 0, {padding}, {padding}] "
        f"{{ ^bb0(%i: index, %j: index, %k: index, %l: index): tensor.yield {zero} : f32 }} "
        f": {image.type} to TYPE",
    )


def convolve(p, image, weights, stride=1, padding=1):
    image = padded(p, image, padding)
    windows = sliding_window_view(image.array, weights.array.shape[2:], (2, 3))
    expected = np.einsum(
        "nchwij,fcij->nfhw", windows[:, :, ::stride, ::stride], weights.array, optimize=True
    )
    strides = f"{{strides = dense<{stride}> : tensor<2xi64>}}"
    return p.named(expected, "conv_2d_nchw_fchw", [image, weights], strides)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("weights", ["argument", "constant"])
def test_a_chain_of_convolutions(weights, dynamic):
    p = Program(dynamic)
    x = p.argument(whole_numbers(2, 3, 13, 11))
    x = convolve(p, x, getattr(p, weights)(whole_numbers(20, 3, 3, 3)), stride=2)
    x = convolve(p, x, getattr(p, weights)(whole_numbers(17, 20, 1, 1)), padding=0)
    p.check(convolve(p, x, getattr(p, weights)(whole_numbers(9, 17, 3, 2))))


@pytest.mark.parametrize("shape", [(1, 64, 28, 28), (2, 70, 17, 22)])
def test_winograd_stays_within_tolerance(shape, capsys):
    p = Program()
    x = p.argument(normal(*shape))
    x = convolve(p, x, p.constant(normal(68, shape[1], 3, 3)))
    x = convolve(p, x, p.constant(normal(64, 68, 3, 3)))
    p.check(x, tolerance=2e-5, explain=["kernels"])
    # Each convolution is one kernel or three, as this CPU's cache decides.
    remarks = capsys.readouterr().err
    assert 2 * remarks.count("whole Winograd") + remarks.count("Winograd transform") == 4


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.int8])
def test_winograd_takes_narrow_weights_while_they_are_a_small_part(dtype):
    """Of two convolutions, only the first finds room beside a table of 50 times their weights."""
    p, results, sums = Program(), [], np.int32 if dtype is np.int8 else np.float32
    image = p.argument((10 * normal(1, 64, 58, 58)).astype(dtype))
    windows = sliding_window_view(image.array.astype(np.float64), (3, 3), (2, 3))
    for seed in range(2):
        filters = (10 * normal(64, 64, 3, 3, seed=seed)).astype(dtype)
        expected = np.einsum("nchwij,fcij->nfhw", windows, filters.astype(float), optimize=True)
        operands = [image, p.constant(filters)]
        results.append(p.named(expected.astype(sums), "conv_2d_nchw_fchw", operands))
    table = p.constant(whole_numbers(50, filters.size).astype(dtype))
    text = p.text(*results, table)
    executable = for_another_cpu(text, "znver4")
    for actual, result in zip(executable(image.array), results):
        tolerance = 0 if dtype is np.int8 else 2e-5 * abs(result.array).max()
        np.testing.assert_allclose(actual, result.array, 0, tolerance)
    compilation = Compilation(text, CompileOptions(cpu="znver4"), Progress())
    compilation.run_through("flow")
    assert len(walk(compilation.module.operation, "linalg_ext.winograd_transform")) == 2


def test_a_fold_of_whole_images_follows_their_channels():
    p = Program()
    x = convolve(p, p.argument(whole_numbers(2, 3, 9, 7)), p.constant(whole_numbers(21, 3, 3, 3)))
    weights = p.argument(whole_numbers(21))
    body = "%s = arith.addf %a, %b : f32\n%r = arith.addf %out, %s : f32"
    expected = (x.array + weights.array[:, None, None]).sum((1, 2, 3))
    y = convolve(p, x, p.constant(whole_numbers(4, 21, 1, 1)), padding=0)
    p.check(y, p.generic(expected, "nchw,c->n", [x, weights], body))


@pytest.mark.parametrize("shape, features", [((1, 32, 62, 59), 40), ((3, 50, 37, 40), 32)])
def test_winograd_in_blocks_keeps_few_tiles_in_memory(shape, features):
    p = Program()
    x = p.argument(normal(*shape))
    result = convolve(p, x, p.constant(normal(features, shape[1], 3, 3)))
    report = p.check(result, tolerance=3e-5, cpu="x86-64-v3")
    assert report["dispatches"] == 1
    assert 0 < report["workspace_bytes"] < x.array.nbytes


@pytest.mark.parametrize("features", [64, 65, 69])
def test_winograd_keeps_infinities_and_nans_in_their_places(features):
    image, weights = normal(1, 64, 22, 27), normal(features, 64, 3, 3) / 1000
    image[0, 3, 0, 0], image[0, 5, 9, 9], image[0, 63, 10, 11] = np.nan, np.inf, -np.inf
    image[0, 7, 21, 26], image[0, 1, 16, 4] = np.inf, 1e38  # This overflows in a transform.
    weights[2, 5] = 0
    p = Program()
    with np.errstate(invalid="ignore"):
        y = convolve(p, p.argument(image), p.constant(weights))
    executable = flowir.compile(p.text(y))
    assert executable.report()["functions"]["main"]["dispatches"] == 3
    np.testing.assert_allclose(executable(image), y.array, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("channels", [5, 48, 9 * 64 + 57])
def test_a_padded_depthwise_convolution_between_others(channels):
    p = Program()
    x, w = p.argument(whole_numbers(1, 3, 6, 7)), p.constant(whole_numbers(channels, 3, 3))
    x = padded(p, convolve(p, x, p.constant(whole_numbers(channels, 3, 1, 1)), padding=0), 1)
    expected = np.einsum("nchwij,cij->nchw", sliding_window_view(x.array, (3, 3), (2, 3)), w.array)
    x = p.named(expected, "depthwise_conv_2d_nchw_chw", [x, w])
    x = convolve(p, x, p.constant(whole_numbers(20, channels, 1, 1)), padding=0)
    assert p.check(x)["dispatches"] == 3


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


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "heads, m, n, d, e",
    [(4, 32, 32, 16, 16), (3, 61, 45, 20, 33), (1, 1, 3, 5, 2), (1, 130, 17, 8, 8)],
)
def test_attention(heads, m, n, d, e, dynamic):
    p = Program(dynamic)
    q, k, v = (
        p.argument(normal(heads, *shape, seed=i))
        for i, shape in enumerate([(m, d), (n, d), (n, e)])
    )
    bias = np.where(normal(heads, m, n) > 1, -np.inf, normal(heads, m, n, seed=4)).astype(
        np.float32
    )
    bias[:, :, 0], bias[0, 0] = 0, -np.inf
    mask = p.argument(bias)
    weights = np.exp(0.25 * q.array.astype(np.float64) @ k.array.swapaxes(1, 2) + bias)
    expected = (weights / np.maximum(weights.sum(2, keepdims=True), 1e-300) @ v.array).astype(
        np.float32
    )
    scale, out = p.scalar(0.25, "f32"), p.empty(expected)
    text = f"linalg_ext.attention {ins(q, k, v)} scale({scale} : f32) mask{ins(mask)[3:]}"
    p.check(p.op(expected, f"{text} {outs(out)} zero_masked_rows -> TYPE"), tolerance=2e-6)


def test_attention_keeps_nan():
    p = Program()
    query = normal(2, 7, 8)
    query[1, 3, 2] = np.nan
    q, k, v = p.argument(query), p.argument(normal(2, 20, 8)), p.argument(normal(2, 20, 4))
    weights = np.exp(query @ k.array.swapaxes(1, 2))
    expected = weights / weights.sum(2, keepdims=True) @ v.array
    scale, out = p.scalar(1.0, "f32"), p.empty(expected)
    text = f"linalg_ext.attention {ins(q, k, v)} scale({scale} : f32) {outs(out)} zero_masked_rows"
    p.check(p.op(expected, f"{text} -> TYPE"), tolerance=1e-5)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_deep_product_is_summed_in_slabs(dynamic):
    p, results = Program(), []
    for weights, operand, result, depth in [
        ("constant", np.float32, np.float32, 4096),
        ("argument", np.float32, np.float32, 3 * 4112),
        ("constant", np.int8, np.int32, 16384),
    ]:
        b = getattr(p, weights)(whole_numbers(depth, 37, dtype=operand))
        a, c = (whole_numbers(83, n, dtype=t) for n, t in [(depth, operand), (37, result)])
        a, c = (p.argument(x, dynamic=[0] * dynamic) for x in (a, c))
        expected = a.array.astype(result) @ b.array.astype(result) + c.array
        text = f"linalg.matmul {ins(a, b)} {outs(c)} -> {c.type}"
        results.append(p.op(expected, text, dynamic=c.dynamic))
    p.check(*results, cpu="x86-64-v3")


def test_slabs_keep_a_long_sum_of_products_from_drifting():
    p, depth = Program(), 1 << 18
    a, b = (p.argument(np.full(shape, 0.1, np.float32)) for shape in [(12, depth), (depth, 16)])
    expected = np.full((12, 16), depth * float(a.array[0, 0]) ** 2, np.float32)
    p.check(p.named(expected, "matmul", [a, b]), tolerance=1e-4, threads=1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_result_that_is_contiguous_along_its_rows(dynamic):
    p, subscripts = Program(), "bmk,kn->bnm"
    a, b = p.argument(whole_numbers(2, 1003, 9), [1] * dynamic), p.constant(whole_numbers(9, 75))
    c = p.argument(whole_numbers(2, 75, 1003), [2] * dynamic)
    expected = np.einsum(subscripts, a.array, b.array) + c.array
    p.check(p.generic(expected, subscripts, [a, b], MULTIPLY_ADD, c))


def test_threads_that_lack_tiles_share_the_depth():
    p = Program()
    a, bias = p.argument(whole_numbers(7, 30720)), p.argument(whole_numbers(10))
    results = []
    for b in (p.constant(whole_numbers(30720, 10)), p.argument(whole_numbers(30720, 10))):
        product = p.named(a.array @ b.array, "matmul", [a, b])
        expected = np.maximum(product.array + bias.array, 0)
        results.append(p.generic(expected, "mn,n->mn", [product, bias], RELU))
    p.check(*results, threads=3)
    compilation = Compilation(p.text(*results), CompileOptions(threads=3), Progress())
    compilation.run_through("kernels")
    launches = walk(compilation.module.operation, "scf.forall")
    assert [launch.opview.staticUpperBound[0] >= 3 for launch in launches] == [True, True]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_matrix_vector_product_is_right_in_both_directions(threads):
    p = Program()
    x, weights = p.argument(whole_numbers(1, 512)), p.constant(whole_numbers(512, 1000))
    expected = p.named(x.array @ weights.array, "matmul", [x, weights])
    executable = flowir.compile(p.text(expected), cpu="x86-64-v3", threads=threads)
    for factor in (1, 2, 3):
        np.testing.assert_array_equal(executable(factor * x.array), factor * expected.array)


def test_short_products_with_a_common_factor_are_one_kernel():
    p = Program()
    x, results = p.argument(whole_numbers(40, 70)), []
    for columns in (300, 64, 301):
        weights = p.constant(whole_numbers(70, columns))
        results.append(p.named(x.array @ weights.array, "matmul", [x, weights]))
    assert p.check(*results)["dispatches"] == 1
