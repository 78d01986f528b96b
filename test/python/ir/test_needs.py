"""Each pass works alone, or says what it needs."""

import warnings
from contextlib import suppress

import numpy as np
import pytest
from mlir import ir

import flowir
from flowir.ir import new_context, run_pipeline, walk
from flowir.ir.discovery import builtin_passes
from flowir.ir.editing import duplicate
from flowir.ir.passes import Composite
from flowir.options import CompileOptions
from flowir.pipelines import phases

SOURCE = """!t = tensor<4x4xf32>
func.func @main(%x: !t) -> !t {
  %product = linalg.matmul ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  %shares = linalg.softmax dimension(1) ins(%product : !t) outs(%x : !t) -> !t
  %y = math.tanh %shares : !t
  return %y : !t
}"""


def parsed():
    return ir.Module.parse(SOURCE, new_context())


def test_dispatches_are_formed_of_named_ops():
    module, x = parsed(), np.eye(4, dtype=np.float32)
    run_pipeline(module, ["flow-form-dispatches,flow-outline-dispatches,check-phase"])
    assert len(walk(module, "flow.dispatch")) == 2
    powers = np.exp(x @ x + x)
    expected = np.tanh(powers / powers.sum(1, keepdims=True))
    np.testing.assert_allclose(flowir.interpret(module, x), expected, 1e-6)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_passes_in_their_order_lack_nothing(target):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        run_pipeline(parsed(), list(phases(CompileOptions(target)).values()))


def test_every_flag_on_a_source_runs_or_says_what_it_needs():
    source = parsed()
    for kind in builtin_passes().values():
        if not issubclass(kind, Composite):
            with warnings.catch_warnings(record=True) as caught, suppress(flowir.CompileError):
                warnings.simplefilter("always")
                run_pipeline(duplicate(source.operation), [kind()])
            is_told = any(f"'{kind.flag}' needs" in str(each.message) for each in caught)
            assert is_told == (kind.needs not in (None, "blocks", "loops")), kind.flag


def test_the_warning_names_the_op_and_the_next_step():
    module = parsed()
    with pytest.warns(UserWarning, match=":3:14: .* 'linalg.matmul'; run --input-normalize first"):
        run_pipeline(module, ["cpu-pack-weights"])
    run_pipeline(module, ["flow-form-dispatches"])
    with pytest.warns(UserWarning, match="on buffers, .* run --flow-outline-dispatches first"):
        run_pipeline(module, ["cpu-generate-kernels"])
