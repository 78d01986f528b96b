"""The API for writing passes in Python: patterns, passes, pipelines and helpers."""

from flowir.ir import identity  # noqa: F401  (makes ops safe as keys)
from flowir.ir.constants import array_attribute, constant_array, constant_value, has_data
from flowir.ir.context import new_context
from flowir.ir.custom import custom_op
from flowir.ir.declared import Attribute, Op, Operand, Result
from flowir.ir.diagnostics import error_at, remark_at, reporting_errors
from flowir.ir.editing import clone, erase_dead_ops, replace
from flowir.ir.erasure import erase
from flowir.ir.passes import Pass, Pipeline
from flowir.ir.patterns import NoMatch, Rewrite, pattern
from flowir.ir.pipeline import PipelinePass, nested, run_pipeline
from flowir.ir.queries import (
    ancestors,
    captured_values,
    defining_op,
    has_side_effects,
    has_uses,
    is_pure,
    producer,
    symbols,
    terminator,
    users,
    walk,
)
from flowir.ir.registry import register_passes
from flowir.ir.rewriting import PatternPass, apply_patterns
from flowir.ir.tensor_ops import elementwise

__all__ = [
    "Attribute",
    "NoMatch",
    "Op",
    "Operand",
    "Pass",
    "PatternPass",
    "Pipeline",
    "PipelinePass",
    "Result",
    "Rewrite",
    "ancestors",
    "apply_patterns",
    "array_attribute",
    "captured_values",
    "clone",
    "constant_array",
    "constant_value",
    "custom_op",
    "defining_op",
    "elementwise",
    "erase",
    "erase_dead_ops",
    "error_at",
    "has_data",
    "has_side_effects",
    "has_uses",
    "is_pure",
    "nested",
    "new_context",
    "pattern",
    "producer",
    "register_passes",
    "remark_at",
    "replace",
    "reporting_errors",
    "run_pipeline",
    "symbols",
    "terminator",
    "users",
    "walk",
]
