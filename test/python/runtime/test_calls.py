"""What a call takes, refuses and gives back."""

import gc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import flowir
from flowir.runtime import aligned_empty, allocation_stats
from flowir.support.dtypes import DTYPES

# x @ x.T @ x, which needs a temporary, and the sum of two tensors.
SOURCE = """
!m = tensor<?x3xf32>
func.func @main(%x: !m) -> !m {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %x, %c0 : !m
  %e = tensor.empty(%n, %n) : tensor<?x?xf32>
  %z = linalg.fill ins(%zero : f32) outs(%e : tensor<?x?xf32>) -> tensor<?x?xf32>
  %et = tensor.empty(%n) : tensor<3x?xf32>
  %t = linalg.transpose ins(%x : !m) outs(%et : tensor<3x?xf32>) permutation = [1, 0]
  %g = linalg.matmul ins(%x, %t : !m, tensor<3x?xf32>) outs(%z : tensor<?x?xf32>) -> tensor<?x?xf32>
  %eo = tensor.empty(%n) : !m
  %zo = linalg.fill ins(%zero : f32) outs(%eo : !m) -> !m
  %r = linalg.matmul ins(%g, %x : tensor<?x?xf32>, !m) outs(%zo : !m) -> !m
  return %r : !m
}
func.func @both(%a: tensor<4xbf16>, %b: tensor<4xbf16>) -> (tensor<4xbf16>, tensor<4xbf16>) {
  %sum = arith.addf %a, %b : tensor<4xbf16>
  %difference = arith.subf %a, %b : tensor<4xbf16>
  return %sum, %difference : tensor<4xbf16>, tensor<4xbf16>
}"""
X = np.arange(15, dtype=np.float32).reshape(5, 3) - 6
Y = X @ X.T @ X
A, B = np.array([[1, 2, 3, 4], [8, 4, 2, 1]], ml_dtypes.bfloat16)


@pytest.fixture(scope="module")
def exe():
    return flowir.compile(SOURCE)


@pytest.fixture(scope="module")
def escaping():
    return flowir.compile(SOURCE, results="escape")


def misaligned(array):
    copy = np.ndarray(array.shape, array.dtype, aligned_empty(array.nbytes + 1), 1)
    copy[...] = array
    return copy


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: OnlyDLPack(np.asfortranarray(x)),
        misaligned,
    ],
)
def test_arguments_come_in_any_form(exe, form):
    result = exe(form(X))
    np.testing.assert_array_equal(result, Y)
    assert result.ctypes.data % 64 == 0
    assert result.flags.writeable


def test_torch_tensors(exe):
    torch = pytest.importorskip("torch")
    out = torch.empty(5, 3)
    assert exe(torch.tensor(X, requires_grad=True), out=out) is out
    np.testing.assert_array_equal(out, Y)
    a = torch.tensor([1, 2, 3, 4], dtype=torch.bfloat16)
    np.testing.assert_array_equal(exe["both"](a, B), [A + B, A - B])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((), TypeError, "takes 1 arguments, but got 0"),
        ((X.astype("f8"),), TypeError, r"argument 0 of @main .* float32 \(f32\), but has float64"),
        ((X[0],), ValueError, r"argument 0 .* rank 2 and shape \(\?, 3\), but has shape \(3,\)"),
        ((X.T,), ValueError, r"shape \(\?, 3\), but has shape \(3, 5\)"),
        ((X.tolist(),), TypeError, "must be a NumPy array or support DLPack, but is a list"),
        ((1.0,), TypeError, "but is a float"),
    ],
)
def test_wrong_arguments(exe, arguments, error, message):
    with pytest.raises(error, match=message):
        exe(*arguments)


def test_choosing_a_function(exe):
    assert list(exe) == ["main", "both"]
    with pytest.raises(ValueError, match=r"no public function 'other'.*'main', 'both'"):
        exe["other"]
    nameless = flowir.compile("func.func @a() { return } func.func @b() { return }")
    assert nameless["b"]() is None
    with pytest.raises(TypeError, match="there is no @main"):
        nameless()


