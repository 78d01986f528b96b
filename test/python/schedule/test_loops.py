"""The primitives that rearrange and mark loops."""

from contextlib import nullcontext

import numpy as np
import pytest
from schedule_programs import (
    Program,
    diagonal_stencil,
    dynamic_matmul,
    function,
    gather_scatter,
    horner,
    matmul,
    nest,
    scatter_add,
    skewed_stencil,
    strided_sum,
    triangle,
    two_blocks,
    whole,
)

import flowir
from flowir import ScheduleError


def start(program):
    sch = program.schedule()
    return sch, sch.get_loops(sch.get_block("B"))


def extents(sch, block="B"):
    return [sch.get(loop).extent for loop in sch.get_loops(block)]


def test_split_with_remainders():
    sch, (i, j, k) = start(matmul)
    sch.split(i, [None, 5])
    sch.split(j, [2, None, 4])
    sch.split(k, [3, 4])
    assert extents(sch) == [3, 5, 2, 2, 4, 3, 4]
    matmul.check(sch)


def test_split_keeps_start_and_step():
    sch, (_, j, _) = start(strided_sum)
    sch.split(j, [None, 2])
    assert extents(sch) == [6, 2, 2, 4]
    strided_sum.check(sch)


@pytest.mark.parametrize(
    ("factors", "cause"),
    [
        ([None, 0], "positive factors"),
        ([None, None], "one may be None"),
        ([12], "two or more"),
        ([2, 5], "cover 10 iterations, but loop d0 has 12"),
        ([None, 2.5], "must be an integer"),
        ([None, 2**63], "too large"),
        (4, "must be a list"),
    ],
)
def test_split_refuses_bad_factors(factors, cause):
    sch, loops = start(matmul)
    with pytest.raises(ScheduleError, match=f"split: .*{cause}"):
        sch.split(loops[0], factors)


def test_dynamic_sizes_tile_fuse_and_run_in_parallel():
    sch, (i, j, k) = start(dynamic_matmul)
    (i0, i1), (j0, j1) = sch.split(i, [None, 4]), sch.split(j, [None, 8])
    sch.reorder(i0, j0, k, i1, j1)
    sch.parallel(sch.fuse(i0, j0))
    sch.vectorize(j1)
    sch.unroll(i1)
    sch.decompose_reduction("B", k)
    assert extents(sch) == [None, None, 4, 8]
    dynamic_matmul.check(sch, seeds=range(12), threads=2)


def test_fuse_refuses_what_is_no_rectangle():
    sch, (i, j) = start(triangle)
    with pytest.raises(ScheduleError, match="bounds of loop j may change within loop i"):
        sch.fuse(i, j)
    with pytest.raises(ScheduleError, match="bounds of loop j depend on loop i"):
        sch.reorder(j, i)
    sch, (i, j, k) = start(matmul)
    with pytest.raises(ScheduleError, match="not the next loop"):
        sch.fuse(i, k)
    with pytest.raises(ScheduleError, match="not one inside the other"):
        sch.fuse(j, i)


def test_reorder_keeps_dependences():
    sch, (i, j) = start(diagonal_stencil)
    sch.reorder(j, i)
    assert extents(sch) == [8, 7]
    diagonal_stencil.check(sch)
    sch, (i, j) = start(skewed_stencil)
    with pytest.raises(ScheduleError, match=r"write to A\[i, j\] and the read of A\[i - 1, j \+ 1"):
        sch.reorder(j, i)


def test_reorder_permutes_a_sum_but_no_other_recurrence():
    sch, (i, j, k) = start(strided_sum)
    sch.reorder(k, j, i)
    strided_sum.check(sch)
    sch, (i, j, k) = start(horner)
    sch.reorder(j, k, i)
    horner.check(sch)
    with pytest.raises(ScheduleError, match="other order"):
        sch.reorder(k, j)


def test_reorder_keeps_the_init_first():
    sch, (_, j, k) = start(matmul)
    outer, inner = sch.split(sch.fuse(j, k), [None, 4])
    with pytest.raises(ScheduleError, match="other order"):
        sch.reorder(inner, outer)


def test_reorder_refuses_an_imperfect_nest():
    sch, (i, j) = start(two_blocks)
    with pytest.raises(ScheduleError, match="not perfectly nested"):
        sch.reorder(j, i)
    with pytest.raises(ScheduleError, match="given twice"):
        sch.reorder(j, j)


