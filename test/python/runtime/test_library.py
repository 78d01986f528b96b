"""Shared libraries, used from C, and aarch64 code under an emulator."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cpu_programs import Program
from dot_programs import assembly, extremes, product
from runtime.programs import EXAMPLES, MODEL, model_reference

from flowir.cli.compile import main as flowir_compile
from flowir.runtime import aligned_empty
from flowir.runtime.container import read_artifact
from flowir.runtime.cpu import host_architecture
from flowir.runtime.loader.linker import Layout
from flowir.support.native import NATIVE_DIR
from flowir.targets.host.library import RUNTIME_SOURCES

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

OK, INVALID_ARGUMENT, BAD_WORKSPACE, EXECUTION_FAILED = range(4)


def run_example(folder, compiler, *flags, runner=()):
    source, library = EXAMPLES / "c_library", folder / "libclassifier.so"
    words = [str(source / "classifier.mlir"), "--emit=library", "-o", str(library), *flags]
    assert flowir_compile(words) == 0
    build = [compiler, source / "main.c", "-Wall", "-Werror", "-I.", "-L.", "-lclassifier"]
    subprocess.run([*build, "-Wl,-rpath,.", "-o", "classify"], cwd=folder, check=True)
    return subprocess.check_output([*runner, "./classify"], cwd=folder, text=True)


def test_the_c_example(tmp_path):
    assert run_example(tmp_path, "cc") == "3 1\n0 6\n"


ARM_COMPILER = "aarch64-linux-gnu-gcc"
needs_emulator = pytest.mark.skipif(
    host_architecture() == "aarch64"
    or not (shutil.which("qemu-aarch64") and shutil.which(ARM_COMPILER)),
    reason=f"needs qemu-aarch64 and {ARM_COMPILER}",
)


def emulator():
    libc = subprocess.check_output([ARM_COMPILER, "-print-file-name=libc.so.6"], text=True)
    return "qemu-aarch64", "-L", Path(libc.strip()).resolve().parents[1]


@needs_emulator
def test_the_c_example_on_aarch64(tmp_path):
    assert run_example(tmp_path, ARM_COMPILER, "--cpu=aarch64", runner=emulator()) == "3 1\n0 6\n"


@needs_emulator
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_arms_dot_product_is_exact(dtype, tmp_path):
    p, left, source = Program(), extremes(dtype, 7, 43), tmp_path / "product.mlir"
    result = product(p, left, extremes(np.int8, 43, 37))
    source.write_text(p.text(result))
    assert "sdot" in assembly(source.read_text(), "neoverse-n1")[0]
    words = [str(source), "--emit=library", "--cpu=neoverse-n1"]
    assert flowir_compile([*words, "-o", str(tmp_path / "libproduct.so")]) == 0
    sizes = f"-DLEFT_BYTES={left.size}", f"-DSUMS={result.array.size}"
    build = [ARM_COMPILER, Path(__file__).with_name("run_product.c"), *sizes, "-I.", "-L."]
    subprocess.run([*build, "-lproduct", "-Wl,-rpath,."], cwd=tmp_path, check=True)
    output = subprocess.check_output([*emulator(), "./a.out"], cwd=tmp_path, input=left.tobytes())
    np.testing.assert_array_equal(np.frombuffer(output, "i4"), result.array.ravel())


@needs_emulator
def test_our_linker_on_aarch64(tmp_path):
    """Link here for a static program under the emulator, which maps the image and calls it."""
    sources = [NATIVE_DIR / name for name in RUNTIME_SOURCES]
    build = [ARM_COMPILER, "-static", f"-I{NATIVE_DIR}", Path(__file__).with_name("run_image.c")]
    subprocess.run([*build, *sources, "-o", tmp_path / "host"], check=True)
    listing = subprocess.check_output(["aarch64-linux-gnu-nm", "-gP", tmp_path / "host"], text=True)
    rows = map(str.split, listing.splitlines())
    addresses = {row[0]: int(row[2], 16) for row in rows if len(row) > 2}

    artifact = read_artifact(Path(__file__).with_name("model-v1-aarch64.flowir"))
    layout, base = Layout(artifact.objects, "aarch64"), 0x200000000
    addresses |= {name: base + layout.size + at for name, at in artifact.globals.items()}
    image = bytearray(layout.size)
    layout.write(memoryview(image), base, addresses.__getitem__)
    entry = base + layout.definitions[artifact.entries["main"].symbol]
    output = subprocess.check_output(
        ["qemu-aarch64", tmp_path / "host", str(base), str(entry)],
        input=bytes(image) + artifact.weights.tobytes(),
    )
    expected = model_reference(np.array([2, 0, 1]), 0.5)
    np.testing.assert_allclose(np.frombuffer(output, "f4").reshape(3, 4), expected, rtol=1e-5)


class Buffer(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.POINTER(ctypes.c_float)),
        ("shape", ctypes.c_int64 * 2),
        ("strides", ctypes.c_int64 * 2),
        ("owner", ctypes.c_void_p),
    )


# Its name would end a comment and a string, and it returns a buffer that it allocates.
ODD_FUNCTION = """
func.func @"*/ \\22odd"(%n: index, %x: f32) -> (memref<?x2xf32>, f32) {
  %buffer = memref.alloc(%n) : memref<?x2xf32>
  linalg.fill ins(%x : f32) outs(%buffer : memref<?x2xf32>)
  %negated = arith.negf %x : f32
  return %buffer, %negated : memref<?x2xf32>, f32
}"""


def test_the_interface(tmp_path):
    source, path = tmp_path / "both.mlir", tmp_path / "lib2 é.so"
    source.write_text(MODEL.read_text() + ODD_FUNCTION)
    flags = ["--emit=library", "-o", str(path), "--bounds=main:0:0=100"]
    assert flowir_compile([str(source), *flags]) == 0
    assert "flowir_status n2___main(const int64_t *arg0" in (tmp_path / "2 é.h").read_text()
    library = ctypes.CDLL(str(path))
    assert not hasattr(library, "flowir_invoke")
    last_error = library.n2___last_error
    last_error.restype = ctypes.c_char_p

    def call(ids, count, out, workspace=None, size=0):
        ids, out, workspace = (a if a is None else a.ctypes for a in (ids, out, workspace))
        count, scale, size = ctypes.c_int64(count), ctypes.c_float(0.5), ctypes.c_size_t(size)
        return library.n2___main(ids, count, scale, out, workspace, size)

    ids, out = np.array([2, 0, 1]), np.zeros((3, 4), np.float32)
    assert call(ids, 3, out) == OK
    np.testing.assert_allclose(out, model_reference(ids, 0.5), rtol=1e-5)
    assert call(ids + 1, 3, out) == EXECUTION_FAILED
    assert b"both.mlir:" in last_error()
    assert call(ids, 101, out) == INVALID_ARGUMENT
    assert last_error() == b"arg0_dim0 must be from 0 to 100, not 101"
    assert call(ids, 3, None) == INVALID_ARGUMENT
    assert call(None, 0, None) == OK

    size, shape = ctypes.c_int64(), (ctypes.c_int64(3), ctypes.c_float())
    assert (library.n2___main_result_sizes(*shape, ctypes.byref(size)), size.value) == (OK, 3)
    assert library.n2___main_workspace_size(*shape, ctypes.byref(size)) == OK
    workspace = aligned_empty(size.value + 1)
    assert call(ids, 3, out, workspace, size.value) == OK
    assert call(ids, 3, out, workspace, size.value - 1) == BAD_WORKSPACE
    assert call(ids, 3, out, workspace[1:], size.value) == BAD_WORKSPACE

    buffer, negated = Buffer(), ctypes.c_float()
    results = (ctypes.byref(buffer), ctypes.byref(negated), None, ctypes.c_size_t())
    assert library.n2_______odd(ctypes.c_int64(2), ctypes.c_float(1.5), *results) == OK
    assert (buffer.shape[:], buffer.data[:4], negated.value) == ([2, 2], [1.5] * 4, -1.5)
    library.n2___release(ctypes.byref(buffer))
    assert not buffer.owner
