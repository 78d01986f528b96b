"""Workspaces as a user of `flowir.compile` sees them."""

from pathlib import Path

import numpy as np
import pytest
from cases import reference

import flowir
from flowir.memory.layout import Layout
from flowir.passes.workspace import rewrite

CASES = Path(reference.__file__).parent


def program(size: str) -> str:
    """A function that fills and counts a temporary of length %size, made from %a and %b."""
    return f"""
    func.func @main(%a: index, %b: index) -> i64 {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      %zero = arith.constant 0 : i64
      %one = arith.constant 1 : i64
      {size}
      %ones = memref.alloc(%size) : memref<?x8xi64>
      linalg.fill ins(%one : i64) outs(%ones : memref<?x8xi64>)
      %count = scf.for %i = %c0 to %size step %c1 iter_args(%sum = %zero) -> i64 {{
        %x = memref.load %ones[%i, %c4] : memref<?x8xi64>
        %next = arith.addi %sum, %x : i64
        scf.yield %next : i64
      }}
      memref.dealloc %ones : memref<?x8xi64>
      return %count : i64
    }}"""


GROWING = """%size = scf.for %i = %c0 to %a step %c4 iter_args(%n = %c1) -> index {
  %more = arith.addi %n, %b : index
  scf.yield %more : index
}"""
SIZES = {
    "%size = arith.muli %a, %b : index": lambda a, b: a * b,
    "%size = arith.ceildivsi %a, %b : index": lambda a, b: -(-a // b),
    "%size = arith.remui %a, %b : index": lambda a, b: a % b,
    "%size = index.maxs %a, %b": max,
    "%size = arith.shli %a, %c4 : index": lambda a, b: a << 4,
    "%d = arith.subi %b, %a : index  %q = arith.divsi %d, %c4 : index"
    "  %size = arith.muli %q, %q : index": lambda a, b: int((b - a) / 4) ** 2,
    "%size = affine.apply affine_map<(a)[b] -> (a ceildiv 3 * 3 + b mod 4)>(%a)[%b]": (
        lambda a, b: -(-a // 3) * 3 + b % 4
    ),
    "%c = arith.cmpi eq, %a, %b : index  %size = arith.select %c, %c4, %a : index": (
        lambda a, b: 4 if a == b else a
    ),
    "%c = arith.cmpi sge, %a, %c4 : index  %d = arith.cmpi sgt, %b, %c4 : index"
    "  %e = arith.xori %c, %d : i1  %size = arith.select %e, %a, %b : index": (
        lambda a, b: a if (a >= 4) != (b > 4) else b
    ),
    GROWING: lambda a, b: 1 + len(range(0, a, 4)) * b,
}


@pytest.mark.parametrize("size", SIZES, ids=range(len(SIZES)))
def test_sizes_are_computed_exactly_at_the_call(size):
    exe = flowir.compile(program(size), threads=1)
    assert exe.report()["functions"]["main"]["heap_allocations"] == 0
    for a, b in ((30000, 7), (0, 1), (5, 5), (4, 4), (3, 20000), (14, 3)):
        expected = SIZES[size](a, b)
        assert exe["main"].workspace_size(a, b) == expected * 64
        if expected < 10**6:
            with flowir.runtime.checking():
                assert exe(a, b) == expected


@pytest.mark.parametrize(("a", "b"), [(2**32, 2**32), (2**58, 1), (2**62, 5), (2**45, 1)])
def test_a_size_that_cannot_be_had_is_an_error(a, b):
    exe = flowir.compile(program("%size = arith.muli %a, %b : index"), threads=1)
    with pytest.raises(flowir.ExecutionError):
        exe(a, b)
    assert exe(2, 3) == 6


@pytest.mark.parametrize(
    "name", ["workspace_multi_caller", "branch_storage", "long_loop_temporary"]
)
def test_cases_run_in_a_poisoned_arena_without_the_heap(name):
    make_inputs, answer = reference.CASES[name]
    exe = flowir.compile(CASES / f"{name}.mlir")
    assert exe.report()["functions"]["main"]["heap"] == []
    for seed in reference.SEEDS:
        inputs = make_inputs(seed)
        [expected] = answer(*inputs)
        workspace = flowir.runtime.aligned_empty(exe["main"].workspace_size(*inputs))
        out = np.empty_like(expected)
        for poison in (0xFF, 0x7F):
            workspace.fill(poison)
            before = flowir.runtime.allocation_stats()["allocations"]
            exe(*inputs, out=out, workspace=workspace)
            assert flowir.runtime.allocation_stats()["allocations"] == before
            np.testing.assert_array_equal(out, expected)


def test_bounds_hold_outside_callers_only():
    bounds = {"large": {0: {0: 2}}}
    exe = flowir.compile(CASES / "workspace_multi_caller.mlir", bounds=bounds)
    functions = exe.report()["functions"]
    assert list(functions) == ["small", "large", "main"]
    assert (
        0
        < functions["large"]["workspace_lower_bound_bytes"]
        <= functions["large"]["workspace_bytes"]
    )
    assert functions["main"]["workspace_bytes"] is None
    a, b = np.ones((3, 4), np.float32), np.ones((50, 4), np.float32)
    with pytest.raises(ValueError, match="2"):
        exe["large"](b)
    with flowir.runtime.checking():
        np.testing.assert_array_equal(
            exe(a, b), reference.CASES["workspace_multi_caller"][1](a, b)[0]
        )


def test_each_worker_has_its_own_scratch():
    source = """
    func.func @main(%x: memref<64x?xf32>) {
      %c1 = arith.constant 1 : index
      %n = memref.dim %x, %c1 : memref<64x?xf32>
      scf.forall (%i) in (64) {
        %row = memref.subview %x[%i, 0] [1, %n] [1, 1] : memref<64x?xf32> to !row
        %copy = memref.alloc(%n) : memref<?xf32>
        memref.copy %row, %copy : !row to memref<?xf32>
        linalg.add ins(%copy, %row : memref<?xf32>, !row) outs(%row : !row)
        memref.dealloc %copy : memref<?xf32>
      }
      return
    }"""
    exe = flowir.compile("!row = memref<?xf32, strided<[1], offset: ?>>" + source, threads=3)
    x = np.random.default_rng(0).random((64, 16000), np.float32)
    assert exe["main"].workspace_size(x) == 3 * 16000 * 4
    expected = x * 2
    exe(x)
    np.testing.assert_array_equal(x, expected)


def test_a_wrong_plan_stops_the_compilation(monkeypatch):
    lay_out = rewrite.lay_out

    def all_at_zero(requests, effort):
        layout = lay_out(requests, effort)
        return Layout([offset * 0 for offset in layout.offsets], layout.size)

    monkeypatch.setattr(rewrite, "lay_out", all_at_zero)
    for name in ("branch_storage", "workspace_multi_caller"):
        with pytest.raises(flowir.CompileError, match="share bytes"):
            flowir.compile(CASES / f"{name}.mlir")
