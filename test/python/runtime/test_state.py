"""Programs with state, and the states that they run on."""

import copy
import ctypes
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import flowir
from flowir.cli.compile import main as flowir_compile
from flowir.options import RESULT_MODES
from flowir.runtime import allocation_stats

# `@append` moves its counter before it writes, and has a second cache that fills up sooner.
CACHE = """
!rows = tensor<?x4xf32>
!long = tensor<8x4xf32>
!short = tensor<6x4xf32>
ml_program.global private mutable @long(dense<0.0> : !long) : !long
ml_program.global private mutable @short(dense<-1.0> : !short) : !short
ml_program.global private mutable @length(0 : index) : index
ml_program.global private @two(dense<2.0> : tensor<f32>) : tensor<f32>

func.func @append(%rows: !rows) -> f32 {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %rows, %c0 : !rows
  %at = ml_program.global_load @length : index
  %end = arith.addi %at, %n : index
  ml_program.global_store @length = %end : index
  %long = ml_program.global_load @long : !long
  %new_long = tensor.insert_slice %rows into %long[%at, 0] [%n, 4] [1, 1] : !rows into !long
  ml_program.global_store @long = %new_long : !long
  %first = tensor.extract %new_long[%c0, %c0] : !long
  %short = ml_program.global_load @short : !short
  %new_short = tensor.insert_slice %rows into %short[%at, 0] [%n, 4] [1, 1] : !rows into !short
  ml_program.global_store @short = %new_short : !short
  return %first : f32
}

func.func @read() -> (!long, !short, index) {
  %long = ml_program.global_load @long : !long
  %short = ml_program.global_load @short : !short
  %length = ml_program.global_load @length : index
  return %long, %short, %length : !long, !short, index
}

func.func @constant() -> tensor<f32> {
  %two = ml_program.global_load_const @two : tensor<f32>
  return %two : tensor<f32>
}
"""


def rows(*numbers):
    return np.repeat(np.float32(numbers), 4).reshape(-1, 4)


def assert_holds(executable, state, *numbers):
    long, short, length = executable["read"](state=state)
    assert length == len(numbers)
    np.testing.assert_array_equal(long, rows(*numbers, *[0] * (8 - length)))
    np.testing.assert_array_equal(short, rows(*numbers, *[-1] * (6 - length)))


@pytest.fixture(scope="module", params=["cpu", "cuda-sim"])
def cache(request):
    return flowir.compile(CACHE, request.param, threads=1)


def test_states_go_their_own_ways(cache):
    first, second = cache.new_state(), cache.new_state()
    cache["append"](rows(1, 2), state=first)
    forks = first.copy(), copy.deepcopy(first)
    cache["append"](rows(3), state=forks[0])
    cache["append"](rows(4), state=second)
    first.reset()
    assert_holds(cache, first)
    assert_holds(cache, second, 4)
    assert_holds(cache, forks[0], 1, 2, 3)
    assert_holds(cache, forks[1], 1, 2)
    assert cache["constant"](state=first) == 2


@pytest.mark.parametrize("results", RESULT_MODES)
def test_a_result_does_not_change_with_the_executables_own_state(results):
    executable = flowir.compile(CACHE, results=results, threads=1)
    executable["append"](rows(1))
    before = executable["read"]()[0]
    executable["append"](rows(2))
    assert before[:2, 0].tolist() == [1, 0]
    assert_holds(executable, None, 1, 2)
    assert_holds(executable, executable.new_state())


def test_an_overflow_changes_nothing(cache):
    state = cache.new_state()
    cache["append"](rows(1, 2, 3, 4, 5), state=state)
    with pytest.raises(flowir.ExecutionError, match="out of range"):
        cache["append"](rows(6, 7), state=state)
    assert_holds(cache, state, 1, 2, 3, 4, 5)
    cache["append"](rows(8), state=state)
    assert_holds(cache, state, 1, 2, 3, 4, 5, 8)


def test_wrong_states_are_refused(cache):
    with pytest.raises(ValueError, match="another executable"):
        cache["read"](state=pickle.loads(pickle.dumps(cache)).new_state())
    with pytest.raises(TypeError, match="new_state"):
        cache["read"](state={})
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(cache.new_state())


def test_report_and_artifact(cache, tmp_path):
    cache.save(tmp_path / "cache.flowir")
    loaded = flowir.load(tmp_path / "cache.flowir")
    assert loaded.report()["state_bytes"] == 128 + 128 + 64
    assert loaded.report()["state"][1] == {"name": "short", "type": "tensor<6x4xf32>", "bytes": 96}
    assert [len(loaded[name].inputs) for name in loaded] == [1, 0, 0]
    loaded["append"](rows(7))
    assert_holds(loaded, None, 7)


def test_each_thread_has_its_own_state(cache):
    start = cache.new_state()
    cache["append"](rows(9), state=start)

    def run(number):
        state = start.copy()
        for step in range(5):
            cache["append"](rows(number + step), state=state)
        assert_holds(cache, state, 9, *range(number, number + 5))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(40)))


