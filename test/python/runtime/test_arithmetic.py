"""Each scalar and vector operation of host code, in each element type, against NumPy."""

import math

import numpy as np
import pytest
from runtime.programs import compile_host

import flowir
from flowir.support.dtypes import DTYPES

FLOATS = ("f16", "bf16", "f32", "f64")
INTEGERS = ("i8", "i16", "i32", "i64")
# The baseline has no instructions for 16-bit floats, rounding or FMA, so it calls helpers.
BASELINE = "x86-64" if flowir.runtime.cpu.host_architecture() == "x86_64" else "aarch64"


def apply_each(ops, operands, element, result=None, cpu=None):
    """Run each op on all the operands, lane by lane and then in vectors: [2, op, position].

    An op is text in which {t} is the operands' type and {r} the result's.
    """
    count, result = len(operands[0]), result or element
    rows, out = (
        f"memref<{len(operands)}x{count}x{element}>",
        f"memref<2x{len(ops)}x{count}x{result}>",
    )
    lines = [f"func.func @main(%in: {rows}, %out: {out}) {{"]
    lines += [f"%c{n} = arith.constant {n} : index" for n in {count, 8, *range(len(ops) + 3)}]
    for half, (dialect, step) in enumerate((("memref", 1), ("vector", 8))):
        t, r = (f"vector<8x{name}>" if half else name for name in (element, result))
        load, store = (f", {t}", f", {r}") if half else ("", "")
        lines.append(f"scf.for %i = %c0 to %c{count} step %c{step} {{")
        for n, name in enumerate("abc"[: len(operands)]):
            lines.append(f"%{name} = {dialect}.load %in[%c{n}, %i] : {rows}{load}")
        for n, op in enumerate(ops):
            lines.append(f"%r{n} = {op.format(t=t, r=r)}")
            lines.append(f"{dialect}.store %r{n}, %out[%c{half}, %c{n}, %i] : {out}{store}")
        lines.append("}")
    results = np.zeros((2, len(ops), count), DTYPES[result])
    exe = compile_host("\n".join([*lines, "return }"]), cpu=cpu)
    exe(np.array(operands, DTYPES[element]), results)
    return results


UNARY = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10")},
    **{name: getattr(np, name) for name in ("log1p", "sqrt", "cbrt", "floor", "ceil", "trunc")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{n}": getattr(np, f"arc{n}") for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "absf": np.abs,
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "roundeven": np.rint,
}
FLOAT_OPS = {
    **{f"math.{name} %a": lambda a, b, c, f=f: f(a) for name, f in UNARY.items()},
    "arith.negf %a": lambda a, b, c: -a,
    "arith.addf %a, %b": lambda a, b, c: a + b,
    "arith.subf %a, %b": lambda a, b, c: a - b,
    "arith.mulf %a, %b": lambda a, b, c: a * b,
    "arith.divf %a, %b": lambda a, b, c: a / b,
    "arith.remf %a, %b": lambda a, b, c: np.fmod(a, b),
    "arith.maximumf %a, %b": lambda a, b, c: np.maximum(a, b),
    "arith.minimumf %a, %b": lambda a, b, c: np.minimum(a, b),
    "arith.maxnumf %a, %b": lambda a, b, c: np.fmax(a, b),
    "arith.minnumf %a, %b": lambda a, b, c: np.fmin(a, b),
    "math.atan2 %a, %b": lambda a, b, c: np.arctan2(a, b),
    "math.powf %a, %b": lambda a, b, c: a**b,
    "math.copysign %a, %b": lambda a, b, c: np.copysign(a, b),
    "math.fma %a, %b, %c": lambda a, b, c: a * b + c,
}


@pytest.mark.parametrize("cpu", [None, BASELINE])
@pytest.mark.parametrize("element", FLOATS)
@np.errstate(all="ignore")
def test_float_ops(element, cpu):
    a = [
        0.0,
        -0.0,
        0.5,
        -0.75,
        1.0,
        2.5,
        -3.5,
        2.0**-12,
        7.0,
        np.inf,
        -np.inf,
        np.nan,
        1.5,
        0.25,
        3,
        4,
    ]
    operands = np.array([a, np.roll(a, 3), np.roll(a, 7)])
    results = apply_each([f"{op} : {{t}}" for op in FLOAT_OPS], operands, element, cpu=cpu)
    tolerance = {"f16": 2e-3, "bf16": 1e-2, "f32": 3e-7, "f64": 1e-15}[element]
    for number, (op, reference) in enumerate(FLOAT_OPS.items()):
        expected = reference(*operands).astype(DTYPES[element]).astype(np.float64)
        for actual in results[:, number].astype(np.float64):
            np.testing.assert_allclose(actual, expected, rtol=tolerance, err_msg=op)


