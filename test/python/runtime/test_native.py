"""The C runtime: failures, the checking allocator and the thread pool."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from runtime.programs import compile_host

import flowir
from flowir.runtime import allocation_stats, checking

FAULTS = """
!m = memref<?xf32>
func.func @leak(%n: index) {
  %a = memref.alloc(%n) : !m
  return
}
func.func @double_free(%n: index) {
  %a = memref.alloc(%n) : !m
  memref.dealloc %a : !m
  memref.dealloc %a : !m
  return
}
func.func @use_after_free(%n: index) -> f32 {
  %c0 = arith.constant 0 : index
  %a = memref.alloc(%n) : !m
  memref.dealloc %a : !m
  %v = memref.load %a[%c0] : !m
  return %v : f32
}
func.func @return_after_free(%n: index) -> !m {
  %a = memref.alloc(%n) : !m
  memref.dealloc %a : !m
  return %a : !m
}
func.func @overrun(%n: index) {
  %one = arith.constant 1.0 : f32
  %a = memref.alloc(%n) : !m
  memref.store %one, %a[%n] : !m
  memref.dealloc %a : !m
  return
}
func.func @extra_reference(%n: index) -> !m {
  %a = memref.alloc(%n) : !m
  mem.retain %a : !m
  return %a : !m
}
func.func @fresh(%n: index) -> !m {
  %a = memref.alloc(%n) : !m
  return %a : !m
}
func.func @counts(%n: index, %x: !m) -> (i1, i1, i1, i1) {
  %a = memref.alloc(%n) : !m
  %first = mem.is_unique %a : !m
  scf.forall (%i) in (100000) {
    mem.retain %a : !m
    mem.retain %x : !m
  }
  %shared = mem.is_unique %a : !m
  scf.forall (%i) in (100000) {
    mem.release %a : !m
    mem.release %x : !m
  }
  %again = mem.is_unique %a : !m
  %argument = mem.is_unique %x : !m
  mem.release %a : !m
  return %first, %shared, %again, %argument : i1, i1, i1, i1
}
func.func @recurse(%n: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %done = arith.cmpi eq, %n, %c0 : index
  %r = scf.if %done -> index {
    scf.yield %c0 : index
  } else {
    %less = arith.subi %n, %c1 : index
    %inner = func.call @recurse(%less) : (index) -> index
    %other = func.call @recurse(%c0) : (index) -> index
    %most = arith.maxui %inner, %other : index
    %more = arith.addi %most, %c1 : index
    scf.yield %more : index
  }
  return %r : index
}"""

# Each task allocates, asserts that its input is not negative, and counts its visit.
TASKS = """
func.func @main(%x: memref<?xi64>, %visits: memref<?xi64>, %workers: memref<?xindex>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i64
  %n = memref.dim %x, %c0 : memref<?xi64>
  %outer = memref.alloc(%n) : memref<?xi64>
  scf.forall (%i) in (%n) {
    %inner = memref.alloc() : memref<3xi64>
    %v = memref.load %x[%i] : memref<?xi64>
    %ok = arith.cmpi sge, %v, %zero : i64
    cf.assert %ok, "100% negative %s"
    %old = memref.atomic_rmw addi %v, %visits[%i] : (i64, memref<?xi64>) -> i64
    %worker = flow.worker_id : index
    memref.store %worker, %workers[%i] : memref<?xindex>
    memref.dealloc %inner : memref<3xi64>
  }
  memref.dealloc %outer : memref<?xi64>
  return
}"""


@pytest.fixture(scope="module")
def faults():
    return compile_host(FAULTS, threads=3)


@pytest.fixture(scope="module")
def tasks():
    return compile_host(TASKS, threads=3)


@pytest.fixture(autouse=True)
def nothing_is_left():
    before = allocation_stats()["live_bytes"]
    yield
    assert allocation_stats()["live_bytes"] <= before


@pytest.mark.parametrize("size", [5, 16, 100_000])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("leak", "leak: 1 buffers"),
        ("extra_reference", "leak: 1 buffers"),
        ("double_free", "double free"),
        ("use_after_free", "use after free"),
        ("return_after_free", "use after free"),
        ("overrun", "outside a buffer"),
    ],
)
def test_checking_catches(faults, name, message, size):
    with checking(), pytest.raises(flowir.ExecutionError, match=message):
        faults[name](size)


def test_checking_poisons_new_buffers(faults):
    with checking():
        assert np.isnan(faults["fresh"](1000)).all()


def test_an_ordinary_call_reclaims_what_was_not_freed(faults):
    before = allocation_stats()
    faults["leak"](10)
    after = allocation_stats()
    assert [after[key] - before[key] for key in ("allocations", "frees")] == [1, 1]


@pytest.mark.parametrize(
    ("size", "message"), [(-1, "negative"), (1 << 62, "overflows"), (1 << 58, "out of memory")]
)
def test_impossible_allocations(faults, size, message):
    with pytest.raises(flowir.ExecutionError, match=message):
        faults["fresh"](size)


def test_a_large_result_reuses_the_pages_of_the_last(faults):
    first = faults["fresh"](1 << 20)
    first[:] = 7
    del first
    assert (faults["fresh"](1 << 20) == 7).all()


def test_counts_are_safe_across_threads(faults):
    assert faults["counts"](4, np.zeros(1, "f4")) == (True, False, True, False)


def test_endless_recursion_is_an_error(faults):
    assert faults["recurse"](1000) == 1000
    with pytest.raises(flowir.ExecutionError, match="recursion is too deep"):
        faults["recurse"](1 << 40)


def run_tasks(exe, x):
    visits, workers = np.zeros_like(x), np.zeros_like(x)
    exe(x, visits, workers)
    np.testing.assert_array_equal(visits, x)
    return set(workers.tolist())


def test_each_task_runs_once(tasks):
    for count in [*range(20), 191, 192, 193, 1000, 100_003] * 3:
        assert run_tasks(tasks, np.arange(1, count + 1)) <= {0, 1, 2}


def use_every_worker(exe):
    seen = set()
    for _ in range(200):
        seen |= run_tasks(exe, np.ones(100_000, np.int64))
        if len(seen) == 3:
            return True
    return False


def test_every_worker_takes_part(tasks):
    assert use_every_worker(tasks)


def test_more_threads_than_were_planned_stay_within_the_plan(tmp_path):
    compile_host(TASKS, threads=1).save(tmp_path / "tasks.flowir")
    exe = flowir.load(tmp_path / "tasks.flowir", threads=4)
    assert run_tasks(exe, np.ones(300_000, np.int64)) == {0}


@pytest.mark.parametrize("failing", [0, 50_000, 99_999, slice(None)])
def test_a_task_fails_the_call_and_nothing_else(tasks, failing):
    x = np.ones(100_000, np.int64)
    x[failing] = -1
    with pytest.raises(flowir.ExecutionError, match=r":11:5: 100% negative %s$"):
        run_tasks(tasks, x)
    run_tasks(tasks, abs(x))


def test_calls_from_many_threads(tasks):
    def call(number):
        x = np.full(2000, number)
        if number % 3:
            return bool(run_tasks(tasks, x))
        with pytest.raises(flowir.ExecutionError, match="negative"):
            run_tasks(tasks, -1 - x)
        return True

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(call, range(300)))


def test_a_call_releases_the_gil():
    exe = compile_host("""
    func.func @main(%flags: memref<2xi64>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0 : i64
      %one = arith.constant 1 : i64
      %started = memref.atomic_rmw assign %one, %flags[%c0] : (i64, memref<2xi64>) -> i64
      scf.while : () -> () {
        %answer = memref.atomic_rmw addi %zero, %flags[%c1] : (i64, memref<2xi64>) -> i64
        %waiting = arith.cmpi eq, %answer, %zero : i64
        scf.condition(%waiting)
      } do {
        scf.yield
      }
      return
    }""")
    flags = np.zeros(2, np.int64)
    caller = threading.Thread(target=exe, args=(flags,))
    caller.start()
    while not flags[0]:
        time.sleep(0.001)
    assert caller.is_alive()
    flags[1] = 1
    caller.join()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_pool_survives_fork(tasks):
    run_tasks(tasks, np.ones(1000, np.int64))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(0 if use_every_worker(tasks) else 1)
    )
    child.start()
    child.join()
    assert child.exitcode == 0


def test_idle_workers_sleep(tasks):
    def states():
        statuses = [(task / "stat").read_text() for task in Path("/proc/self/task").iterdir()]
        return {status.rpartition(") ")[2][0] for status in statuses if "flowir-worker" in status}

    run_tasks(tasks, np.ones(1000, np.int64))
    for _ in range(1000):
        if states() == {"S"}:
            break
        time.sleep(0.01)
    assert states() == {"S"}


def test_parallel_loops_with_bounds_steps_and_nesting():
    exe = compile_host("""
    func.func @main(%a: memref<9x9xi32>, %b: memref<9x9xi32>, %low: index, %high: index) {
      %c2 = arith.constant 2 : index
      %c3 = arith.constant 3 : index
      %one = arith.constant 1 : i32
      scf.parallel (%i, %j) = (%low, %c2) to (%high, %high) step (%c2, %c3) {
        %old = memref.atomic_rmw addi %one, %a[%i, %j] : (i32, memref<9x9xi32>) -> i32
      }
      scf.forall (%i) = (1) to (9) step (3) {
        scf.forall (%j) = (%low) to (%high) step (1) {
          %old = memref.atomic_rmw addi %one, %b[%i, %j] : (i32, memref<9x9xi32>) -> i32
        }
      }
      return
    }""")
    for low, high in [(0, 9), (1, 8), (5, 1), (4, 4)]:
        actual, expected = np.zeros((2, 2, 9, 9), np.int32)
        exe(*actual, low, high)
        expected[0, low:high:2, 2:high:3] = expected[1, 1::3, low:high] = 1
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("element", ["i1", "i16", "f32", "f64"])
def test_strided_copies(element):
    type = f"memref<?x?x?x{element}, strided<[?, ?, ?], offset: ?>>"
    exe = compile_host(f"""
    func.func @main(%from: {type}, %to: {type}) {{
      memref.copy %from, %to : {type} to {type}
      return
    }}""")
    dtype = flowir.support.dtypes.DTYPES[element]
    source = (np.arange(120).reshape(4, 5, 6) % 7).astype(dtype)
    for part in (
        np.s_[:],
        np.s_[1:3],
        np.s_[:, 1:3],
        np.s_[::-1, :, ::2],
        np.s_[:, 2:3],
        np.s_[:, :0],
    ):
        actual, expected = np.zeros((2, 4, 5, 6), dtype)
        exe(source[part], actual[part])
        expected[part] = source[part]
        np.testing.assert_array_equal(actual, expected)