def test_scalars_of_every_type_come_back_unchanged():
    names = [name for name in DTYPES if not name.startswith("si")]
    values, types = ", ".join(f"%{name}" for name in names), ", ".join(names)
    parameters = ", ".join(f"%{name}: {name}" for name in names)
    exe = flowir.compile(f"func.func @f({parameters}) -> ({types}) {{ return {values} : {types} }}")
    samples = {"b": lambda _: True, "i": lambda d: np.iinfo(d).min, "u": lambda d: np.iinfo(d).max}
    numbers = [samples.get(DTYPES[name].kind, lambda _: -2.5)(DTYPES[name]) for name in names]
    numbers[names.index("i2")], numbers[names.index("i4")] = -2, -8
    arrays = [np.array(number, DTYPES[name]) for name, number in zip(names, numbers, strict=True)]
    for arguments in (numbers, arrays, [array[()] for array in arrays]):
        results = exe(*arguments)
        assert [result.item() for result in results] == numbers
        assert [result.dtype for result in results] == [DTYPES[name] for name in names]

    for name, wrong, error, message in [
        ("i8", 128, ValueError, "must be from -128 to 127"),
        ("i4", 8, ValueError, "must be from -8 to 7"),
        ("ui8", -1, ValueError, "must be from 0 to 255"),
        ("i1", 2, ValueError, "must be from 0 to 1"),
        ("i32", 1.5, TypeError, "must be an integer"),
        ("f16", 1e9, ValueError, "must fit f16"),
        ("f32", "1", TypeError, "must be a number"),
        ("f32", np.zeros(2, "f4"), ValueError, "must have rank 0"),
    ]:
        with pytest.raises(error, match=message):
            exe(*(wrong if n == name else x for n, x in zip(names, numbers, strict=True)))


@pytest.mark.parametrize("which", ["exe", "escaping"])
def test_out(which, request):
    exe = request.getfixturevalue(which)
    for out in (np.empty_like(X), np.empty_like(X, order="F"), misaligned(X)):
        assert exe(X, out=out) is out
        np.testing.assert_array_equal(out, Y)
    second = np.empty_like(A)
    results = exe["both"](A, B, out=(None, second))
    assert results[1] is second
    np.testing.assert_array_equal(results, [A + B, A - B])

    both = np.concatenate([X, X])
    for out, error, message in [
        (np.empty((4, 3), "f4"), ValueError, r"out for result 0 .* \(5, 3\), but has \(4, 3\)"),
        (np.empty((5, 3), "f8"), TypeError, "out for result 0 .* float32 .* float64"),
        (np.broadcast_to(Y, Y.shape), ValueError, "must be writable"),
        (both[4:9], ValueError, "must not overlap argument 0"),
        ((X, X), ValueError, "out must hold 1 arrays, but holds 2"),
    ]:
        with pytest.raises(error, match=message):
            exe(both[:5], out=out)
    with pytest.raises(ValueError, match=r"result 1 .* must not overlap result 0"):
        exe["both"](A, B, out=(second, second))


def test_out_may_interleave_with_an_argument(exe):
    both = np.repeat(X, 2, 0)
    exe(both[::2], out=both[1::2])
    np.testing.assert_array_equal(both.reshape(5, 2, 3), np.stack([X, Y], 1))


def test_a_warm_call_with_out_allocates_nothing(exe):
    out = exe(X)
    before = allocation_stats()
    exe(X, out=out)
    assert allocation_stats() == before


def test_the_callers_workspace(exe):
    size = exe["main"].workspace_size(X)
    assert 5 * 5 * 4 <= size < exe.workspace_size(np.zeros((500, 3), "f4"))
    workspace = aligned_empty(size + 64)
    workspace[:] = 255
    np.testing.assert_array_equal(exe(X, workspace=workspace[:size]), Y)
    assert (workspace[:size] != 255).any()
    assert (workspace[size:] == 255).all()

    for wrong, message in [
        (workspace[: size - 1], f"must be {size} .* too small"),
        (workspace[1:], f"must be {size} .* misaligned"),
        (aligned_empty(2 * size)[::2], "strided"),
    ]:
        with pytest.raises(ValueError, match=message):
            exe(X, workspace=wrong)
    with pytest.raises(ValueError, match="must not overlap"):
        exe(workspace[:60].view("f4").reshape(5, 3), workspace=workspace)


