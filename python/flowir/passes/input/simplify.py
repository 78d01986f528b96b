"""Upstream's canonicalizer and CSE, without the pattern that is known to miscompile."""

from dataclasses import dataclass

from mlir import ir

from flowir.ir import Pass, run_pipeline

# WhileMoveIfDown binds the wrong value when scf.condition forwards one scf.if result twice
# (llvm#219456). A pattern's label is its C++ type name, which GCC and Clang spell differently.
_CANONICALIZE = (
    "canonicalize{disable-patterns="
    '"{anonymous}::WhileMoveIfDown","(anonymous namespace)::WhileMoveIfDown"}'
)


@dataclass(frozen=True)
class Simplify(Pass, flag="flowir-simplify"):
    """Canonicalize and merge common subexpressions. Safe on any control flow."""

    def run(self, op: ir.Operation) -> None:
        run_pipeline(op, [_CANONICALIZE, "cse"])
