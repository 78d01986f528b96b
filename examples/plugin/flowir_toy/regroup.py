"""A pass that is wrong on purpose, to be found with `flowir-run --check-passes`."""

from dataclasses import dataclass

from mlir.dialects import arith

from flowir.ir import NoMatch, PatternPass, Rewrite, pattern, producer


@pattern(arith.SubFOp)
def regroup(outer: arith.SubFOp) -> Rewrite:
    inner = producer(outer.lhs, arith.SubFOp)
    if inner is None:
        return NoMatch("its left operand is not a difference")
    # The fault: (a - b) - c is a - (b + c).
    return arith.subf(inner.lhs, arith.subf(inner.rhs, outer.rhs))


@dataclass(frozen=True)
class Regroup(PatternPass, flag="toy-regroup"):
    """Subtract once in place of twice. It is wrong on purpose."""

    patterns = (regroup,)
