import math

import numpy as np
import pytest
from cpu_programs import Program, ins, normal, outs, whole_numbers

import flowir

ADD = "%r = arith.addf %a, %out : f32"
both_shapes = pytest.mark.parametrize("dynamic", [False, True])


@both_shapes
@pytest.mark.parametrize(
    "shape", [(1, 1), (3, 1), (5, 7), (2, 33), (700, 129), (1, 100003), (0, 4)]
)
def test_broadcasting_elementwise(shape, dynamic):
    p = Program(dynamic)
    x, row, column = (p.argument(whole_numbers(*s)) for s in (shape, shape[1:], shape[:1]))
    y = p.generic(x.array * row.array, "ij,j->ij", [x, row], "%r = arith.mulf %a, %b : f32")
    z = p.generic(
        y.array - column.array[:, None], "ij,i->ij", [y, column], "%r = arith.subf %a, %b : f32"
    )
    assert p.check(z)["dispatches"] <= 1


@both_shapes
@pytest.mark.parametrize("subscripts", ["ijk->kji", "ijk->ikj", "ijk->jik"])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_transposes(subscripts, dtype, dynamic):
    p = Program(dynamic)
    x = p.argument(whole_numbers(17, 9, 26, dtype=dtype))
    body = f"%r = arith.add{x.element[0]} %a, %a : {x.element}"
    p.check(p.generic(2 * np.einsum(subscripts, x.array), subscripts, [x], body))


def test_a_few_planes_are_interleaved():
    p, results = Program(), []
    for planes, width, dtype in [
        (2, 33, np.int16),
        (3, 45, np.int8),
        (4, 5, np.float32),
        (3, 19, np.float64),
    ]:
        x = p.argument(whole_numbers(2, planes, 3, width, dtype=dtype))
        body = f"%r = arith.add{x.element[0]} %a, %a : {x.element}"
        results.append(p.generic(2 * x.array.transpose(0, 2, 3, 1), "nchw->nhwc", [x], body))
    p.check(*results)


@both_shapes
@pytest.mark.parametrize(
    "subscripts", ["ijk->ij", "ijk->ik", "ijk->jk", "ijk->j", "ijk->i", "ijk->", "ijk->ki"]
)
def test_sums(subscripts, dynamic):
    p = Program(dynamic)
    x = p.argument(whole_numbers(11, 5, 43))
    p.check(p.generic(np.einsum(subscripts, x.array), subscripts, [x], ADD))


@both_shapes
@pytest.mark.parametrize("shape, axis", [((9, 64), 1), ((300, 77), 1), ((1, 5), 1), ((21, 19), 0)])
def test_softmax_is_one_kernel_without_scratch(shape, axis, dynamic):
    p = Program(dynamic)
    x = p.argument(20 * normal(*shape))
    doubled = p.generic(2 * x.array, "ij->ij", [x], "%r = arith.addf %a, %a : f32")
    weights = np.exp(doubled.array - doubled.array.max(axis, keepdims=True))
    expected = weights / weights.sum(axis, keepdims=True)
    text = f"linalg.softmax dimension({axis}) {ins(doubled)} {outs(p.empty(expected))} -> TYPE"
    report = p.check(p.op(expected, text), tolerance=1e-6)
    assert (report["dispatches"], report["workspace_bytes"]) == (1, 0)


def test_sums_of_rows_and_of_columns_meet():
    p = Program()
    x = p.argument(whole_numbers(20, 20))
    rows = p.generic(x.array.sum(1), "ij->i", [x], ADD)
    columns = p.generic(x.array.sum(0), "ij->j", [x], ADD)
    expected = rows.array[:, None] * columns.array
    p.check(p.generic(expected, "i,j->ij", [rows, columns], "%r = arith.mulf %a, %b : f32"))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_concatenated_slices(axis):
    p = Program()
    x = p.argument(whole_numbers(6, 7, 45))
    parts = [
        p.op(
            x.array[o : o + 4, 1:7:2, 2 * o : 2 * o + 19],
            f"tensor.extract_slice {x.name}[{o}, 1, {2 * o}] [4, 3, 19] [1, 2, 1] "
            f": {x.type} to TYPE",
        )
        for o in range(3)
    ]
    names, types = (", ".join(getattr(part, key) for part in parts) for key in ("name", "type"))
    expected = np.concatenate([part.array for part in parts], axis)
    p.check(p.op(expected, f"tensor.concat dim({axis}) {names} : ({types}) -> TYPE"))


