"""Keep dequantized factors out of memory."""

from dataclasses import dataclass

from mlir import ir

from flowir.analysis.contractions import contraction_roles, dequantization_of
from flowir.ir import Pass, walk
from flowir.ir.generics import Generic
from flowir.passes.flow.weights import inlined


@dataclass(frozen=True)
class InlineDequantization(Pass, flag="cuda-inline-dequantization", needs="generics"):
    """Mark each op that scales integers for a product as `flow.inline`.

    The product's kernel then reads the integers and their scales, and converts them in registers.
    """

    def run(self, op: ir.Operation) -> None:
        for candidate in walk(op, "linalg.generic"):
            factors = list(filter(dequantization_of, candidate.operands[:2]))
            if factors and candidate.results and contraction_roles(Generic(candidate)):
                for factor in factors:
                    inlined(factor)
