"""Saving, loading and shipping executables."""

import dataclasses
import pickle
import resource
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from runtime.programs import EXAMPLES, MODEL, model_reference

import flowir
from flowir.runtime import container
from flowir.runtime.cpu import host_architecture
from flowir.runtime.executable import Executable
from flowir.runtime.files import atomic_write

IDS = np.array([2, 0, 1, 1, 2])


@pytest.fixture(scope="module")
def exe():
    return flowir.compile(MODEL)


@pytest.fixture
def saved(exe, tmp_path):
    path = tmp_path / "modèle 1.flowir"
    exe.save(path)
    return path


def assert_works(exe):
    np.testing.assert_allclose(exe(IDS, 0.25), model_reference(IDS, 0.25), rtol=1e-5)


def test_a_failed_call_leaves_the_executable_working(exe):
    with pytest.raises(flowir.ExecutionError, match=r"model.mlir:\d+:\d+: .*out of"):
        exe(np.array([0, 3]), 1.0)
    assert_works(exe)


def test_load_gives_the_same_executable(exe, saved):
    loaded = flowir.load(saved, threads=3)
    assert loaded.report() == exe.report()
    assert [path.name for path in saved.parent.iterdir()] == [saved.name]
    loaded.save(saved)  # Replacing the file leaves what was mapped as it was.
    assert_works(loaded)


def test_load_and_pickle_do_not_import_mlir(exe, saved):
    script = """if True:
        import pickle, sys, numpy, flowir
        for exe in flowir.load(sys.argv[1]), pickle.load(sys.stdin.buffer):
            print(exe(numpy.array([1]), 0.0).tolist())
        assert "mlir" not in sys.modules and "LLVM" not in open("/proc/self/maps").read()
    """
    output = subprocess.check_output([sys.executable, "-c", script, saved], input=pickle.dumps(exe))
    assert output.splitlines() == [b"[[1.0, 1.0, 1.0, 1.0]]"] * 2


def test_one_function_pickles(exe):
    assert_works(pickle.loads(pickle.dumps(exe["main"])))


def test_a_stored_file_of_version_1_loads():
    # Made by `flowir-compile model.mlir --cpu=...`. Never make these again: they stand for the
    # files that users have.
    path = Path(__file__).with_name(f"model-v1-{host_architecture()}.flowir")
    assert path.read_bytes()[8:12] == struct.pack("<I", 1)
    assert_works(flowir.load(path))


def test_every_truncation_and_flipped_bit_is_refused(saved):
    data = saved.read_bytes()
    for position in [*range(64), *range(64, len(data), 97), len(data) - 1]:
        saved.write_bytes(data[:position])
        with pytest.raises(flowir.LoadError, match="truncated" if position else "empty"):
            flowir.load(saved)
        saved.write_bytes(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])
        with pytest.raises(flowir.LoadError):
            flowir.load(saved)


def test_what_is_no_whole_artifact(saved):
    data = saved.read_bytes()
    garbled = data[16:].replace(b'"entries"', b'"entriez"')
    for contents, message in [
        (data + b"\0", "damaged"),
        (MODEL.read_bytes(), "not a FlowIR artifact"),
        (data[:8] + struct.pack("<I", 99) + data[12:], "version 99, which is newer"),
        (data[:12] + struct.pack("<I", zlib.crc32(garbled)) + garbled, "metadata is invalid"),
    ]:
        saved.write_bytes(contents)
        with pytest.raises(flowir.LoadError, match=message):
            flowir.load(saved)
    with pytest.raises(flowir.LoadError, match="not a regular file"):
        flowir.load(saved.parent)
    with pytest.raises(flowir.LoadError, match="No such file"):
        flowir.load(saved.with_name("missing"))


def test_a_file_for_missing_cpu_features(saved):
    artifact = container.read_artifact(saved)
    Executable(dataclasses.replace(artifact, features=["avx1024"])).save(saved)
    with pytest.raises(flowir.LoadError, match=r"another CPU.*lacks: avx1024"):
        flowir.load(saved)


def test_cross_compiling(tmp_path):
    other, machine = ("aarch64", 183) if host_architecture() == "x86_64" else ("x86-64-v3", 62)
    exe = flowir.compile(MODEL, cpu=other)
    with pytest.raises(flowir.ExecutionError, match="cannot run here"):
        exe(IDS, 1.0)
    exe.save(tmp_path / "other.flowir")
    for code in container.read_artifact(tmp_path / "other.flowir").objects:
        assert struct.unpack_from("<H", code, 18) == (machine,)
    with pytest.raises(flowir.LoadError, match="another CPU"):
        flowir.load(tmp_path / "other.flowir")


def test_weights_are_aligned_in_the_file(saved):
    artifact = container.read_artifact(saved)
    assert artifact.globals
    assert all((artifact.weights.ctypes.data + at) % 64 == 0 for at in artifact.globals.values())


def test_an_interrupted_write_leaves_the_old_file(saved):
    before = saved.read_bytes()
    with pytest.raises(KeyboardInterrupt), atomic_write(saved) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == before


@pytest.mark.parametrize("results", ["out-params", "escape"])
def test_ten_thousand_calls_do_not_grow_memory(results):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    exe, ids = flowir.compile(MODEL, results=results), np.zeros(256, np.int64)
    exe(ids, 1.0)
    before, live = resident(), flowir.runtime.allocation_stats()["live_bytes"]
    for _ in range(10_000):
        exe(ids, 1.0)
    assert flowir.runtime.allocation_stats()["live_bytes"] <= live
    assert resident() - before < 500_000


def test_the_dask_example():
    pytest.importorskip("distributed")
    output = subprocess.check_output([sys.executable, EXAMPLES / "dask_batch.py"], text=True)
    assert output == f"scored 1000 rows; the last is [0.0, {-2997 + 2 * 2998 + 2999.0}]\n"
