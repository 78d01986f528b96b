"""The code that calls the CUDA driver, against the stand-in."""

import ctypes
import gc
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from cpu_programs import whole_numbers
from cuda_programs import Program
from ml_dtypes import bfloat16

import flowir
from flowir.runtime.buffers import address_of
from flowir.runtime.cuda import DeviceArray, to_device
from flowir.runtime.cuda.arrays import borrow
from flowir.runtime.cuda.driver import open_driver

X, WEIGHTS = whole_numbers(16, 32), whole_numbers(32, 32, seed=1)
EXPECTED = X @ WEIGHTS @ WEIGHTS


class StandIn:
    """The counters and settings of the stand-in driver."""

    def __init__(self):
        self.driver, self.saved = open_driver("cuda-sim"), {}
        self.driver.library.flowir_simulator_get.restype = ctypes.c_int64

    def __getitem__(self, name):
        return self.driver.library.flowir_simulator_get(name.encode())

    def __setitem__(self, name, value):
        self.saved.setdefault(name, self[name])
        self.driver.library.flowir_simulator_set(name.encode(), ctypes.c_int64(value))

    def changes(self, action, *names):
        before = [self[name] for name in names]
        action()
        return [self[name] - old for name, old in zip(names, before, strict=True)]


@pytest.fixture
def stand_in():
    gc.collect()
    stand_in = StandIn()
    yield stand_in
    for name, value in list(stand_in.saved.items()):
        stand_in[name] = value


def two_layers(**options):
    p = Program()
    x, weights = p.argument(X), p.constant(WEIGHTS)
    hidden = p.named(X @ WEIGHTS, "matmul", [x, weights])
    return flowir.compile(p.text(p.named(EXPECTED, "matmul", [hidden, weights])), **options)


@pytest.fixture(scope="module")
def saved():
    return pickle.dumps(two_layers(target="cuda-sim"))


@pytest.fixture
def layers(saved):
    return pickle.loads(saved)


def on_device(array):
    return to_device(array, "cuda-sim")


class Foreign:
    """Another library's tensor, whose contents are still queued on that library's stream."""

    def __init__(self, array, view=lambda array: array):
        self.driver, self.array = open_driver("cuda-sim"), on_device(np.zeros_like(array))
        self.view = view(self.array)
        with self.driver.current():
            self.stream = self.driver.get(ctypes.c_void_p, "cuStreamCreate", 1)
            arguments = self.array.address, address_of(array), array.nbytes, self.stream
            self.driver.call("cuMemcpyHtoDAsync_v2", *arguments)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        with self.driver.current():
            event = self.driver.get(ctypes.c_void_p, "cuEventCreate", 0)
            self.driver.call("cuEventRecord", event, self.stream)
            self.driver.call("cuStreamWaitEvent", stream, event, 0)
        return self.view.__dlpack__()


def test_weights_go_up_once_and_a_static_entry_replays_as_a_graph(stand_in, layers):
    def call(scale):
        names = "bytes_uploaded", "allocations", "launches", "graph_launches"
        run = lambda: np.testing.assert_array_equal(layers(scale * X), scale * EXPECTED)  # noqa: E731
        return stand_in.changes(run, *names)

    assert call(1)[0] >= X.nbytes + WEIGHTS.nbytes
    assert call(2) == [X.nbytes, 0, 2, 1]
    assert call(3) == [X.nbytes, 0, 0, 1]


def test_a_program_that_branches_on_data_is_not_replayed(stand_in):
    source = """func.func @main(%which: tensor<i1>, %a: tensor<4xf32>) -> tensor<4xf32> {
      %c = tensor.extract %which[] : tensor<i1>
      %r = scf.if %c -> tensor<4xf32> {
        %s = arith.addf %a, %a : tensor<4xf32>
        scf.yield %s : tensor<4xf32>
      } else { scf.yield %a : tensor<4xf32> }
      return %r : tensor<4xf32>
    }"""
    executable, before = flowir.compile(source, target="cuda-sim"), stand_in["graph_launches"]
    for which in (True, True, False, False, True):
        assert executable(np.array(which), np.ones(4, np.float32))[0] == 1 + which
    assert stand_in["graph_launches"] == before


