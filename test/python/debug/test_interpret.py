"""`flowir.interpret` against NumPy. The tests of `tensor_text.check` cover it op by op."""

from pathlib import Path

import numpy as np
import pytest
from cases.reference import CASES
from random_programs.generate import check, random_program, random_reduction

import flowir
from flowir.frontends import load_module
from flowir.ir import new_context, run_pipeline

CASE_FOLDER = Path(__file__).parents[2] / "cases"


def test_random_programs():
    for seed in range(40):
        check(random_program(seed), "interpreter")
        check(random_reduction(seed), "interpreter")


@pytest.mark.parametrize("stop", [None, "flow"])
@pytest.mark.parametrize("name", sorted(CASES))
def test_cases(name, stop):
    make_inputs, reference = CASES[name]
    module, inputs = load_module(CASE_FOLDER / f"{name}.mlir", new_context()), make_inputs(3)
    run_pipeline(module, [flowir.passes.CpuPipeline(stop=stop)] if stop else [])
    results = flowir.interpret(module, *inputs)
    results = results if isinstance(results, tuple) else (results,)
    for result, expected in zip(results, reference(*inputs), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_each_point_of_a_body_takes_its_own_way():
    source = """
    func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
      %steps = linalg.map ins(%x : tensor<?xi32>) outs(%x : tensor<?xi32>) (%n: i32, %_: i32) {
        %zero = arith.constant 0 : i32
        %one = arith.constant 1 : i32
        %sum = scf.for %i = %zero to %n step %one iter_args(%sum = %zero) -> i32 : i32 {
          %is_zero = arith.cmpi eq, %i, %zero : i32
          %term = scf.if %is_zero -> i32 { scf.yield %zero : i32 } else {
            %quotient = arith.divsi %n, %i : i32
            scf.yield %quotient : i32
          }
          %next = arith.addi %sum, %term : i32
          scf.yield %next : i32
        }
        linalg.yield %sum : i32
      }
      return %steps : tensor<?xi32>
    }"""
    numbers = [0, 7, -3, 1, 20]
    expected = [sum(n // i for i in range(1, n)) for n in numbers]
    assert flowir.interpret(source, np.array(numbers, np.int32)).tolist() == expected


NAMED = """
func.func @main(%x: tensor<?xi8> {flowir.name = "bytes", flowir.unsigned}, %i: index)
    -> (i8 {flowir.name = "byte", flowir.unsigned}, tensor<?xi8>) {
  %byte = tensor.extract %x[%i] : tensor<?xi8>
  return %byte, %x : i8, tensor<?xi8>
}"""


def test_calls_are_those_of_an_executable():
    x = np.array([1, 200], np.uint8)
    results = flowir.interpret(NAMED, x, 1)
    assert (results.byte, results.byte.dtype, results[1].tolist()) == (200, np.uint8, [1, -56])
    assert not np.shares_memory(results[1], x)
    with pytest.raises(TypeError, match="must have dtype uint8"):
        flowir.interpret(NAMED, x.view(np.int8), 1)
    with pytest.raises(flowir.ExecutionError, match=r"<string>:4:11: .* out of range"):
        flowir.interpret(NAMED, x, -1)


def test_buffers_are_refused():
    source = "func.func @main(%m: memref<f32>) -> f32 { %x = memref.load %m[] : memref<f32>\n"
    with pytest.raises(flowir.CompileError, match="not this 'memref.load'"):
        flowir.interpret(source + "return %x : f32 }", np.float32(1))
