"""Faults planted in the PTX of real kernels must be reported, whatever the numbers come to."""

import ctypes
import dataclasses
import re
import subprocess
import sys

import numpy as np
import pytest
from cpu_programs import whole_numbers
from cuda_programs import Program

import flowir
from flowir.runtime.cuda import to_device
from flowir.runtime.cuda.driver import open_driver
from flowir.runtime.executable import Executable


def with_ptx(executable, change):
    artifact = executable._artifact
    ptx = {name: change(text) for name, text in artifact.device["ptx"].items()}
    assert ptx != artifact.device["ptx"], "the fault was not planted"
    return Executable(dataclasses.replace(artifact, device={**artifact.device, "ptx": ptx}))


def replacing(pattern, replacement, occurrence=0):
    def change(text):
        match = list(re.finditer(pattern, text))[occurrence]
        return text[: match.start()] + match.expand(replacement) + text[match.end() :]

    return change


@pytest.fixture(scope="module")
def product():
    p = Program()
    a, b = (p.argument(whole_numbers(*shape, dtype=np.float16)) for shape in [(64, 512), (512, 64)])
    executable = p.compile(p.named(a.array @ b.array, "matmul", [a, b]))
    np.testing.assert_array_equal(executable(*p.inputs), a.array @ b.array)
    return executable, p.inputs


@pytest.fixture(scope="module")
def row_sums():
    p = Program()
    x = p.argument(whole_numbers(3, 2048))
    return p.compile(
        p.generic(x.array.sum(1), "ij->i", [x], "%r = arith.addf %a, %out : f32")
    ), p.inputs


def test_the_simulated_ptx_is_the_real_ptx(row_sums):
    p = Program()
    x = p.argument(whole_numbers(3, 2048))
    text = p.text(p.generic(x.array.sum(1), "ij->i", [x], "%r = arith.addf %a, %out : f32"))
    assert flowir.compile(text, target="cuda").ptx == row_sums[0].ptx


def test_every_barrier_of_a_product_is_missed_when_removed(product):
    executable, inputs = product
    (text,) = executable.ptx.values()
    assert text.count("bar.sync") >= 3
    for barrier in range(text.count("bar.sync")):
        with pytest.raises(flowir.ExecutionError, match="shared-memory race|before its cp.async"):
            with_ptx(executable, replacing(r"bar\.sync\s+0;", "", barrier))(*inputs)


@pytest.mark.parametrize(
    "pattern, replacement",
    [
        (r"cp\.async\.wait_group\s+\d;", ""),
        (r"wait_group\s+2", "wait_group 3"),
        (r"cp\.async\.commit_group;", ""),
    ],
)
def test_a_copy_that_is_not_awaited(product, pattern, replacement):
    executable, inputs = product
    with pytest.raises(flowir.ExecutionError, match="before its cp.async was awaited"):
        with_ptx(executable, lambda text: re.sub(pattern, replacement, text))(*inputs)


def _only_threads_below(count):
    """A replacement after which the other threads have returned."""
    test = f".reg .b32 t; .reg .pred q; mov.u32 t, %tid.x; setp.ge.u32 q, t, {count};"
    return rf"{{ {test} @q ret; }} \g<0>"


@pytest.mark.parametrize(
    "pattern, replacement, report",
    [
        (r"bar\.sync\s+0;", "", "shared-memory race"),
        (r"bar\.sync\s+0;", _only_threads_below(5), "divergent barrier"),
        (r"bar\.sync\s+0;", _only_threads_below(32), "divergent barrier"),
        (r"shfl\.sync[^;]*;", _only_threads_below(5), "divergent warp instruction"),
        (r"(ld\.global[^;]*\[%rd\d+)\]", r"\1+4]", "misaligned access of 16 bytes"),
        (
            r"(st\.global[^;]*\[%rd\d+)\]",
            r"\1+4]",
            r"out-of-bounds .*offset 12 of an allocation of 12",
        ),
        (r"(ld\.shared[^;]*\[%rd\d+)\]", r"\1+4096]", "out-of-bounds access of shared memory"),
        (r"ret;", "brkpt;", "does not know brkpt"),
    ],
)
def test_faults_are_reported_with_their_place(row_sums, pattern, replacement, report):
    executable, inputs = row_sums
    with pytest.raises(flowir.ExecutionError, match=report) as caught:
        with_ptx(executable, replacing(pattern, replacement))(*inputs)
    assert "PTX line" in str(caught.value)
    np.testing.assert_array_equal(executable(*inputs), inputs[0].sum(1))


def test_a_host_read_of_device_memory():
    array = to_device(np.arange(4), "cuda-sim")
    ctypes.string_at(array.address, 8)
    with pytest.raises(flowir.ExecutionError, match="the host read or wrote device memory"):
        array.numpy()
    assert array.numpy().tolist() == [0, 1, 2, 3]


