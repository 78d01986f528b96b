"""The process in which torch-mlir lowers a file to linalg, as text. It prints why it failed."""

from pathlib import Path

from flowir.errors import CompileError
from flowir.frontends.torch_mlir.passes import disguise_tm_tensor_ops, parse_and_lower


def main(name: str, output: str, path: str) -> int:
    try:
        module = parse_and_lower(Path(path).read_bytes(), name)
    except CompileError as error:
        print(error)
        return 1
    disguise_tm_tensor_ops(module)
    with open(output, "wb") as file:
        module.operation.print(file=file, binary=True, enable_debug_info=True, assume_verified=True)
    return 0
