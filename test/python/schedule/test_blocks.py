"""Forming blocks, their regions, and the primitives that add blocks."""

from pathlib import Path

import cases.reference
import numpy as np
import pytest
from schedule_programs import (
    Program,
    block_sparse,
    convolution,
    diagonal_stencil,
    dynamic_matmul,
    function,
    gather_scatter,
    matmul,
    nest,
    scatter_add,
    strided_sum,
    whole,
)

import flowir
from flowir import ScheduleError


def texts(regions):
    return list(map(str, regions))


def test_regions_are_in_order_of_first_access():
    block = gather_scatter.schedule().get("B")
    assert texts(block.reads) == ["IA[i]", "A[IA[i]]", "IB[i]"]
    assert texts(block.writes) == ["B[IB[i]]"]
    assert (block.spatial_axes, block.reduction_axes, block.has_init) == (["i"], [], False)


def test_a_reduction_has_axes_and_an_init():
    block = strided_sum.schedule().get("B")
    assert (block.spatial_axes, block.reduction_axes) == (["i"], ["j - 1", "k"])
    assert block.has_init and matmul.schedule().get("B").has_init


def test_blockize_covers_the_tile():
    sch = convolution.schedule()
    tile = sch.get(sch.blockize(sch.get_loops("B")[1]))
    assert [(x.buffer, x.offsets, x.sizes) for x in tile.reads[:2]] == [
        ("X", ("d0", 0), (3, 10)),
        ("W", (0, 0), (3, 3)),
    ]
    assert tile.writes[0].sizes == (1, 8) and len(sch.get_loops("B")) == 3
    convolution.check(sch)


@pytest.mark.parametrize(
    ("kind", "indices", "reads", "writes"),
    [
        ("read", [0, 2], ["A[IA[i]]"], ["B[IB[i]]"]),
        ("read", np.array([1, 1]), ["IA[i]", "IB[i]"], ["B[IB[i]]"]),
        ("read", [], ["IA[i]", "A[IA[i]]", "IB[i]"], ["B[IB[i]]"]),
        ("write", [0], ["IA[i]", "A[IA[i]]", "IB[i]"], []),
    ],
)
def test_hiding_changes_one_list_and_no_result(kind, indices, reads, writes):
    sch = gather_scatter.schedule()
    block = sch.get_block("B")
    sch.unsafe_hide_buffer_access(block, kind, indices)
    assert (texts(sch.get(block).reads), texts(sch.get(block).writes)) == (reads, writes)
    gather_scatter.check(sch)


def test_positions_count_only_what_is_visible():
    sch = gather_scatter.schedule()
    sch.unsafe_hide_buffer_access("B", "read", [0])
    sch.unsafe_hide_buffer_access("B", "read", [1])
    assert texts(sch.get("B").hidden_reads) == ["IA[i]", "IB[i]"]


@pytest.mark.parametrize(
    ("kind", "indices", "cause"),
    [
        ("opaque", [0], "buf_type must be 'read' or 'write', not 'opaque'"),
        (None, [], "buf_type must be 'read' or 'write'"),
        ("read", [0, 3], r"index 3 is out of range.* 3 read regions \(valid indices: 0 to 2\)"),
        ("read", [-1], "index -1 is out of range"),
        ("write", [1], "valid indices: only 0"),
        ("read", [True], "must be an integer"),
        ("read", 0, "must be a list"),
    ],
)
def test_hiding_refuses_bad_arguments(kind, indices, cause):
    sch = gather_scatter.schedule()
    before = str(sch.module)
    with pytest.raises(ScheduleError, match=cause):
        sch.unsafe_hide_buffer_access("B", kind, indices)
    assert str(sch.module) == before and not sch.trace.steps


def test_checks_still_see_hidden_accesses():
    sch = diagonal_stencil.schedule()
    sch.unsafe_hide_buffer_access("B", "read", [0])
    sch.unsafe_hide_buffer_access("B", "write", [0])
    with pytest.raises(ScheduleError, match="may collide"):
        sch.parallel(sch.get_loops("B")[0])


