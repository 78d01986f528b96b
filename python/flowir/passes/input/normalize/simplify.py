"""Upstream's canonicalizer and CSE, without the patterns that change what a program does."""

from dataclasses import dataclass

from mlir import ir

from flowir.ir import Pass, run_pipeline

_UNSAFE_PATTERNS = (
    # Binds the wrong value when scf.condition forwards one scf.if result twice (llvm#219456).
    "WhileMoveIfDown",
    # Assumes that a loop's tensors keep the static shape that they start with.
    "ForOpTensorCastFolder",
    # These move a cast to a static shape up into its producer, above the assert that guards it.
    "FoldTensorCastConsumerOp",
    "FoldTargetTensorCast",
    # These forget that a cast from index to a narrow integer and back truncates.
    "IndexCastOfIndexCast",
    "IndexCastUIOfIndexCastUI",
)

# A pattern's label is its C++ type name, which GCC and Clang spell differently.
_LABELS = ",".join(
    f'"{namespace}::{name}"'
    for name in _UNSAFE_PATTERNS
    for namespace in ("{anonymous}", "(anonymous namespace)")
)


@dataclass(frozen=True)
class Simplify(Pass, flag="flowir-simplify"):
    """Canonicalize and merge common subexpressions. Safe on any control flow and around guards."""

    def run(self, op: ir.Operation) -> None:
        run_pipeline(op, ["canonicalize{disable-patterns={" + _LABELS + "}}", "cse"])
