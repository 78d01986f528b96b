"""Export workloads to a folder: NAME.pt2, .onnx, .mlir, and .npz with inputs and results."""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from workloads import BUILDERS, Workload, build


def write_reference(workload: Workload, path: Path) -> None:
    arrays = {f"in{number}": tensor.numpy() for number, tensor in enumerate(workload.inputs)}
    with path.open("wb") as file:
        np.savez(file, out0=workload.module(*workload.inputs).numpy(), **arrays)


def _exported(workload: Workload) -> torch.export.ExportedProgram:
    shapes = None
    if workload.max_length:
        length = torch.export.Dim("length", min=2, max=workload.max_length)
        shapes = (tuple({1: length} for _ in workload.inputs),)
    return torch.export.export(workload.module, workload.inputs, dynamic_shapes=shapes)


def write_program(workload: Workload, path: Path) -> None:
    with path.open("wb") as file:
        torch.export.save(_exported(workload), file)


def write_mlir(workload: Workload, path: Path) -> None:
    """What torch-mlir emits: IREE's source, which FlowIR reads only to compare compile times."""
    from flowir.frontends.torch_mlir import import_torch_mlir

    import_torch_mlir()
    from through_torch_mlir import lower_program

    module = lower_program(_exported(workload))
    with path.open("wb") as file:
        module.operation.print(file=file, binary=True)


def write_onnx(workload: Workload, path: Path) -> None:
    names = [f"in{number}" for number in range(len(workload.inputs))]
    torch.onnx.export(
        workload.module,
        workload.inputs,
        str(path),
        input_names=names,
        dynamic_axes={name: {1: "length"} for name in names} if workload.max_length else None,
        opset_version=17,
        dynamo=False,
    )


WRITERS: dict[str, Callable[[Workload, Path], None]] = {
    ".npz": write_reference,
    ".pt2": write_program,
    ".mlir": write_mlir,
    ".onnx": write_onnx,
}


def write(workload: Workload, path: Path, suffix: str) -> None:
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        WRITERS[suffix](workload, path)


def export(name: str, folder: Path, suffixes: list[str]) -> None:
    """Write those of a workload's files that the folder lacks."""
    missing = [suffix for suffix in suffixes if not (folder / f"{name}{suffix}").exists()]
    if not missing:
        return
    workload = build(name)
    for suffix in missing:
        partial = folder / f"{name}{suffix}.partial"
        write(workload, partial, suffix)
        print(f"exported {partial.rename(partial.with_suffix(''))}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("workloads", nargs="+", choices=BUILDERS)
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.workloads:
        export(name, options.folder, options.formats)


if __name__ == "__main__":
    main()
