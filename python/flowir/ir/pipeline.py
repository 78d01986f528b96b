"""Pipelines: Python lists that mix Python passes with upstream ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.passmanager import PassManager

from flowir.ir.context import prepare_context
from flowir.ir.diagnostics import reporting_errors, verifies_each_pass, verify_after
from flowir.ir.erasure import check_no_pattern_runs_on, editing
from flowir.ir.interrupts import interruptible, raise_if_interrupted
from flowir.ir.needs import needing
from flowir.ir.passes import Composite, Pass, Pipeline, name_of, steps_of
from flowir.ir.queries import AnyOp
from flowir.ir.recovery import run_native_passes
from flowir.ir.registry import flags_in, register_passes, reraising

Observer = Callable[[Pass | str, ir.Operation], None]
_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


@contextmanager
def observing(observer: Observer | None) -> Iterator[None]:
    """Call `observer` after each pass inside the block, but not those that a pass runs itself."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def run_pipeline(op: ir.Module | AnyOp, pipeline: Pipeline) -> None:
    """Run passes on `op` in order, and verify it after each.

    A failure is a `CompileError`. What a Python pass raises comes out unchanged.
    """
    op = op.operation
    check_no_pattern_runs_on(op)
    prepare_context(op.context)
    with interruptible(), op.context, ir.Location.unknown():
        for step in steps_of(pipeline):
            # FlowIR's own pipelines are trusted to have their passes in order.
            form = step.needs if isinstance(step, Pass) and verifies_each_pass() else None
            with needing(form, name_of(step), op):
                _run(op, [step])


def _run(op: ir.Operation, pipeline: Pipeline) -> None:
    observer = _observer.get()
    for step in steps_of(pipeline):
        raise_if_interrupted()
        if observer is None or isinstance(step, PipelinePass):
            _run_step(op, step)
            continue
        with observing(None):
            _run_step(op, step)
            verify_after(op, f"pass '{name_of(step)}'")
            observer(step, op)


def _run_step(op: ir.Operation, step: Pass | str) -> None:
    if isinstance(step, str):
        return _run_upstream(op, step)
    with editing(op):
        step.run(op)
    if verifies_each_pass() and not isinstance(step, Composite):
        verify_after(op, f"pass '{name_of(step)}'")


def parse_pipeline(text: str, anchor: str) -> PassManager:
    """Passes in upstream's syntax, for ops called `anchor`. A mistake is a `ValueError`."""
    register_passes(flags_in(text))
    manager = PassManager(anchor)
    manager.add(text)
    return manager


def _run_upstream(op: ir.Operation, text: str) -> None:
    manager = parse_pipeline(text, op.name)
    manager.enable_verifier(verifies_each_pass())
    if not flags_in(text):
        return run_native_passes(manager, op)
    with reraising(), reporting_errors(op.context):
        manager.run(op)


class PipelinePass(Composite):
    """A pass that is a pipeline of other passes, which gives that pipeline a flag and options.

    Unless it has a `run` of its own, `flowir-opt` sees each of them as a pass.
    """

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        cls.is_open = cls.run is PipelinePass.run

    def run(self, op: ir.Operation) -> None:
        _run(op, self.passes())


@dataclass(frozen=True)
class Nested(Composite):
    name: str
    pipeline: Pipeline

    @property
    def anchor(self) -> str:
        return self.name

    def passes(self) -> Pipeline:
        return self.pipeline

    def run(self, op: ir.Operation) -> None:
        blocks = [block for region in op.regions for block in region.blocks]
        for child in [child.operation for block in blocks for child in block.operations]:
            if child.name == self.name:
                _run(child, self.pipeline)


def nested(name: str, pipeline: Pipeline) -> Pass:
    """A step that runs `pipeline` on each op called `name` directly inside the current op."""
    return Nested(name, pipeline)