@pytest.mark.parametrize("bad", [-1, 10, 2**40])
@pytest.mark.parametrize("count", [1, 21])
def test_a_gather_checks_its_indices(count, bad):
    p = Program()
    table, at = p.argument(whole_numbers(10)), p.argument(np.arange(count) % 10)
    body = "%i = arith.index_cast %a : i64 to index\n"
    body += f"%r = tensor.extract {table.name}[%i] : {table.type}"
    result = p.generic(table.array[at.array], "i->i", [at], body)
    p.check(result)
    at.array[-1] = bad
    with pytest.raises(flowir.ExecutionError, match="out of range"):
        p.check(result)


def test_the_general_path_takes_a_body_with_a_branch():
    p = Program()
    x = p.argument(whole_numbers(4, 5))
    body = f"""%i = linalg.index 1 : index
    %z = arith.constant 0.0 : f32
    %positive = arith.cmpf ogt, %a, %z : f32
    %r = scf.if %positive -> f32 {{
      %zero = arith.constant 0 : index
      %e = tensor.extract {x.name}[%zero, %i] : {x.type}
      scf.yield %e : f32
    }} else {{ scf.yield %a : f32 }}"""
    p.check(p.generic(np.where(x.array > 0, x.array[0], x.array), "ij->ij", [x], body))


@pytest.mark.parametrize(
    "name, reference, ulps",
    [
        ("exp", np.exp, 2),
        ("log", np.log, 2),
        ("log1p", np.log1p, 2),
        ("expm1", np.expm1, 1),
        ("sin", np.sin, 1),
        ("cos", np.cos, 1),
        ("tanh", np.tanh, 7),
        ("erf", np.vectorize(math.erf), 7),
    ],
)
def test_polynomials_keep_their_documented_error(name, reference, ulps):
    tiny = np.geomspace(1e-44 if name == "log" else 1e-37, 1, 2000)
    turns = np.pi / 2 * np.round(np.geomspace(1, 1e9, 20000))
    special = [-1.0, *turns, 0.0, -0.0, np.inf, -np.inf, np.nan, 88.72, 88.73, 1e30, -1e30]
    x = np.concatenate(
        [np.linspace(-110, 95, 50001), np.linspace(-10, 10, 200001), tiny, -tiny, special]
    )
    p = Program()
    argument = p.argument(x.astype(np.float32))
    result = p.generic(argument.array, "i->i", [argument], f"%r = math.{name} %a : f32")
    actual = flowir.compile(p.text(result))(argument.array)
    with np.errstate(all="ignore"):
        exact = reference(argument.array.astype(np.float64))
        rounded = exact.astype(np.float32)
    ordinary = np.isfinite(rounded) & np.isfinite(x) & (x != 0)
    assert (
        np.abs(actual[ordinary] - exact[ordinary]) <= ulps * np.spacing(np.abs(rounded[ordinary]))
    ).all()
    np.testing.assert_array_equal(actual[~ordinary], rounded[~ordinary])
    np.testing.assert_array_equal(np.signbit(actual[x == 0]), np.signbit(rounded[x == 0]))


def test_pow_keeps_its_documented_error_and_the_special_cases_of_c():
    rng = np.random.default_rng(0)
    special = [0.0, 1.0, 0.5, 2.0, 3.0, 2.5, 1e-42, 1e30, 2.0**24 - 1, np.inf, np.nan]
    special += [-number for number in special]
    grid = [axis.ravel() for axis in np.meshgrid(special, special)]
    bases = [grid[0], np.exp(rng.uniform(-9, 9, 50000)), 1 + rng.normal(0, 1e-4, 50000)]
    exponents = [grid[1], rng.uniform(-12, 12, 50000), rng.normal(0, 3e5, 50000)]
    p = Program()
    x, y = (p.argument(np.concatenate(parts).astype(np.float32)) for parts in (bases, exponents))
    result = p.generic(x.array, "i,i->i", [x, y], "%r = math.powf %a, %b : f32")
    actual = flowir.compile(p.text(result))(x.array, y.array)
    with np.errstate(all="ignore"):
        expected = np.power(x.array, y.array, dtype=np.float64).astype(np.float32)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(actual), ~is_number)
    np.testing.assert_array_max_ulp(actual[is_number], expected[is_number], 1)
    np.testing.assert_array_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]))


@pytest.mark.parametrize("shape", [(1, 300_001), (600, 500)])
def test_a_long_sum_is_shared_among_threads(shape):
    p = Program()
    x = p.argument(whole_numbers(*shape))
    init = p.filled(np.float32(0), "5.0")
    p.check(p.generic(x.array.sum() + 5, "ij->", [x], ADD, init), threads=3)


