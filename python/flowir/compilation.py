"""One module on its way through the phases."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from mlir import ir

from flowir.backends import take_attachments
from flowir.errors import CompileError, FlowIRError
from flowir.frontends import load_module
from flowir.ir import Pass, new_context, run_pipeline
from flowir.ir.diagnostics import verifying_once
from flowir.ir.dumps import Dumps
from flowir.ir.interrupts import raise_if_interrupted
from flowir.ir.passes import name_of
from flowir.ir.pipeline import observing
from flowir.ir.remarks import explaining, printing_remarks
from flowir.kernel.expr import forget_expressions
from flowir.options import CompileOptions, topics_in
from flowir.passes.added import added_passes
from flowir.passes.workspace.report import build_report
from flowir.pipelines import phases_between
from flowir.runtime.artifact import Artifact
from flowir.runtime.executable import Executable, link_compiled
from flowir.support.collector import collector_paused
from flowir.support.progress import Progress
from flowir.targets import host
from flowir.targets.host.bounds import set_bounds
from flowir.targets.host.codegen import Output

_COLLECT_BYTES = 16 << 20


class Compilation:
    def __init__(
        self, source: Any, options: CompileOptions, progress: Progress, start: str | None = None
    ) -> None:
        host.Machine.named(options.cpu)  # Wrong options are refused before a long parse.
        self._phases = phases_between(options, start or "input", "host")
        self._options, self._progress = options, progress
        self.report: dict[str, Any] = {}
        self.observers: list[Callable[[str, Pass | str, ir.Operation], None]] = []
        """Each is called after each pass, with the phase, the pass and the module."""
        progress.show("reading")
        self.module = source if start else load_module(source, new_context())
        with self.module.context:
            set_bounds(self.module.operation, options)
        if options.dump is not None:
            dumps = Dumps(options.dump)
            dumps.write("source", self.module.operation)
            self.observers.append(lambda at, step, op: dumps.write(f"{at}-{name_of(step)}", op))

    def _observe(self, phase: str, step: Pass | str, op: ir.Operation) -> None:
        for observer in self.observers:
            observer(phase, step, op)

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        raise_if_interrupted()
        self._progress.show(f"{name} phase")
        observer = partial(self._observe, name) if self.observers else None
        topics = topics_in(self._options.explain)
        try:
            with (
                self.module.context,
                ir.Location.unknown(),
                collector_paused(),
                observing(observer),
                explaining(topics),
                printing_remarks(self.module.context) if topics else nullcontext(),
            ):
                yield
        except FlowIRError:
            raise
        except RecursionError:
            raise CompileError(f"the program is nested too deeply for the {name} phase") from None
        except MemoryError:
            raise CompileError(f"out of memory in the {name} phase") from None
        except Exception as error:
            raise CompileError(f"internal error in the {name} phase: {error!r}") from error

    def run_through(self, last: str) -> None:
        """Run the phases that are left, up to and including `last`."""
        while last in self._phases:
            name = next(iter(self._phases))
            with self._phase(name):
                with verifying_once(self.module.operation):
                    run_pipeline(self.module, self._phases.pop(name))
                if name == "memory":
                    self.report = build_report(self.module.operation)

    def artifact(self, output: Output = "object") -> Artifact:
        """Run what is left and generate code. This uses the module up."""
        self.run_through("device")
        with self._phase("host"):
            op, target, device = self.module.operation, self._options.target, None
            if target != "cpu":
                from flowir.targets.cuda import take_device_code

                device = {**take_device_code(op), "target": target}
            attachments = [item.with_byte_blobs() for item in take_attachments(op)]
            fields = {"report": self.report, "attachments": attachments, "device": device}
            added = added_passes((self._options.passes or {}).get("host", ()))
            is_whole = bool(added or self.observers)
            artifact = host.build_artifact(
                op, output, last_passes=added, is_whole=is_whole, **fields
            )
        del self.module, op
        if artifact.weights.size > _COLLECT_BYTES:
            # The passes leave cycles that hold the context, and its copies of the weights with it.
            forget_expressions()
            gc.collect()
        return artifact

    def executable(self) -> Executable:
        return link_compiled(self.artifact(), self._options.threads)
