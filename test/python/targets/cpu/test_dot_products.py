"""Every dot-product tile, in its portable form on this CPU and in assembly for its own."""

import re

import ml_dtypes
import numpy as np
import pytest
from cpu_programs import Program, normal, whole_numbers
from dot_programs import HOST, assembly, check, extremes, for_another_cpu, product

import flowir
from flowir.targets.host.machine import Machine


@pytest.mark.parametrize(
    "cpu", ["x86-64", "x86-64-v3", "x86-64-v4", "alderlake", "znver4", "neoverse-n1"]
)
def test_integer_sums_are_exact(cpu):
    p, u8, s8 = Program(), np.uint8, np.int8
    small_pairs = extremes(s8, 24, 64) // 2
    results = [
        product(p, extremes(u8, 7, 23), extremes(s8, 23, 70)),
        product(p, extremes(s8, 32, 8), extremes(s8, 8, 64)),
        product(p, extremes(u8, 2, 24), small_pairs),
        product(p, extremes(u8, 3, 9), extremes(u8, 9, 19), is_constant=False),
    ]
    check(p, results, cpu)


@pytest.mark.parametrize("cpu", ["x86-64-v3", "znver4"])
def test_sizes_from_run_time_and_bf16(cpu):
    p, half = Program(dynamic=True), ml_dtypes.bfloat16
    left = whole_numbers(7, 9, dtype=half)
    left[3, 0] = np.inf  # It must not reach the row before, through the last step's padding.
    right = np.abs(whole_numbers(9, 20, dtype=half)) + half(1)
    results = [
        product(p, extremes(np.int8, 1, 14), extremes(np.uint8, 5, 14), False, "mk,nk->mn"),
        product(p, left, right),
    ]
    check(p, results, cpu)


def linear():
    p = Program()
    x, w = p.argument(normal(3, 40)), p.constant(normal(40, 70))
    y = p.named(x.array @ w.array, "matmul", [x, w])
    return p.text(y), x.array, y.array


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_all_cpus_agree_on_groups(precision):
    text, x, expected = linear()
    cpus = "x86-64-v3", "znver4", "neoverse-n1", "aarch64"
    first, *others = (for_another_cpu(text, cpu, precision=precision)(x) for cpu in cpus)
    tolerance = {"int8": 0.01, "int4": 0.1}[precision]
    assert np.linalg.norm(first - expected) < tolerance * np.linalg.norm(expected)
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-4)


@pytest.mark.parametrize(
    ("cpu", "precision", "instruction", "feature"),
    [
        ("cascadelake", "int8", r"vpdpbusd.*zmm", "avx512vnni"),
        ("alderlake", "int8", r"vex}\s+vpdpbusd.*ymm", "avxvnni"),
        ("znver5", "bf16", r"vdpbf16ps.*zmm", "avx512bf16"),
        ("neoverse-n1", "int8", r"sdot", "dotprod"),
        ("x86-64-v3", "int8", r"vpmaddwd.*ymm", "avx2"),
        ("x86-64-v3", "int4", r"vpmaddubsw.*ymm", "avx2"),
    ],
)
def test_a_named_cpu_gets_its_instruction(cpu, precision, instruction, feature):
    code, features = assembly(linear()[0], cpu, precision=precision)
    assert re.search(instruction, code) and feature in features


@pytest.mark.parametrize(("divisor", "saturates"), [(1, False), (2, True)])
def test_the_saturating_instruction_needs_small_pairs(divisor, saturates):
    p = Program()
    result = product(p, extremes(np.uint8, 2, 24), extremes(np.int8, 24, 16) // divisor)
    assert ("vpmaddubsw" in assembly(p.text(result), "x86-64-v3")[0]) == saturates


def test_a_product_whose_factors_know_more_sizes_than_its_result():
    source = """!a = tensor<1x4x8xi8>  !b = tensor<2x8xi8>  !c = tensor<1x3x?xi32>
    func.func @main(%a: !a, %b: !b, %c: !c) -> !c {
      %r = linalg.depthwise_conv_1d_nwc_wc ins(%a, %b : !a, !b) outs(%c : !c) -> !c
      return %r : !c
    }"""
    a, b, c = extremes(np.int8, 1, 4, 8), extremes(np.int8, 2, 8), np.ones((1, 3, 8), np.int32)
    expected = c + a[:, :3] * b[0].astype(np.int32) + a[:, 1:] * b[1].astype(np.int32)
    np.testing.assert_array_equal(flowir.compile(source)(a, b, c), expected)


@pytest.mark.parametrize("cpu", ["host", "znver4", "sapphirerapids"])
def test_bf16_arithmetic_keeps_subnormals_at_any_width(cpu):
    """LLVM's own lowering for these CPUs loses them, and aborts on a vector of nine."""
    p, results = Program(), []
    for width in (9, 17, 40):
        x, y = (
            (1e-19 * normal(*shape)).astype(ml_dtypes.bfloat16) for shape in [(3, width), [width]]
        )
        operands = [p.argument(x), p.argument(y)]
        results.append(p.generic(x * y, "ij,j->ij", operands, "%r = arith.mulf %a, %b : bf16"))
    if set(Machine.named(cpu).features) <= set(HOST.features):
        p.check(*results, cpu=cpu)
    else:
        assert "vmulps" in assembly(p.text(*results), cpu)[0]
