"""Run passes in torch-mlir's own copy of MLIR, whose objects do not mix with ours."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch_mlir import ir as torch_ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.passmanager import PassManager

from flowir.errors import CompileError
from flowir.frontends.torch_mlir.tensor_types import dynamic_rank, flattened
from flowir.frontends.torch_mlir.tm_tensor import DIALECT

_FROM_FX = [
    "func.func(torch-match-quantized-custom-ops)",
    "torchdynamo-export-to-torch-backend-pipeline",
]
_TO_LINALG = "torch-backend-to-linalg-on-tensors-backend-pipeline"
_LONGEST_MESSAGE = 600


def new_torch_context() -> Any:
    context = torch_ir.Context()
    torch_dialect.register_dialect(context)
    context.enable_multithreading(False)
    # Some passes emit an error and still report success, which aborts unless it is handled.
    context.emit_error_diagnostics = True
    return context


@contextmanager
def reporting_torch_errors(context: Any, name: str) -> Iterator[None]:
    """Raise torch-mlir's first error as a CompileError, at `name` if it has no position."""
    errors: list[str] = []

    def record(diagnostic: Any) -> bool:
        if diagnostic.severity == torch_ir.DiagnosticSeverity.ERROR:
            position = _position(diagnostic.location, name)
            errors.append(f"{position}: {diagnostic.message[:_LONGEST_MESSAGE]}")
        return True

    with context.attach_diagnostic_handler(record):
        try:
            yield
        except torch_ir.MLIRError as error:
            errors.append(f"{name}: {str(error)[:_LONGEST_MESSAGE]}")
    if errors:
        raise CompileError(errors[0])


def _position(location: Any, name: str) -> str:
    while isinstance(location, torch_ir.CallSiteLoc):
        location = location.callee
    if isinstance(location, torch_ir.NameLoc):
        return f"{name}: {location.name_str}"
    if not isinstance(location, torch_ir.FileLineColLoc):
        return name
    file = name if location.filename == "-" else location.filename
    return f"{file}:{location.start_line}:{location.start_col}"


def lower_to_linalg(module: Any, name: str) -> None:
    _run_passes(module, _FROM_FX, name)
    with module.context:
        for op in torch_ops(module):
            if op.name in ("torch.aten.view", "torch.aten.reshape"):
                _flatten_before_ambiguous_view(op)
    _run_passes(module, [_TO_LINALG], name)


def _flatten_before_ambiguous_view(view: Any) -> None:
    """torch-mlir lowers a view of [?, ?, 8] as [?, 8] as if the second dimension were 1."""
    source, result = (dynamic_rank(value.type) for value in (view.operands[0], view.result))
    if source is None or result is None or source < 2 or result > 1:
        return
    with torch_ir.InsertionPoint(view), view.location:
        flat_type = flattened(view.operands[0].type)
        first, last = (torch_dialect.ConstantIntOp(axis).result for axis in (0, -1))
        flat = torch_dialect.AtenFlattenUsingIntsOp(flat_type, view.operands[0], first, last)
    view.operands[0] = flat.result


def _run_passes(module: Any, passes: list[str], name: str) -> None:
    manager = PassManager.parse(f"builtin.module({','.join(passes)})", module.context)
    with reporting_torch_errors(module.context, name):
        manager.run(module.operation)


def parse_and_lower(contents: bytes, name: str) -> Any:
    """Read text or bytecode, and lower whatever it has of the `torch` dialect."""
    context = new_torch_context()
    # Only its passes can load the dialect tm_tensor.
    _run_passes(torch_ir.Module.parse("", context), [_TO_LINALG], name)
    with reporting_torch_errors(context, name):
        module = torch_ir.Module.parse(contents, context)
    for op in torch_ops(module):
        location = op.location
        if isinstance(location, torch_ir.FileLineColLoc) and location.filename == "-":
            op.location = torch_ir.Location.file(
                name, location.start_line, location.start_col, context
            )
    if any(op.name.startswith("torch.") for op in torch_ops(module)):
        lower_to_linalg(module, name)
    return module


def torch_ops(module: Any) -> list[Any]:
    """Every op of a torch-mlir module, inner ones first."""
    found = []

    def visit(op: Any) -> Any:
        found.append(op)
        return torch_ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def disguise_tm_tensor_ops(module: Any) -> None:
    """Rename them to unregistered ops, which print in the generic form that any MLIR reads."""
    module.context.allow_unregistered_dialects = True
    for op in torch_ops(module):
        dialect, _, kind = op.name.partition(".")
        if dialect != "tm_tensor":
            continue
        copy = torch_ir.Operation.create(
            f"{DIALECT}.{kind}",
            results=[result.type for result in op.results],
            operands=list(op.operands),
            attributes={key: op.attributes[key] for key in op.attributes},
            regions=len(op.regions),
            loc=op.location,
            ip=torch_ir.InsertionPoint(op),
        )
        for old, new in zip(op.regions, copy.regions, strict=True):
            for block in list(old.blocks):
                block.append_to(new)
        for old, new in zip(op.results, copy.results, strict=True):
            old.replace_all_uses_with(new)
        op.erase()
