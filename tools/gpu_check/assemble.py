"""Compile programs for both architectures, and have ptxas show that no kernel uses the stack.

python tools/gpu_check/assemble.py MODEL.mlir ...
"""

import argparse
import importlib.util
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import flowir


@cache
def find_ptxas() -> Path | None:
    """The assembler of the nvidia-cuda-nvcc wheel."""
    nvidia = importlib.util.find_spec("nvidia")
    folders = (nvidia and nvidia.submodule_search_locations) or []
    return next((path for folder in folders for path in Path(folder).glob("*/bin/ptxas")), None)


def complaints(kernels: dict[str, str], arch: str) -> list[str]:
    """What ptxas says of each kernel that it refuses, or that has a stack frame or a spill."""
    found = []
    for name, text in kernels.items():
        command = [str(find_ptxas()), "-v", f"-arch={arch}", "-o", os.devnull, "-"]
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        sizes = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", done.stderr)
        if done.returncode or set(sizes) != {"0"}:
            found.append(f"{name}: {done.stderr}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description="Assemble the CUDA kernels of programs.")
    parser.add_argument("sources", nargs="+", type=Path)
    sources = parser.parse_args().sources
    if find_ptxas() is None:
        sys.exit("ptxas is missing: pip install nvidia-cuda-nvcc")
    failures = 0
    for source in sources:
        for arch in ("sm_80", "sm_90"):
            try:
                kernels = flowir.compile(source, target="cuda", arch=arch).ptx
            except flowir.CompileError as error:
                sys.exit(str(error))
            found = complaints(kernels, arch)
            failures += len(found)
            summary = f"{source.name}, {arch}: {len(kernels)} kernels, {len(found)} at fault"
            print(summary, *found, sep="\n", flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