@pytest.mark.parametrize("primitive", ["parallel", "vectorize"])
@pytest.mark.parametrize(
    ("program", "position"),
    [(matmul, 2), (gather_scatter, 0), (scatter_add, 0), (skewed_stencil, 0), (two_blocks, 0)],
)
def test_iterations_that_may_collide_stay_in_order(primitive, program, position):
    sch, loops = start(program)
    with pytest.raises(ScheduleError, match=f"{primitive}: .* may collide between iterations"):
        getattr(sch, primitive)(loops[position])


def test_a_scatter_is_parallel_along_its_dense_axis():
    sch, (p, j) = start(scatter_add)
    sch.reorder(j, p)
    sch.parallel(j)
    assert sch.get(j).kind == "parallel"
    scatter_add.check(sch, threads=2)


@pytest.mark.parametrize(("columns", "is_legal"), [("%n", True), (5, False)])
def test_rows_of_a_flat_array(columns, is_legal):
    body = "%top = arith.muli %i, %n : index\n%at = arith.addi %top, %j : index\nstore %i, %A[%at]"
    source = function("%A: memref<?xindex>, %n: index", nest({"i": 3, "j": columns}, body))
    sch = flowir.Schedule(source)
    with nullcontext() if is_legal else pytest.raises(ScheduleError, match="may collide"):
        sch.parallel(sch.get_loops("B")[0])
    flat = np.full(12, -1)
    flowir.compile(sch.module)(flat, 4 if is_legal else 3)
    np.testing.assert_array_equal(flat[:9], np.arange(3).repeat(4 if is_legal else 3)[:9])


def test_a_later_primitive_may_not_break_a_mark():
    sch, (i, j) = start(diagonal_stencil)
    sch.parallel(j)
    with pytest.raises(ScheduleError, match="loop j could not stay 'parallel'"):
        sch.reorder(j, i)
    with pytest.raises(ScheduleError, match="already marked 'parallel'"):
        sch.split(j, [None, 2])


@pytest.mark.parametrize(("program", "position"), [(two_blocks, 1), (matmul, 0), (horner, 0)])
def test_vectorize_conditions_strides_and_inner_loops(program, position):
    sch, loops = start(program)
    sch.vectorize(loops[position])
    program.check(sch)


def test_vectorize_a_gather_with_math_booleans_and_division():
    body = """%index = load %I[%i]
    %a = load %A[%index]
    %size = math.absf %a : f32
    %keep = load %M[%i]
    %position = arith.index_cast %i : index to i32
    %next = arith.addi %i, %c1 : index
    %share = arith.divui %c9, %next : index
    %small = arith.index_cast %share : index to i32
    %sum = arith.addi %position, %small : i32
    %other = arith.sitofp %sum : i32 to f32
    %b = arith.select %keep, %size, %other : f32
    store %b, %B[%i]"""
    arguments = "%A: memref<5xf32>, %I: memref<11xindex>, %M: memref<11xi1>, %B: memref<11xf32>"

    def reference(a, index, keep, b):
        b[:] = np.where(keep, abs(a[index]), np.arange(11) + 9 // np.arange(1, 12))

    program = Program(
        function(arguments, nest({"i": 11}, body)),
        lambda g: [whole(g, 5), g.integers(0, 5, 11), g.random(11) < 0.5, whole(g, 11)],
        reference,
    )
    sch, (i,) = start(program)
    sch.vectorize(sch.split(i, [None, 4])[1])
    program.check(sch)


@pytest.mark.parametrize("primitive", ["vectorize", "unroll"])
def test_a_constant_extent_is_needed(primitive):
    sch, loops = start(dynamic_matmul)
    with pytest.raises(ScheduleError, match="not a constant; split it first"):
        getattr(sch, primitive)(loops[0])


def test_an_unknown_call_is_not_moved():
    source = "func.func private @log(index)\n" + function(
        "", "scf.for %i = %c0 to %c4 step %c1 { func.call @log(%i) : (index) -> () }"
    ).replace("() }", '() } {sched.block = "B"}')
    with pytest.raises(flowir.CompileError, match="not known what memory 'func.call'"):
        flowir.Schedule(source)


def test_overlapping_arguments_are_an_error_not_a_race():
    body = "%from = arith.subi %c7, %i : index\n%a = load %A[%from]\nstore %a, %B[%i]"
    sch = flowir.Schedule(function("%A: memref<8xf32>, %B: memref<8xf32>", nest({"i": 8}, body)))
    sch.vectorize(*sch.get_loops("B"))
    reverse, data = flowir.compile(sch.module), np.arange(16, dtype=np.float32)
    with pytest.raises(flowir.ExecutionError, match="arguments A and B overlap"):
        reverse(data[:8], data[7:15])
    reverse(data[:8], data[8:])
    np.testing.assert_array_equal(data[8:], np.arange(8)[::-1])
