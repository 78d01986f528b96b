"""Step one of the hardware check: make a folder that runs where there is a GPU and no MLIR.

python tools/gpu_check/build.py BUNDLE [--arch sm_90]
"""

import argparse
import json
import platform
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from gpu_workloads import Workload, sample, workloads

import flowir
from flowir.support.native import library_path

HERE = Path(__file__).resolve().parent
CASES = HERE.parents[1] / "test" / "cases"
MOST_BYTES = 50_000_000

# The runtime only moves bf16, so any type of two bytes will do, and the bundle needs only NumPy.
_ML_DTYPES = 'import numpy\n\nbfloat16 = numpy.dtype([("bfloat16", "<u2")])\n'


def copy_runtime(bundle: Path) -> None:
    source, target = Path(flowir.__file__).parent, bundle / "flowir"
    for package in ("runtime", "support"):
        shutil.copytree(source / package, target / package, ignore=shutil.ignore_patterns("*.pyc"))
    for module in source.glob("*.py"):
        shutil.copy(module, target)
    (target / "_native").mkdir()
    for name in ("flowir_runtime", "flowir_cuda"):
        shutil.copy(library_path(name), target / "_native")
    for script in (HERE / "run.py", HERE / "gpu_workloads.py", CASES / "reference.py"):
        shutil.copy(script, bundle)
    (bundle / "ml_dtypes.py").write_text(_ML_DTYPES)


def save(source: object, path: Path, arch: str, tf32: bool = False) -> None:
    # The host program must run on whatever CPU the other machine has.
    cpu = "x86-64" if platform.machine() == "x86_64" else "aarch64"
    flowir.compile(source, target="cuda", arch=arch, cpu=cpu, tf32=tf32).save(path)


def add_workload(name: str, workload: Workload, folder: Path, arch: str) -> None:
    inputs = [torch.from_numpy(array) for array in workload.inputs()]
    function = partial(workload.function, torch)
    np.save(folder / f"{name}.npy", sample(function(*inputs).numpy()))
    typed = tuple(tensor.to(getattr(torch, workload.dtype)) for tensor in inputs)
    save(
        flowir.from_torch(lambda *args: function(*args), typed),
        folder / f"{name}.flowir",
        arch,
        workload.tf32,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Build the bundle of the hardware check.")
    parser.add_argument("bundle", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--arch", choices=["sm_80", "sm_90"], default="sm_80")
    parser.add_argument("--small", action="store_true", help="sizes that only test the check")
    options = parser.parse_args()
    bundle = options.bundle
    if bundle.exists():
        parser.error(f"{bundle} exists already")
    (bundle / "programs").mkdir(parents=True)
    copy_runtime(bundle)
    for case in sorted(CASES.glob("*.mlir")):
        save(case, bundle / "programs" / f"{case.stem}.flowir", options.arch)
    for name, workload in workloads(options.small).items():
        add_workload(name, workload, bundle / "programs", options.arch)
    (bundle / "bundle.json").write_text(json.dumps({"arch": options.arch, "small": options.small}))
    size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
    if size > MOST_BYTES:
        sys.exit(f"{bundle} takes {size} bytes, and may take {MOST_BYTES}")
    print(
        f"{bundle}: {size / 1e6:.1f} MB. On a machine with a GPU, run: python {bundle.name}/run.py"
    )


if __name__ == "__main__":
    main()
