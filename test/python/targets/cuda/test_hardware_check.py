import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cuda_programs import TOOLS

import flowir
from flowir.runtime.cuda.driver import open_driver
from flowir.support.native import library_path


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    pytest.importorskip("transformers")
    path = tmp_path_factory.mktemp("hardware") / "bundle"
    subprocess.run([sys.executable, TOOLS / "build.py", path, "--small"], check=True)
    return path


def run_on_stand_in(bundle, folder, *arguments):
    """Run where Python finds only NumPy, and where the stand-in is the system's CUDA driver."""
    (folder / "libcuda.so.1").symlink_to(library_path("flowir_simulator"))
    for package in Path(np.__file__).parents[1].glob("numpy*"):
        (folder / package.name).symlink_to(package)
    paths = {"LD_LIBRARY_PATH": str(folder), "PYTHONPATH": str(folder)}
    command = [sys.executable, "-S", bundle / "run.py", *arguments]
    return subprocess.run(
        command, env=os.environ | paths, capture_output=True, text=True, check=False
    )


def test_the_bundle_needs_only_numpy_and_a_driver(bundle, tmp_path):
    done = run_on_stand_in(bundle, tmp_path, "--repeat=1", f"--json={tmp_path / 'figures.json'}")
    assert done.returncode == 0, done.stdout + done.stderr
    summary = json.loads((tmp_path / "figures.json").read_text())
    assert summary["device"] == "FlowIR simulator"
    assert summary["figures"]["softmax"].keys() == {"ms", "GB/s", "% of copy bandwidth"}
    assert {"scan", "scatter_add", "weights_int4", "decoder"} <= summary["figures"].keys()


def test_a_wrong_result_fails_the_check(bundle, tmp_path):
    path = bundle / "programs" / "matmul_bf16.npy"
    right = np.load(path)
    np.save(path, np.roll(right, 1))
    done = run_on_stand_in(bundle, tmp_path, "--repeat=0")
    np.save(path, right)
    assert done.returncode == 1
    assert [line.split()[0] for line in done.stdout.splitlines() if "FAILED" in line] == [
        "matmul_bf16"
    ]


def test_on_a_gpu(request):
    try:
        open_driver("cuda")
    except flowir.ExecutionError as error:
        pytest.skip(f"needs a GPU: {error}")
    subprocess.run([sys.executable, request.getfixturevalue("bundle") / "run.py"], check=True)
