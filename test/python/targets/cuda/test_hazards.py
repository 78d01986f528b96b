"""What goes wrong only on a real device, unless the simulator looks for it."""

import ctypes
import gc
import os
import pickle

import numpy as np
import pytest
from cpu_programs import whole_numbers
from cuda_programs import assemble
from targets.cuda.test_runtime import (  # noqa: F401  (fixtures)
    EXPECTED,
    X,
    layers,
    on_device,
    saved,
    stand_in,
)
from targets.cuda.test_simulator import replacing, with_ptx

import flowir
from flowir.runtime.cuda import DeviceArray
from flowir.runtime.cuda.arrays import borrow
from flowir.runtime.cuda.driver import open_driver

# ruff: noqa: F811  (Tests name the fixtures that are imported above.)


def unary(op, size):
    type = f"tensor<{size}xf32>"
    source = f"func.func @main(%x: {type}) -> {type} {{ %y = {op} %x : {type} return %y : {type} }}"
    return flowir.compile(source, "cuda-sim")


@pytest.mark.parametrize(
    "register, other", [("%ctaid.x", "block (wrote|read) it"), ("%tid.x", "warp (wrote|read) it")]
)
def test_threads_that_share_their_elements_race(register, other):
    negation, x = unary("arith.negf", 8192), whole_numbers(8192)
    np.testing.assert_array_equal(negation(x), -x)
    with pytest.raises(flowir.ExecutionError, match=f"global-memory race .* another {other}"):
        with_ptx(negation, replacing(register, "0"))(x)


def test_a_reduction_that_starts_from_its_own_operand():
    source = """!t = tensor<4x4096xf32>
    func.func @main(%a: !t, %b: !t, %w: tensor<4x4xf32>) -> !t {
      %x = linalg.matmul ins(%w, %a : tensor<4x4xf32>, !t) outs(%b : !t) -> !t
      %first = tensor.extract_slice %x[0, 0][4, 1][1, 1] : !t to tensor<4xf32>
      %m = linalg.reduce { arith.maximumf } ins(%x : !t) outs(%first : tensor<4xf32>)
        dimensions = [1]
      %e = tensor.empty() : !t
      %wide = linalg.broadcast ins(%m : tensor<4xf32>) outs(%e : !t) dimensions = [1]
      %y = arith.subf %x, %wide : !t
      %z = linalg.matmul ins(%w, %y : tensor<4x4xf32>, !t) outs(%b : !t) -> !t
      return %z : !t
    }"""
    a, b, w = whole_numbers(4, 4096), whole_numbers(4, 4096, seed=1), whole_numbers(4, 4)
    x = w @ a + b
    actual = flowir.compile(source, "cuda-sim")(a, b, w)
    np.testing.assert_array_equal(actual, w @ (x - x.max(1, keepdims=True)) + b)


def test_square_roots_are_correctly_rounded_and_approximate_ones_are_not():
    roots, x = unary("math.sqrt", 1000), np.random.default_rng(0).random(1000, np.float32) * 99
    np.testing.assert_array_equal(roots(x), np.sqrt(x))
    assemble(roots)
    rough = with_ptx(roots, lambda text: text.replace("sqrt.rn", "sqrt.approx"))(x)
    assert np.testing.assert_array_max_ulp(rough, np.sqrt(x), 1).max() == 1


@pytest.mark.parametrize("length, is_local", [(16, True), (200_000, False)])
def test_the_stack_of_a_thread_is_limited(length, is_local):
    source = f"""func.func @main(%at: memref<4xindex>, %out: memref<4xindex>) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c16 = arith.constant 16 : index
      scf.forall (%i) in (4) {{
        %table = memref.alloca() : memref<{length}xindex>
        scf.for %j = %c0 to %c16 step %c1 {{
          %product = arith.muli %i, %j : index
          memref.store %product, %table[%j] : memref<{length}xindex>
        }}
        %j = memref.load %at[%i] : memref<4xindex>
        %found = memref.load %table[%j] : memref<{length}xindex>
        memref.store %found, %out[%i] : memref<4xindex>
      }}
      return
    }}"""
    executable, at, out = (
        flowir.compile(source, "cuda-sim"),
        np.array([9, 3, 5, 7]),
        np.zeros(4, int),
    )
    executable(at, out)
    np.testing.assert_array_equal(out, at * np.arange(4))
    assert any(".local" in text for text in executable.ptx.values()) == is_local