def test_checked_hiding_needs_an_index_that_is_constant_over_the_tile():
    sch = scatter_add.schedule()
    p, j = sch.get_loops("B")
    row, everything = sch.blockize(j), sch.blockize(p)
    sch.hide_index_accesses(row)
    sch.hide_index_accesses(everything)
    assert texts(sch.get(row).hidden_reads) == ["rows[p]"]
    assert not sch.get(everything).hidden_reads


def test_a_larger_tile_shows_an_index_again():
    sch = scatter_add.schedule()
    sch.hide_index_accesses("B")
    p, j = sch.get_loops("B")
    assert texts(sch.get(sch.blockize(j)).hidden_reads) == ["rows[p]"]
    assert not sch.get(sch.blockize(p)).hidden_reads


@pytest.mark.parametrize(
    "use",
    [
        "%b = arith.addi %a, %index : index\nstore %b, %B[%i]",
        "store %a, %B[%i]\nstore %i, %I[%i]",
        "%c = arith.cmpi eq, %index, %c0 : index\nscf.if %c { store %a, %B[%i] }",
    ],
)
def test_checked_hiding_leaves_what_is_more_than_an_address(use):
    body = "%index = load %I[%i]\n%a = load %A[%index]\n" + use
    arguments = ", ".join(f"%{name}: memref<4xindex>" for name in "IAB")
    sch = flowir.Schedule(function(arguments, nest({"i": 4}, body)))
    sch.hide_index_accesses("B")
    assert not sch.get("B").hidden_reads


def test_caches_hold_one_tile():
    sch = matmul.schedule()
    i, j, k = sch.get_loops("B")
    j0, j1 = sch.split(j, [None, 6])
    sch.reorder(j0, i, k, j1)
    pack = sch.get(sch.cache_read("B", 1, at=j0))
    flush = sch.cache_write("B", 0, at=i)
    assert (pack.reads[0].buffer, pack.writes[0].buffer) == ("B", "B_cache")
    assert [x.buffer for x in sch.get("B").reads][:2] == ["A", "B_cache"]
    assert sch.get("B").writes[0].buffer == sch.get(flush).reads[0].buffer
    assert "memref<10x6xf32>" in str(sch.module) and "memref<1x6xf32>" in str(sch.module)
    sch.parallel(j0)
    with flowir.runtime.checking():
        matmul.check(sch, threads=2)


def test_caches_of_dynamic_and_indirect_regions():
    sch = dynamic_matmul.schedule()
    sch.cache_read("B", 1)
    sch.cache_write("B", 0, at=sch.get_loops("B")[0])
    dynamic_matmul.check(sch, seeds=range(12))
    sch = block_sparse.schedule()
    i, _, _, j, _ = sch.get_loops("B")
    sch.cache_read("B", 2, at=j)
    sch.cache_write("B", 0, at=i)
    assert "memref<16x1xf32>" in str(sch.module)
    block_sparse.check(sch)


def test_a_cache_may_not_go_stale():
    sch = diagonal_stencil.schedule()
    with pytest.raises(ScheduleError, match="A may be written in loop i"):
        sch.cache_read("B", 0)
    with pytest.raises(ScheduleError, match="index 1 is out of range"):
        sch.cache_write("B", 1)


def test_decompose_reduction():
    sch = strided_sum.schedule()
    i, j, k = sch.get_loops("B")
    with pytest.raises(ScheduleError, match="reduction loop j is outside loop k"):
        sch.decompose_reduction("B", k)
    init = sch.get(sch.decompose_reduction("B", i))
    assert (init.name, init.reads, texts(init.writes)) == ("B_init", [], ["S[i_init]"])
    assert not sch.get("B").has_init
    strided_sum.check(sch)
    with pytest.raises(ScheduleError, match="has no init"):
        sch.decompose_reduction("B", j)


