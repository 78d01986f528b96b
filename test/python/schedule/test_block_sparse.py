"""The block-sparse example, against SciPy."""

import numpy as np
import pytest
from schedule_programs import example, gather_scatter, scatter_add, whole
from scipy.sparse import bsr_array

import flowir
from flowir import ExecutionError, ScheduleError

# Block rows 0, 2 and 5 are empty, 3 repeats 1, and 4 names one column twice.
INDPTR = np.array([0, 0, 2, 2, 4, 7, 7], np.int32)
INDICES = np.array([0, 3, 0, 3, 2, 1, 2], np.int32)


def operands(columns, dtype=np.float32):
    generator = np.random.default_rng(columns)
    data, x = whole(generator, 7, 16, 16), whole(generator, 64, columns)
    data[2:4] = data[0:2]
    expected = bsr_array((data, INDICES, INDPTR), shape=(96, 64)) @ x
    return data.astype(dtype), x.astype(dtype), expected


@pytest.fixture(scope="module")
def multiply():
    return flowir.compile(example.cpu_schedule().module, threads=2)


def test_tensorize_needs_the_index_read_hidden():
    sch = flowir.Schedule(example.F32_PROGRAM)
    tile = example.tile(sch, 16)
    with pytest.raises(ScheduleError, match=r"4 regions and the intrinsic 3: read 0, indices\[p\]"):
        sch.tensorize(tile, "fma_f32_16x16x16")
    sch.unsafe_hide_buffer_access(tile, "read", [0])
    sch.tensorize(tile, "fma_f32_16x16x16")
    assert "call @fma_f32_16x16x16" in str(sch.module)
    with pytest.raises(ScheduleError, match="may collide between iterations of loop p"):
        sch.parallel(sch.get_loops(tile)[1])


@pytest.mark.parametrize("columns", [0, 5, 64, 150])
def test_the_product_is_scipys(multiply, columns):
    data, x, expected = operands(columns)
    y = np.full((96, columns), np.nan, np.float32)
    multiply(INDPTR, INDICES, data, x, y)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("columns", [5, 64])
@pytest.mark.parametrize(
    ("array", "value", "buffer"),
    [("indices", 4, "x"), ("indices", -1, "x"), ("indices", 2**31 - 1, "x"), ("indptr", 8, "")],
)
def test_an_index_out_of_range_is_an_error(multiply, array, value, buffer, columns):
    arrays = {"indptr": INDPTR.copy(), "indices": INDICES.copy()}
    arrays[array][-1] = value
    data, x, _ = operands(columns)
    with pytest.raises(ExecutionError, match=f"an index into {buffer}.* is out of range"):
        multiply(*arrays.values(), data, x, np.empty((96, columns), np.float32))


@pytest.mark.parametrize("primitive", [None, "vectorize", "cache_write"])
def test_a_scattered_write_stays_inside_its_buffer(primitive):
    sch = scatter_add.schedule()
    p, j = sch.get_loops("B")
    if primitive == "vectorize":
        sch.vectorize(j)
    elif primitive == "cache_write":
        sch.split(j, [None, 4])
        sch.cache_write("B", 0, at=p)
    run = flowir.compile(sch.module)
    for row in (-1, 4, 2**61, -(2**63)):
        around = np.zeros((6, 9), np.float32)
        with pytest.raises(ExecutionError, match="an index into Y is out of range in dimension 0"):
            run(np.full(7, row), np.ones((7, 9), np.float32), around[1:5])
        assert not around.any()


def test_a_program_without_a_schedule_is_guarded_too():
    a, ia, b, ib = gather_scatter.inputs(np.random.default_rng(0))
    ia[3] = 20
    with pytest.raises(ExecutionError, match="an index into .* is out of range"):
        flowir.compile(gather_scatter.source)(a, ia, b, ib)


@pytest.mark.parametrize("columns", [40, 320])
def test_tensor_cores(columns):
    multiply = flowir.compile(example.gpu_schedule().module, target="cuda-sim")
    assert any("mma.sync.aligned.m16n8k16" in ptx for ptx in multiply.ptx.values())
    data, x, expected = operands(columns, np.float16)
    y = np.full((96, columns), np.nan, np.float32)
    multiply(INDPTR, INDICES, data, x, y)
    np.testing.assert_array_equal(y, expected)
    with pytest.raises(ExecutionError, match="out of range"):
        multiply(INDPTR, INDICES + 1, data, x, y)


def test_tensor_cores_need_a_gpu_target():
    with pytest.raises(flowir.CompileError, match="needs a CUDA target"):
        flowir.compile(example.gpu_schedule().module)
