"""Registering, testing and matching intrinsics."""

import numpy as np
import pytest
from schedule_programs import Program, dynamic_matmul, function, matmul, nest, whole

import flowir
from flowir import ScheduleError
from flowir.schedule import check_intrinsic, register_intrinsic

AXPY = "%alpha: f32, %X: memref<4xf32>, %Y: memref<4xf32>"


def axpy_loop(x="%X[%i]", y="%Y[%i]", combine="addf %y, %product"):
    return f"""%x = load {x}
    %y = load {y}
    %product = arith.mulf %alpha, %x : f32
    %sum = arith.{combine} : f32
    store %sum, {y}"""


def axpy_vectors(addend="%y"):
    return function(
        AXPY,
        f"""%x = vector.load\t%X[%c0] : memref<4xf32>, vector<4xf32>
        %y = vector.load\t%Y[%c0] : memref<4xf32>, vector<4xf32>
        %a = vector.broadcast %alpha : f32 to vector<4xf32>
        %sum = vector.fma %a, %x, {addend} : vector<4xf32>
        vector.store\t%sum, %Y[%c0] : memref<4xf32>, vector<4xf32>""",
    )


@pytest.fixture(scope="module")
def axpy():
    description = function(AXPY, nest({"i": 4}, axpy_loop(), name=None))
    return register_intrinsic("axpy", description, axpy_vectors())


@pytest.mark.parametrize("name", ["fma_f32_16x32x16", "fma_f32_7x19x3", "fma_f32_1x8x1", "axpy"])
def test_implementations_agree_with_their_descriptions(name, axpy):
    check_intrinsic(name)


def test_check_finds_a_wrong_implementation(axpy):
    register_intrinsic("wrong", axpy.description, axpy_vectors(addend="%x"))
    with pytest.raises(ScheduleError, match=r"argument 2 differs at \[0\]: the description gives"):
        check_intrinsic("wrong")


@pytest.mark.parametrize(
    ("implementation", "cause"),
    [
        (function("%X: memref<4xf32>", ""), "description has 3 arguments"),
        (function(AXPY.replace("4", "5"), ""), "argument 1 is memref<4xf32> in the description"),
        (function(AXPY, "store %alpha, %X[%c0]"), "implementation writes argument 1"),
        (function(AXPY, "") + "func.func private @f()", "just one function"),
    ],
)
def test_registration_refuses_functions_that_do_not_fit(axpy, implementation, cause):
    with pytest.raises(ScheduleError, match=cause):
        register_intrinsic("bad", axpy.description, implementation)


def rows_program(body, arguments="%X: memref<3x4xf32>, %Y: memref<3x4xf32>", loops=None):
    return function(f"%alpha: f32, {arguments}", nest(loops or {"r": 3, "i": 4}, body))


def test_commuted_operands_unit_loops_and_a_scalar(axpy):
    body = axpy_loop("%X[%r, %i]", "%Y[%u, %i]", "addf %product, %y")
    body = body.replace("%alpha, %x", "%x, %alpha")

    def reference(alpha, x, y):
        y[2] += alpha * x.sum(0)

    program = Program(
        rows_program(body, loops={"r": 3, "i": 4, "u": (2, 3)}),
        lambda g: [whole(g), whole(g, 3, 4), whole(g, 3, 4)],
        reference,
    )
    sch = program.schedule()
    block = sch.get_block("B")
    sch.tensorize(sch.get_loops(block)[1], "axpy")
    assert "call @axpy" in str(sch.module)
    program.check(sch)
    with pytest.raises(ScheduleError, match="stale"):
        sch.get(block)


