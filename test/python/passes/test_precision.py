"""`precision=` and `full_precision=`, and integers under a byte, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from cpu_programs import Program, normal, whole_numbers
from dot_programs import for_another_cpu

import flowir
from flowir.cli.compile import main as flowir_compile
from flowir.targets.cpu import wants_small_pairs
from flowir.targets.host.machine import Machine

BF16 = ml_dtypes.bfloat16
# Rounding to n bits in groups of 32 normal numbers loses about 1.4 / 2**n of their norm.
TOLERANCES = {"bf16": 0.004, "int8": 0.011, "int4": 0.11}


def error(actual, expected):
    return np.linalg.norm(actual.astype(np.float32) - expected) / np.linalg.norm(expected)


def linear(p, x, weights, name="layer"):
    y = p.named(x.array @ weights.array, "matmul", [x, weights])
    p.lines[-1] += f' loc("{name}")'
    return y


def compiled(p, *results, **options):
    executable = flowir.compile(p.text(*results), threads=2, **options)
    with flowir.runtime.checking():
        return executable, executable(*(value.array for value in p.arguments))


@pytest.mark.parametrize("precision", TOLERANCES)
def test_products_and_convolutions(precision):
    p = Program()
    products = [
        linear(p, p.argument(normal(rows, depth)), p.constant(normal(depth, columns)))
        for rows, depth, columns in [(1, 64, 128), (31, 45, 20), (5, 32, 1)]
    ]
    image, filters = p.argument(normal(1, 40, 5, 5)), p.constant(normal(16, 40, 2, 2))
    windows = np.lib.stride_tricks.sliding_window_view(image.array, (2, 2), (2, 3))
    sums = np.einsum("nchwij,fcij->nfhw", windows, filters.array)
    results = [*products, p.named(sums, "conv_2d_nchw_fchw", [image, filters])]
    for actual, expected in zip(compiled(p, *results, precision=precision)[1], results):
        few = 3 if expected.array.size < 10 else 1
        if precision == "int8" and wants_small_pairs(Machine.named(None)):
            few *= 1.2  # The weights' steps are then sized for sums of two.
        assert 0 < error(actual, expected.array) < few * TOLERANCES[precision]


def test_each_image_has_its_own_scale():
    p, images = Program(), normal(3, 12, 5, 5) * np.float32([1, 1e-3, 1]).reshape(3, 1, 1, 1)
    filters = p.constant(normal(16, 12, 2, 2))
    windows = np.lib.stride_tricks.sliding_window_view(images, (2, 2), (2, 3))
    sums = np.einsum("nchwij,fcij->nfhw", windows, filters.array)
    images[2, 0, 0, 0] = np.inf
    y = p.named(sums, "conv_2d_nchw_fchw", [p.argument(images), filters])
    _, actual = compiled(p, y, precision="int8")
    assert all(0 < error(actual[n], sums[n]) < 0.015 for n in (0, 1)) and np.isnan(actual[2]).all()


@pytest.mark.parametrize("taps", [1, 3])
def test_an_image_after_a_relu_gets_all_256_levels(taps):
    """These weights lose nothing, and 255 steps from 0 to the largest number lose 1/255 of it."""
    p, random = Program(), np.random.default_rng(0)
    images = random.random((3, 64, 9, 9), np.float32) * np.float32([1, 1e-3, 1]).reshape(3, 1, 1, 1)
    images[:, :, 0, 0] *= -5
    filters = random.choice(np.float32([-1, 0.5, 0.25]), (48, 64, taps, taps))
    windows = np.lib.stride_tricks.sliding_window_view(images.clip(0), (taps, taps), (2, 3))
    sums = np.einsum("nchwij,fcij->nfhw", windows, filters)
    images[2, 0, 0, 0] = -np.nan
    body = "%zero = arith.constant 0.0 : f32\n%r = arith.maximumf %a, %zero : f32"
    x = p.generic(images.clip(0), "nchw->nchw", [p.argument(images)], body)
    y = p.named(sums, "conv_2d_nchw_fchw", [x, p.constant(filters)])
    _, actual = compiled(p, y, precision="int8")
    lost = (actual - sums) / np.sqrt(np.square(filters).sum((1, 2, 3)))[:, None, None]
    expected = np.array([1, 1e-3]) / 255 / np.sqrt(12)
    assert lost[:2].std((1, 2, 3)) == pytest.approx(expected, rel=0.15)
    assert np.isnan(actual[2]).all()


@pytest.mark.parametrize(
    ("cpu", "shapes"),
    [("x86-64-v3", [(47, 70), (64, 63), (48, 64)]), ("znver4", [(15, 70), (8, 16), (16, 16)])],
)
def test_thin_convolutions_narrow_only_their_weights(cpu, shapes):
    """These weights lose nothing, so all of an error comes of the image."""
    p, results = Program(), []
    for features, channels in shapes:
        image, filters = (
            normal(1, channels, 5, 5),
            np.where(normal(features, channels, 1, 1) < 0, np.float32(-1), 0.5),
        )
        sums = np.einsum("nchw,fcij->nfhw", image, filters)
        results.append(p.named(sums, "conv_2d_nchw_fchw", [p.argument(image), p.constant(filters)]))
    executable = for_another_cpu(p.text(*results), cpu, precision="int8")
    actual = executable(*(value.array for value in p.arguments))
    assert [row["precision"] for row in executable.report()["layers"]] == ["int8"] * 3
    errors = [error(got, want.array) for got, want in zip(actual, results)]
    assert max(errors[:2]) < 1e-6 and 1e-3 < errors[2] < 0.015


def test_bf16_rounds_the_factors_and_sums_in_f32():
    p = Program()
    x, w = p.argument(normal(4, 33)), p.constant(normal(33, 16))
    _, actual = compiled(p, linear(p, x, w), precision="bf16")
    rounded = [value.array.astype(BF16).astype(np.float64) for value in (x, w)]
    np.testing.assert_allclose(actual, rounded[0] @ rounded[1], atol=1e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [("int8", 0.02), ("int4", 0.15)])
def test_zeros_nans_and_infinities_at_any_number_of_rows(precision, tolerance):
    p, weights = Program(dynamic=True), normal(40, 16)
    weights[:, 3] = 0
    y = linear(p, p.argument(normal(7, 40)), p.constant(weights))
    executable = flowir.compile(p.text(y), precision=precision)
    x = normal(7, 40)
    x[1], x[2, 5], x[3, 39], x[4] = 0, np.nan, -np.inf, 1e-44
    for rows in (1, 5, 7):
        sizes = [np.zeros((size, 0), np.int8) for size in (rows, 16)]
        actual = executable(x[:rows], *sizes)
        assert error(actual[0], x[0] @ weights) < tolerance and actual[0, 3] == 0
    assert np.isnan(actual[2:4]).all() and not actual[1].any() and (abs(actual[4]) < 1e-42).all()
    assert error(actual[5:], x[5:] @ weights) < tolerance


def test_long_groups_are_quantized_about_their_midpoints():
    """These weights lose nothing, and 254 steps from 0 to the largest number lose 1/254 of it."""
    p, random = Program(), np.random.default_rng(0)
    x = random.random((16, 1100), np.float32)
    weights = random.choice(np.float32([-1, 0.5, 0.5]), (1100, 20))
    weights[1::2] = 0.25  # No pair of neighbours is too large for any CPU.
    _, actual = compiled(p, linear(p, p.argument(x), p.constant(weights)), precision="int8")
    lost = (actual - x @ weights) / np.linalg.norm(weights, axis=0)
    assert lost.std() == pytest.approx(1 / 254 / np.sqrt(12), rel=0.15)


def tied_model():
    p = Program()
    tokens, table = p.argument(np.array([3, 599, 0])), p.constant(normal(600, 256))
    body = f"""%i = arith.index_cast %a : i64 to index
        %j = linalg.index 1 : index
        %r = tensor.extract {table.name}[%i, %j] : {table.type} loc("embed")"""
    rows = p.generic(table.array[tokens.array], "i->ij", [tokens], body)
    body = "%t = arith.mulf %a, %b : f32\n%r = arith.addf %out, %t : f32"
    logits = p.generic(rows.array @ table.array.T, "mk,nk->mn", [rows, table], body)
    p.lines[-1] += ' loc("lm_head")'
    return p, rows, logits


@pytest.mark.parametrize(("precision", "bits"), [("bf16", 16), ("int8", 8.5), ("int4", 4.5)])
def test_tied_weights_are_stored_once(precision, bits, tmp_path):
    p, rows, logits = tied_model()
    executable, actual = compiled(p, rows, logits, precision=precision)
    assert error(actual[0], rows.array) < TOLERANCES[precision]
    assert error(actual[1], logits.array) < 1.5 * TOLERANCES[precision]
    layers, size = executable.report()["layers"], 600 * 256 * bits / 8
    assert [(row["layer"], row["precision"], row["bytes"]) for row in layers] == [
        ("embed", precision, size),
        ("lm_head", precision, 0),
    ]
    assert layers[0]["weight_error"] == pytest.approx(error(actual[0], rows.array), rel=0.2)
    executable.save(tmp_path / "model.flowir")
    assert (tmp_path / "model.flowir").stat().st_size < 1.1 * size + 50_000
    with pytest.raises(flowir.ExecutionError, match="out of range"):
        executable(np.array([0, 600, 0]))  # It would be inside the last panel's padding.


def test_a_small_head_keeps_eight_bits():
    p, rows, logits = tied_model()
    wide = linear(p, rows, p.constant(normal(256, 1280)), "wide")
    layers = compiled(p, logits, wide, precision="int4")[0].report()["layers"]
    assert [row["precision"] for row in layers] == ["int8", "int8", "int4"]


def two_layers():
    p = Program()
    x, endless = p.argument(whole_numbers(2, 32)), normal(32, 16)
    endless[0, 0] = np.inf
    names = {"block.0.up": whole_numbers(32, 16), "head": normal(32, 24), "endless": endless}
    with np.errstate(invalid="ignore"):
        return p, [linear(p, x, p.constant(weights), name) for name, weights in names.items()]


def test_layers_that_are_left_alone():
    p, results = two_layers()
    with pytest.warns(UserWarning, match="no layer matches 'haed'"):
        options = {"precision": "int4", "full_precision": ["block.?", "haed"]}
        executable, actual = compiled(p, *results, **options)
    np.testing.assert_array_equal(actual[0], results[0].array)
    np.testing.assert_allclose(actual[2], results[2].array, atol=1e-5)
    precisions = {row["layer"]: row["precision"] for row in executable.report()["layers"]}
    assert precisions == {"block.0.up": "f32", "head": "int4", "endless": "f32"}


def test_flags_and_bad_options(tmp_path):
    p, results = two_layers()
    source, artifact = tmp_path / "a.mlir", tmp_path / "a.flowir"
    source.write_text(p.text(*results))
    flags = ["--precision=int8", "--full-precision=head,endless", "-o", str(artifact)]
    assert not flowir_compile([str(source), *flags])
    rows = flowir.load(artifact).report()["layers"]
    assert [row["precision"] for row in rows] == ["int8", "f32", "f32"]
    with pytest.raises(ValueError, match="precision must be one of"):
        flowir.compile(source, precision="int3")
    with pytest.raises(TypeError, match="full_precision must be a list"):
        flowir.compile(source, full_precision="head")


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_weights_of_16_bits_stay_so(dtype, tmp_path):
    p = Program()
    x, narrow = p.argument(whole_numbers(2, 256)), p.constant(whole_numbers(512, 256, dtype=dtype))
    body = f"%r = arith.extf %a : {narrow.element} to f32"
    wide = p.generic(narrow.array.T.astype(np.float32), "nk->kn", [narrow], body)
    y = linear(p, x, wide)
    executable, actual = compiled(p, y)
    np.testing.assert_array_equal(actual, y.array)
    executable.save(tmp_path / "model.flowir")
    assert (tmp_path / "model.flowir").stat().st_size < 1.2 * narrow.array.nbytes
    assert executable.report()["functions"]["main"]["dispatches"] == 1


@pytest.mark.parametrize(("bits", "dtype"), [(4, ml_dtypes.int4), (2, ml_dtypes.int2)])
def test_integers_under_a_byte(bits, dtype, tmp_path):
    p, half, random = Program(), 1 << (bits - 1), np.random.default_rng(bits)
    numbers = random.integers(-half, half, (1001, 255)), random.integers(-half, half, (1001, 255))
    x, constant = p.argument(numbers[0].astype(dtype)), p.constant(numbers[1].astype(dtype))
    wrapped = (sum(numbers) + half) % (2 * half) - half
    body = f"%r = arith.addi %a, %b : i{bits}"
    total = p.generic(wrapped.astype(dtype), "ij,ij->ij", [x, constant], body)
    body = f"%r = arith.extui %a : i{bits} to i32"
    unsigned = p.generic((wrapped % (2 * half)).astype(np.int32), "ij->ij", [total], body)
    executable, actual = compiled(p, total, unsigned)
    assert actual[0].dtype == dtype
    np.testing.assert_array_equal(actual[0].astype(int), wrapped)
    np.testing.assert_array_equal(actual[1], unsigned.array)
    executable.save(tmp_path / "model.flowir")
    assert (tmp_path / "model.flowir").stat().st_size < wrapped.size * bits / 8 + 40_000


@pytest.mark.skipif("avx2" not in Machine.named(None).features, reason="needs AVX2")
@pytest.mark.parametrize("cpu", ["x86-64-v2", "x86-64-v3"])
def test_int8_does_not_saturate_where_pairs_are_added_in_16_bits(cpu, capsys):
    """Equal weights and the largest activations are the worst case for `vpmaddubsw`."""
    p = Program()
    x = p.argument(np.tile(np.float32([1] * 127 + [-1]), (16, 1)))
    product = linear(p, x, p.constant(np.ones((128, 32), np.float32) * normal(32)))
    image = p.argument(np.ones((1, 64, 5, 5), np.float32))
    filters = p.constant(np.ones((16, 64, 2, 2), np.float32) * normal(16, 1, 2, 2))
    sums = np.broadcast_to(filters.array.sum((1, 2, 3))[:, None, None], (1, 16, 4, 4))
    results = product, p.named(sums.copy(), "conv_2d_nchw_fchw", [image, filters])
    _, actual = compiled(p, *results, precision="int8", cpu=cpu, explain=["kernels"])
    assert all(error(got, want.array) < 0.02 for got, want in zip(actual, results))
    assert capsys.readouterr().err.count("dot products of 4 in i8") == 2
