"""Products of bytes stay exact on the CPUs that add them in 16 bits wherever that is safe."""

import itertools

import numpy as np
import pytest
from cpu_programs import Program
from dot_programs import HOST, assembly, check, extremes, product
from numpy.lib.stride_tricks import sliding_window_view
from onnx_models import integers, model_of

import flowir
from flowir.compilation import Compilation
from flowir.options import CompileOptions
from flowir.support.progress import Progress

U8, I8 = np.uint8, np.int8
needs_avx2 = pytest.mark.skipif("avx2" not in HOST.features, reason="needs AVX2")


def runs_that_sum_to(totals, largest):
    """A row for each way to share a total among the places of one half of a run's words."""
    rows = []
    for total, half, count, run in itertools.product(totals, (0, 2), (1, 2, 8), (0, 2)):
        places = 16 * run + half + np.array([12, 13, 0, 1, 4, 5, 8, 9])[:count]
        shares = np.diff(total * np.arange(count + 1) // count)
        if abs(shares).max() <= largest:
            # Rows of zeros keep each in a tile of its own, whose other rows cannot raise the risk.
            rows += [np.zeros(48, int) for _ in range(9)]
            rows[-1][places] = shares
    return np.array(rows)


@pytest.mark.parametrize("cpu", ["x86-64-v2", "x86-64-v3", "x86-64-v4"])
def test_sums_at_the_edge_of_16_bits(cpu):
    p, signed, unsigned = Program(), extremes(I8, 48, 70), extremes(U8, 48, 70)
    signed[:, :2], unsigned[:, 0] = [-128, 127], 255
    totals = [sign * size for size in (126, 127, 128, 129, 255, 30000) for sign in (1, -1)]
    results = [
        product(p, runs_that_sum_to([255, 256, 257, 259, 510], 255).astype(U8), signed),
        product(p, runs_that_sum_to(totals, 30000).astype(np.int16), unsigned),
    ]
    check(p, results, cpu)


@pytest.mark.parametrize(("depth", "is_used"), [(32, True), (24, False)])
def test_whole_runs_get_the_saturating_instruction(depth, is_used):
    p = Program()
    result = product(p, extremes(U8, 2, depth), extremes(I8, depth, 16))
    assert ("vpmaddubsw" in assembly(p.text(result), "x86-64-v3")[0]) == is_used


def activations(random, dtype, zero, shape):
    """About `zero`, with a spread that differs from row to row, and a few at the ends."""
    limits, spread = np.iinfo(dtype), random.choice([4, 20, 60], (*shape[:-1], 1))
    numbers = zero + spread * random.standard_normal(shape) * (
        1 + 9 * (random.random(shape) < 0.01)
    )
    return numbers.clip(limits.min, limits.max).astype(dtype)


def convolved(image, filters, stride, pad):
    padded = np.pad(image.astype(np.float64), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = sliding_window_view(padded, filters.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    return np.einsum("nchwij,fcij->nfhw", windows, filters.astype(np.float64), optimize=True)


def check_random_product(seed, cpu):
    """The zero point is a constant or an argument, and the rows are static or dynamic."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    dtype, weight_type, depth, columns = (
        pick(U8, I8),
        pick(I8, I8, U8),
        pick(16, 64, 80),
        pick(9, 70),
    )
    zero = dtype(np.iinfo(dtype).min + pick(0, 0, 9, 128, 201, 255))
    weight_zero = weight_type(np.iinfo(weight_type).min + pick(128, 128, 77))
    if is_convolution := pick(True, False):
        taps, stride, size = pick(1, 3, 3), pick(1, 1, 2), pick(7, 22)
        node = f"ConvInteger<strides=[{stride}, {stride}], pads={[taps // 2] * 4}>"
        weights, rest = integers(weight_type, columns, depth, taps, taps), (depth, size, size + 1)
    else:
        depth *= pick(1, 1, 100)
        node, weights, rest = "MatMulInteger", integers(weight_type, depth, columns), (5, depth)
    images = [activations(random, dtype, zero, (n, *rest)) for n in pick([1], [2], [1, 3])]
    given = pick({}, {"z": np.asarray(zero)})
    constants = {"w": weights, "zw": weight_zero, **({} if given else {"z": zero})}
    runs = [{"x": image, **given} for image in images]
    model = model_of(f"y = {node}(x, w, z, zw)", *runs, weights=constants)
    executable = flowir.compile(model, cpu=cpu, threads=pick(1, 2, 5))
    for run in runs:
        x, w = run["x"].astype(int) - zero, weights.astype(int) - weight_zero
        with flowir.runtime.checking():
            actual = executable(**run)
        expected = convolved(x, w, stride, taps // 2) if is_convolution else x @ w
        np.testing.assert_array_equal(actual, expected)


@needs_avx2
@pytest.mark.parametrize("seed", range(8))
def test_random_products_with_zero_points(seed):
    check_random_product(seed, "x86-64-v3")


def winograd(image, filters, capsys):
    model = model_of("y = ConvInteger(x, w)", {"x": image}, weights={"w": filters})
    executable = flowir.compile(model, cpu="x86-64-v3", threads=2, explain=["kernels"])
    with flowir.runtime.checking():
        np.testing.assert_array_equal(executable(image), convolved(image, filters, 1, 0))
    return capsys.readouterr().err


@needs_avx2
@pytest.mark.parametrize(
    ("dtype", "shape", "features", "kernel"),
    [
        (U8, (1, 64, 50, 47), 64, "whole Winograd"),
        (I8, (2, 131, 23, 22), 150, "Winograd transform"),
    ],
)
def test_winograd_is_exact_for_bytes(dtype, shape, features, kernel, capsys):
    image, filters = extremes(dtype, *shape), extremes(I8, features, shape[1], 3, 3) // 2
    # The largest numbers that either transform can make, and sums that wrap on the way.
    ends, signs = np.iinfo(dtype), np.array([0, -1, -1, 1, 1, 0])
    image[:, :, :6, :6] = np.where(np.outer(signs, signs) > 0, ends.max, ends.min)
    filters[0, :40], filters[1, :40] = -128, 127
    assert kernel in winograd(image, filters, capsys)


def test_the_interpreter_follows_the_exact_winograd():
    image, filters = extremes(U8, 1, 96, 26, 29), extremes(I8, 96, 96, 3, 3) // 2
    model = model_of("y = ConvInteger(x, w)", {"x": image}, weights={"w": filters})
    compilation = Compilation(model, CompileOptions(cpu="x86-64-v3"), Progress())
    compilation.run_through("flow")
    text = str(compilation.module)
    assert "winograd_transform" in text
    np.testing.assert_array_equal(flowir.interpret(text, image), convolved(image, filters, 1, 0))


@needs_avx2
def test_winograd_declines_sums_that_it_could_not_tell_apart(capsys):
    image, filters = np.full((1, 128, 30, 30), 255, U8), integers(I8, 128, 128, 3, 3)
    filters[5] = 127
    assert "its sums could overflow" in winograd(image, filters, capsys)
