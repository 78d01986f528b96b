"""`flowir-run --check-passes` and `flowir-reduce`."""

from pathlib import Path

import numpy as np
import pytest
from cases.reference import CASES
from mlir import ir

import flowir
from flowir.cli import reduce as reduce_command
from flowir.cli import run as run_command
from flowir.debug.reduce import Reducer
from flowir.frontends import load_module
from flowir.ir import Pass, new_context, replace, walk
from flowir.passes.flow.dead_results import DropDeadResults

CASE_FOLDER = Path(__file__).parents[2] / "cases"
PHASES = ["source", "input", "flow", "buffers", "kernels", "memory", "device", "host"]
SWAPS = {"arith.divf": "arith.mulf", "llvm.fdiv": "llvm.fmul", "math.erf": "math.tanh"}
DIVIDES = """
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %z = arith.divf %x, %y : tensor<?xf32>
  return %z : tensor<?xf32>
}"""


def swap(module, names):
    for op in walk(module, names):
        with ir.InsertionPoint(op), op.location:
            new = ir.Operation.create(SWAPS[op.name], [op.result.type], list(op.operands))
        replace(op, [new.result])


class WrongDivision(Pass, flag="test-wrong-division"):
    def run(self, op):
        swap(op, ["arith.divf", "llvm.fdiv"])


class WrongErf(Pass, flag="test-wrong-erf"):
    def run(self, op):
        swap(op, "math.erf")


class Harmless(Pass, flag="test-harmless"):
    def run(self, op):
        op.attributes["test.seen"] = ir.UnitAttr.get()


@pytest.fixture
def check(tmp_path, capsys):
    def run(source, *flags):
        if isinstance(source, str):
            (tmp_path / "in.mlir").write_text(source)
            source = tmp_path / "in.mlir"
        status = run_command.main([str(source), "--check-passes", "--threads=1", *flags])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "vocab_size": 50}
    config = transformers.BertConfig(num_hidden_layers=2, initializer_range=0.2, **sizes)
    model = transformers.BertModel(config).eval()
    path = tmp_path_factory.mktemp("bert") / "bert.mlir"
    source = flowir.from_torch(model, (torch.randint(50, (1, 6)),))
    path.write_text(str(load_module(source, new_context())))
    return path


@pytest.mark.parametrize("phase", PHASES)
def test_a_wrong_pass_is_named_among_right_ones(check, phase):
    passes = [f"--passes={phase}:test-harmless,test-wrong-division", "--passes=host:cse"]
    status, printed = check(DIVIDES, *passes)
    headline, before, after = printed.split("// ----- IR")
    assert status == 1
    assert (
        f"pass 'test-wrong-division' in the {phase.replace('source', 'input')} phase changes"
        in headline
    )
    divides = "llvm.fdiv" if phase == "host" else "arith.divf"
    assert divides in before and divides not in after


def test_a_wrong_pass_of_flowir_is_named(check, monkeypatch):
    monkeypatch.setattr(DropDeadResults, "run", WrongDivision.run)
    status, printed = check(DIVIDES)
    assert status == 1 and "pass 'flow-drop-dead-results' in the flow phase changes" in printed


def test_a_fault_of_a_kernel_is_not_blamed_on_the_users_pass(check, monkeypatch):
    monkeypatch.setattr(flowir.passes.LimitStack, "run", WrongDivision.run)
    status, printed = check(DIVIDES, "--passes=memory:test-harmless")
    headline = printed.splitlines()[0]
    assert status == 1 and "FlowIR's own" in headline and "test-harmless" not in headline


def test_a_wrong_update_of_state_shows_in_a_second_call(check):
    source = """
    ml_program.global private mutable @kept(dense<8.0> : tensor<4xf32>) : tensor<4xf32>
    func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %old = ml_program.global_load @kept : tensor<4xf32>
      %new = arith.divf %old, %x : tensor<4xf32>
      ml_program.global_store @kept = %new : tensor<4xf32>
      return %old : tensor<4xf32>
    }"""
    assert check(source) == (0, "")
    status, printed = check(source, "--passes=flow:test-wrong-division")
    assert status == 1 and "'test-wrong-division'" in printed and "second call" in printed


@pytest.mark.parametrize("name", sorted(CASES))
def test_right_passes_are_not_blamed(check, tmp_path, name):
    flags = []
    for number, array in enumerate(CASES[name][0](3)):
        np.save(tmp_path / f"{number}.npy", array)
        flags.append(f"--input=@{tmp_path}/{number}.npy")
    assert check(CASE_FOLDER / f"{name}.mlir", *flags) == (0, "")


def test_bert_is_checked_and_reduced(check, bert):
    def still_fails(module):
        return "pass 'test-wrong-erf'" in check(str(module), "--passes=source:test-wrong-erf")[1]

    assert check(bert) == check(bert, "--precision=int8") == (0, "")
    reducer = Reducer(load_module(bert, new_context()), still_fails, lambda _: None)
    assert still_fails(reducer.module)
    reducer.run()
    assert still_fails(reducer.module) and len(walk(reducer.module)) <= 10
    sizes = [n for op in walk(reducer.module, "linalg.generic") for n in op.result.type.shape]
    assert set(sizes) == {1}


WEIGHTED = """
func.func @main(%x: tensor<2x6xf32>) -> tensor<2x6xf32> {
  %w = arith.constant dense<[[1., 2., 3., 4., 5., 6.], [7., 8., 9., 1., 2., 3.]]> : tensor<2x6xf32>
  %a = math.exp %x : tensor<2x6xf32>
  %b = arith.divf %a, %w : tensor<2x6xf32>
  %c = math.tanh %b : tensor<2x6xf32>
  return %c : tensor<2x6xf32>
}"""


def reduced(tmp_path, test):
    (tmp_path / "in.mlir").write_text(WEIGHTED)
    status = reduce_command.main([f"{tmp_path}/in.mlir", "--test", test, "-o", f"{tmp_path}/out"])
    return status, status or (tmp_path / "out").read_text()


def test_the_command_shrinks_ops_shapes_and_weights(tmp_path):
    _, text = reduced(tmp_path, "! grep -q arith.divf")
    assert "arith.divf" in text and "math." not in text and "tensor<1x1xf32>" in text


def test_another_error_does_not_count_as_the_fault(tmp_path):
    same_arguments = "grep -q 'main(%arg0: tensor<2x6xf32>)' {} || { echo error: inputs; exit 1; }"
    _, text = reduced(tmp_path, same_arguments + "; ! grep -q math.tanh {}")
    assert "math.tanh" in text and "math.exp" not in text and "(%arg0: tensor<2x6xf32>)" in text


@pytest.mark.parametrize(("test", "words"), [("true", "does not fail"), ("no-such", "cannot run")])
def test_a_test_that_shows_nothing_is_refused(tmp_path, capsys, test, words):
    assert reduced(tmp_path, test)[0] == 1 and words in capsys.readouterr().err