def test_device_tensors_pass_without_a_copy_and_in_stream_order(stand_in, layers):
    layers(X)
    x, results = Foreign(X), []
    assert stand_in.changes(
        lambda: results.append(layers(x)), "bytes_uploaded", "bytes_downloaded"
    ) == [0, 0]
    assert isinstance(results[0], DeviceArray)
    np.testing.assert_array_equal(results[0].numpy(), EXPECTED)


@pytest.mark.parametrize(
    "stored, offset, strides", [(X.T.copy(), 0, (1, 16)), (np.append(np.float32(9), X), 4, (32, 1))]
)
def test_strided_and_misaligned_device_tensors(layers, stored, offset, strides):
    def view(array):
        return DeviceArray(array.driver, array.address + offset, X.shape, strides, X.dtype, array)

    np.testing.assert_array_equal(layers(Foreign(stored, view)).numpy(), EXPECTED)


@pytest.mark.parametrize(
    "dtype, element", [(bfloat16, "bf16"), (np.bool_, "i1"), (np.int64, "i64")]
)
def test_dlpack_keeps_the_type(dtype, element):
    type = f"tensor<?x{element}>"
    identity = flowir.compile(
        f"func.func @main(%x: {type}) -> {type} {{ return %x : {type} }}", "cuda-sim"
    )
    x = Foreign(np.arange(5).astype(dtype))
    result = identity(x)
    assert result.address != x.array.address
    np.testing.assert_array_equal(result.numpy(), np.arange(5).astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", ["bfloat16", "bool", "int16"])
def test_capsules_go_to_pytorch_and_back(dtype):
    # PyTorch cannot reach simulated memory, so its host tensors play the part of a device's.
    torch, host = pytest.importorskip("torch"), SimpleNamespace(dlpack_device=(1, 0), destroy=id)
    tensor = torch.arange(24).reshape(4, 6).to(getattr(torch, dtype))[1:, ::2]
    array = borrow(host, tensor, None, "tensor")
    assert (array.address, array.strides, array.dtype.name) == (tensor.data_ptr(), (6, 2), dtype)
    back = torch.from_dlpack(array)
    assert back.data_ptr() == tensor.data_ptr() and torch.equal(back, tensor)


def test_out_and_workspace(layers):
    workspace = on_device(np.zeros(layers.workspace_size(on_device(X)), np.uint8))
    for out in (on_device(np.zeros_like(X)), np.zeros_like(X, order="F")):
        assert layers(X, out=out, workspace=workspace) is out
        np.testing.assert_array_equal(out.numpy() if hasattr(out, "numpy") else out, EXPECTED)
    np.testing.assert_array_equal(
        workspace.numpy().view(np.float32)[: X.size], (X @ WEIGHTS).ravel()
    )


def test_wrong_calls(layers):
    x = on_device(X)
    for error, message, arguments, options in [
        (TypeError, "takes 1 arguments", (), {}),
        (TypeError, "must have dtype float32", (on_device(X.astype(np.float64)),), {}),
        (ValueError, r"shape \(16, 32\)", (on_device(X[:3]),), {}),
        (ValueError, "must not overlap", (x,), {"out": x}),
        (TypeError, "on the device", (x,), {"workspace": np.zeros(1 << 16, np.uint8)}),
        (ValueError, "too small", (x,), {"workspace": on_device(np.zeros(8, np.uint8))}),
    ]:
        with pytest.raises(error, match=message):
            layers(*arguments, **options)


def test_memrefs_are_written_back():
    source = """func.func @main(%a: memref<?xf32>, %b: memref<?xf32>,
                                %c: memref<?xf32, strided<[?]>>) {
      linalg.add ins(%a, %a : memref<?xf32>, memref<?xf32>) outs(%b : memref<?xf32>)
      linalg.copy ins(%a : memref<?xf32>) outs(%c : memref<?xf32, strided<[?]>>)
      return
    }"""
    executable = flowir.compile(source, target="cuda-sim")
    a, c = np.arange(4, dtype=np.float32), np.full(8, -1, np.float32)
    executable(a, a, c[::2])
    assert (a.tolist(), c.tolist()) == ([0, 2, 4, 6], [0, -1, 2, -1, 4, -1, 6, -1])
    with pytest.raises(ValueError, match="overlaps"):
        executable(c[:4], c[1:5], a)


def test_a_failed_assert_names_its_place_and_leaves_the_device_usable():
    p = Program()
    x = p.argument(np.arange(300, dtype=np.int32))
    body = f"""%ok = arith.cmpi sge, %a, {p.scalar(0, "i32")} : i32
    cf.assert %ok, "a negative count"
    %r = arith.addi %a, %a : i32"""
    executable = p.compile(p.generic(x.array, "i->i", [x], body))
    for _ in range(3):
        with pytest.raises(flowir.ExecutionError, match=r"<string>:\d+:\d+: a negative count"):
            executable(298 - x.array)
        np.testing.assert_array_equal(executable(x.array), 2 * x.array)


@pytest.mark.parametrize(
    "setting, value, message",
    [
        ("driver_version", 11080, "driver is too old .* 11.8"),
        ("capability", 75, "compiled for sm_80"),
        ("capacity", 100, "out of memory"),
    ],
)
def test_an_unfit_device(stand_in, layers, setting, value, message):
    stand_in[setting] = value
    with pytest.raises(flowir.ExecutionError, match=message):
        layers(X)
    stand_in[setting] = stand_in.saved[setting]
    np.testing.assert_array_equal(layers(X), EXPECTED)


def test_no_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        with pytest.raises(flowir.ExecutionError, match="no CUDA driver"):
            two_layers(target="cuda")(X)
    else:
        pytest.skip("needs a machine without a CUDA driver")


def test_every_status_is_checked(stand_in, saved):
    def three_calls():
        for _ in range(3):
            np.testing.assert_array_equal(executable(X), EXPECTED)

    executable = pickle.loads(saved)
    (count,) = stand_in.changes(three_calls, "calls")
    unreported = []
    for failing in range(1, count + 1):
        executable = pickle.loads(saved)
        gc.collect(0)
        stand_in["fail_call"] = stand_in["calls"] + failing
        try:
            three_calls()
            unreported.append(failing)
        except flowir.ExecutionError as error:
            assert "that the test asked for" in str(error)
    assert unreported == []


def test_nothing_stays_on_the_device(stand_in, saved):
    before = stand_in["bytes_used"]
    executable = pickle.loads(saved)
    result = executable(on_device(X))
    del executable
    gc.collect()
    assert stand_in["bytes_used"] == before + EXPECTED.nbytes
    del result
    assert stand_in["bytes_used"] == before


def test_calls_from_many_threads(layers):
    with ThreadPoolExecutor(4) as pool:
        for scale, result in enumerate(pool.map(lambda scale: layers(scale * X), range(16))):
            np.testing.assert_array_equal(result, scale * EXPECTED)


def test_an_artifact_runs_without_mlir(layers, tmp_path):
    layers.save(tmp_path / "layers.flowir")
    script = """import sys, numpy, flowir
print(flowir.load(sys.argv[1])(numpy.ones((16, 32), "f")).sum(), "mlir" in sys.modules)"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "layers.flowir"], text=True
    )
    assert printed.split() == [str((np.ones_like(X) @ WEIGHTS @ WEIGHTS).sum()), "False"]
