"""Replays a saved trace as a pass."""

from dataclasses import dataclass, field

from mlir import ir

from flowir.errors import ScheduleError
from flowir.ir import Pass, error_at
from flowir.ir.editing import duplicate
from flowir.schedule.schedule import Schedule
from flowir.schedule.state import State
from flowir.schedule.trace import Trace


@dataclass(frozen=True)
class ApplyTrace(Pass, flag="sched-apply-trace"):
    """Form blocks, then apply the schedule in a trace that `Trace.save` wrote.

    Each primitive makes the same checks as when the trace was recorded.
    """

    file: str = field(default="", metadata={"help": "the path of the trace, in JSON"})

    def run(self, op: ir.Operation) -> None:
        if op.name != "builtin.module" or not self.file:
            raise error_at(op, "a trace is applied to a module, by --sched-apply-trace=file=PATH")
        schedule = _InContext(op)
        try:
            schedule.replay(Trace.load(self.file))
        except ScheduleError as error:
            raise error_at(op, str(error)) from None
        body, result = op.regions[0].blocks[0], schedule.module
        for old in list(body.operations):
            old.erase()
        for new in result.body.operations:
            new.operation.clone(ip=ir.InsertionPoint(body))


class _InContext(Schedule):
    """A schedule on a copy of a module that stays in that module's context."""

    def __init__(self, module: ir.Operation) -> None:
        self._state = State(duplicate(module))