def test_an_init_may_not_overtake_a_write_to_its_element():
    body = """%first = arith.cmpi eq, %k, %c0 : index
    scf.if %first {
      %row = load %rows[%p]
      store %c0, %S[%row]
    }
    %row = load %rows[%p]
    %old = load %S[%row]
    %new = arith.addi %old, %p : index
    store %new, %S[%row]"""
    source = function("%rows: memref<6xindex>, %S: memref<2xindex>", nest({"p": 6, "k": 3}, body))

    def reference(rows, sums):
        sums[rows] = 3 * np.arange(6)

    program = Program(source, lambda g: [g.integers(0, 2, 6), whole(g, 2, dtype=int)], reference)
    sch = program.schedule()
    p, k = sch.get_loops("B")
    with pytest.raises(ScheduleError, match="may change places if the init"):
        sch.decompose_reduction("B", p)
    sch.decompose_reduction("B", k)
    program.check(sch)


@pytest.mark.parametrize("marked", ["scf.for", "linalg.matmul"])
def test_a_scatter_on_tensors_with_hidden_indices(marked):
    """The indices come from an earlier op, so losing that dependence would show."""
    source = (Path(cases.reference.__file__).parent / "block_sparse_scatter.mlir").read_text()
    if marked == "scf.for":
        source = source.replace("  }\n  return", '  } {sched.block = "B"}\n  return')
    else:
        source = source.replace("linalg.matmul", 'linalg.matmul {sched.block = "B"}')
    sch = flowir.Schedule(source)
    p, *inner = sch.get_loops("B")
    tile = sch.blockize(inner[0]) if inner else sch.get_block("B")
    sch.hide_index_accesses(tile)
    assert len(sch.get(tile).hidden_reads) == (0 if inner else 2)
    sch.tensorize(tile, "fma_f32_4x4x4")
    with pytest.raises(ScheduleError, match="loaded from data, may collide"):
        sch.parallel(p)
    run = flowir.compile(sch.module)
    make_inputs, reference = cases.reference.CASES["block_sparse_scatter"]
    with flowir.runtime.checking():
        for seed in cases.reference.SEEDS:
            inputs = make_inputs(seed)
            np.testing.assert_array_equal(run(*inputs), *reference(*inputs))


def test_a_loop_on_tensors_keeps_its_names_and_leaves_its_arguments():
    source = """
    func.func @main(%A: tensor<3xf32>, %IB: tensor<3xindex>, %B: tensor<4xf32>) -> tensor<4xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%b = %B) -> tensor<4xf32> {
        %a = tensor.extract %A[%i] : tensor<3xf32>
        %to = tensor.extract %IB[%i] : tensor<3xindex>
        %next = tensor.insert %a into %b[%to] : tensor<4xf32>
        scf.yield %next : tensor<4xf32>
      } {sched.block = "B"}
      return %r : tensor<4xf32>
    }"""

    def reference(a, ib, b):
        result = b.copy()
        result[ib] = a
        return result

    program = Program(source, lambda g: [whole(g, 3), g.permutation(4)[:3], whole(g, 4)], reference)
    sch = program.schedule()
    assert texts(sch.get("B").reads + sch.get("B").writes) == ["A[i]", "IB[i]", "B[IB[i]]"]
    program.check(sch)


def test_a_marked_op_in_a_loop_that_makes_new_tensors():
    source = """
    !t = tensor<4x4xf32>
    func.func @main(%x: !t, %w: !t) -> !t {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %zeros = arith.constant dense<0.0> : !t
      %r = scf.for %n = %c0 to %c3 step %c1 iter_args(%v = %x) -> !t {
        %next = linalg.matmul {sched.block = "B"} ins(%v, %w : !t, !t) outs(%zeros : !t) -> !t
        scf.yield %next : !t
      }
      return %r : !t
    }"""
    program = Program(source, lambda g: [whole(g, 4, 4)] * 2, lambda x, w: x @ w @ w @ w)
    sch = program.schedule()
    n, i, _, _ = sch.get_loops("B")
    with pytest.raises(ScheduleError, match="carries values"):
        sch.split(n, [None, 2])
    sch.tensorize(i, "fma_f32_4x4x4")
    with flowir.runtime.checking():
        program.check(sch)


def test_operands_must_still_agree_in_size():
    run = flowir.compile(dynamic_matmul.schedule().module)
    with pytest.raises(flowir.ExecutionError, match="differ in size"):
        run(np.ones((2, 3), np.float32), np.ones((4, 2), np.float32))