@pytest.mark.parametrize(
    ("source", "difference"),
    [
        (
            rows_program(axpy_loop("%X[%r, %i]", "%Y[%r, %i]"), loops={"r": 3, "i": 3}),
            "loop i of 3 iterations, where the intrinsic has loop i of 4",
        ),
        (
            rows_program(axpy_loop("%X[%r, %i]", "%Y[%r, %i]", "subf %y, %product")),
            "'arith.subf', where the intrinsic has 'arith.addf'",
        ),
        (
            rows_program(axpy_loop("%X[%r, %r]", "%Y[%r, %i]")),
            r"has X\[r, r\], where the intrinsic has X\[i\]",
        ),
        (
            rows_program(axpy_loop("%X[%i, %r]", "%Y[%r, %i]")).replace("3x4", "4x4"),
            "layout of memref<4x4xf32> does not fit",
        ),
        (
            rows_program(axpy_loop("%Y[%c1, %i]", "%Y[%r, %i]")),
            r"Y\[r, 0:4\] is written, and may overlap Y\[1, 0:4\]",
        ),
        (
            rows_program(axpy_loop("%X[%r, %i]", "%Y[%r, %i]") + "\nstore %sum, %X[%r, %i]"),
            "loop i holds 2 loops or stores, where the intrinsic has 1",
        ),
    ],
)
def test_a_mismatch_names_the_first_difference(axpy, source, difference):
    sch = flowir.Schedule(source)
    loop, before = sch.get_loops("B")[1], str(sch.module)
    with pytest.raises(ScheduleError, match=f"does not match 'axpy': .*{difference}"):
        sch.tensorize(loop, axpy)
    assert str(sch.module) == before


def test_hiding_an_operand_does_not_make_a_match(axpy):
    sch = flowir.Schedule(rows_program(axpy_loop("%X[%r, %i]", "%Y[%r, %i]")))
    tile = sch.blockize(sch.get_loops("B")[1])
    sch.unsafe_hide_buffer_access(tile, "write", [0])
    with pytest.raises(ScheduleError, match=r"the write of Y\[r, 0:4\] is hidden"):
        sch.tensorize(tile, axpy)


def test_only_the_unsafe_primitive_promises_that_an_index_is_constant(axpy):
    body = "%row = load %rows[%r, %i]\n" + axpy_loop("%X[%row, %i]", "%Y[%r, %i]")
    arguments = "%rows: memref<3x4xindex>, %X: memref<5x4xf32>, %Y: memref<3x4xf32>"

    def inputs(g):
        return [whole(g), g.integers(0, 5, (3, 1)).repeat(4, 1), whole(g, 5, 4), whole(g, 3, 4)]

    def reference(alpha, rows, x, y):
        y += alpha * np.take_along_axis(x, rows, 0)

    program = Program(rows_program(body, arguments), inputs, reference)
    sch = program.schedule()
    sch.hide_index_accesses("B")
    tile = sch.blockize(sch.get_loops("B")[1])
    sch.hide_index_accesses(tile)
    with pytest.raises(ScheduleError, match=r"has X\[rows\[r, i\], i\]"):
        sch.tensorize(tile, axpy)
    sch.unsafe_hide_buffer_access(tile, "read", [0])
    sch.tensorize(tile, axpy)
    program.check(sch)


@pytest.mark.parametrize("program", [matmul, dynamic_matmul])
def test_a_packed_matmul_with_remainders(program):
    sch = program.schedule()
    (i0, i1), (j0, j1), (k0, k1) = (
        sch.split(loop, [None, size])
        for loop, size in zip(sch.get_loops("B"), (4, 8, 4), strict=True)
    )
    sch.reorder(j0, i0, k0, i1, j1, k1)
    with pytest.raises(ScheduleError, match="has an init; call decompose_reduction first"):
        sch.tensorize(i1, "fma_f32_4x8x4")
    sch.decompose_reduction("B", k0)
    sch.cache_read("B", 1, at=j0)
    sch.tensorize(i1, "fma_f32_4x8x4")
    sch.parallel(j0)
    with flowir.runtime.checking():
        program.check(sch, seeds=range(12), threads=2)


def test_an_unknown_intrinsic():
    sch = matmul.schedule()
    with pytest.raises(ScheduleError, match="no intrinsic 'gemm'; there are fma_f32_MxNxK"):
        sch.tensorize("B", "gemm")
    with pytest.raises(ScheduleError, match="multiples of 16, 8 and 16"):
        sch.tensorize("B", "mma_f16_4x4x4")


def test_a_trace_carries_its_intrinsic(axpy):
    source = rows_program(axpy_loop("%X[%r, %i]", "%Y[%r, %i]"))
    first, second = flowir.Schedule(source), flowir.Schedule(source)
    register_intrinsic("passing", axpy.description, axpy.implementation)
    first.tensorize(first.get_loops("B")[1], "passing")
    register_intrinsic("passing", axpy.description, axpy_vectors(addend="%x"))
    second.replay(flowir.schedule.Trace.from_json(first.trace.to_json()))
    assert str(second.module) == str(first.module)
