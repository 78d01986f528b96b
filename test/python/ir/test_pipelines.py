"""Passes with typed options, in lists that mix them with upstream's."""

import pickle
from dataclasses import dataclass
from typing import Literal

import pytest
from mlir import ir
from mlir.passmanager import PassManager

from flowir.errors import CompileError
from flowir.ir import (
    Pass,
    erase,
    error_at,
    nested,
    register_passes,
    reporting_errors,
    run_pipeline,
    walk,
)

SOURCE = """
func.func @f(%a: i32) -> i32 {
  %0 = arith.addi %a, %a : i32
  %1 = arith.addi %a, %a : i32
  %2 = arith.muli %0, %1 : i32
  return %2 : i32
}
func.func @g() {
  return
}
"""


@pytest.fixture
def module():
    """In a context as a user would make it, with threads on."""
    return ir.Module.parse(SOURCE, ir.Context())


@dataclass(frozen=True)
class CountOps(Pass, flag="test-count-ops"):
    """Record the number of ops as an attribute."""

    key: Literal["before", "after"] = "before"
    extra: int = 0

    def run(self, op):
        count = len(walk(op)) + self.extra
        op.attributes[f"test.{self.key}"] = ir.IntegerAttr.get(ir.IndexType.get(), count)


REFUSAL = CompileError("no")


class Refuse(Pass, flag="test-refuse"):
    def run(self, op):
        raise REFUSAL


def counts(module, key):
    return [op.attributes[f"test.{key}"].value for op in walk(module, "func.func")]


def test_python_and_upstream_passes_mix(module):
    run_pipeline(module, [nested("func.func", [CountOps(), "cse", [CountOps("after")]])])
    assert (counts(module, "before"), counts(module, "after")) == ([4, 1], [3, 1])


def test_python_pass_by_flag_in_a_string(module):
    run_pipeline(module, ["func.func(cse,test-count-ops{key=after extra=10})"])
    assert counts(module, "after") == [13, 11]


def test_nested_python_pass_in_upstream_pass_manager_does_not_hang(module):
    register_passes(["test-count-ops"])
    manager = PassManager.parse("builtin.module(func.func(test-count-ops))", module.context)
    manager.run(module.operation)
    assert counts(module, "before") == [4, 1]


@pytest.mark.parametrize("step", [Refuse(), "func.func(test-refuse)"])
def test_error_of_a_pass_comes_out_unchanged(module, step):
    with pytest.raises(CompileError) as caught:
        run_pipeline(module, [step])
    assert caught.value is REFUSAL


def test_pass_that_leaves_invalid_ir_is_named(module):
    class DropReturns(Pass):
        def run(self, op):
            erase(walk(op, "func.return")[0])

    with pytest.raises(CompileError, match="^-:5:8: pass 'DropReturns' left invalid IR"):
        run_pipeline(module, [DropReturns()])


def test_failure_of_an_upstream_pass_is_a_compile_error(module):
    with pytest.raises(CompileError, match="could not find a nested named sequence"):
        run_pipeline(module, ["transform-interpreter"])


def test_error_has_the_position_and_pickles(module):
    error = pickle.loads(pickle.dumps(error_at(walk(module, "arith.muli")[0], "too slow")))
    assert str(error) == "-:5:8: too slow"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (r'"arith.\FF"() : () -> ()', "^-:1:.*not valid UTF-8"),
        (r'"func.return"() : () -> i1 loc("\FF":1:2)', "^\ufffd:1:2: 'func.return' op"),
    ],
)
def test_diagnostic_that_is_not_utf8(source, message):
    context = ir.Context()
    with pytest.raises(CompileError, match=message), reporting_errors(context):
        ir.Module.parse(source, context)


def test_wrong_options_and_steps_are_refused(module):
    with pytest.raises(TypeError, match="option 'extra' must be int, not '3'"):
        CountOps(extra="3")
    with pytest.raises(ValueError, match="option 'key' must be one of before, after, not 'x'"):
        CountOps("x")
    with pytest.raises(TypeError, match="pass instances"):
        run_pipeline(module, [CountOps])
    with pytest.raises(ValueError, match="no-such-pass"):
        run_pipeline(module, ["no-such-pass"])


def test_flag_cannot_be_taken_twice():
    with pytest.raises(ValueError, match="'test-refuse' belongs to"):

        class Other(Pass, flag="test-refuse"):
            pass


def test_an_assertion_in_an_upstream_pass_is_an_error(module, capfd):
    # The pinned MLIR asserts when it lowers a load of a boolean.
    source = """func.func @f(%flag: memref<i1>) -> i1 {
      %value = memref.load %flag[] : memref<i1>
      return %value : i1
    }"""
    with pytest.raises(CompileError, match="crashed on this program.*finalize-memref-to-llvm"):
        run_pipeline(ir.Module.parse(source, ir.Context()), ["finalize-memref-to-llvm"])
    assert capfd.readouterr().err == ""
    run_pipeline(module, ["print-op-stats"])
    assert "arith.addi" in capfd.readouterr().err
    run_pipeline(module, ["cse"])
    assert len(walk(module, "arith.addi")) == 1
