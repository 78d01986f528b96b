import math

import numpy as np
import pytest
from cpu_programs import whole_numbers
from cuda_programs import Program
from ml_dtypes import bfloat16

import flowir


@pytest.mark.parametrize(
    "shape, dynamic",
    [((1, 1), False), ((5, 7), False), ((70, 128), False), ((0, 4), False)]
    + [((3, 1), True), ((33, 41), True), ((4, 0), True)],
)
def test_broadcasting(shape, dynamic):
    p = Program(dynamic)
    x, row, column = (p.argument(whole_numbers(*s)) for s in (shape, shape[1:], shape[:1]))
    y = p.generic(x.array * row.array, "ij,j->ij", [x, row], "%r = arith.mulf %a, %b : f32")
    expected = y.array - column.array[:, None]
    assert (
        len(p.check(p.generic(expected, "ij,i->ij", [y, column], "%r = arith.subf %a, %b : f32")))
        <= 1
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16, np.float64, np.int8, np.int16])
def test_accesses_are_128_bits_wide_up_to_a_tail(dtype):
    p = Program(dynamic=True)
    x = p.argument(whole_numbers(1003, dtype=dtype))
    body = f"%r = arith.mul{'i' if x.element[0] == 'i' else 'f'} %a, %a : {x.element}"
    (ptx,) = p.check(p.generic(x.array * x.array, "i->i", [x], body))
    for access in ("ld", "st"):
        assert f"{access}.global.v4.b32" in ptx or f"{access}.global.v2.b64" in ptx


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("subscripts", ["ijk->kji", "ijk->jik", "ijk->ikj"])
def test_transposes(subscripts, dynamic):
    p = Program(dynamic)
    x = p.argument(whole_numbers(36, 35, 44))
    body = "%r = arith.addf %a, %a : f32"
    (ptx,) = p.check(p.generic(2 * np.einsum(subscripts, x.array), subscripts, [x], body))
    assert ("st.shared" in ptx) == (not subscripts.endswith("k"))


def test_booleans():
    p = Program()
    x, keep = p.argument(whole_numbers(7, 48)), p.argument(whole_numbers(7, 48, seed=1) > 0)
    body = """%z = arith.constant 0.0 : f32
    %p = arith.cmpf ogt, %a, %z : f32
    %r = arith.xori %p, %b : i1"""
    p.check(
        p.generic((x.array > 0) ^ keep.array, "ij,ij->ij", [x, keep], body, p.empty(keep.array))
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_concatenated_slices(axis):
    p = Program()
    x = p.argument(whole_numbers(7, 45))
    slicing = "tensor.extract_slice {}[{}, {}] [3, 20] [2, 1] : {} to TYPE"
    parts = [
        p.op(x.array[o : o + 5 : 2, 3 * o : 3 * o + 20], slicing.format(x.name, o, 3 * o, x.type))
        for o in range(3)
    ]
    names, types = (", ".join(getattr(part, key) for part in parts) for key in ("name", "type"))
    expected = np.concatenate([part.array for part in parts], axis)
    p.check(p.op(expected, f"tensor.concat dim({axis}) {names} : ({types}) -> TYPE"))


def test_a_gather_reports_a_bad_index_and_runs_again():
    p = Program()
    table, at = p.argument(whole_numbers(10, 32)), p.argument(np.arange(21) % 10)
    body = f"""%i = arith.index_cast %a : i64 to index
    %j = linalg.index 1 : index
    %r = tensor.extract {table.name}[%i, %j] : {table.type}"""
    rows = p.generic(table.array[at.array], "i->ij", [at], body)
    (ptx,) = p.check(rows)
    assert "ld.global.v4.b32" in ptx or "ld.global.v2.b64" in ptx
    executable = p.compile(rows)
    for bad in (-1, 10, 2**40):
        with pytest.raises(flowir.ExecutionError, match="out of range"):
            executable(table.array, np.append(at.array[1:], bad))
    np.testing.assert_array_equal(executable(*p.inputs), rows.array)


def _unary(name, x):
    p = Program()
    argument = p.argument(x)
    result = p.generic(x, "i->i", [argument], f"%r = math.{name} %a : {argument.element}")
    return p.compile(result)(x)


_FUNCTIONS = {
    **{
        name: getattr(np, name)
        for name in "exp expm1 log log1p tanh sin cos sqrt floor cbrt".split()
    },
    "erf": np.vectorize(math.erf),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "roundeven": np.rint,
    "atan": np.arctan,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", _FUNCTIONS)
def test_math_is_within_a_few_ulps(name, dtype):
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40, 2.5, 1e7, -3e20]
    x = np.concatenate([np.linspace(-30, 30, 500), special]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = _FUNCTIONS[name](x.astype(np.float64)).astype(dtype)
    limits = np.finfo(dtype)
    np.testing.assert_allclose(_unary(name, x), expected, 4 * limits.eps, limits.smallest_subnormal)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integer_division_rounds_down(dtype):
    p, lowest = Program(), np.iinfo(dtype).min
    a = p.argument(np.array([7, -7, 7, -7, 5, lowest, 0, 100], dtype))
    b = p.argument(np.array([2, 2, -2, -2, 1, 2, 3, 7], dtype))
    with np.errstate(all="ignore"):
        expected = a.array // b.array
    p.check(p.generic(expected, "i,i->i", [a, b], f"%r = arith.floordivsi %a, %b : {a.element}"))


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_rounding_to_narrow_floats(dtype):
    bits = np.random.default_rng(0).integers(0, 2**32, 4096, np.uint32)
    ties = (bits & 0xFFFF0000) | 0x8000, (bits & 0x87FFE000) | 0x30001000
    p = Program()
    x = p.argument(np.concatenate([bits, *ties]).view(np.float32))
    with np.errstate(all="ignore"):
        expected = x.array.astype(dtype)
        element = "f16" if dtype is np.float16 else "bf16"
        p.check(p.generic(expected, "i->i", [x], f"%r = arith.truncf %a : f32 to {element}"))