def test_two_calls_at_once_are_refused():
    executable = flowir.compile("""
    ml_program.global private mutable @calls(0 : i64) : i64
    func.func @main(%flags: memref<2xi64>) -> i64 {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0 : i64
      %one = arith.constant 1 : i64
      %old = ml_program.global_load @calls : i64
      %was = memref.atomic_rmw assign %one, %flags[%c0] : (i64, memref<2xi64>) -> i64
      scf.while : () -> () {
        %go = memref.atomic_rmw addi %zero, %flags[%c1] : (i64, memref<2xi64>) -> i64
        %wait = arith.cmpi eq, %go, %zero : i64
        scf.condition(%wait)
      } do {
        %again = memref.atomic_rmw addi %one, %flags[%c0] : (i64, memref<2xi64>) -> i64
        scf.yield
      }
      %new = arith.addi %old, %one : i64
      ml_program.global_store @calls = %new : i64
      return %new : i64
    }""")
    state, flags, go = executable.new_state(), np.zeros(2, np.int64), np.ones(2, np.int64)
    waiting = threading.Thread(target=executable, args=[flags], kwargs={"state": state})
    waiting.start()
    try:
        while waiting.is_alive() and not flags[0]:
            waiting.join(0.001)
        for use in (lambda: executable(go, state=state), state.reset, state.copy):
            with pytest.raises(flowir.ExecutionError, match="in use by another call"):
                use()
        assert executable(go) == 1
    finally:
        flags[1] = 1
        waiting.join()
    assert executable(go, state=state) == 2


RING = """
!all = tensor<4096x16xf32>
!row = tensor<1x16xf32>
ml_program.global private mutable @ring(dense<1.0> : !all) : !all

func.func private @put(%row: !row, %at: index) {
  %old = ml_program.global_load @ring : !all
  %new = tensor.insert_slice %row into %old[%at, 0] [1, 16] [1, 1] : !row into !all
  ml_program.global_store @ring = %new : !all
  return
}

func.func @main(%row: !row, %at: index) -> !row {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %odd = arith.index_cast %at : index to i1
  %old = ml_program.global_load @ring : !all
  %evicted = tensor.extract_slice %old[%at, 0] [1, 16] [1, 1] : !all to !row
  UPDATE
  return %result : !row
}
"""
SUM = "%result = arith.addf %evicted, %row : !row"
PUT = "func.call @put(%row, %at) : (!row, index) -> ()"
STORE = f"ml_program.global_store @ring = %new : !all\n{SUM}"
UPDATES = {
    "slice": f"""
      %new = tensor.insert_slice %row into %old[%at, 0] [1, 16] [1, 1] : !row into !all
      {STORE}""",
    "scatter": f"""
      %where = tensor.from_elements %at : tensor<1x1xindex>
      %new = linalg_ext.scatter dimension_map [0]
          ins(%row, %where : !row, tensor<1x1xindex>) outs(%old : !all) {{
      ^bb0(%update: f32, %current: f32):
        linalg_ext.yield %update : f32
      }} -> !all
      {STORE}""",
    "call": f"{PUT}\n{SUM}",
    "branch": f"scf.if %odd {{\n{PUT}\n}}\n{SUM}",
    "loop": f"scf.for %i = %c0 to %at step %c1 {{\n{PUT}\n}}\n{SUM}",
    "jump": f"{SUM}\ncf.cond_br %odd, ^put, ^end\n^put:\n{PUT}\ncf.br ^end\n^end:",
}


@pytest.mark.parametrize("kind", UPDATES)
def test_writing_one_row_needs_no_copy_of_the_rest(kind):
    executable = flowir.compile(RING.replace("UPDATE", UPDATES[kind]), threads=1)
    report = executable.report()["functions"]["main"]
    assert report["workspace_bytes"] <= 256 and report["heap_allocations"] == 0
    row, before = np.full((1, 16), 5, np.float32), allocation_stats()["allocations"]
    assert [executable(row, at)[0, 0] for at in (3, 7, 3)] == [6, 6, 10]
    assert allocation_stats()["allocations"] == before


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [
        ("mutable @g : tensor<?xf32>", "shape is static"),
        ("mutable @g : memref<4xf32>", "a number, or a tensor"),
        ("mutable @g(dense<1> : tensor<2xi32>) : tensor<4xf32>", "initial value"),
        ("@g(#ml_program.extern<tensor<4xf32>>) : tensor<4xf32>", "initial value"),
    ],
)
def test_bad_globals_are_refused(declaration, cause):
    with pytest.raises(flowir.CompileError, match=cause):
        flowir.compile(f"ml_program.global private {declaration}\nfunc.func @main() {{ return }}")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_states_of_a_shared_library(tmp_path):
    (tmp_path / "cache.mlir").write_text(CACHE)
    words = [str(tmp_path / "cache.mlir"), "--emit=library", "--results=out-params"]
    assert flowir_compile([*words, "-o", str(tmp_path / "libcache.so")]) == 0
    library = ctypes.CDLL(str(tmp_path / "libcache.so"))
    other = ctypes.CDLL(shutil.copy(tmp_path / "libcache.so", tmp_path / "libother.so"))
    state, fork, foreign = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    no_workspace = None, ctypes.c_size_t(0)

    def append(state, *numbers):
        count, first = ctypes.c_int64(len(numbers)), ctypes.byref(ctypes.c_float())
        return library.cache_append(state, rows(*numbers).ctypes, count, first, *no_workspace)

    def read(state):
        long, short, length = rows(*[9] * 8), rows(*[9] * 6), np.zeros(1, np.int64)
        assert not library.cache_read(
            state, long.ctypes, short.ctypes, length.ctypes, *no_workspace
        )
        return short[: length[0] + 1, 0].tolist()

    assert library.cache_state_new(ctypes.byref(state)) == append(state, 1, 2) == 0
    assert library.cache_state_copy(state, ctypes.byref(fork)) == append(fork, 3) == 0
    assert library.cache_state_reset(state) == append(None, 4) == 0
    assert append(fork, 5, 6, 7, 8) == 3
    assert [read(each) for each in (state, fork, None)] == [[-1], [1, 2, 3, -1], [4, -1]]
    assert other.cache_state_new(ctypes.byref(foreign)) == 0 and append(foreign, 1) == 1
    for owner, each in ((library, state), (library, fork), (other, foreign)):
        owner.cache_state_free(each)
