"""Reductions with several results, any subset of which is used, against NumPy."""

import itertools
import threading
from pathlib import Path

import numpy as np
import pytest
from cases import reference as cases

import flowir
from flowir.support.dtypes import DTYPES

CASES = Path(cases.__file__).parent

# The results: a maximum; its position, which reads the maximum; a sum of the positions so far,
# which reads the maximum only through the position; a sum that nothing else reads.
BODY = """
  ^bb0(%e: {t}, %max: {t}, %at: i64, %trail: i64, %sum: {t}):
    %j = linalg.index {axis} : index
    %here = arith.index_cast %j : index to i64
    %wins = arith.{greater}, %e, %max : {t}
    %0 = arith.select %wins, %e, %max : {t}
    %1 = arith.select %wins, %here, %at : i64
    %2 = arith.addi %trail, %at : i64
    %3 = arith.{add} %sum, %e : {t}
    linalg.yield %0, %1, %2, %3 : {t}, i64, i64, {t}
"""
LOWEST = -9


def tensor(sizes, element):
    return "tensor<" + "".join(f"{size}x" for size in sizes) + element + ">"


def program(name, sizes, axes, element, used):
    """A reduction of `axes`. `sizes` holds numbers, and "?" for a dynamic dimension."""
    kept = [axis for axis in range(len(sizes)) if axis not in axes]
    is_float = element.startswith("f")
    source, elements = tensor(sizes, element), [element, "i64", "i64", element]
    types = [tensor([sizes[axis] for axis in kept], each) for each in elements]
    dynamic = [axis for axis in kept if sizes[axis] == "?"]
    lines = [
        f"%c{axis} = arith.constant {axis} : index\n%n{axis} = tensor.dim %x, %c{axis} : {source}"
        for axis in dynamic
    ]
    for n, (type, each, start) in enumerate(zip(types, elements, [LOWEST, 0, 0, 0])):
        lines += [
            f"%s{n} = arith.constant {float(start) if each.startswith('f') else start} : {each}",
            f"%e{n} = tensor.empty({', '.join(f'%n{axis}' for axis in dynamic)}) : {type}",
            f"%i{n} = linalg.fill ins(%s{n} : {each}) outs(%e{n} : {type}) -> {type}",
        ]
    loops = ", ".join(f"d{axis}" for axis in range(len(sizes)))
    rows = ", ".join(f"d{axis}" for axis in kept)
    maps = ", ".join(f"affine_map<({loops}) -> ({each})>" for each in [loops, *[rows] * 4])
    kinds = ", ".join('"parallel"' if axis in kept else '"reduction"' for axis in range(len(sizes)))
    greater, add = ("cmpf ogt", "addf") if is_float else ("cmpi sgt", "addi")
    returned = ", ".join(types[n] for n in used)
    prologue = "\n".join(lines)
    return f"""
func.func @{name}(%x: {source}) -> ({returned}) {{
  {prologue}
  %r:4 = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
      ins(%x : {source}) outs(%i0, %i1, %i2, %i3 : {", ".join(types)}) {{
    {BODY.format(t=element, axis=axes[-1], greater=greater, add=add)}
  }} -> ({", ".join(types)})
  return {", ".join(f"%r#{n}" for n in used)} : {returned}
}}"""


def reference(x, axes):
    x = np.moveaxis(x, axes, range(len(axes)))
    rows = x.shape[len(axes) :]
    best, total = np.full(rows, LOWEST, x.dtype), np.zeros(rows, x.dtype)
    at, trail = np.zeros(rows, np.int64), np.zeros(rows, np.int64)
    for position in np.ndindex(x.shape[: len(axes)]):
        wins = x[position] > best
        trail += at
        total += x[position]
        best, at = np.where(wins, x[position], best), np.where(wins, position[-1], at)
    return best, at, trail, total


SUBSETS = [used for count in range(1, 5) for used in itertools.combinations(range(4), count)]


