"""Each `arith` and `math` op in each type, in kernels and in the constant folder."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytest
from mlir import ir
from tensor_text import check, type_of

from flowir.ir import constant_array, new_context, run_pipeline, walk
from flowir.passes.input.fold.constants import FoldConstants
from flowir.passes.input.normalize.ops import Normalize
from flowir.support.dtypes import numpy_dtype

FLOATS = {"f16": 2e-3, "bf16": 2e-2, "f32": 2e-6, "f64": 1e-13}  # with the tolerance of math ops
INTEGERS = ["i8", "i16", "i32", "i64"]
Case = tuple[str, np.ndarray]  # an op, whose result type is `!r`, and the value that it has


def integer_inputs(element: str) -> dict[str, np.ndarray]:
    dtype, random = numpy_dtype(element), np.random.default_rng(0)
    limits = np.iinfo(dtype)
    a, b = random.integers(limits.min, limits.max, (2, 37), dtype)
    a[:8], b[:8] = [limits.min, limits.max, 0, -1, -7, 7, -7, 6], [1, -1, 5, -1, 2, -2, -2, 3]
    b[b == 0] = 1
    return {"a": a, "b": b, "shift": random.integers(0, limits.bits, 37, dtype)}


def integer_cases(element: str, inputs: dict[str, np.ndarray]) -> Iterator[Case]:
    """The expected values come from Python's unbounded integers."""
    bits = 8 * numpy_dtype(element).itemsize
    mask = 2**bits - 1

    def each(function: Callable[..., Any], *names: str, result: str = element) -> np.ndarray:
        values = [function(*row) for row in zip(*(inputs[n].tolist() for n in names), strict=True)]
        return np.array([int(v) % 2**64 for v in values], np.uint64).astype(numpy_dtype(result))

    def unsigned(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *values: function(*(value & mask for value in values))

    def quotient(a: int, b: int) -> int:
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    binary: dict[str, Callable[..., Any]] = {
        **{"addi": operator.add, "subi": operator.sub, "muli": operator.mul},
        **{"andi": operator.and_, "ori": operator.or_, "xori": operator.xor},
        **{"maxsi": max, "minsi": min, "maxui": unsigned(max), "minui": unsigned(min)},
        **{"divsi": quotient, "remsi": lambda a, b: a - b * quotient(a, b)},
        **{"floordivsi": operator.floordiv, "ceildivsi": lambda a, b: -(-a // b)},
        **{"divui": unsigned(operator.floordiv), "remui": unsigned(operator.mod)},
        "ceildivui": unsigned(lambda a, b: -(-a // b)),
    }
    for name, function in binary.items():
        yield f"arith.{name} %a, %b : !a", each(function, "a", "b")
    shifts: dict[str, Callable[..., Any]] = {
        **{"arith.shli": operator.lshift, "arith.shrsi": operator.rshift},
        **{"arith.shrui": unsigned(operator.rshift), "math.ipowi": operator.pow},
    }
    for name, function in shifts.items():
        yield f"{name} %a, %shift : !a", each(function, "a", "shift")
    unary: dict[str, Callable[..., Any]] = {
        **{"absi": abs, "ctpop": unsigned(int.bit_count)},
        "ctlz": unsigned(lambda a: bits - a.bit_length()),
        "cttz": lambda a: (a & -a).bit_length() - 1 if a else bits,
    }
    for name, function in unary.items():
        yield f"math.{name} %a : !a", each(function, "a")
    for name in ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"):
        order = getattr(operator, name[-2:])
        order = unsigned(order) if name[0] == "u" else order
        yield f"arith.cmpi {name}, %a, %b : !a", each(order, "a", "b", result="i1")
    yield "arith.trunci %a : !a to !r", each(lambda a: a & 1, "a", result="i1")
    if bits < 64:
        yield "arith.extsi %a : !a to !r", each(int, "a", result="i64")
        yield "arith.extui %a : !a to !r", each(unsigned(int), "a", result="i64")
    for result in ("f32", "f64"):
        yield "arith.sitofp %a : !a to !r", inputs["a"].astype(numpy_dtype(result))
        yield (
            "arith.uitofp %a : !a to !r",
            inputs["a"].view(f"u{bits // 8}").astype(numpy_dtype(result)),
        )


def float_inputs(element: str) -> dict[str, np.ndarray]:
    a, b = np.random.default_rng(0).normal(0, 2, (2, 37))
    a[:10] = [np.nan, 1, np.inf, -np.inf, 0.0, -0.0, 2.5, -0.5, 1.5, 2]
    b[:10] = [1, np.nan, np.inf, 3, -0.0, 0.0, 2.5, 2, -3, -np.inf]
    arrays = {"a": a, "b": b, "small": np.linspace(0, 100, 37)}
    return {name: array.astype(numpy_dtype(element)) for name, array in arrays.items()}


def exact_float_cases(element: str, inputs: dict[str, np.ndarray]) -> Iterator[Case]:
    """Computed in f64, which is wide enough for each of these to be rounded again."""
    dtype = numpy_dtype(element)
    a, b, small = (array.astype(np.float64) for array in inputs.values())
    both_zero = (a == 0) & (b == 0)
    binary = {
        **{"addf": a + b, "subf": a - b, "mulf": a * b, "divf": a / b, "remf": np.fmod(a, b)},
        "maximumf": np.where(both_zero, 0.0, np.maximum(a, b)),
        "minimumf": np.where(both_zero, -0.0, np.minimum(a, b)),
        **{"maxnumf": np.fmax(a, b), "minnumf": np.fmin(a, b)},
    }
    for name, value in binary.items():
        yield f"arith.{name} %a, %b : !a", value.astype(dtype)
    unary = {
        **{"arith.negf": -a, "math.absf": abs(a), "math.sqrt": np.sqrt(a), "math.ceil": np.ceil(a)},
        **{"math.floor": np.floor(a), "math.trunc": np.trunc(a), "math.roundeven": np.rint(a)},
        "math.round": np.copysign(np.floor(abs(a) + 0.5), a),
    }
    for name, value in unary.items():
        yield f"{name} %a : !a", value.astype(dtype)
    yield "math.copysign %b, %small : !a", abs(b).astype(dtype)
    unordered = np.isnan(a) | np.isnan(b)
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        yield f"arith.cmpf o{name}, %a, %b : !a", getattr(operator, name)(a, b) & ~unordered
        yield f"arith.cmpf u{name}, %a, %b : !a", getattr(operator, name)(a, b) | unordered
    yield "arith.cmpf ord, %a, %b : !a", ~unordered
    yield "arith.cmpf uno, %a, %b : !a", unordered
    for name in ("isnan", "isinf", "isfinite"):
        yield f"math.{name} %a : !a", getattr(np, name)(a)
    yield "math.isnormal %a : !a", np.isfinite(a) & (a != 0)
    for result in INTEGERS:
        yield "arith.fptosi %small : !a to !r", small.astype(numpy_dtype(result))
    yield "arith.fptoui %small : !a to !r", small.astype(np.int32)
    yield "arith.bitcast %small : !a to !r", inputs["small"].view(f"i{dtype.itemsize}")
    for other in map(numpy_dtype, FLOATS):
        if other.itemsize != dtype.itemsize:
            name = "extf" if other.itemsize > dtype.itemsize else "truncf"
            yield f"arith.{name} %a : !a to !r", a.astype(other)


def rounded_float_cases(element: str, inputs: dict[str, np.ndarray]) -> Iterator[Case]:
    a, b, small = (array.astype(np.float64) for array in inputs.values())
    same_name = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh cbrt".split()
    unary = {
        **{name: getattr(np, name)(a) for name in same_name},
        **{
            f"a{n}": getattr(np, f"arc{n}")(a)
            for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
        },
        **{name: np.vectorize(getattr(math, name))(a) for name in ("erf", "erfc")},
        "rsqrt": 1 / np.sqrt(a),
    }
    cases = {f"math.{name} %a : !a": value for name, value in unary.items()}
    cases["math.powf %a, %b : !a"] = a**b
    cases["math.atan2 %a, %b : !a"] = np.arctan2(a, b)
    cases["math.fma %a, %b, %small : !a"] = a * b + small
    for text, value in cases.items():
        yield text, value.astype(numpy_dtype(element))


def body_of(cases: list[Case]) -> str:
    return "\n".join(f"%r{n} = {text.replace('!r', f'!r{n}')}" for n, (text, _) in enumerate(cases))


def exact_cases(element: str) -> tuple[dict[str, np.ndarray], list[Case]]:
    with np.errstate(all="ignore"):
        if element in FLOATS:
            return (inputs := float_inputs(element)), list(exact_float_cases(element, inputs))
        return (inputs := integer_inputs(element)), list(integer_cases(element, inputs))


@pytest.mark.parametrize("element", [*INTEGERS, *FLOATS])
def test_exact_ops(element: str) -> None:
    inputs, cases = exact_cases(element)
    check(body_of(cases), inputs, *(value for _, value in cases))


@pytest.mark.parametrize("element", FLOATS)
def test_rounded_ops(element: str) -> None:
    inputs = float_inputs(element)
    with np.errstate(all="ignore"):
        cases = list(rounded_float_cases(element, inputs))
    check(body_of(cases), inputs, *(value for _, value in cases), tolerance=FLOATS[element])


@pytest.mark.parametrize("element", [*INTEGERS, *FLOATS])
def test_folded_ops_have_the_same_bits(element: str) -> None:
    inputs, cases = exact_cases(element)
    # As resources, which upstream's own folders leave alone.
    lines = [f"%{n} = arith.constant dense_resource<{n}> : {type_of(a)}" for n, a in inputs.items()]
    blobs = ", ".join(f'{n}: "0x08000000{a.tobytes().hex()}"' for n, a in inputs.items())
    for number, (text, value) in enumerate(cases):
        typed = text.replace("!a", type_of(inputs["a"])).replace("!r", type_of(value))
        lines += [f"%r{number} = {typed}", f'"test.use"(%r{number}) : ({type_of(value)}) -> ()']
    lines.append("{-# dialect_resources: {builtin: {" + blobs + "}} #-}")
    with new_context() as context:
        context.allow_unregistered_dialects = True
        module = ir.Module.parse("\n".join(lines))
        run_pipeline(module, [Normalize(), FoldConstants()])
        sources = [use.operands[0].owner for use in walk(module, "test.use")]
        folded = [
            (text, constant_array(source.attributes["value"]), value)
            for source, (text, value) in zip(sources, cases, strict=True)
            if source.operation.name == "arith.constant"
        ]
        assert len(folded) > len(cases) // 2
        for text, array, value in folded:
            numbers = value == value
            assert array[numbers].tobytes() == value[numbers].tobytes(), text
            assert (array != array)[~numbers].all(), text


def test_booleans() -> None:
    a, b = np.array([[0, 0, 1, 1] * 5, [0, 1, 0, 1] * 5], bool)
    cases = [
        *[("arith.andi %a, %b : !a", a & b), ("arith.ori %a, %b : !a", a | b)],
        *[("arith.xori %a, %b : !a", a ^ b), ("arith.addi %a, %b : !a", a ^ b)],
        *[("arith.muli %a, %b : !a", a & b), ("arith.maxui %a, %b : !a", a | b)],
        ("arith.maxsi %a, %b : !a", a & b),  # True is -1.
        *[("arith.cmpi slt, %a, %b : !a", a & ~b), ("arith.cmpi ult, %a, %b : !a", ~a & b)],
        ("arith.select %a, %b, %a : !a, !a", a & b),
        ("arith.extsi %a : !a to !r", -a.astype(np.int32)),
        ("arith.extui %a : !a to !r", a.astype(np.int8)),
        ("arith.sitofp %a : !a to !r", 0 - a.astype(np.float32)),
        ("arith.uitofp %a : !a to !r", a.astype(np.float16)),
    ]
    check(body_of(cases), {"a": a, "b": b}, *(value for _, value in cases))


def test_ops_with_two_results() -> None:
    inputs = integer_inputs("i32")
    a, b = inputs["a"].astype(np.int64), inputs["b"].astype(np.int64)
    ua, ub = (x.astype(np.uint64) & 0xFFFFFFFF for x in (a, b))
    body = """
      %r0, %r1 = arith.mulsi_extended %a, %b : !a
      %r2, %r3 = arith.mului_extended %a, %b : !a
      %r4, %r5 = arith.addui_extended %a, %b : !a, !r5
    """
    halves = [x.astype(np.int32) for x in (a * b, a * b >> 32, ua * ub, ua * ub >> 32, ua + ub)]
    check(body, inputs, *halves, ua + ub >= 2**32)


def test_sincos_clamp_and_integer_powers() -> None:
    x, n = np.linspace(-3, 3, 10, dtype=np.float32), np.arange(-4, 6, dtype=np.int32)
    body = """
      %r0, %r1 = math.sincos %x : !x
      %r2 = math.fpowi %x, %n : !x, !n
      %low = arith.constant dense<-1.0> : !x
      %high = arith.constant dense<2.0> : !x
      %r3 = math.clampf %x to [%low, %high] : !x
    """
    powers = (x**n).astype(np.float32)
    check(body, {"x": x, "n": n}, np.sin(x), np.cos(x), powers, x.clip(-1, 2), tolerance=2e-6)