@pytest.mark.parametrize("element", FLOATS)
def test_float_classes(element):
    tiny = {"f16": 2.0**-24, "bf16": 2.0**-130, "f32": 2.0**-130, "f64": 2.0**-1030}[element]
    a = np.array([0, 1, -2, np.inf, -np.inf, np.nan, tiny, -tiny])
    ops = [f"math.{name} %a : {{t}}" for name in ("isnan", "isinf", "isfinite", "isnormal")]
    expected = [np.isnan(a), np.isinf(a), np.isfinite(a), np.isin(a, [1, -2])]
    np.testing.assert_array_equal(apply_each(ops, [a], element, "i1"), [expected] * 2)


def truncating(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("element", [*INTEGERS, "index"])
def test_division_never_traps(element):
    bits = 8 * DTYPES[element].itemsize
    lowest, modulus = -(1 << bits - 1), 1 << bits
    pairs = [
        (a, b) for a in (lowest, -7, 0, 7, -lowest - 1, 6, -6, 1) for b in (0, -1, 2, -3, lowest)
    ]
    references = {
        "divsi": truncating,
        "floordivsi": lambda a, b: a // b,
        "ceildivsi": lambda a, b: -(-a // b),
        "remsi": lambda a, b: a - b * truncating(a, b),
        "divui": lambda a, b: (a % modulus) // (b % modulus),
        "ceildivui": lambda a, b: -(-(a % modulus) // (b % modulus)),
        "remui": lambda a, b: (a % modulus) % (b % modulus),
    }
    ops = [f"arith.{name} %a, %b : {{t}}" for name in references]
    expected = [
        [(f(a, b) - lowest) % modulus + lowest if b else 0 for a, b in pairs]
        for f in references.values()
    ]
    assert apply_each(ops, list(zip(*pairs, strict=True)), element).tolist() == [expected] * 2


@pytest.mark.parametrize("element", INTEGERS)
def test_integer_math(element):
    bits = 8 * DTYPES[element].itemsize
    a, b = [0, 1, -1, 2, -3, 5, 0, -1], [0, -4, -3, 6, 3, -1, 2, 4]
    unsigned = [x % (1 << bits) for x in a]
    expected = {
        "math.absi %a": list(map(abs, a)),
        "math.ctpop %a": [x.bit_count() for x in unsigned],
        "math.ctlz %a": [bits - x.bit_length() for x in unsigned],
        "math.cttz %a": [(x & -x).bit_length() - 1 if x else bits for x in unsigned],
        "math.ipowi %a, %b": [int(x**y) for x, y in zip(a, b, strict=True)],
    }
    results = apply_each([f"{op} : {{t}}" for op in expected], [a, b], element)
    assert results.tolist() == [list(expected.values())] * 2


def test_zero_to_a_negative_power_does_not_trap():
    assert apply_each(["math.ipowi %a, %b : {t}"], [[0] * 8, [-1] * 8], "i32").max() == 0


@pytest.mark.parametrize("cpu", [None, BASELINE])
@pytest.mark.parametrize("narrow", ["f16", "bf16"])
@np.errstate(all="ignore")
def test_every_16_bit_float_converts_exactly(narrow, cpu):
    every = np.arange(1 << 16, dtype=np.uint16).view(DTYPES[narrow])
    values = every.astype(np.float64)
    finite = np.unique(values[np.isfinite(values)])
    for wide in ("f32", "f64"):
        extended = apply_each(["arith.extf %a : {t} to {r}"], [every], narrow, wide, cpu)
        np.testing.assert_array_equal(extended[:, 0], [values] * 2)

        # Just below a tie, on it and just above it, between all neighbours.
        low, high = finite[:-1], finite[1:]
        tie = ((low + high) / 2).astype(DTYPES[wide])
        even = np.where(low.astype(every.dtype).view(np.uint16) % 2, high, low)
        largest = np.finfo(tie.dtype).max
        inputs = np.r_[
            np.nextafter(tie, -largest), tie, np.nextafter(tie, largest), np.nan, largest
        ]
        expected = np.r_[low, even, high, np.nan, np.inf]
        inputs, expected = (np.pad(x, (0, -len(x) % 8)) for x in (inputs, expected))
        rounded = apply_each(["arith.truncf %a : {t} to {r}"], [inputs], wide, narrow, cpu)
        np.testing.assert_array_equal(rounded[:, 0].astype(np.float64), [expected] * 2)


@pytest.mark.parametrize("floating", FLOATS)
@pytest.mark.parametrize("integer", ["i8", "i64"])
def test_conversions_between_integers_and_floats(floating, integer):
    a = np.array([0, 1, 2, 3, 64, 100, 127, 96])
    to_float = ["arith.sitofp %a : {t} to {r}", "arith.uitofp %a : {t} to {r}"]
    assert (apply_each(to_float, [a], integer, floating, BASELINE) == a).all()
    to_integer = ["arith.fptosi %a : {t} to {r}", "arith.fptoui %a : {t} to {r}"]
    assert (apply_each(to_integer, [a + 0.5 * (a < 64)], floating, integer, BASELINE) == a).all()


def test_vector_ops_of_several_dimensions():
    source = """
    func.func @main(%x: memref<4x6xf32>, %keep: memref<4x6xi1>, %y: memref<4xf32>) {
      %c0 = arith.constant 0 : index
      %c3 = arith.constant 3 : index
      %pad = arith.constant 0.0 : f32
      %false = arith.constant false
      %zeros = arith.constant dense<0.0> : vector<4x8xf32>
      %start = arith.constant dense<0.0> : vector<4xf32>
      %v = vector.transfer_read %x[%c0, %c0], %pad : memref<4x6xf32>, vector<4x8xf32>
      %k = vector.transfer_read %keep[%c0, %c0], %false : memref<4x6xi1>, vector<4x8xi1>
      %e = math.expm1 %v : vector<4x8xf32>
      %s = arith.select %k, %e, %zeros : vector<4x8xi1>, vector<4x8xf32>
      %t = vector.transpose %s, [1, 0] : vector<4x8xf32> to vector<8x4xf32>
      %r = vector.multi_reduction <add>, %t, %start [0] : vector<8x4xf32> to vector<4xf32>
      %m = vector.create_mask %c3 : vector<4xi1>
      vector.mask %m {
        vector.transfer_write %r, %y[%c0] : vector<4xf32>, memref<4xf32>
      } : vector<4xi1>
      return
    }"""
    x = np.linspace(-1, 1, 24, dtype=np.float32).reshape(4, 6)
    keep, y = np.arange(24).reshape(4, 6) % 5 < 3, np.full(4, 9, np.float32)
    flowir.compile(source)(x, keep, y)
    np.testing.assert_allclose(y, [*(np.expm1(x) * keep).sum(1)[:3], 9], rtol=1e-5)


def test_functions_may_have_the_names_of_c_functions():
    source = """
    func.func private @erff(%x: f32) -> f32 { return %x : f32 }
    func.func @flowir_fail(%x: f32) -> f32 { return %x : f32 }
    func.func private @cosf(f32) -> f32
    func.func @expf(%x: f32) -> (f32, f32, f32) {
      %y = call @erff(%x) : (f32) -> f32
      %erf = math.erf %y : f32
      %exp = math.exp %y : f32
      %cos = call @cosf(%y) : (f32) -> f32
      return %erf, %exp, %cos : f32, f32, f32
    }"""
    expected = [math.erf(0.5), math.exp(0.5), math.cos(0.5)]
    np.testing.assert_allclose(compile_host(source)["expf"](0.5), expected, rtol=1e-6)


def test_a_contraction_of_loaded_vectors():
    exe = flowir.compile("""
    !v = vector<2x2xbf16>
    func.func @main(%m: memref<2x2xbf16>) attributes {llvm.bareptr, passthrough = ["naked"]} {
      %c0 = arith.constant 0 : index
      %v = vector.load %m[%c0, %c0] : memref<2x2xbf16>, !v
      %r = vector.contract {
        indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>,
                         affine_map<(i, j, k) -> (i, j)>],
        iterator_types = ["parallel", "parallel", "reduction"]} %v, %v, %v : !v, !v into !v
      vector.store %r, %m[%c0, %c0] : memref<2x2xbf16>, !v
      return
    }""")
    x = np.array([[1, 2], [3, 4]])
    m = x.astype(DTYPES["bf16"])
    exe(m)
    np.testing.assert_array_equal(m, x @ x + x)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%v = vector.broadcast %x : f32 to vector<[4]xf32>", "it is scalable"),
        ("%h = arith.truncf %x upward : f32 to f16", "no rounding mode but"),
        ("%a = memref.alloca() : memref<f32> memref.dealloc %a : memref<f32>", "cannot be freed"),
        ("%a = memref.alloc() : memref<f32, 1>", "no memory space"),
        ("%t = bufferization.alloc_tensor() : tensor<4xf32>", "is not supported in host code"),
    ],
)
def test_what_llvm_would_crash_on_or_get_wrong_is_refused(line, message):
    with pytest.raises(flowir.CompileError, match=f":2:.*{message}"):
        compile_host(f"func.func @main(%x: f32) {{\n{line}\nreturn }}")
