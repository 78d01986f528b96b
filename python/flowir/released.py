"""Names that a release published, and whose modules have moved since. They still import."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MOVED = {
    "native.library_path": "support.native.library_path",
    "passes.input.ext_decompose.DecomposeLinalgExt": "passes.DecomposeLinalgExt",
    "passes.input.fold_batch_norm.FoldBatchNorm": "passes.FoldBatchNorm",
    "passes.input.fold_constants.FoldConstants": "passes.FoldConstants",
    "passes.input.guard_division.GuardDivision": "passes.GuardDivision",
    "passes.input.inline_inputs.InlineInputs": "passes.InlineInputs",
    "passes.input.raise_idioms.RaiseIdioms": "passes.RaiseIdioms",
    "passes.input.resolve_shapes.ResolveShapes": "passes.ResolveShapes",
    "passes.input.simplify.Simplify": "passes.Simplify",
    "passes.memory.limit_stack.CheckStack": "passes.CheckStack",
    "passes.memory.limit_stack.LimitStack": "passes.LimitStack",
    "passes.memory.placement.PlaceBuffers": "passes.PlaceBuffers",
    "passes.memory.workspace.AllocateWorkspace": "passes.AllocateWorkspace",
    "passes.memory.workspace_lowering.LowerWorkspace": "passes.LowerWorkspace",
    "passes.memory.workspace_order.OrderDispatches": "passes.OrderDispatches",
    "targets.cpu.generate.GenerateKernels": "passes.GenerateCpuKernels",
    "targets.cpu.layouts.ChooseLayouts": "passes.ChooseLayouts",
    "targets.cpu.pack_weights.PackWeights": "passes.PackWeights",
    "targets.cpu.winograd.UseWinograd": "passes.UseWinograd",
    "targets.cuda.generate.GenerateKernels": "passes.GenerateCudaKernels",
    "targets.cuda.pads.InlinePads": "passes.InlinePads",
}


class _FormerModules:
    """Finds and loads the modules in the table. It is asked last, so real ones come first."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_former = any(f"flowir.{old}".startswith(f"{name}.") for old in _MOVED)
        return ModuleSpec(name, self, is_package=True) if is_former else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def moved(name: str) -> Any:
            from pkgutil import resolve_name

            if new := _MOVED.get(f"{module.__name__}.{name}".removeprefix("flowir.")):
                return resolve_name("flowir.{}:{}".format(*new.rsplit(".", 1)))
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        vars(module)["__getattr__"] = moved


sys.meta_path.append(_FormerModules())
