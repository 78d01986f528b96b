"""`--explain` and `--emit=dot`."""

import re

import numpy as np
import pytest
from mlir.dialects import math

import flowir
from flowir.cli import compile as compile_command
from flowir.ir import NoMatch, PatternPass, pattern

LAYERS = r"""!t = tensor<16x16xf32>
func.func @main(%x: !t {flowir.name = "x\"]"}, %w: !t, %row: tensor<16xf32>) -> (!t, !t) {
  %zeros = arith.constant dense<0.0> : !t
  %a = math.exp %x : !t loc("first"("model.py":3:1))
  %b = linalg.matmul ins(%a, %w : !t, !t) outs(%zeros : !t) -> !t loc("dense"("model.py":4:1))
  %c = math.tanh %b : !t loc("act"("model.py":5:1))
  %d = tensor.insert_slice %row into %x[0, 0] [1, 16] [1, 1] : tensor<16xf32> into !t
  return %c, %d : !t, !t
}"""


@pytest.fixture
def command(tmp_path, capsys):
    def run(source, *flags):
        (tmp_path / "in.mlir").write_text(source)
        status = compile_command.main([*flags, f"{tmp_path}/in.mlir", "-o", f"{tmp_path}/out"])
        printed = capsys.readouterr().err
        assert status == 0, printed
        return printed.replace(f"{tmp_path}/", "")

    return run


def test_fusion_and_copies_are_explained_at_their_places(command):
    lines = command(LAYERS, "--emit=buffers", "--explain").splitlines()
    assert (
        "model.py:3:1: in first: remark: [fusion] the dispatch of exp is not fused with product "
        "at dense: it would be computed in the inner loop of a product"
    ) in lines
    assert any("[fusion] the dispatch of product + tanh is stored" in line for line in lines)
    assert any(re.match(r"in.mlir:7:8: remark: \[copies\] .* is written", line) for line in lines)
    assert "[fusion]" not in command(LAYERS, "--emit=buffers", "--explain=copies")
    assert command(LAYERS, "--emit=buffers") == ""


KERNELS = """!t = tensor<16x16xf32>
!row = tensor<16xf32>
func.func @main(%x: !t, %w: !t, %row: !row) -> (!t, !row, !row) {
  %product = linalg.matmul ins(%x, %w : !t, !t) outs(%x : !t) -> !t
  %sums = linalg.reduce {arith.addf} ins(%x : !t) outs(%row : !row) dimensions = [1]
  %branchy = linalg.map ins(%row : !row) outs(%row : !row) (%a: f32, %_: f32) {
    %b = scf.while (%c = %a) : (f32) -> f32 {
      %more = arith.cmpf olt, %c, %a : f32
      scf.condition(%more) %c : f32
    } do { ^bb0(%d: f32): %e = math.exp %d : f32  scf.yield %e : f32 }
    linalg.yield %b : f32
  }
  return %product, %sums, %branchy : !t, !row, !row
}"""


@pytest.mark.parametrize(
    ("target", "product"), [("cpu", "register tiles of .* multiply-adds"), ("cuda", "tf32 is off")]
)
def test_kernels_say_what_they_are_and_what_declined(command, target, product):
    printed = command(KERNELS, "--emit=kernels", "--explain=kernels", f"--target={target}")
    assert re.search(f"in.mlir:4:14: remark: .kernels. @main_dispatch_0: .*{product}", printed)
    assert re.search("in.mlir:5:.* rows; .*tiles declined: it is not one sum of products", printed)
    assert re.search("in.mlir:6:.* scalar loops; .* its body has 'scf.while'", printed)


def test_a_kernel_is_not_named_for_a_fill_that_it_shares(command):
    source = """!t = tensor<4x4xf32>
    func.func @main(%x: !t) -> !t {
      %zero = arith.constant 0.0 : f32 loc("one")
      %zeros = linalg.fill ins(%zero : f32) outs(%x : !t) -> !t loc("one")
      %y = linalg.matmul ins(%x, %x : !t, !t) outs(%zeros : !t) -> !t loc("two")
      return %y : !t
    }"""
    assert command(source, "--emit=kernels", "--explain=kernels").startswith("in two: remark")