def test_sizes_that_cannot_be_had():
    exe = flowir.compile("""
    func.func @main(%n: index) -> tensor<?x?xi8> {
      %one = arith.constant 1 : i8
      %e = tensor.empty(%n, %n) : tensor<?x?xi8>
      %r = linalg.fill ins(%one : i8) outs(%e : tensor<?x?xi8>) -> tensor<?x?xi8>
      return %r : tensor<?x?xi8>
    }""")
    for size in (1 << 30, 1 << 32, 1 << 62, -1):
        with pytest.raises(flowir.ExecutionError, match=r"out of memory|negative"):
            exe(size)
    assert exe(2).tolist() == [[1, 1], [1, 1]]


def test_a_workspace_that_cannot_be_had(exe):
    huge = np.broadcast_to(X[0], (1 << 40, 3))
    with pytest.raises(flowir.ExecutionError, match="overflows"):
        exe.workspace_size(huge)
    with pytest.raises(flowir.ExecutionError, match="out of memory"):
        exe(np.zeros((1 << 23, 3), "f4"))


def test_bounds():
    exe = flowir.compile(SOURCE, bounds={"main": {0: {0: 5}}})
    assert exe.report()["functions"]["main"]["workspace_bytes"] == exe.workspace_size(X[:1])
    np.testing.assert_array_equal(exe(X), Y)
    with pytest.raises(ValueError, match=r"dimension 0 of argument 0 .* bound, 5, but is 6"):
        exe(np.zeros((6, 3), "f4"))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "tpu"}, ValueError, "target must be one of 'cpu', .* not 'tpu'"),
        ({"results": 3}, TypeError, "results must be one of"),
        ({"threads": 0}, ValueError, "threads must be from 1"),
        ({"threads": "2"}, TypeError, "threads must be an integer"),
        ({"cpu": "z80"}, ValueError, "cpu must be 'host' or one of x86-64"),
        ({"arch": "sm_90"}, ValueError, "for the CUDA targets"),
        ({"stack_limit": -1}, ValueError, "must not be negative"),
        ({"bounds": {"main": [5]}}, TypeError, "bounds must be"),
        ({"bounds": {"other": {0: {0: 5}}}}, ValueError, "bounds names 'other'"),
        ({"bounds": {"main": {1: {0: 5}}}}, ValueError, "which has 1 arguments"),
        ({"bounds": {"main": {0: {1: 5}}}}, ValueError, "no dynamic dimension"),
        ({"bounds": {"main": {0: {0: -5}}}}, ValueError, "bound must be from 0"),
    ],
)
def test_wrong_options(options, error, message):
    with pytest.raises(error, match=message):
        flowir.compile(SOURCE, **options)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("func.func private @f() { return }", "no entry function"),
        ("func.func @f(%x: vector<4xf32>) { return }", r":1:1: argument 0 .* vector<4xf32>"),
        ("func.func @f(%x: tensor<*xf32>) { return }", r":1:1: .*tensor<\*xf32>"),
        ("func.func @f(%x: memref<4xf32, 3>) { return }", r":1:1: .*memory space"),
        ("func.func @f(%x: memref<4xf32, affine_map<(i) -> (i mod 2)>>) { return }", "strided"),
    ],
)
def test_entries_that_cannot_be_called(source, message):
    with pytest.raises(flowir.CompileError, match=message):
        flowir.compile(source)


def test_escaped_results_outlive_the_executable_and_are_freed():
    before = allocation_stats()["live_bytes"]
    row = flowir.compile(SOURCE, results="escape")(X)[1]
    gc.collect()
    assert allocation_stats()["live_bytes"] == before + Y.nbytes
    np.testing.assert_array_equal(row, Y[1])
    del row
    assert allocation_stats()["live_bytes"] == before


def test_counted_results_that_share_memory_are_read_only():
    source = """
    !t = tensor<2xi32>
    func.func @main(%x: !t) -> (!t, !t, !t, !t, !t) {
      %k = arith.constant dense<[3, 4]> : !t
      %sum = arith.addi %x, %k : !t
      %product = arith.muli %x, %k : !t
      return %x, %k, %sum, %sum, %product : !t, !t, !t, !t, !t
    }"""
    results = flowir.compile(source, results="refcount")(np.array([2, 0, 1], "i4")[::-2])
    gc.collect()
    assert [result.tolist() for result in results] == [[1, 2], [3, 4], [4, 6], [4, 6], [3, 8]]
    assert [result.flags.writeable for result in results] == [False] * 4 + [True]


