"""Let a gather count along the axes that it does not really gather."""

from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import arith, linalg

from flowir.ir import (
    Pass,
    constant_array,
    constant_value,
    erase_dead_ops,
    has_data,
    producer,
    users,
    walk,
)
from flowir.ir.generics import Generic
from flowir.ir.tensor_ops import index_cast


@dataclass(frozen=True)
class InlineRanges(Pass, flag="flow-inline-ranges", needs="generics"):
    """Replace a gather's constant index table `0, 1, 2...` by the index of its loop.

    Exporters index every axis by a table, even the channels of a resize. Kernels can then load
    whole vectors along that axis. A table with no negative entry also loses its test for one.
    """

    def run(self, op: ir.Operation) -> None:
        for gather in dict.fromkeys(read.parent for read in walk(op, "tensor.extract")):
            if gather.name == "linalg.generic" and gather.results:
                generic = Generic(gather)
                for number in range(generic.input_count):
                    _inline_table(generic, number)
                erase_dead_ops(gather)


def _inline_table(generic: Generic, number: int) -> None:
    constant = producer(generic.inputs[number], "arith.constant")
    entry, loops = generic.arguments[number], generic.spanned(number)
    if constant is None or entry.type != ir.IntegerType.get_signless(64) or not loops:
        return
    if not has_data(constant.attributes["value"]):
        return
    table = constant_array(constant.attributes["value"]).ravel()
    if (table < 0).any():
        return
    for test in users(entry):
        if _is_test_for_negative(test, entry):
            for select in users(test.result):
                if select.name == "arith.select" and select.operands[0] == test.result:
                    select.result.replace_all_uses_with(select.operands[2])
    if len(loops) == 1 and np.array_equal(table, np.arange(table.size)):
        with ir.InsertionPoint.at_block_begin(generic.block), generic.op.location:
            entry.replace_all_uses_with(index_cast(linalg.IndexOp(loops[0]).result, entry.type))


def _is_test_for_negative(op: ir.Operation, value: ir.Value) -> bool:
    return (
        op.name == "arith.cmpi"
        and op.attributes["predicate"].value == arith.CmpIPredicate.slt
        and op.operands[0] == value
        and constant_value(op.operands[1]) == 0
    )
