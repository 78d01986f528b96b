"""What a caller sees of each mode, and programs that the random ones do not cover."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from buffer_programs import MODES, check_call, generate, place_only
from mlir import ir

import flowir
from flowir.ir import new_context, run_pipeline
from flowir.passes.buffers.place import PlaceBuffers
from flowir.runtime import allocation_stats, checking

X = np.arange(4, dtype=np.float32)
TYPES = "!t = tensor<4xf32>\n!d = tensor<?xf32>\n!m = memref<4xf32>\n"
DOUBLE = """
func.func private @double(%x: !t) -> !t {
  %y = arith.addf %x, %x : !t
  return %y : !t
}
"""


@pytest.mark.parametrize("mode", MODES)
def test_mixed_signature(mode):
    executable = place_only(
        TYPES
        + """
        func.func private @inner(%b: i1, %m: !m, %x: !t, %h: f16) -> (i1, !m, !t, f16) {
          %copy = memref.alloc() : !m
          memref.copy %m, %copy : !m to !m
          %y = arith.mulf %x, %x : !t
          return %b, %copy, %y, %h : i1, !m, !t, f16
        }
        func.func @main(%b: i1, %m: !m, %x: !t, %h: f16) -> (i1, !m, !t, f16) {
          %unused:4 = call @inner(%b, %m, %x, %h) : (i1, !m, !t, f16) -> (i1, !m, !t, f16)
          %r:4 = call @inner(%b, %m, %x, %h) : (i1, !m, !t, f16) -> (i1, !m, !t, f16)
          return %r#0, %r#1, %r#2, %r#3 : i1, !m, !t, f16
        }""",
        mode,
    )
    check_call(executable, [True, X + 1, X, 1.5], [np.True_, X + 1, X * X, np.float16(1.5)])


@pytest.mark.parametrize("mode", MODES)
def test_tensor_is_a_snapshot_of_a_memref_and_the_other_way_round(mode):
    executable = place_only(
        TYPES
        + """
        func.func @main(%x: !t, %value: f32) -> (!t, !t) {
          %c0 = arith.constant 0 : index
          %m = bufferization.to_buffer %x : !t to !m
          %before = bufferization.to_tensor %m : !m to !t
          memref.store %value, %m[%c0] : !m
          %after = bufferization.to_tensor %m : !m to !t
          return %before, %after : !t, !t
        }""",
        mode,
    )
    check_call(executable, [X, 9.0], [X, np.float32([9, 1, 2, 3])])


ROUTES = {
    "recursion": "%v = func.call @down(%b, %n) : (!m, index) -> !m",
    "affine loop": """
        %v = affine.for %i = 0 to %n iter_args(%a = %b) -> !m {
          memref.copy %b, %a : !m to !m
          affine.yield %a : !m
        }""",
    "metadata": """
        %p:4 = memref.extract_strided_metadata %b : !m -> memref<f32>, index, index, index
        %v = memref.reinterpret_cast %p#0 to offset: [0], sizes: [4], strides: [1]
          : memref<f32> to !m""",
}
ENDINGS = {
    "returned": "return %v : !m",
    "freed after its last use": """
        %copy = memref.alloc() : !m
        memref.copy %v, %copy : !m to !m
        return %copy : !m""",
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("route", ROUTES)
def test_buffer_of_a_tensor_is_followed(route, ending):
    executable = place_only(
        TYPES
        + """
        func.func private @down(%m: !m, %n: index) -> !m {
          %c1 = arith.constant 1 : index
          %done = arith.cmpi slt, %n, %c1 : index
          %r = scf.if %done -> !m { scf.yield %m : !m } else {
            %less = arith.subi %n, %c1 : index
            %deeper = func.call @down(%m, %less) : (!m, index) -> !m
            scf.yield %deeper : !m
          }
          return %r : !m
        }
        func.func @main(%x: !t, %n: index) -> !m {
          %b = bufferization.to_buffer %x : !t to !m
        """
        + f"{ROUTES[route]}\n{ENDINGS[ending]}\n}}",
        "auto",
    )
    check_call(executable, [X, 2], [X])


@pytest.mark.parametrize("mode", MODES)
def test_switches(mode):
    executable = place_only(
        TYPES
        + DOUBLE
        + """
        func.func @main(%x: !t, %which: index) -> !t {
          %a = call @double(%x) : (!t) -> !t
          %b = scf.index_switch %which -> !t
          case 0 { scf.yield %x : !t }
          case 1 { scf.yield %a : !t }
          default {
            %c = func.call @double(%a) : (!t) -> !t
            scf.yield %c : !t
          }
          %flag = arith.index_cast %which : index to i32
          cf.switch %flag : i32, [default: ^add(%b, %b : !t, !t), 0: ^add(%a, %b : !t, !t), 3: ^end]
        ^add(%p: !t, %q: !t):
          %sum = arith.addf %p, %q : !t
          return %sum : !t
        ^end:
          return %a : !t
        }""",
        mode,
    )
    for which, factor in enumerate([3, 4, 8, 2]):
        check_call(executable, [X, which], [X * factor])


def test_out_param_is_not_taken_for_a_branch_that_may_not_run():
    executable = place_only(
        """
        !d = tensor<?xf32>
        func.func @main(%flag: i1, %x: !d, %y: !d) -> !d {
          %early = arith.addf %x, %x : !d
          %r = scf.if %flag -> !d { scf.yield %early : !d } else { scf.yield %y : !d }
          return %r : !d
        }""",
        "out-params",
    )
    check_call(executable, [True, X, X[:1]], [X + X])
    check_call(executable, [False, X, X[:1]], [X[:1]])


@pytest.mark.parametrize("mode", MODES)
def test_error_frees_everything_and_a_wrong_cast_is_an_error(mode):
    executable = place_only(
        TYPES
        + """
        func.func @main(%x: !d) -> (!d, !t) {
          %a = arith.addf %x, %x : !d
          %b = arith.mulf %a, %x : !d
          %four = tensor.cast %b : !d to !t
          return %a, %four : !d, !t
        }""",
        mode,
    )
    before = allocation_stats()["live_bytes"]
    with checking(), pytest.raises(flowir.ExecutionError, match="cast|reshaped"):
        executable(np.ones(1000, np.float32))
    gc.collect()
    assert allocation_stats()["live_bytes"] == before
    check_call(executable, [X], [X + X, 2 * X * X])


ALIASES = (
    TYPES
    + """
    func.func @main(%x: !t) -> (!t, !t, !t, !t) {
      %k = arith.constant dense<[4.0, 3.0, 2.0, 1.0]> : !t
      %y = arith.addf %x, %k : !t
      return %x, %k, %y, %y : !t, !t, !t, !t
    }"""
)


def test_counted_results_share_and_outlive_the_executable():
    executable = place_only(ALIASES, "refcount")
    same, constant, first, second = executable(X)
    del executable
    gc.collect()
    assert np.shares_memory(same, X) and np.shares_memory(first, second)
    assert not any(each.flags.writeable for each in (same, constant, first, second))
    del first
    np.testing.assert_array_equal([constant, second], [4 - X, [4] * 4])


def test_counts_are_safe_across_threads():
    executable = flowir.compile(
        """
        func.func @main(%trips: index) -> i1 {
          %m = memref.alloc() : memref<4xf32>
          scf.forall (%i) in (%trips) {
            mem.retain %m : memref<4xf32>
            %shared = mem.is_unique %m : memref<4xf32>
            %false = arith.constant false
            %ok = arith.cmpi eq, %shared, %false : i1
            cf.assert %ok, "a reference was lost"
            mem.release %m : memref<4xf32>
          }
          %alone = mem.is_unique %m : memref<4xf32>
          mem.release %m : memref<4xf32>
          return %alone : i1
        }""",
        threads=4,
    )
    before = allocation_stats()["live_bytes"]
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(executable, [200_000] * 4))
    assert allocation_stats()["live_bytes"] == before


@pytest.mark.parametrize("mode", MODES)
def test_loop_that_replaces_its_tensors_needs_no_more_heap_as_it_goes(mode):
    executable = flowir.compile(
        """
        !s = tensor<8x8xi32>
        func.func @main(%x: !s, %trips: index) -> !s {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %start = arith.addi %x, %x : !s
          %other = arith.muli %x, %x : !s
          %r:2 = scf.for %i = %c0 to %trips step %c1
              iter_args(%a = %start, %b = %other) -> (!s, !s) {
            %c = linalg.matmul ins(%a, %b : !s, !s) outs(%x : !s) -> !s
            scf.yield %b, %c : !s, !s
          }
          %sum = arith.addi %r#0, %r#1 : !s
          return %sum : !s
        }""",
        results=mode,
        threads=1,
    )
    x, counts = np.arange(64, dtype=np.int32).reshape(8, 8), []
    for trips in (1, 50):
        a, b = x + x, x * x
        for _ in range(trips):
            a, b = b, x + a @ b
        before = allocation_stats()["allocations"]
        np.testing.assert_array_equal(executable(x, trips), a + b)
        counts.append(allocation_stats()["allocations"] - before)
    assert counts[0] == counts[1]


@pytest.mark.parametrize("mode", ["auto", "escape", "refcount"])
def test_second_run_changes_nothing(mode):
    context = new_context()
    for seed in range(15):
        module = ir.Module.parse(generate(seed).mlir, context)
        run_pipeline(module, [PlaceBuffers(results=mode)])
        once = str(module)
        run_pipeline(module, [PlaceBuffers(results="out-params")])
        assert str(module) == once


def test_sizes_that_are_equal_polynomials_do_not_depend_on_a_branch():
    executable = place_only(
        TYPES
        + """
        func.func @main(%x: !d, %y: !d) -> !d {
          %c0 = arith.constant 0 : index
          %first = tensor.extract %x[%c0] : !d
          %second = tensor.extract %y[%c0] : !d
          %in_order = arith.cmpf olt, %first, %second : f32
          %r = scf.if %in_order -> !d {
            %xy = tensor.concat dim(0) %x, %y : (!d, !d) -> !d
            scf.yield %xy : !d
          } else {
            %yx = tensor.concat dim(0) %y, %x : (!d, !d) -> !d
            scf.yield %yx : !d
          }
          return %r : !d
        }""",
        "out-params",
    )
    for arguments in [(X[:1], X[1:]), (X[1:], X[:1])]:
        np.testing.assert_array_equal(executable(*arguments), X)
