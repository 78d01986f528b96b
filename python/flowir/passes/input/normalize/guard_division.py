"""Integer division that would trap the process is an error instead."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, cf

from flowir.ir import Pass, build, walk
from flowir.ir.constants import may_trap_as_divisor

_SIGNED = ("arith.divsi", "arith.floordivsi", "arith.ceildivsi", "arith.remsi")
_UNSIGNED = ("arith.divui", "arith.ceildivui", "arith.remui")


@dataclass(frozen=True)
class GuardDivision(Pass, flag="input-guard-division", needs="generics"):
    """Assert that no integer divisor is zero, and that no signed quotient overflows."""

    def run(self, op: ir.Operation) -> None:
        for division in walk(op, _SIGNED + _UNSIGNED):
            is_scalar = isinstance(division.result.type, ir.IntegerType | ir.IndexType)
            if is_scalar and may_trap_as_divisor(division.operands[1]):
                with ir.InsertionPoint(division), division.location:
                    _guard(division)


def _guard(division: ir.Operation) -> None:
    dividend, divisor = division.operands
    type = divisor.type

    def differs(value: ir.Value, number: int) -> ir.Value:
        return arith.cmpi(arith.CmpIPredicate.ne, value, build.constant(number, type))

    is_safe = differs(divisor, 0)
    cf.AssertOp(is_safe, "integer division by zero")
    if division.name in _SIGNED:
        width = type.width if isinstance(type, ir.IntegerType) else 64
        fits = arith.ori(differs(dividend, -(2 ** (width - 1))), differs(divisor, -1))
        if division.name != "arith.remsi":  # That remainder is 0, as it is for the divisor 1.
            cf.AssertOp(fits, "integer division overflows")
        is_safe = arith.andi(is_safe, fits)
    # A kernel may divide before it reports a failed assert.
    division.operands[1] = arith.select(is_safe, divisor, build.constant(1, type))
