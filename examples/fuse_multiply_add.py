"""A pattern of one's own: `a * b + c` becomes one fused multiply-add.

flowir-opt --load-passes=examples/fuse_multiply_add.py --fuse-multiply-add examples/axpy.mlir
python examples/fuse_multiply_add.py examples/axpy.mlir
"""

import sys
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, math

from flowir.ir import NoMatch, PatternPass, Rewrite, new_context, pattern, producer, run_pipeline


@pattern(arith.AddFOp)
def fuse(add: arith.AddFOp) -> Rewrite:
    for product, addend in ((add.lhs, add.rhs), (add.rhs, add.lhs)):
        if multiply := producer(product, arith.MulFOp):
            return math.fma(multiply.lhs, multiply.rhs, addend)
    return NoMatch("neither operand is a product")


@dataclass(frozen=True)
class FuseMultiplyAdd(PatternPass, flag="fuse-multiply-add"):
    """Round a * b + c once, not twice."""

    patterns = (fuse,)


if __name__ == "__main__":
    module = ir.Module.parseFile(sys.argv[1], new_context())
    run_pipeline(module, ["cse", FuseMultiplyAdd()])
    print(module)
