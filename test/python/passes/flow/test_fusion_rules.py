"""The reasons that the fusion policy gives, and the limits that a target sets."""

import pytest
from mlir import ir

from flowir.ir import new_context, run_pipeline, walk
from flowir.passes.flow.form_dispatches import FormDispatches
from flowir.passes.flow.grouping import group_ops

SOURCE = """
!x = tensor<8x8xf32>
func.func @main(%x: !x, %w: !x, %sums: !x, %start: tensor<8xf32>) -> tensor<8xf32> {
  %a = linalg.exp ins(%x : !x) outs(%x : !x) -> !x
  %b = linalg.abs ins(%a : !x) outs(%x : !x) -> !x
  %c = linalg.matmul ins(%b, %w : !x, !x) outs(%sums : !x) -> !x
  %d = linalg.reduce { arith.maximumf } ins(%c : !x) outs(%start : tensor<8xf32>) dimensions = [1]
  return %d : tensor<8xf32>
}"""
TOO_MANY = "its reader's dispatch has too many ops"
FACTOR = "it would be computed in the inner loop of a product"
PRODUCT = "it ends the epilogue of a product: a consumer needs loops of its own"
RETURNED = "the host program reads it"


@pytest.mark.parametrize(
    "options, reasons",
    [
        ({}, [FACTOR, PRODUCT, RETURNED]),
        ({"most_scalar_ops": 1}, [TOO_MANY, FACTOR, PRODUCT, RETURNED]),
        ({"long_row": 8}, [FACTOR, "it ends the epilogue of a product: the rows are reduced"]),
    ],
)
def test_each_dispatch_has_a_reason(options, reasons):
    with new_context():
        module = ir.Module.parse(SOURCE)
        run_pipeline(module, ["linalg-generalize-named-ops"])
        groups = group_ops(walk(module, "linalg.generic"), FormDispatches(**options))
        assert [group.root.reason for group in groups] == reasons
        run_pipeline(module, [FormDispatches(**options)])
        assert len(walk(module, "flow.dispatch_region")) == len(reasons)
