"""Scalar ops of `arith` and `math` as C expressions."""

import math

from mlir import ir
from mlir.dialects import arith

from flowir.backends.function import Unsupported
from flowir.ir import constant_value, walk
from flowir.ir.values import element_type

PRELUDE = """\
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* NaN wins, and -0 is below +0. */
#define MAXIMUM(a, b) (isnan(a) || a > b || (a == b && signbit(b)) ? a : b)
#define MINIMUM(a, b) (isnan(a) || a < b || (a == b && signbit(a)) ? a : b)
/* A scalar argument has its bits in a word of the call. */
#define FROM_WORD(type, word) ((union { int64_t bits; type value; }){word}.value)
"""

_TYPES = {
    "i1": "bool",
    **{f"i{bits}": f"int{bits}_t" for bits in (8, 16, 32, 64)},
    "index": "int64_t",
    "f32": "float",
    "f64": "double",
}
_LIBM = "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor log"
_LIBM += " log10 log1p log2 round sin sinh sqrt tan tanh trunc"

# {0} is an operand as stored, {s0} as a signed number, {u0} as an unsigned one, and {f} is the
# suffix of libm's functions. Integer division and shifts are left out: C's are undefined for some
# operands.
_TEMPLATES = {
    **{f"arith.add{kind}": "{0} + {1}" for kind in "fi"},
    **{f"arith.sub{kind}": "{0} - {1}" for kind in "fi"},
    **{f"arith.mul{kind}": "{0} * {1}" for kind in "fi"},
    "arith.divf": "{0} / {1}",
    "arith.remf": "fmod{f}({0}, {1})",
    "arith.negf": "-{0}",
    "arith.maximumf": "MAXIMUM({0}, {1})",
    "arith.minimumf": "MINIMUM({0}, {1})",
    "arith.maxnumf": "fmax{f}({0}, {1})",
    "arith.minnumf": "fmin{f}({0}, {1})",
    "arith.andi": "{0} & {1}",
    "arith.ori": "{0} | {1}",
    "arith.xori": "{0} ^ {1}",
    "arith.maxsi": "{s0} > {s1} ? {0} : {1}",
    "arith.minsi": "{s0} < {s1} ? {0} : {1}",
    "arith.maxui": "{u0} > {u1} ? {0} : {1}",
    "arith.minui": "{u0} < {u1} ? {0} : {1}",
    "arith.select": "{0} ? {1} : {2}",
    **dict.fromkeys(["arith.extf", "arith.truncf", "arith.trunci"], "{0}"),
    **dict.fromkeys(["arith.extsi", "arith.sitofp", "arith.index_cast"], "{s0}"),
    **dict.fromkeys(["arith.extui", "arith.uitofp", "arith.index_castui"], "{u0}"),
    "arith.fptosi": "(int64_t){0}",
    "arith.fptoui": "(uint64_t){0}",
    **{f"math.{name}": name + "{f}({0})" for name in _LIBM.split()},
    "math.absf": "fabs{f}({0})",
    "math.absi": "{s0} < 0 ? -{0} : {0}",
    "math.atan2": "atan2{f}({0}, {1})",
    "math.copysign": "copysign{f}({0}, {1})",
    "math.fma": "fma{f}({0}, {1}, {2})",
    "math.fpowi": "pow({0}, {s1})",
    "math.powf": "pow{f}({0}, {1})",
    "math.roundeven": "nearbyint{f}({0})",
    "math.rsqrt": "1 / sqrt{f}({0})",
}
_RELATIONS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}
_OPPOSITES = {"gt": "<=", "ge": "<", "lt": ">=", "le": ">"}
_INTEGER_COMPARISONS = {
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    **{s + name: f"{{{s}0}} {sign} {{{s}1}}" for name, sign in _RELATIONS.items() for s in "su"},
}
_FLOAT_COMPARISONS = {
    **{"o" + name: f"{{0}} {sign} {{1}}" for name, sign in _RELATIONS.items()},
    **{"u" + name: f"!({{0}} {sign} {{1}})" for name, sign in _OPPOSITES.items()},
    "oeq": "{0} == {1}",
    "une": "{0} != {1}",
    "one": "islessgreater({0}, {1})",
    "ueq": "!islessgreater({0}, {1})",
    "ord": "!isunordered({0}, {1})",
    "uno": "isunordered({0}, {1})",
    "alwaystrue": "true",
    "alwaysfalse": "false",
}


def c_type(type: ir.Type) -> str:
    if str(type) not in _TYPES:
        raise Unsupported(f"C has no type for {type}")
    return _TYPES[str(type)]


def literal(number: float, type: ir.Type) -> str:
    if not isinstance(type, ir.FloatType):
        if c_type(type) == "bool":
            return "true" if number else "false"
        return "INT64_MIN" if number == -(2**63) else str(int(number))
    if not math.isfinite(number):
        return "NAN" if math.isnan(number) else "-INFINITY" if number < 0 else "INFINITY"
    # Nine digits tell all floats apart.
    return f"{float(f'{number:.9g}')!r}f" if c_type(type) == "float" else repr(float(number))


def _template(op: ir.Operation) -> str:
    if op.name in ("arith.cmpi", "arith.cmpf"):
        predicate = op.attributes["predicate"].value
        if op.name == "arith.cmpi":
            return _INTEGER_COMPARISONS[arith.CmpIPredicate(predicate).name.lower().strip("_")]
        return _FLOAT_COMPARISONS[arith.CmpFPredicate(predicate).name.lower()]
    if op.name not in _TEMPLATES or "roundingmode" in op.attributes:
        raise Unsupported(f"there is no C for '{op.name}'")
    return _TEMPLATES[op.name]


def expression(op: ir.Operation, operands: list[str]) -> str:
    """The value of a scalar op, from the names of the variables that hold its operands."""
    if op.name == "arith.constant" and (number := constant_value(op.result)) is not None:
        return literal(number, op.result.type)
    template, result = _template(op), c_type(op.result.type)
    forms = {"f": "f" if result == "float" else ""}
    for position, (name, value) in enumerate(zip(operands, op.operands, strict=True)):
        type = c_type(value.type)
        forms[f"s{position}"] = f"-{name}" if type == "bool" else name
        forms[f"u{position}"] = name if type == "bool" else f"(u{type}){name}"
    text = template.format(*operands, **forms)
    # C makes any other number true, where MLIR keeps the lowest bit.
    keeps_a_bit = result == "bool" and op.name not in ("arith.cmpi", "arith.cmpf")
    return f"({text}) & 1" if keeps_a_bit else text


def why_untranslatable(structured: ir.Operation) -> str | None:
    """Why there is no C for the types or the body of a linalg op."""
    try:
        for value in structured.operands:
            c_type(element_type(value))
        for op in walk(structured):
            if op.name not in ("linalg.index", "linalg.yield"):
                expression(op, [""] * len(op.operands))
    except Unsupported as reason:
        return str(reason)
    return None