def test_back_ends_say_why_they_decline(command):
    flags = ["--emit=flow", "--explain=backends", "--offload-option=blas.min_flops=10000"]
    assert (
        "model.py:4:1: in dense: remark: [backends] the pattern 'matmul' of the back end 'blas' "
        "declined: its 8192 operations are fewer than min_flops"
    ) in command(LAYERS, *flags)
    assert "BLAS has no product of float16" in command(LAYERS.replace("f32", "f16"), *flags)
    assert "the back end 'blas' took" in command(LAYERS, *flags[:2], "--offload=blas")


@pattern(math.TanhOp)
def never(op):
    return NoMatch("it is too smooth")


class Never(PatternPass):
    patterns = (never,)


TANH = "func.func @main(%x: f32) -> f32 {\n%y = math.tanh %x : f32\nreturn %y : f32 }"


def test_a_users_pattern_gives_its_reason(capsys):
    flowir.compile(TANH, passes={"source": [Never()]}, explain=True)
    assert capsys.readouterr().err == (
        "<string>:2:6: remark: [patterns] 'never' does not match 'math.tanh': it is too smooth\n"
    )


def test_built_in_patterns_speak_only_when_asked(command):
    assert command(LAYERS, "--emit=input", "--explain") == ""
    assert "does not match" in command(LAYERS, "--emit=input", "--explain=all-patterns")


def test_the_cache_does_not_silence_anything(tmp_path, capsys):
    options = {"cache": tmp_path / "cache", "threads": 1}
    source = TANH.replace("f32", "tensor<4xf32>")
    flowir.compile(source, **options)
    for number in range(2):
        exe = flowir.compile(source, explain=["fusion"], **options)
        assert "the dispatch of tanh" in capsys.readouterr().err
        flowir.compile(source, dump=tmp_path / str(number), **options)
        assert list((tmp_path / str(number)).iterdir())
    np.testing.assert_allclose(exe(np.ones(4, np.float32)), np.tanh(1), 1e-6)


def test_an_unknown_topic_is_refused():
    with pytest.raises(ValueError, match="a topic to explain must be one of 'fusion'"):
        flowir.compile(TANH, explain=["fuson"])


def graph_in(path):
    text = path.read_text()
    labels = dict(re.findall(r'(\w+) \[.*?label="((?:[^"\\]|\\.)*)"\];\n', text))
    return labels, set(re.findall(r"(\w+) -> (\w+);", text))


def test_the_graph_has_a_node_for_each_dispatch(command, tmp_path):
    command(LAYERS, "--emit=dot")
    labels, edges = graph_in(tmp_path / "out")
    first, second = (node for node, label in labels.items() if label.startswith("@"))
    assert labels[second].split(r"\n")[1:] == [
        "dense",
        "product + tanh",
        "16x16xf32, 16x16xf32 -> 16x16xf32",
        "reads 2048 bytes, writes 1024 bytes",
    ]
    assert {("f0_argument_0", first), (first, second), (second, "f0_result_0")} <= edges
    assert labels["f0_argument_0"] == r"x\"]\n16x16xf32"


def test_edges_follow_loops(command, tmp_path):
    source = """!t = tensor<?xf32>
    func.func @main(%x: !t, %n: index) -> !t {
      %one = arith.constant 1 : index
      %y = scf.for %i = %one to %n step %one iter_args(%held = %x) -> !t {
        %next = math.sin %held : !t
        scf.yield %next : !t
      }
      return %y : !t
    }"""
    command(source, "--emit=dot")
    assert graph_in(tmp_path / "out")[1] == {
        (maker, reader) for maker in ("f0_argument_0", "f0_0") for reader in ("f0_0", "f0_result_0")
    }
