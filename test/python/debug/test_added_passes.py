"""`passes=` and `dump=`, through `compile`, the commands and `torch.compile`."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import arith

import flowir
from flowir.cli import compile as compile_command
from flowir.cli import run as run_command
from flowir.ir import Pass, new_context, pattern, terminator, walk
from flowir.ir.rewriting import PatternPass

WEIGHTS = np.arange(512, dtype=np.float32) + 0.5
SOURCE = f"""
func.func @main(%x: tensor<512xf32>) -> tensor<512xf32> {{
  %w = arith.constant dense<"0x{WEIGHTS.tobytes().hex()}"> : tensor<512xf32>
  %y = arith.addf %x, %w : tensor<512xf32>
  return %y : tensor<512xf32>
}}"""
X = np.ones(512, np.float32)


@pattern(arith.AddFOp)
def subtract(op):
    return arith.subf(op.lhs, op.rhs)


@dataclass(frozen=True)
class Subtract(PatternPass, flag="test-subtract"):
    patterns = (subtract,)


class Square(Pass):
    """Builds an op on tensors, which only the input phase knows."""

    def run(self, op):
        end = terminator(walk(op, "func.func")[0].regions[0].blocks[0])
        with ir.InsertionPoint(end):
            end.operands[0] = arith.mulf(end.operands[0], end.operands[0])


@dataclass(frozen=True)
class Note(Pass):
    names: set = field(default_factory=set)

    def run(self, op):
        self.names.update(inner.name for inner in walk(op))


@pytest.mark.parametrize("phase", ["source", "input", "flow", "buffers", "kernels", "memory"])
def test_a_pass_changes_the_program(phase):
    assert (flowir.compile(SOURCE, passes={phase: [Subtract()]})(X) == X - WEIGHTS).all()


def test_ops_built_after_the_input_phase_are_normalized():
    exe = flowir.compile(SOURCE, passes={"input": [Square(), "test-subtract,cse"]})
    assert (exe(X) == (X - WEIGHTS) ** 2).all()


def test_passes_see_what_their_phase_leaves():
    ops = {"flow": "flow.dispatch", "buffers": "flow.launch", "host": "llvm.fadd"}
    notes = {phase: Note() for phase in ops}
    flowir.compile(SOURCE, passes=notes)
    for phase, note in notes.items():
        assert note.names & set(ops.values()) == {ops[phase]}


class Raises(Pass):
    def run(self, op):
        raise KeyError("oops")


class Breaks(Pass):
    def run(self, op):
        terminator(walk(op, "func.func")[0].regions[0].blocks[0]).erase()


@pytest.mark.parametrize(
    ("passes", "error", "words"),
    [
        ([Subtract()], TypeError, "passes must be"),
        ({"fusion": []}, ValueError, "a phase in passes must be one of"),
        ({"input": [Subtract]}, TypeError, "pass instances"),
        ({"input": ["no-such-pass"]}, ValueError, "no-such-pass"),
        ({"flow": [Raises()]}, flowir.CompileError, "pass 'Raises' raised KeyError"),
        ({"input": [Breaks(), "cse"]}, flowir.CompileError, "pass 'Breaks' left invalid IR"),
    ],
)
def test_mistakes_are_named(passes, error, words):
    with pytest.raises(error, match=words):
        flowir.compile(SOURCE, passes=passes)


def test_dumps_follow_each_pass_and_hold_no_weights(tmp_path):
    exe = flowir.compile(SOURCE, dump=tmp_path / "new", passes={"flow": [Subtract()]})
    assert (exe(X) == X - WEIGHTS).all()
    texts = {path.name[4:-5]: path.read_text() for path in sorted((tmp_path / "new").iterdir())}
    assert next(iter(texts)) == "source" and list(texts)[-1] == "host-host-convert-to-llvm"
    assert "arith.addf" in texts["flow-flow-outline-dispatches"]
    assert "arith.subf" in texts["flow-test-subtract"]
    for text in texts.values():
        assert WEIGHTS[100:104].tobytes().hex() not in text.lower()
        ir.Module.parse(text, new_context())


def test_commands_load_and_run_passes(tmp_path, capsys):
    (tmp_path / "in.mlir").write_text(SOURCE)
    (tmp_path / "mine.py").write_text(
        "from mlir.dialects import arith\n"
        "from flowir.ir import PatternPass, pattern\n"
        "class Multiply(PatternPass, flag='test-multiply'):\n"
        "    patterns = (pattern(arith.AddFOp)(lambda op: arith.mulf(op.lhs, op.rhs)),)\n"
    )
    flags = [f"--load-passes={tmp_path}/mine.py", "--passes=input:test-multiply"]
    flags += [f"{tmp_path}/in.mlir", f"--dump-ir={tmp_path}/dumps"]
    assert run_command.main([*flags, "--input=2"]) == 0
    assert capsys.readouterr().out.startswith("512xf32=1,3,5,")
    assert compile_command.main([*flags, "--emit=flow", "-o", f"{tmp_path}/out.mlir"]) == 0
    assert "arith.mulf" in (tmp_path / "out.mlir").read_text()
    assert list((tmp_path / "dumps").glob("*-input-test-multiply.mlir"))


def test_torch_compile_takes_passes():
    torch = pytest.importorskip("torch")
    options = {"passes": {"input": [Subtract()]}}
    compiled = torch.compile(lambda a, b: a + b, backend="flowir", options=options)
    assert compiled(torch.ones(3), torch.arange(3.0)).tolist() == [1, 0, -1]
