"""The input phase: check and normalize a program, fold its constants and raise its idioms."""

from collections.abc import Sequence
from dataclasses import dataclass

from flowir.ir import Pass, PipelinePass
from flowir.options import Precision
from flowir.passes.input.checks import CheckInput, VerifyInputPhase
from flowir.passes.input.fold.batch_norm import FoldBatchNorm
from flowir.passes.input.fold.constants import FoldConstants
from flowir.passes.input.fold.inline_inputs import InlineInputs
from flowir.passes.input.idioms.raise_idioms import RaiseIdioms
from flowir.passes.input.normalize.guard_division import GuardDivision
from flowir.passes.input.normalize.nested_updates import FlattenUpdates
from flowir.passes.input.normalize.ops import DefinePoison, Normalize
from flowir.passes.input.normalize.simplify import Simplify
from flowir.passes.input.precision.lower import LowerPrecision
from flowir.passes.input.precision.quantized import KeepQuantized
from flowir.passes.input.shapes.resolve import ResolveShapes
from flowir.passes.input.thread_state import ThreadState


def pipeline(
    precision: Precision = "f32",
    full_precision: Sequence[str] = (),
    signed_bytes: bool = False,
    small_pairs: bool = False,
) -> list[Pass | str]:
    """The passes of the input phase.

    With `signed_bytes`, products want both factors signed. With `small_pairs`, the CPU's fastest
    product of bytes adds two terms in 16 bits.
    """
    return [
        CheckInput(),
        Normalize(),
        ThreadState(),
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
        FlattenUpdates(),
        KeepQuantized(signed_bytes, precision in ("int8", "int4"), small_pairs),
        FoldBatchNorm(),
        RaiseIdioms(),
        LowerPrecision(precision, tuple(full_precision), signed_bytes, small_pairs),
        "resolve-shaped-type-result-dims",
        Simplify(),
        "lower-affine",
        DefinePoison(),
        GuardDivision(),
        "cse",
        "symbol-dce",
        VerifyInputPhase(),
    ]


def restoring_pipeline() -> list[Pass | str]:
    """Normalize and guard ops that came after the input phase, and leave the others as they are."""
    return [
        CheckInput(),
        Normalize(),
        ResolveShapes(),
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