def test_a_host_read_is_found_if_the_first_use_was_under_the_checking_allocator():
    code = """if True:
        import ctypes, sys, numpy as np, pytest, flowir
        from flowir.runtime.cuda import to_device
        with flowir.runtime.checking():
            array = to_device(np.arange(4), "cuda-sim")
        read = flowir.compile(sys.argv[1])
        for _ in range(2):  # The allocator's own handler must go on working too.
            with flowir.runtime.checking(), pytest.raises(Exception, match="use after free"):
                read(np.ones(4, np.float32))
        ctypes.string_at(array.address, 8)
        array.numpy()"""
    use_after_free = """func.func @main(%x: memref<4xf32>) {
      %c0 = arith.constant 0 : index
      %first = memref.load %x[%c0] : memref<4xf32>
      %count = arith.fptosi %first : f32 to i64
      %size = arith.index_cast %count : i64 to index
      %buffer = memref.alloc(%size) : memref<?xf32>
      memref.dealloc %buffer : memref<?xf32>
      %stale = memref.load %buffer[%c0] : memref<?xf32>
      memref.store %stale, %x[%c0] : memref<4xf32>
      return
    }"""
    command = [sys.executable, "-c", code, use_after_free]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert "the host read or wrote device memory" in finished.stderr


_ONE_WARP = """
.version 8.0
.target sm_80
.address_size 64
.visible .entry test(.param .u64 p0) {
  .reg .b32 %r<16>;
  .reg .b64 %rd<8>;
  .shared .align 16 .b8 tile[512];
  ld.param.u64 %rd0, [p0];
  mov.u32 %r15, %laneid;
  mad.wide.u32 %rd2, %r15, 32, %rd0;
  ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%rd2];
  ld.global.v4.b32 {%r4, %r5, %r6, %r7}, [%rd2+16];
  BODY
  st.global.v4.b32 [%rd2], {%r0, %r1, %r2, %r3};
  ret;
}"""


def one_warp(body, registers):
    """Run `body` with %r0 to %r7 of each lane from a row of `registers`. Gives %r0 to %r3."""
    driver = open_driver("cuda-sim")
    array = to_device(registers.view(np.int32), "cuda-sim")
    address = ctypes.c_uint64(array.address)
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(address))
    with driver.current():
        text = _ONE_WARP.replace("BODY", body).encode()
        module = driver.get(ctypes.c_void_p, "cuModuleLoadData", text)
        kernel = ctypes.c_void_p(
            driver.get(ctypes.c_void_p, "cuModuleGetFunction", module, b"test")
        )
        driver.call("cuLaunchKernel", kernel, 1, 1, 1, 32, 1, 1, 0, None, arguments, None)
    return array.numpy()[:, :4].copy()


def test_mma_has_the_fragment_layout_of_the_ptx_manual():
    a, b = whole_numbers(16, 16, dtype=np.float16), whole_numbers(16, 8, dtype=np.float16)
    registers, expected = np.zeros((32, 16), np.float16), np.zeros((32, 4), np.float32)
    for lane in range(32):
        group, member = lane >> 2, lane % 4
        for i in range(8):
            row = group if i < 2 or 4 <= i < 6 else group + 8
            registers[lane, i] = a[row, member * 2 + (i & 1) + (8 if i >= 4 else 0)]
        for i in range(4):
            registers[lane, 8 + i] = b[member * 2 + (i & 1) + (8 if i >= 2 else 0), group]
            expected[lane, i] = (a @ b)[group + (8 if i >= 2 else 0), member * 2 + (i & 1)]
    body = """mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
        {%r0, %r1, %r2, %r3}, {%r0, %r1, %r2, %r3}, {%r4, %r5}, {%r6, %r6, %r6, %r6};"""
    np.testing.assert_array_equal(one_warp(body, registers).view(np.float32), expected)


@pytest.mark.parametrize("transposed", [False, True])
def test_ldmatrix_gives_each_four_lanes_a_row(transposed):
    matrices = np.arange(256, dtype=np.int16).reshape(4, 8, 8)
    body = f"""mad.wide.u32 %rd4, %r15, 16, tile;
        st.shared.v4.b32 [%rd4], {{%r0, %r1, %r2, %r3}};
        bar.sync 0;
        ldmatrix.sync.aligned.m8n8.x4{".trans" * transposed}.shared.b16
            {{%r0, %r1, %r2, %r3}}, [%rd4];"""
    fragments = one_warp(body, np.pad(matrices.reshape(32, 8), [(0, 0), (0, 8)])).view(np.int16)
    actual = fragments.reshape(32, 4, 2).transpose(1, 0, 2).reshape(4, 8, 8)
    np.testing.assert_array_equal(actual, matrices.swapaxes(1, 2) if transposed else matrices)
