"""Loops on GPU axes. The simulator reports a missing barrier as a race."""

import pytest
from schedule_programs import (
    Program,
    dynamic_matmul,
    function,
    matmul,
    nest,
    scatter_add,
    triangle,
    two_blocks,
    whole,
)

from flowir import ScheduleError
from flowir.schedule import check_intrinsic


@pytest.mark.parametrize("target", ["cuda-sim", "cpu"])
def test_a_grid_of_tiles(target):
    sch = dynamic_matmul.schedule()
    i, j, _ = sch.get_loops("B")
    (i0, i1), (j0, j1) = sch.split(i, [None, 4]), sch.split(j, [None, 8])
    sch.reorder(i0, j0, i1, j1)
    sch.cache_write("B", 0, at=j1)
    for loop, axis in zip(
        (i0, j0, i1, j1), ("blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x"), strict=True
    ):
        sch.bind(loop, axis)
    dynamic_matmul.check(sch, seeds=range(12), target=target)


@pytest.mark.parametrize("producer", ["threadIdx.x", "threadIdx.y", None])
def test_threads_see_what_others_of_their_block_wrote(producer):
    mirror = "%from = arith.subi %c39, %j : index\n%t = load %T[%i, %from]\nstore %t, %A[%i, %j]"
    add = """%a = load %A[%i, %j]
    %t = load %T[%i, %j]
    %sum = arith.addf %a, %t : f32
    store %sum, %T[%i, %j]"""
    body = nest({"i": 3}, nest({"j": 40}, add, "producer") + nest({"j": 40}, mirror), name=None)

    def reference(a, t):
        t += a
        a[:] = t[:, ::-1]

    source = function("%A: memref<3x40xf32>, %T: memref<3x40xf32>", body)
    program = Program(source, lambda g: [whole(g, 3, 40), whole(g, 3, 40)], reference)
    sch = program.schedule()
    i, j = sch.get_loops("B")
    sch.bind(i, "blockIdx.x")
    sch.bind(j, "threadIdx.x")
    if producer:
        sch.bind(sch.split(sch.get_loops("producer")[1], [None, 4])[1], producer)
    program.check(sch, target="cuda-sim")


def test_a_cache_outside_a_kernel_is_in_device_memory():
    sch = matmul.schedule()
    sch.bind(sch.get_loops("B")[1], "threadIdx.x")
    sch.cache_read("B", 1)
    matmul.check(sch, target="cuda-sim")


def test_a_host_loop_launches_a_kernel_each_time():
    sch = two_blocks.schedule()
    sch.bind(sch.get_loops("B")[1], "threadIdx.x")
    sch.bind(sch.get_loops("producer")[1], "blockIdx.x")
    two_blocks.check(sch, target="cuda-sim")


def test_the_tensor_core_tile_agrees_with_its_description():
    check_intrinsic("mma_f16_32x16x32", target="cuda-sim")


@pytest.mark.parametrize(
    ("program", "axes", "cause"),
    [
        (matmul, ["warp"], "axis must be one of blockIdx.x"),
        (scatter_add, ["blockIdx.x"], "may collide"),
        (matmul, ["threadIdx.x", "threadIdx.x"], "cannot be inside"),
        (matmul, ["threadIdx.x", "blockIdx.x"], "cannot be inside"),
        (dynamic_matmul, ["threadIdx.x"], "needs a constant number of iterations"),
        (triangle, ["blockIdx.x", "blockIdx.y"], "may collide|do not make a grid"),
    ],
)
def test_what_is_no_kernel_is_refused(program, axes, cause):
    sch = program.schedule()
    *accepted, refused = zip(sch.get_loops("B"), axes, strict=False)
    for loop, axis in accepted:
        sch.bind(loop, axis)
    with pytest.raises(ScheduleError, match=cause):
        sch.bind(*refused)


def test_limits_of_a_block():
    sch = matmul.schedule()
    i, j, _ = sch.get_loops("B")
    with pytest.raises(ScheduleError, match="2048 x 1 x 1 threads"):
        sch.bind(sch.split(j, [None, 2048])[1], "threadIdx.x")
    sch = matmul.schedule()
    i, j, _ = sch.get_loops("B")
    sch.bind(i, "threadIdx.y")
    with pytest.raises(ScheduleError, match="must be perfectly nested"):
        sch.bind(sch.split(j, [None, 4])[1], "threadIdx.x")