def test_a_long_f16_sum_is_rounded_once():
    """Each half of the row sums to more than f16 holds."""
    p = Program()
    x = p.argument(np.repeat(np.float16([[64, -64]]), 1 << 17, axis=1))
    p.check(p.generic(np.float16(0), "ij->", [x], ADD.replace("f32", "f16")))


@pytest.mark.parametrize("rows", [1, 2])
def test_a_shared_f16_sum_keeps_its_start_and_its_remainder(rows):
    p = Program()
    halves = np.repeat(np.float16([[64, -64]] * rows), 1 << 17, axis=1)
    x = p.argument(np.concatenate([halves, whole_numbers(rows, 5, dtype=np.float16)], axis=1))
    init = p.argument(np.full(rows, 3, np.float16))
    expected = np.float16(x.array.sum(axis=1, dtype=np.float64) + 3)
    p.check(p.generic(expected, "ij->i", [x], ADD.replace("f32", "f16"), init), threads=3)


def test_softmax_of_masked_and_tiny_weights():
    p = Program()
    scores = np.tile(np.linspace(0, -120, 64, dtype=np.float32), (3, 1))
    scores[1, 5:], scores[2, 7] = -np.inf, np.nan
    x = p.argument(scores)
    expected = np.exp(scores.astype(np.float64))
    expected = (expected / expected.sum(1, keepdims=True)).astype(np.float32)
    result = p.op(expected, f"linalg.softmax dimension(1) {ins(x)} {outs(p.empty(scores))} -> TYPE")
    np.testing.assert_allclose(flowir.compile(p.text(result))(scores), expected, 1e-6, 3e-45)


def test_a_very_long_body():
    p = Program()
    x = p.argument(whole_numbers(9))
    steps = [f"%t{n + 1} = arith.addf %t{n}, %a : f32" for n in range(1200)]
    body = "\n".join(["%t0 = arith.negf %a : f32", *steps, "%r = arith.negf %t1200 : f32"])
    p.check(p.generic(-1199 * x.array, "i->i", [x], body))


def test_a_very_long_chain_of_ops():
    p = Program()
    x = y = p.argument(whole_numbers(3, 3))
    for _ in range(150):
        y = p.generic(y.array.T, "ij->ji", [y], "%r = arith.negf %a : f32")
        y = p.generic(x.array - y.array, "ij,ij->ij", [x, y], "%r = arith.addf %a, %b : f32")
    p.check(y)


def test_a_window_over_a_dynamic_size():
    p = Program(dynamic=True)
    x, taps = p.argument(whole_numbers(40)), p.argument(whole_numbers(3))
    zero = p.scalar("0.0", "f32")
    padded = p.op(
        np.pad(x.array, 1),
        f"tensor.pad {x.name} low[1] high[1] {{ ^bb0(%i: index): tensor.yield {zero} : f32 }} "
        f": {x.type} to TYPE",
    )
    p.check(p.named(np.correlate(padded.array, taps.array), "conv_1d", [padded, taps]))


def test_a_view_that_is_both_gathered_from_and_an_operand():
    p = Program()
    x = p.argument(whole_numbers(12))
    grid = p.op(
        x.array.reshape(3, 4),
        f"tensor.expand_shape {x.name} [[0, 1]] output_shape [3, 4] : {x.type} into TYPE",
    )
    body = f"""%i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %last = arith.constant 3 : index
    %back = arith.subi %last, %j : index
    %e = tensor.extract {grid.name}[%i, %back] : {grid.type}
    %r = arith.addf %e, %a : f32"""
    flipped = p.generic(grid.array[:, ::-1], "ij->ij", [p.filled(0 * grid.array)], body)
    product = flipped.array * grid.array
    p.check(p.generic(product, "ij,ij->ij", [flipped, grid], "%r = arith.mulf %a, %b : f32"))


@both_shapes
@pytest.mark.parametrize(
    "shape, subscripts",
    [
        ((400_001, 17), "ij->j"),
        ((17, 400_001), "ij->i"),
        ((700, 601, 5), "ijk->k"),
        ((5003, 3, 130), "ijk->j"),
    ],
)
def test_long_sums_do_not_drift(shape, subscripts, dynamic):
    p = Program(dynamic)
    x = p.argument(np.full(shape, 0.1, np.float32))
    exact = np.einsum(subscripts, x.array, dtype=np.float64)
    p.check(p.generic(exact.astype(np.float32), subscripts, [x], ADD), tolerance=2e-5)
