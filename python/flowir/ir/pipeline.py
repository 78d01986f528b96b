"""Pipelines: Python lists that mix Python passes with upstream ones."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.passmanager import PassManager

from flowir.ir.context import prepare_context
from flowir.ir.diagnostics import reporting_errors, verifies_each_pass, verify_after
from flowir.ir.erasure import check_no_pattern_runs_on, editing
from flowir.ir.passes import PASSES, Pass
from flowir.ir.queries import AnyOp
from flowir.ir.recovery import run_native_passes
from flowir.ir.registry import register_passes, reraising

Pipeline = Sequence["Pass | str | Pipeline"]
"""Python passes, strings in upstream's pipeline syntax, and lists of the same."""


def run_pipeline(op: ir.Module | AnyOp, pipeline: Pipeline) -> None:
    """Run passes on `op` in order, and verify it after each.

    A failure is a `CompileError`. What a Python pass raises comes out unchanged.
    """
    op = op.operation
    check_no_pattern_runs_on(op)
    prepare_context(op.context)
    with op.context, ir.Location.unknown():
        _run(op, pipeline)


def _run(op: ir.Operation, step: Pass | str | Pipeline) -> None:
    if isinstance(step, Pass):
        _run_python(op, step)
    elif isinstance(step, str):
        _run_upstream(op, step)
    elif isinstance(step, Sequence):
        for inner in step:
            _run(op, inner)
    else:
        raise TypeError(f"a pipeline holds pass instances, strings and lists, not {step!r}")


def _run_python(op: ir.Operation, step: Pass) -> None:
    with editing(op):
        step.run(op)
    if isinstance(step, PipelinePass | _Nested):
        return  # Each of its passes was verified.
    if verifies_each_pass():
        verify_after(op, f"pass '{step.flag or type(step).__name__}'")


def _run_upstream(op: ir.Operation, text: str) -> None:
    python_flags = [flag for flag in PASSES if flag in text]
    register_passes(python_flags)
    manager = PassManager(op.name)
    manager.add(text)
    manager.enable_verifier(verifies_each_pass())
    if not python_flags:
        return run_native_passes(manager, op)
    with reraising(), reporting_errors(op.context):
        manager.run(op)


class PipelinePass(Pass):
    """A pass that is a pipeline of other passes, which gives that pipeline a flag and options."""

    def passes(self) -> Pipeline:
        raise NotImplementedError(f"{type(self).__name__} must define passes()")

    def run(self, op: ir.Operation) -> None:
        _run(op, self.passes())


@dataclass(frozen=True)
class _Nested(Pass):
    name: str
    pipeline: object

    def run(self, op: ir.Operation) -> None:
        blocks = [block for region in op.regions for block in region.blocks]
        for child in [child.operation for block in blocks for child in block.operations]:
            if child.name == self.name:
                _run(child, self.pipeline)  # type: ignore[arg-type]


def nested(name: str, pipeline: Pipeline) -> Pass:
    """A step that runs `pipeline` on each op called `name` directly inside the current op."""
    return _Nested(name, pipeline)