def test_a_call_survives_a_wait_for_the_device_at_any_point(stand_in, saved):
    def second_call(wait_at):
        layers = pickle.loads(saved)
        layers(X)
        stand_in["synchronize_at_call"] = stand_in["calls"] + wait_at
        run = lambda: np.testing.assert_array_equal(layers(2 * X), 2 * EXPECTED)  # noqa: E731
        return stand_in.changes(run, "calls", "graph_launches")

    calls, _ = second_call(0)
    assert {second_call(wait_at)[1] for wait_at in range(1, calls + 1)} == {0, 1}


def test_graphs_can_be_turned_off(stand_in, layers):
    layers["main"].use_graphs = False
    for _ in range(3):
        run = lambda: np.testing.assert_array_equal(layers(X), EXPECTED)  # noqa: E731
        assert stand_in.changes(run, "launches", "graph_launches") == [2, 0]


@pytest.mark.parametrize(
    "index", [np.s_[:16, :32], np.s_[::2, ::2], np.s_[:15:-1, 1::2], np.s_[::2, :31:-1]]
)
@pytest.mark.parametrize("order", "CF")
def test_only_the_elements_of_a_strided_out_are_written(stand_in, layers, index, order):
    expected = np.full((32, 64), 7, np.float32, order)
    whole, part = on_device(expected.ravel("K")), expected[index]
    address = whole.address + part.ctypes.data - expected.ctypes.data
    strides = tuple(stride // 4 for stride in part.strides)
    out, x = DeviceArray(whole.driver, address, part.shape, strides, X.dtype, whole), on_device(X)
    layers(x)
    assert stand_in.changes(lambda: layers(x, out=out), "bytes_uploaded") == [part.nbytes]
    part[...] = EXPECTED
    np.testing.assert_array_equal(whole.numpy(), expected.ravel("K"))


class Exporting:
    def __init__(self, array, device=None, **options):
        self.array, self.device, self.options = array, device, options

    def __dlpack_device__(self):
        return self.device or self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream, **self.options)


def test_a_result_outlives_the_work_that_its_consumer_has_queued(layers):
    driver, kept = open_driver("cuda-sim"), on_device(np.zeros_like(X))
    with driver.current():
        stream = driver.get(ctypes.c_void_p, "cuStreamCreate", 1)
        taken = borrow(driver, Exporting(layers(on_device(X))), stream, "result")
        driver.call("cuMemcpyDtoDAsync_v2", kept.address, taken.address, X.nbytes, stream)
        del taken
        gc.collect()
        driver.call("cuStreamSynchronize", stream)
    np.testing.assert_array_equal(kept.numpy(), EXPECTED)


def test_copies_by_dlpack():
    x = on_device(X)
    copy = borrow(x.driver, Exporting(x, copy=True), None, "copy")
    assert copy.address != x.address
    np.testing.assert_array_equal(copy.numpy(), X)
    np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), X)
    with pytest.raises(BufferError):
        np.from_dlpack(x, device="cpu", copy=False)


def test_managed_memory_is_device_memory(layers):
    np.testing.assert_array_equal(layers(Exporting(on_device(X), (13, 0))).numpy(), EXPECTED)


def test_an_array_that_is_both_a_tensor_and_a_memref():
    source = """func.func @main(%t: tensor<4xf32>, %m: memref<4xf32>) -> tensor<4xf32> {
      %nine = arith.constant 9.0 : f32
      linalg.fill ins(%nine : f32) outs(%m : memref<4xf32>)
      %y = arith.addf %t, %t : tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    x = on_device(np.arange(4, dtype=np.float32))
    assert flowir.compile(source, "cuda-sim")(x, x).numpy().tolist() == [0, 2, 4, 6]
    assert x.numpy().tolist() == [9] * 4


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_why_it_cannot_call(layers):
    layers(X)
    if not (child := os.fork()):
        try:
            layers(X)
        except flowir.ExecutionError as error:
            os._exit(0 if "forked child" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(layers(X), EXPECTED)
