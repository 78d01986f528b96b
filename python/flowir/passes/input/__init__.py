"""The input phase: check and normalize a program, fold its constants and raise its idioms."""

from dataclasses import dataclass

from flowir.ir import Pass, PipelinePass
from flowir.passes.input.checks import CheckInput, VerifyInputPhase
from flowir.passes.input.fold_batch_norm import FoldBatchNorm
from flowir.passes.input.fold_constants import FoldConstants
from flowir.passes.input.guard_division import GuardDivision
from flowir.passes.input.inline_inputs import InlineInputs
from flowir.passes.input.normalize import DefinePoison, Normalize
from flowir.passes.input.raise_idioms import RaiseIdioms
from flowir.passes.input.resolve_shapes import ResolveShapes
from flowir.passes.input.simplify import Simplify


def pipeline() -> list[Pass | str]:
    """The passes of the input phase."""
    return [
        CheckInput(),
        Normalize(),
        "cse",
        # Before any canonicalization, which takes for granted what the guards check.
        ResolveShapes(),
        Simplify(),
        FoldConstants(),
        InlineInputs(),
        Simplify(),
        # Folding has brought out sizes that were hidden in small tensors.
        ResolveShapes(guard=False),
        Simplify(),
        FoldBatchNorm(),
        RaiseIdioms(),
        "resolve-shaped-type-result-dims",
        Simplify(),
        "lower-affine",
        DefinePoison(),
        GuardDivision(),
        "cse",
        "symbol-dce",
        VerifyInputPhase(),
    ]


@dataclass(frozen=True)
class InputPipeline(PipelinePass, flag="flowir-input-pipeline"):
    """Run the whole input phase."""

    def passes(self) -> list[Pass | str]:
        return pipeline()
