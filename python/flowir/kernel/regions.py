"""The region of a scan, a scatter or a top-k, as a function of scalars or vectors."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from flowir.analysis.control import operations
from flowir.kernel.analysis import ASSOCIATIVE
from flowir.kernel.body import ScalarOp
from flowir.kernel.emit import Emitter
from flowir.kernel.structured import is_scalar_op
from flowir.support.dtypes import is_number


@dataclass(frozen=True)
class Region:
    e: Emitter
    arguments: list[ir.Value]
    ops: list[ScalarOp]
    yielded: ir.Value

    @staticmethod
    def of(e: Emitter, op: ir.Operation) -> Region | None:
        """None unless it is straight-line arithmetic, which is the same for every lane."""
        block = op.regions[0].blocks[0]
        *ops, end = operations(block)
        if not all(is_number(each.type) for each in block.arguments):
            return None
        if not all(is_scalar_op(each) and not each.name.startswith("tensor.") for each in ops):
            return None
        return Region(e, list(block.arguments), list(map(ScalarOp.read, ops)), end.operands[0])

    @property
    def combiner(self) -> str | None:
        """The associative op that it applies to its two arguments, if it does nothing else."""
        if len(self.ops) != 1 or self.ops[0].result != self.yielded:
            return None
        (op,) = self.ops
        return op.name if op.name in ASSOCIATIVE and {*op.operands} == {*self.arguments} else None

    @property
    def scan_combiner(self) -> str | None:
        """In another order, a product could overflow and a narrow sum would round elsewhere."""
        is_narrow_sum = self.combiner == "arith.addf" and self.yielded.type.width < 32
        return None if self.combiner == "arith.mulf" or is_narrow_sum else self.combiner

    def __call__(self, first: ir.Value, second: ir.Value) -> ir.Value:
        values = dict(zip(self.arguments, (first, second)))
        for op in self.ops:
            assert op.result is not None
            operands = [values.get(operand, operand) for operand in op.operands]
            values[op.result] = self.e.apply(op.name, op.result.type, operands, dict(op.attributes))
        return self.e.spread(values.get(self.yielded, self.yielded))