@pytest.mark.parametrize("seed", range(4))
def test_any_subset_of_results(seed):
    random = np.random.default_rng(seed)
    sources, calls = [], []
    for number, used in enumerate(SUBSETS):
        rank = random.integers(1, 4)
        shape = random.choice([0, 1, 2, 3, 8, 17, 37], rank, p=[0.08, 0.17, *[0.15] * 5])
        axes = sorted(random.choice(rank, random.integers(1, min(rank, 2) + 1), replace=False))
        sizes = ["?" if random.random() < 0.3 else size for size in shape]
        element = random.choice(["f16", "f32", "f64", "i8", "i16", "i32", "i64"])
        sources.append(program(f"f{number}", sizes, axes, element, used))
        # Small whole numbers give many ties, and sums that are exact in any order.
        calls.append((random.integers(-3, 4, shape).astype(DTYPES[element]), axes, used))

    exe = flowir.compile("".join(sources), stack_limit=0 if seed % 2 else 16384)
    for number, (x, axes, used) in enumerate(calls):
        with flowir.runtime.checking():
            found = exe[f"f{number}"](x)
        expected = reference(x, axes)
        for n, result in zip(used, found if len(used) > 1 else [found], strict=True):
            np.testing.assert_array_equal(result, expected[n], sources[number], strict=True)
        report = exe.report()["functions"][f"f{number}"]
        assert report["heap_allocations"] == 0
        assert report["stack_bytes"] <= (0 if seed % 2 else 16384)


def call_on_small_stack(function, *arguments):
    results = []
    previous = threading.stack_size(256 * 1024)
    try:
        thread = threading.Thread(target=lambda: results.append(function(*arguments)))
        thread.start()
    finally:
        threading.stack_size(previous)
    thread.join()
    return results[0]


def assert_no_scratch(exe):
    (report,) = exe.report()["functions"].values()
    assert (report["workspace_bytes"], report["heap_allocations"]) == (0, 0)


@pytest.mark.parametrize("axis", [2, 1, 0])
def test_index_of_a_large_argmax_needs_no_memory(axis):
    x = np.random.default_rng(0).standard_normal((512, 512, 32), np.float32)
    exe = flowir.compile(program("main", x.shape, [axis], "f32", [1]))
    assert_no_scratch(exe)
    np.testing.assert_array_equal(call_on_small_stack(exe, x), x.argmax(axis))


def test_maximum_larger_than_any_stack_needs_no_memory():
    make_inputs, answer = cases.CASES["argmax_unused_max"]
    exe = flowir.compile(CASES / "argmax_unused_max.mlir")
    assert_no_scratch(exe)
    (x,) = make_inputs()
    np.testing.assert_array_equal(call_on_small_stack(exe, x), answer(x)[0], strict=True)


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_assertion_of_an_op_that_nobody_reads_still_fails(bits):
    source = """
    #id = affine_map<(i) -> (i)>
    func.func @main(%x: tensor<40xi32>) -> tensor<40xi32> {
      %zero = arith.constant 0 : i32
      %unused = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
          ins(%x : tensor<40xi32>) outs(%x : tensor<40xi32>) {
      ^bb0(%e: i32, %out: i32):
        %ok = arith.cmpi sge, %e, %zero : i32
        cf.assert %ok, "negative element"
        linalg.yield %e : i32
      } -> tensor<40xi32>
      %doubled = arith.addi %x, %x : tensor<40xi32>
      return %doubled : tensor<40xi32>
    }"""
    exe = flowir.compile(source.replace("i32", f"i{bits}"))
    x = np.arange(40, dtype=f"int{bits}")
    np.testing.assert_array_equal(exe(x), x + x)
    with pytest.raises(flowir.ExecutionError, match="negative element"):
        exe(x - 1)


def test_allocas_over_the_limit_work_from_the_workspace():
    """Each worker reverses rows through a buffer of its own, which is larger than its stack."""
    exe = flowir.compile(
        """
    func.func @main(%x: memref<16x?xf32>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = memref.dim %x, %c1 : memref<16x?xf32>
      %last = arith.subi %n, %c1 : index
      scf.forall (%row) in (16) {
        %copy = memref.alloca(%n) : memref<?xf32>
        scf.for %i = %c0 to %n step %c1 {
          %e = memref.load %x[%row, %i] : memref<16x?xf32>
          memref.store %e, %copy[%i] : memref<?xf32>
        }
        scf.for %i = %c0 to %n step %c1 {
          %j = arith.subi %last, %i : index
          %e = memref.load %copy[%j] : memref<?xf32>
          memref.store %e, %x[%row, %i] : memref<16x?xf32>
        }
      }
      return
    }""",
        threads=2,
    )
    x = np.random.default_rng(0).random((16, 200_000), np.float32)
    expected = x[:, ::-1].copy()
    call_on_small_stack(exe, x)
    np.testing.assert_array_equal(x, expected)
    assert exe.report()["functions"]["main"]["heap_allocations"] == 0