@pytest.mark.parametrize(
    "layout",
    ["", ", strided<[?, ?], offset: ?>", ", strided<[1, ?]>", ", strided<[8, 2], offset: 5>"],
)
def test_memref_arguments_are_written_in_any_strides(layout):
    type = f"memref<2x3xf32{layout}>"
    exe = flowir.compile(f"""
    func.func @main(%x: {type}) -> {type} {{
      linalg.add ins(%x, %x : {type}, {type}) outs(%x : {type})
      return %x : {type}
    }}""")
    for select in (np.s_[:2, :3], np.s_[::2, ::-1], np.s_[1:3]):
        for whole in (X[:4].copy(), np.asfortranarray(X[:4])):
            expected = whole.copy()
            expected[select] *= 2
            np.testing.assert_array_equal(exe(whole[select]), expected[select])
            np.testing.assert_array_equal(whole, expected)
    frozen = np.broadcast_to(X[0], (2, 3))
    with pytest.raises(ValueError, match="must be writable"):
        exe(frozen)
    assert X[0, 0] == -6


def test_each_executable_has_its_own_mutable_globals(tmp_path):
    exe = flowir.compile("""
    memref.global "private" constant @step : memref<i64> = dense<3>
    memref.global "private" @count : memref<i64> = dense<10>
    func.func @main() -> i64 {
      %count = memref.get_global @count : memref<i64>
      %step = memref.get_global @step : memref<i64>
      %a = memref.load %count[] : memref<i64>
      %b = memref.load %step[] : memref<i64>
      %sum = arith.addi %a, %b : i64
      memref.store %sum, %count[] : memref<i64>
      return %sum : i64
    }""")
    assert [exe(), exe()] == [13, 16]
    exe.save(tmp_path / "counter.flowir")
    assert [flowir.load(tmp_path / "counter.flowir")(), exe()] == [13, 19]


def test_a_tensor_keeps_its_value_while_its_memory_is_written_as_a_memref():
    exe = flowir.compile("""
    func.func @main(%t: tensor<2xf32>, %m: memref<2xf32>) -> f32 {
      %c0 = arith.constant 0 : index
      %nine = arith.constant 9.0 : f32
      memref.store %nine, %m[%c0] : memref<2xf32>
      %old = tensor.extract %t[%c0] : tensor<2xf32>
      return %old : f32
    }""")
    x = np.ones(2, np.float32)
    assert (exe(x, x), x[0]) == (1, 9)


def test_sizes_follow_each_call(exe):
    for rows in (5, 2, 2, 0, 5):
        np.testing.assert_array_equal(exe(X[:rows]), X[:rows] @ X[:rows].T @ X[:rows])


def test_concurrent_calls_have_their_own_workspaces(exe):
    inputs = [np.tile(X, (20 + n % 7, 1)) + n % 3 for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(exe, inputs), strict=True):
            np.testing.assert_array_equal(result, x @ (x.T @ x))


def test_a_repeated_call_is_checked_like_the_first():
    source = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %y = arith.addf %x, %x : tensor<?xf32>
      return %y : tensor<?xf32>
    }"""
    double, memory = flowir.compile(source), np.arange(16, dtype=np.float32)
    x, read_only = memory[4:8], np.frombuffer(bytes(16), np.float32)

    def warm():
        for _ in range(3):
            np.testing.assert_array_equal(double(x), [8, 10, 12, 14])

    for other in (memory[:8:2], x.astype(">f4"), memory):
        warm()
        np.testing.assert_array_equal(double(other), 2 * other)
    for out in (memory[:4], memory[8:12], memory[8::2]):
        warm()
        assert double(x, out=out) is out
        np.testing.assert_array_equal(out, [8, 10, 12, 14])
    for out in (memory[1:5], memory[7:11], x, read_only, memory[8:]):
        warm()
        with pytest.raises(ValueError, match="out for"):
            double(x, out=out)
    for arguments in ((x.astype(np.int32),), (x, x)):
        with pytest.raises(TypeError):
            double(*arguments)
