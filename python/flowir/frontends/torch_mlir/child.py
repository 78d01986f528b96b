"""The process in which torch-mlir lowers a file to linalg, as text. It prints why it failed."""

from pathlib import Path
from typing import Any

from torch_mlir import ir as torch_ir

from flowir.errors import CompileError
from flowir.frontends.torch_mlir.passes import (
    disguise_tm_tensor_ops,
    lower_to_linalg,
    new_torch_context,
    parse_and_lower,
)

# torch-mlir knows older forms of many ONNX ops only in part.
_LOWEST_OPSET = 17


def _import_onnx(path: str) -> Any:
    import onnx
    from torch_mlir.extras import onnx_importer

    model = onnx.load(path, format="protobuf")
    onnx.checker.check_model(model)
    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if opsets and opsets[0] < _LOWEST_OPSET:
        model = onnx.version_converter.convert_version(model, _LOWEST_OPSET)
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    info = onnx_importer.ModelInfo(model, config=onnx_importer.Config())
    module = info.create_module(context=new_torch_context())
    onnx_importer.NodeImporter.define_function(info.main_graph, module.operation).import_all()
    name = torch_ir.StringAttr.get("main", module.context)
    module.body.operations[0].attributes["sym_name"] = name
    return module


def _lower_onnx(path: str, name: str) -> Any:
    try:
        module = _import_onnx(path)
    except Exception as error:  # onnx, protobuf and the importer share no base class.
        raise CompileError(f"{name}: cannot read this ONNX model: {str(error)[:600]}") from None
    lower_to_linalg(module, ["torch-onnx-to-torch-backend-pipeline"], name)
    return module


def main(kind: str, name: str, output: str, path: str) -> int:
    try:
        if kind == "onnx":
            module = _lower_onnx(path, name)
        else:
            module = parse_and_lower(Path(path).read_bytes(), name)
    except CompileError as error:
        print(error)
        return 1
    disguise_tm_tensor_ops(module)
    with open(output, "wb") as file:
        module.operation.print(file=file, binary=True, enable_debug_info=True, assume_verified=True)
    return 0
