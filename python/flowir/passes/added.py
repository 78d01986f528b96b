"""The passes that a user adds to a compilation, which are not trusted as FlowIR's own are."""

from dataclasses import dataclass

from mlir import ir

from flowir.errors import FlowIRError
from flowir.ir import Pass, Pipeline, PipelinePass, error_at, new_context, run_pipeline
from flowir.ir.diagnostics import describe_exception, verifying_each_pass
from flowir.ir.discovery import import_builtin_passes, import_installed_passes
from flowir.ir.passes import name_of, steps_of
from flowir.ir.pipeline import parse_pipeline


@dataclass(frozen=True)
class AddedPass(Pass):
    """One step of `flowir.compile`'s `passes`. The IR is verified after it, and it is blamed."""

    step: Pass | str

    def __post_init__(self) -> None:
        object.__setattr__(self, "flag", name_of(self.step))

    def run(self, op: ir.Operation) -> None:
        try:
            with verifying_each_pass():
                run_pipeline(op, [self.step])
        except (FlowIRError, MemoryError):
            raise
        except Exception as error:
            raise error_at(op, f"pass '{self.flag}' raised {describe_exception(error)}") from error


def added_passes(pipeline: Pass | str | Pipeline) -> list[Pass]:
    """A user's pipeline, step by step. A wrong one is refused now, before any long work."""
    steps = _opened(pipeline)
    if texts := [step for step in steps if isinstance(step, str)]:
        failures = import_builtin_passes() + import_installed_passes()
        with new_context():
            for text in texts:
                try:
                    parse_pipeline(text, "builtin.module")
                except ValueError as error:
                    causes = "\n".join([str(error).strip(), *failures])
                    raise ValueError(f"passes has a wrong pipeline, '{text}': {causes}") from None
    return list(map(AddedPass, steps))


def _opened(pipeline: Pass | str | Pipeline) -> list[Pass | str]:
    steps: list[Pass | str] = []
    for step in steps_of(pipeline):
        if isinstance(step, str):
            steps += _split(step)
        elif isinstance(step, PipelinePass) and step.is_open:
            steps += _opened(step.passes())
        else:
            steps.append(step)
    return steps


def _split(text: str) -> list[str]:
    """Cut upstream's syntax at the commas between passes, so that each is dumped and checked."""
    parts, depth = [""], 0
    for letter in text:
        depth += (letter in "({") - (letter in ")}")
        if letter == "," and not depth:
            parts.append("")
        else:
            parts[-1] += letter
    return [part.strip() for part in parts if part.strip()]
