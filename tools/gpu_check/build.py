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
from typing import Any

import numpy as np
import torch
import transformers
from gpu_workloads import SEED, Workload, sample, workloads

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


def save(source: object, path: Path, arch: str, **options: Any) -> None:
    # The host program must run on whatever CPU the other machine has.
    cpu = "x86-64" if platform.machine() == "x86_64" else "aarch64"
    flowir.compile(source, target="cuda", arch=arch, cpu=cpu, **options).save(path)


def add_workload(name: str, workload: Workload, folder: Path, arch: str) -> None:
    inputs = [torch.from_numpy(array) for array in workload.inputs()]
    function = partial(workload.function, torch)
    np.save(folder / f"{name}.npy", sample(function(*inputs).numpy()))
    typed = tuple(tensor.to(getattr(torch, workload.dtype)) for tensor in inputs)
    count = workload.argument_count
    source = flowir.from_torch(lambda *args: function(*args, *typed[count:]), typed[:count])
    # With out-params a copy is made, where a returned buffer could be the argument itself.
    options = {"results": "out-params", "tf32": workload.tf32, "precision": workload.precision}
    save(source, folder / f"{name}.flowir", arch, **options)


def add_random_numbers(folder: Path, arch: str) -> None:
    """A seed gives the same numbers on every target, so the interpreter is the reference."""
    source = flowir.from_torch(lambda: (torch.rand(5000), torch.randn(5000)))
    np.save(folder / "random.npy", flowir.interpret(source, seed=SEED))
    save(source, folder / "random.flowir", arch)


def add_decoder(folder: Path, arch: str, small: bool) -> None:
    """A Llama with random weights, and its logits after each token of a full cache."""
    layers, width, length = (1, 32, 12) if small else (4, 256, 512)
    torch.manual_seed(0)
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    sizes = {"vocab_size": 256, "hidden_size": width, "intermediate_size": 2 * width}
    config = transformers.LlamaConfig(**heads, **sizes, num_hidden_layers=layers)
    config.initializer_range = width**-0.5  # Large enough that attention is not uniform.
    model, tokens = transformers.LlamaForCausalLM(config), torch.randint(256, (1, length))
    with torch.no_grad():
        np.savez(folder / "decoder.npz", tokens=tokens, logits=model.eval()(tokens).logits)
    save(flowir.from_causal_lm(model, length), folder / "decoder.flowir", arch)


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
    add_random_numbers(bundle / "programs", options.arch)
    add_decoder(bundle / "programs", options.arch, options.small)
    (bundle / "bundle.json").write_text(json.dumps({"arch": options.arch, "small": options.small}))
    size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
    if size > MOST_BYTES:
        sys.exit(f"{bundle} takes {size} bytes, and may take {MOST_BYTES}")
    print(
        f"{bundle}: {size / 1e6:.1f} MB. On a machine with a GPU, run: python {bundle.name}/run.py"
    )


if __name__ == "__main__":
    main()
