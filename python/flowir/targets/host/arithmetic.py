"""Arithmetic that LLVM would trap on, do slowly, or has no instruction for."""

import itertools
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, llvm, vector

from flowir.ir import Pass, build, error_at, replace, walk
from flowir.ir.constants import may_trap_as_divisor
from flowir.kernel.arithmetic import converted, create, element_of, like
from flowir.targets.host.runtime_calls import Runtime

_SIGNED = ("divsi", "ceildivsi", "floordivsi", "remsi", "divs", "ceildivs", "floordivs", "rems")
_UNSIGNED = ("divui", "ceildivui", "remui", "divu", "ceildivu", "remu")
DIVISIONS = {f"{'arith' if n[-1] == 'i' else 'index'}.{n}" for n in _SIGNED + _UNSIGNED}
# LLVM has no intrinsic for these, and upstream's formulas for the last two lose small values.
_LIBM = {f"math.{n}" for n in ("acosh", "asinh", "atanh", "cbrt", "erf", "erfc", "expm1", "log1p")}
_ROUNDING = {
    *(
        f"arith.{n}f"
        for n in ("add", "sub", "mul", "div", "maximum", "minimum", "maxnum", "minnum")
    ),
    *(f"math.{n}" for n in ("sqrt", "rsqrt", "ceil", "floor", "trunc", "round", "roundeven")),
    *("arith.sitofp", "arith.uitofp"),
}
_CLASSES = {"math.isinf", "math.isnormal"}


@dataclass(frozen=True)
class LowerArithmetic(Pass, flag="host-lower-arithmetic"):
    """Make integer division total, and lower the math that LLVM lacks.

    Division and remainder by zero give 0, and the lowest integer over -1 wraps, as in NumPy. They
    cannot be errors, since vector code also divides in lanes that it then drops. Arithmetic on
    `bf16` is done in `f32`, and is rounded by integer ops instead of a call for each lane.
    """

    def run(self, op: ir.Operation) -> None:
        runtime = Runtime(op)
        for found in walk(op, _ROUNDING):
            if isinstance(element_of(found.result.type), ir.BF16Type):
                with ir.InsertionPoint(found), found.location:
                    replace(found, [_in_f32(found)])
        for found in walk(op, {*DIVISIONS, *_LIBM, *_CLASSES, "arith.truncf"}):
            name = found.name
            with ir.InsertionPoint(found), found.location:
                if name in DIVISIONS:
                    guard_division(found)
                elif name in _LIBM:
                    replace(found, [_call_libm(name[5:], found.operands[0], runtime)])
                elif name in _CLASSES:
                    replace(found, [_classify(name, found.operands[0])])
                elif "roundingmode" in found.attributes:
                    _drop_rounding_mode(found)
                elif _is_f32_to_bf16(found):
                    replace(found, [_round_to_bf16(found.operands[0], found.result.type)])


def guard_division(op: ir.Operation) -> None:
    dividend, divisor = op.operands
    type, name = divisor.type, op.name.partition(".")[2]
    is_bit = element_of(type) == ir.IntegerType.get_signless(1)
    if not may_trap_as_divisor(divisor) and not is_bit:
        return
    zero, one = build.constant(0, type), build.constant(1, type)
    traps = arith.cmpi(arith.CmpIPredicate.eq, divisor, zero)
    if is_bit:  # The only other divisor is 1, or -1, and -x is x in one bit.
        replace(op, [zero if "rem" in name else arith.select(traps, zero, dividend)])
        return
    dividend = arith.select(traps, zero, dividend)
    if name in _SIGNED:  # x / -1 is -x / 1, which cannot overflow the instruction.
        negates = arith.cmpi(arith.CmpIPredicate.eq, divisor, build.constant(-1, type))
        dividend = arith.select(negates, arith.subi(zero, dividend), dividend)
        traps = arith.ori(traps, negates)
    op.operands[0], op.operands[1] = dividend, arith.select(traps, one, divisor)


def _call_libm(name: str, value: ir.Value, runtime: Runtime) -> ir.Value:
    type = value.type
    if isinstance(type, ir.VectorType):
        positions = itertools.product(*map(range, type.shape))
        lanes = [vector.ExtractOp(value, [], list(position)).result for position in positions]
        results = [_call_libm(name, lane, runtime) for lane in lanes]
        return vector.FromElementsOp(type, results).result
    if isinstance(type, ir.F64Type):
        return runtime.call(name, [value], type)
    single = ir.F32Type.get()
    if type == single:
        return runtime.call(f"{name}f", [value], type)
    if type.width > single.width:
        raise error_at(value, f"math.{name} is not supported on {type}")
    return arith.truncf(type, _call_libm(name, arith.extf(single, value), runtime))


def _classify(name: str, value: ir.Value) -> ir.Value:
    infinities, normals = 0x204, 0x108  # The masks of llvm.is.fpclass.
    type = value.type
    result = like(type, ir.IntegerType.get_signless(1))
    if isinstance(type, ir.VectorType) and type.rank != 1:
        positions = itertools.product(*map(range, type.shape))
        lanes = [vector.ExtractOp(value, [], list(position)).result for position in positions]
        return vector.FromElementsOp(result, [_classify(name, lane) for lane in lanes]).result
    return llvm.IsFPClass(result, value, infinities if name == "math.isinf" else normals).result


def _drop_rounding_mode(op: ir.Operation) -> None:
    # LLVM takes a rounding mode as a promise about the CPU's state, and would round to nearest.
    if op.attributes["roundingmode"].value != arith.RoundingMode.to_nearest_even:
        raise error_at(op, "arith.truncf supports no rounding mode but to_nearest_even")
    del op.attributes["roundingmode"]


def _in_f32(op: ir.Operation) -> ir.Value:
    type, single = op.result.type, ir.F32Type.get()
    operands = [converted(x, single) if x.type == type else x for x in op.operands]
    return converted(create(op.name, like(type, single), *operands), element_of(type))


def _is_f32_to_bf16(op: ir.Operation) -> bool:
    return isinstance(element_of(op.result.type), ir.BF16Type) and isinstance(
        element_of(op.operands[0].type), ir.F32Type
    )


def _round_to_bf16(value: ir.Value, type: ir.Type) -> ir.Value:
    wide, narrow = (like(type, ir.IntegerType.get_signless(width)) for width in (32, 16))

    def number(bits: int) -> ir.Value:
        return build.constant(bits, wide)

    bits = arith.bitcast(wide, value)
    is_odd = arith.andi(arith.shrui(bits, number(16)), number(1))
    rounded = arith.addi(bits, arith.addi(is_odd, number(0x7FFF)))
    is_nan = arith.cmpf(arith.CmpFPredicate.UNO, value, value)
    chosen = arith.select(is_nan, arith.ori(bits, number(0x400000)), rounded)
    return arith.bitcast(type, arith.trunci(narrow, arith.shrui(chosen, number(16))))
